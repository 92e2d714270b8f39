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

INLINE u64 own_number() { return u64(blockIdx.x) * THREADS + threadIdx.x; }
