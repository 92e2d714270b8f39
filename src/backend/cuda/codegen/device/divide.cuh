// Dividing all the lanes of a patch by one value. The results have the bits of separate divisions.

// Given the correctly rounded `inverse` of `b`, one correction by the exact remainder gives the correctly
// rounded quotient, if nothing overflows or underflows (Brisebarre, Muller and Raina, 2004).
template <class T> INLINE T quotient(T a, T b, T inverse) {
    const T guess = op_mul(a, inverse);
    // The correction can lose the sign of a zero.
    return copysign(fma(fma(-b, guess, a), inverse, guess), guess);
}

// The same for an `a` that can be tiny, as most terms of a softmax are. A plain division takes many
// times longer for those. Here they are scaled up, divided, and scaled down.
INLINE f32 tiny_quotient(f32 a, f32 b, f32 inverse) {
    const bool is_tiny = fabs(a) < 0x1p-94f;
    const f32 up = is_tiny ? 0x1p60f : 1, down = is_tiny ? 0x1p-60f : 1;
    const f32 large = quotient(op_mul(a, up), b, inverse), small = op_mul(large, down);
    // A subnormal result has now been rounded twice. That matters only if the second rounding lost exactly
    // half a step, and the first had lost something in the same direction.
    const f32 first = op_mul(fma(-b, large, op_mul(a, up)), copysign(1.0f, b)), second = fma(-small, up, large);
    return first != 0 && second == copysign(0x1p-90f, first) ? op_add(small, copysign(0x1p-149f, first)) : small;
}

// With operands within these factors of 1, the quotient and the remainder neither overflow nor underflow.
template <class T> constexpr T DIVISOR = sizeof(T) == 4 ? 0x1p30 : 0x1p200;
template <class T> constexpr T DIVIDEND = sizeof(T) == 4 ? 0x1p94 : 0x1p800;
template <class T> INLINE bool fits_as_divisor(T b) { return fabs(b) >= 1 / DIVISOR<T> & fabs(b) <= DIVISOR<T>; }

template <class T, int N> INLINE Pack<T, N> real_divide_lanes(Pack<T, N> a, T b) {
    const T inverse = 1 / b;
    bool fits = fits_as_divisor(b), has_tiny = false;
    UNROLLED for (int i = 0; i < N; i++) {
        fits &= fabs(a.lane[i]) <= DIVIDEND<T>;
        has_tiny |= fabs(a.lane[i]) < 1 / DIVIDEND<T> & a.lane[i] != 0;
    }
    if (fits & !has_tiny) {
        UNROLLED for (int i = 0; i < N; i++) a.lane[i] = quotient(a.lane[i], b, inverse);
    } else if (fits && sizeof(T) == 4) {
        UNROLLED for (int i = 0; i < N; i++) a.lane[i] = tiny_quotient(a.lane[i], b, inverse);
    } else {
        UNROLLED for (int i = 0; i < N; i++) a.lane[i] /= b;
    }
    return a;
}

// A number that is not negative, or else -1 minus it. Rounding down commutes with that change.
template <class T> INLINE T mirrored(T a) { return is_negative(a) ? T(~a) : a; }

INLINE u32 upper_product(u32 a, u32 b) { return __umulhi(a, b); }
INLINE u64 upper_product(u64 a, u64 b) { return __umul64hi(a, b); }

// Divides by a positive number, in an unsigned type that holds it and the mirrored dividends. The upper half
// of a product with `highest / b` is the quotient, or one less (Barrett, 1986).
template <class U, bool IS_REMAINDER, class T, int N> INLINE void divide_by_inverse(Pack<T, N>& a, U b) {
    const U inverse = ~U(0) / b;
    UNROLLED for (int i = 0; i < N; i++) {
        const U size = U(mirrored(a.lane[i])), guess = upper_product(size, inverse), rest = size - guess * b;
        const T result = IS_REMAINDER ? (rest >= b ? rest - b : rest) : guess + (rest >= b);
        a.lane[i] = is_negative(a.lane[i]) ? op_add(T(~result), T(IS_REMAINDER ? b : 0)) : result;
    }
}

// A GPU has no instruction that divides integers. By a power of two, a shift rounds down as `int_div` does,
// and a mask gives the remainder that goes with it. For other divisors the lanes share an inverse, of 32 bits
// if those are enough.
template <class T, int N, bool IS_REMAINDER> INLINE Pack<T, N> int_divide_lanes(Pack<T, N> a, T b) {
    T all_bits = b;
    UNROLLED for (int i = 0; i < N; i++) all_bits |= mirrored(a.lane[i]);
    if (b > 0 && (b & (b - 1)) == 0) {
        UNROLLED for (int i = 0; i < N; i++) a.lane[i] = IS_REMAINDER ? a.lane[i] & (b - 1) : a.lane[i] >> __popcll(u64(b) - 1);
    } else if (b > 0 && (sizeof(T) <= 4 || u64(all_bits) >> 32 == 0)) {
        divide_by_inverse<u32, IS_REMAINDER>(a, u32(b));
    } else if (b > 0) {
        divide_by_inverse<u64, IS_REMAINDER>(a, u64(b));
    } else {
        UNROLLED for (int i = 0; i < N; i++) a.lane[i] = IS_REMAINDER ? int_rem(a.lane[i], b) : int_div(a.lane[i], b);
    }
    return a;
}

#ifdef COMPLEX
template <class T> __device__ __noinline__ Complex<T> divide_parts(Complex<T> a, T b) {
    if (b == 0) return Complex<T>(a.re / T(0), a.im / T(0));
    return Complex<T>(a.re / b, a.im / b);
}

// A complex number over a real one. The parts share one reciprocal, which the compiler finds only once if
// the divisor is a scalar. Unusual operands go to a function, which keeps the code for each index short.
COMPLEX complex_div(Complex<T> a, T b) {
    // As in Smith's method, a part that is not finite spoils the other.
    const T ratio = copysign(T(0), b), inverse = 1 / b;
    const Complex<T> mixed(a.re + a.im * ratio, a.im - a.re * ratio);
    const auto fits = [](T part) { return fabs(part) <= DIVIDEND<T> & (fabs(part) >= 1 / DIVIDEND<T> | part == 0); };
    if (!(fits_as_divisor(b) & fits(mixed.re) & fits(mixed.im))) return divide_parts(b == 0 ? a : mixed, b);
    return Complex<T>(quotient(mixed.re, b, inverse), quotient(mixed.im, b, inverse));
}
#endif
