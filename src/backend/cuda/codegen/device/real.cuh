// Operations on real floats that CUDA's library lacks.

template <class T> INLINE T infinity() { return Limits<T>::highest(); }
template <class T> INLINE T not_a_number() { return T(bit_cast<f32>(0x7fc00000u)); }

template <class T> INLINE T real_sign(T a) { return a != a ? a : T((a > 0) - (a < 0)); }

// CUDA's `hypot` can round the largest number up to infinity, even beside a negligible one.
template <class T> INLINE T real_hypot(T a, T b) {
    a = fabs(a);
    b = fabs(b);
    return b <= a * T(0x1p-27) ? a : a <= b * T(0x1p-27) ? b : hypot(a, b);
}

// C's `fmod`, which in double precision loops over the bits of the quotient. A rounded quotient below 2^52 is
// the true one or one more, and either leaves a remainder that a fused multiply-add gives exactly.
INLINE f32 exact_rem(f32 a, f32 b) { return fmod(a, b); }
INLINE f64 exact_rem(f64 a, f64 b) {
    const f64 whole = trunc(fabs(a) / fabs(b)), rest = fma(-whole, fabs(b), fabs(a));
    if (whole < 0x1p52 && rest == rest) return copysign(rest < 0 ? rest + fabs(b) : rest, a);
    return fmod(a, b);
}

template <class T> INLINE T real_rem(T a, T b) {
    // A coordinate that wraps round a box is nearly always inside it.
    if (a > 0 && a < b) return a;
    const T rest = exact_rem(a, b);
    if (rest == 0) return copysign(T(0), b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

// Taking the exact remainder away first keeps this consistent with `real_rem`.
template <class T> INLINE T real_floor_div(T a, T b) {
    if (b == 0) return a / b;
    const T rest = exact_rem(a, b);
    T quotient = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return copysign(T(0), a / b);
    const T whole = floor(quotient);
    return quotient - whole > T(0.5) ? whole + 1 : whole;
}

template <class T> INLINE T log_add_exp(T a, T b) {
    // Equal infinities have no difference.
    if (a == b) return a + T(0.693147180559945309);
    return op_max(a, b) + log1p(exp(-fabs(a - b)));
}

// CUDA does not say what its function gives for an infinity.
template <class T> INLINE T real_i0(T a) { return isinf(a) ? fabs(a) : cyl_bessel_i0(a); }

template <class To, class From> INLINE To saturate(From a) {
    const To lowest = Limits<To>::lowest(), highest = Limits<To>::highest();
    return a != a ? To(0) : a <= From(lowest) ? lowest : a >= From(highest) ? highest : To(a);
}
// The hardware's own conversions of these saturate, and give 0 for NaN.
template <> INLINE i32 saturate<i32, f32>(f32 a) { return __float2int_rz(a); }
template <> INLINE u32 saturate<u32, f32>(f32 a) { return __float2uint_rz(a); }

template <class T> INLINE T real_exponent(T a) {
    int exponent;
    frexp(a, &exponent);
    return isfinite(a) ? T(exponent) : T(0);
}

template <class T> INLINE T real_ldexp(T a, T exponent) { return ldexp(a, saturate<i32>(exponent)); }

INLINE f32 from_f16(f16 a) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(u16(a)));
    return wide;
}
INLINE f16 to_f16(f32 a) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(a));
    return f16(bits);
}
INLINE f16 to_f16(f64 a) {
    u16 bits;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(a));
    return f16(bits);
}
