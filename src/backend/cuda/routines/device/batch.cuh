// What the kernels that factorise a batch of matrices have in common.

struct Params {
    // All matrices lie by rows. `b` is null unless there are right-hand sides.
    const Entry* a;
    const Entry* b;
    Entry* to;
    // The second factor of QR.
    Entry* upper;
    // Eigenvalues, or the exponents of determinants.
    Real* reals;
    // See `note_failure`.
    u64* worst;
    // `to` has `columns`. They are cut into `parts`, and a team factorises the matrix for each.
    u64 count, side, columns, parts;
    // The `MatrixProblem` of a finite matrix that fails.
    u64 problem;
};

#define EACH(i, first, end) UNROLLED for (int i = first; i < end; i++)

// The operator `?:` would choose between the addresses of two elements, which takes them out of registers.
INLINE Entry pick(bool is_first, Entry first, Entry second) {
    return entry(is_first ? first.re() : second.re(), is_first ? first.im() : second.im());
}

// Scaling is rare, and its code would otherwise be repeated for each element.
__device__ __noinline__ Entry scaled(Entry x, int exponent) { return times_two_to(x, exponent); }

constexpr u32 MOST_SWEEPS = 60;

// Jacobi's rotation, which makes the element `between` two of the diagonal of a Hermitian matrix zero.
// The matrix has its largest element near 1, so no square that matters overflows or underflows.
struct Turn {
    Real cosine = 1;
    Entry sine = entry(0);

    static INLINE bool is_needed(Real first, Real second, Entry between) {
        constexpr Real LEAST = EPSILON * EPSILON;
        return squared_size(between) > LEAST * fmax(fabs(first * second), LEAST);
    }

    // Finds the angle, and gives how much the first of the diagonal loses and the second gains.
    INLINE Real aim(Real first, Real second, Entry between) {
        const Real square = squared_size(between), gap = (second - first) / 2;
        const Real scale = 1 / (gap + copysign(sqrt(gap * gap + square), gap)), shift = scale * square;
        cosine = 1 / sqrt(1 + scale * shift);
        sine = between * (scale * cosine);
        return shift;
    }

    // Turns two elements of a row. Those of a column take the conjugate of the sine.
    INLINE void apply(Entry& first, Entry& second, Entry by) const {
        const Entry x = first, y = second;
        first = x * cosine - conjugate(by) * y;
        second = y * cosine + by * x;
    }
};
