// Operations on integers, none of which traps.

template <class T> INLINE T int_neg(T a) { return op_sub(T(0), a); }
template <class T> INLINE bool is_negative(T a) { return T(-1) < T(1) && i64(a) < 0; }
template <class T> INLINE T int_abs(T a) { return is_negative(a) ? int_neg(a) : a; }
template <class T> INLINE T int_sign(T a) { return is_negative(a) ? T(-1) : T(a != 0); }

// -1 is set apart because the lowest value divided by it overflows.
template <class T> INLINE bool is_minus_one(T a) { return is_negative(a) && a == T(-1); }

template <class T> INLINE T int_div(T a, T b) {
    if (b == 0) return 0;
    if (is_minus_one(b)) return int_neg(a);
    const T quotient = a / b;
    return quotient - T(T(quotient * b) != a && is_negative(a) != is_negative(b));
}

template <class T> INLINE T int_rem(T a, T b) {
    // An index that wraps round an axis is nearly always inside it.
    if (!is_negative(a) && a < b) return a;
    if (b == 0 || is_minus_one(b)) return 0;
    const T rest = a % b;
    return rest != 0 && is_negative(rest) != is_negative(b) ? T(rest + b) : rest;
}

template <class T> INLINE T int_pow(T base, T exponent) {
    if (is_negative(exponent)) {
        if (is_minus_one(base)) return exponent & 1 ? base : T(1);
        return T(base == 1);
    }
    T power = 1;
    for (; exponent != 0; exponent >>= 1) {
        if (exponent & 1) power = op_mul(power, base);
        base = op_mul(base, base);
    }
    return power;
}

template <class T> INLINE T int_shl(T a, T count) {
    return u64(count) < 8 * sizeof(T) ? T(u64(a) << count) : T(0);
}

template <class T> INLINE T int_shr(T a, T count) {
    return u64(count) < 8 * sizeof(T) ? T(a >> count) : is_negative(a) ? T(-1) : T(0);
}

// Half a round of Philox. As one statement it is not reordered, so the compiler sees that both
// halves of the result have the same rounds.
INLINE uint2 philox_mix(u32 factor, u32 word, u32 other, u32 key) {
    uint2 mixed;
    asm("{.reg .b64 both; .reg .b32 low, high; mul.wide.u32 both, %2, %3; mov.b64 {low, high}, both;"
        "lop3.b32 %0, high, %4, %5, 0x96; mov.b32 %1, low;}"
        : "=r"(mixed.x), "=r"(mixed.y) : "r"(word), "r"(factor), "r"(other), "r"(key));
    return mixed;
}

// Philox4x32-10 (Salmon and others, 2011): words 0 and 1 if HALF is 0, else words 2 and 3.
template <int HALF> INLINE u64 philox(u64 counter, u64 key) {
    u32 c0 = u32(counter), c1 = u32(counter >> 32), c2 = 0, c3 = 0;
    u32 k0 = u32(key), k1 = u32(key >> 32);
    UNROLLED for (int round = 0; round < 10; round++) {
        const uint2 first = philox_mix(0xCD9E8D57u, c2, c1, k0), second = philox_mix(0xD2511F53u, c0, c3, k1);
        c0 = first.x;
        c1 = first.y;
        c2 = second.x;
        c3 = second.y;
        k0 += 0x9E3779B9u;
        k1 += 0xBB67AE85u;
    }
    return HALF == 0 ? u64(c1) << 32 | c0 : u64(c3) << 32 | c2;
}
