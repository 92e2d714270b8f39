// Complex numbers and their arithmetic.

template <class T> struct alignas(2 * sizeof(T)) Complex {
    T re, im;
    Complex() = default;
    INLINE explicit Complex(T re, T im = 0) : re(re), im(im) {}
};
typedef Complex<f32> c32;
typedef Complex<f64> c64;

// Where squares and sums leave the range, and a power of two that lifts any subnormal number.
template <class T> struct Range;
template <> struct Range<f32> {
    static constexpr f32 HUGE_PART = 0x1p125f, TINY_PART = 0x1p-100f, EPSILON = 0x1p-23f;
    static constexpr f32 LIFT = 0x1p50f, LIFT_ROOT = 0x1p25f, EXP_LIMIT = 88;
};
template <> struct Range<f64> {
    static constexpr f64 HUGE_PART = 0x1p1021, TINY_PART = 0x1p-960, EPSILON = 0x1p-52;
    static constexpr f64 LIFT = 0x1p108, LIFT_ROOT = 0x1p54, EXP_LIMIT = 709;
};

#define COMPLEX template <class T> INLINE Complex<T>

template <class T> INLINE T larger_part(Complex<T> z) { return fmax(fabs(z.re), fabs(z.im)); }
template <class T> INLINE bool complex_eq(Complex<T> a, Complex<T> b) {
    return a.re == b.re && a.im == b.im;
}

COMPLEX op_add(Complex<T> a, Complex<T> b) {
    return Complex<T>(op_add(a.re, b.re), op_add(a.im, b.im));
}
// With a real operand these leave the imaginary part alone, as branch cuts need.
COMPLEX op_add(Complex<T> a, T b) { return Complex<T>(op_add(a.re, b), a.im); }
COMPLEX op_add(T a, Complex<T> b) { return op_add(b, a); }

COMPLEX op_sub(Complex<T> a, Complex<T> b) {
    return Complex<T>(op_sub(a.re, b.re), op_sub(a.im, b.im));
}
COMPLEX op_sub(Complex<T> a, T b) { return Complex<T>(op_sub(a.re, b), a.im); }
COMPLEX op_sub(T a, Complex<T> b) { return Complex<T>(op_sub(a, b.re), -b.im); }

COMPLEX op_mul(Complex<T> a, Complex<T> b) {
    return Complex<T>(op_sub(op_mul(a.re, b.re), op_mul(a.im, b.im)),
                      op_add(op_mul(a.re, b.im), op_mul(a.im, b.re)));
}
COMPLEX op_mul(Complex<T> a, T b) { return Complex<T>(op_mul(a.re, b), op_mul(a.im, b)); }

// `a * b + sum`, by fused multiply-adds.
COMPLEX mul_add(Complex<T> a, T b, Complex<T> sum) { return Complex<T>(mul_add(a.re, b, sum.re), mul_add(a.im, b, sum.im)); }
COMPLEX mul_add(T a, Complex<T> b, Complex<T> sum) { return mul_add(b, a, sum); }
COMPLEX mul_add(Complex<T> a, Complex<T> b, Complex<T> sum) {
    return mul_add(Complex<T>(-a.im, a.re), b.im, mul_add(a, b.re, sum));
}

// A power of two that takes `z` away from both ends of the range.
template <class T> INLINE T safe_scale(Complex<T> z) {
    const T part = larger_part(z);
    if (part > Range<T>::HUGE_PART) return T(0.25);
    return part < Range<T>::TINY_PART ? T(Range<T>::LIFT) : T(1);
}

// Smith's method, on operands scaled so that its sums neither overflow nor lose digits.
COMPLEX complex_div(Complex<T> a, Complex<T> b) {
    if (b.re == 0 && b.im == 0) return Complex<T>(a.re / T(0), a.im / T(0));
    const T above = safe_scale(a), below = safe_scale(b);
    a = op_mul(a, above);
    b = op_mul(b, below);
    if (fabs(b.re) < fabs(b.im)) {
        a = Complex<T>(a.im, -a.re);
        b = Complex<T>(b.im, -b.re);
    }
    const T ratio = b.im / b.re, size = op_add(b.re, op_mul(b.im, ratio));
    const Complex<T> scaled(op_add(a.re, op_mul(a.im, ratio)) / size,
                            op_sub(a.im, op_mul(a.re, ratio)) / size);
    return above == below ? scaled : op_mul(scaled, below / above);
}

COMPLEX complex_div(T a, Complex<T> b) { return complex_div(Complex<T>(a), b); }

COMPLEX complex_sign(Complex<T> z) {
    if (z.re == 0 && z.im == 0) return Complex<T>(0);
    if (isinf(z.re) && !isinf(z.im)) return Complex<T>(copysign(T(1), z.re));
    if (isinf(z.im) && !isinf(z.re)) return Complex<T>(0, copysign(T(1), z.im));
    z = op_mul(z, safe_scale(z));
    const T size = hypot(z.re, z.im);
    return Complex<T>(z.re / size, z.im / size);
}
