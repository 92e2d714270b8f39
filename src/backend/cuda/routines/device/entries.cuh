// The elements of matrices. Constants: THREADS, REAL_BYTES, COMPLEX.

#if REAL_BYTES == 4
typedef float Real;
#else
typedef double Real;
#endif

struct alignas(REAL_BYTES * (1 + COMPLEX)) Entry {
    Real part[1 + COMPLEX];

    INLINE Real re() const { return part[0]; }
    INLINE Real im() const { return COMPLEX ? part[COMPLEX] : 0; }
};

INLINE Entry entry(Real re, Real im = 0) {
    Entry x;
    x.part[COMPLEX] = im;
    x.part[0] = re;
    return x;
}

INLINE bool is_finite(Entry x) { return isfinite(x.re()) && isfinite(x.im()); }
INLINE bool is_zero(Entry x) { return x.re() == 0 && x.im() == 0; }
INLINE Real greatest_part(Entry x) { return fmax(fabs(x.re()), fabs(x.im())); }
INLINE Real squared_size(Entry x) { return x.re() * x.re() + x.im() * x.im(); }

INLINE Entry conjugate(Entry x) { return entry(x.re(), -x.im()); }
INLINE Entry operator+(Entry x, Entry y) { return entry(x.re() + y.re(), x.im() + y.im()); }
INLINE Entry operator-(Entry x, Entry y) { return entry(x.re() - y.re(), x.im() - y.im()); }
INLINE Entry operator*(Entry x, Entry y) {
    if (!COMPLEX) return entry(x.re() * y.re());
    return entry(x.re() * y.re() - x.im() * y.im(), x.re() * y.im() + x.im() * y.re());
}
INLINE Entry operator*(Entry x, Real y) { return entry(x.re() * y, x.im() * y); }
INLINE Entry operator/(Entry x, Real y) { return entry(x.re() / y, x.im() / y); }
INLINE Entry operator/(Entry x, Entry y) {
    if (!COMPLEX) return x / y.re();
    // Both are scaled first, so that no square overflows.
    const Real size = greatest_part(y);
    return x / size * conjugate(y / size) / squared_size(y / size);
}

constexpr Real EPSILON = REAL_BYTES == 4 ? 0x1p-23 : 0x1p-52;

INLINE Entry times_two_to(Entry x, int exponent) {
    return exponent == 0 ? x : entry(ldexp(x.re(), exponent), ldexp(x.im(), exponent));
}

// The shift of a matrix or a column: it is divided by two to this power, which is even. With
// `normalises`, that brings its largest element near 1, as sums of squares need. Otherwise it only
// leaves room for elimination, as scaling down further could make small elements vanish.
INLINE int shift_for(Real largest, bool normalises) {
    constexpr int LEAST = REAL_BYTES == 4 ? -40 : -400, MOST = REAL_BYTES == 4 ? 100 : 960;
    int exponent = 0;
    if (isfinite(largest)) frexp(largest, &exponent);
    return (normalises ? exponent : exponent - lesser(greater(exponent, LEAST), MOST)) & ~1;
}

// The value of the lane whose number differs from this one's in the bits of `gap`.
INLINE Entry across(Entry own, int gap) {
    UNROLLED for (Real& part : own.part) part = __shfl_xor_sync(WHOLE_WARP, part, gap);
    return own;
}

INLINE Entry sum_in_warp(Entry own) {
    UNROLLED for (int gap = 16; gap > 0; gap /= 2) own = own + across(own, gap);
    return own;
}

// Above this length of a scaled column, the squares that make up the length have all their digits.
constexpr Real SHORT = REAL_BYTES == 4 ? 0x1p-40 : 0x1p-400;

// Householder's reflection `1 - scale v v^H` that clears a column below its head, as LAPACK makes it.
// `v` starts with 1, and the rest of it is that of the column over `divisor`. A short column is far
// below the rounding errors, so it is left alone, with a scale of 0.
struct Reflection {
    // What the head becomes.
    Real diagonal;
    Entry scale, divisor;

    // `rest` is the sum of the squares below the head.
    INLINE Reflection(Entry head, Real rest) : diagonal(head.re()), scale(entry(0)), divisor(entry(1)) {
        const Real length = sqrt(squared_size(head) + rest);
        if (length < SHORT || (rest == 0 && head.im() == 0)) return;
        diagonal = -copysign(length, head.re());
        scale = (entry(diagonal) - head) / diagonal;
        divisor = head - entry(diagonal);
    }
};

// A number as `mantissa * 2^exponent`, so that a long product stays in range. The greater part of
// the mantissa is from 1 to 2, or else both fields are zero.
struct Product {
    Entry mantissa;
    int exponent;

    INLINE Product(Entry x, int shift = 0) {
        int own = 1;
        if (is_finite(x)) frexp(greatest_part(x), &own);
        mantissa = times_two_to(x, 1 - own);
        exponent = is_zero(x) ? 0 : shift + own - 1;
    }

    // A library can leave NaN after a pivot of zero, and the product is still zero.
    static INLINE Entry multiplied(Entry x, Entry y) { return is_zero(x) || is_zero(y) ? entry(0) : x * y; }

    INLINE Product times(Product other) const {
        return Product(multiplied(mantissa, other.mantissa), exponent + other.exponent);
    }

    // The product over `LANES` neighbouring lanes. The whole warp must call this. Even 32 mantissas
    // multiply to at most 2^48, so one adjustment at the end is enough.
    template <int LANES> INLINE Product over_lanes() const {
        Entry all = mantissa;
        int sum = exponent;
        UNROLLED for (int gap = LANES / 2; gap > 0; gap /= 2) {
            all = multiplied(all, across(all, gap));
            sum += __shfl_xor_sync(WHOLE_WARP, sum, gap);
        }
        return Product(all, sum);
    }
};

INLINE u64 own_number() { return u64(blockIdx.x) * THREADS + threadIdx.x; }
