// Operations on integers, none of which traps.

template <class T> INLINE T int_neg(T a) { return op_sub(T(0), a); }
template <class T> INLINE bool is_negative(T a) { return T(-1) < T(1) && i64(a) < 0; }
template <class T> INLINE T int_abs(T a) { return is_negative(a) ? int_neg(a) : a; }
template <class T> INLINE T int_sign(T a) { return is_negative(a) ? T(-1) : T(a != 0); }
// The shift drops the ones that a narrow negative number gains when it is widened.
template <class T> INLINE T int_count_ones(T a) {
    if constexpr (sizeof(T) == 8) return __popcll(a);
    else return __popc(u32(a) << (32 - 8 * sizeof(T)));
}

// -1 is set apart because the lowest value divided by it overflows.
template <class T> INLINE bool is_minus_one(T a) { return is_negative(a) && a == T(-1); }

template <class T> INLINE T int_div(T a, T b) {
    if (b == 0) return 0;
    if (is_minus_one(b)) return int_neg(a);
    const T quotient = a / b;
    return quotient - T(T(quotient * b) != a && is_negative(a) != is_negative(b));
}

template <class T> INLINE T int_rem(T a, T b) {
    // An index that wraps round an axis is nearly always inside it, or within one turn of that.
    const T turned = is_negative(a) ? op_add(a, b) : a < b ? a : op_sub(a, b);
    if (b > 0 && !is_negative(turned) && turned < b) return turned;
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
