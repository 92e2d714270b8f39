// Kernels that test what cuSOLVER and cuBLAS have computed. `linalg/checks.rs` says why.
// All matrices lie by columns, and have been scaled so that their largest elements are near 1.

namespace probing {
// A product with a matrix is tested on this many pseudo-random vectors, the probes, at once.
constexpr int PROBES = 4;

// Element `j` of a probe. The elements have a variance of about 1, and none is zero.
INLINE Real probe(u32 j, int number) {
    return (Real(scrambled(j) >> 8 * number & 255) - Real(127.5)) * Real(1.0 / 74);
}

struct Params {
    // Each matrix has `rows` and `stride` elements, and its first `kept` columns are the vectors.
    const Entry* vectors;
    // The product of the vectors with each probe: `PROBES` elements for each row.
    Entry* images;
    // Only `check_residual` reads these two.
    const Entry* matrices;
    const Real* values;
    int* verdicts;
    // It becomes 1 if any matrix has a verdict.
    u32* is_any_wrong;
    // The tolerance is a multiple of `EPSILON`.
    u64 count, rows, kept, stride, tolerance;
};

// Gives the matrix a verdict if an error is above the limit, or is NaN.
INLINE void judge(const Params& p, u64 matrix, const Entry (&errors)[PROBES], Real limit) {
    bool is_right = p.verdicts[matrix] == 0;
    UNROLLED for (const Entry& error : errors) is_right &= fabs(error.re()) <= limit && fabs(error.im()) <= limit;
    if (!is_right) p.verdicts[matrix] = 1, *p.is_any_wrong = 1;
}

// Computes the images `V x` of the probes `x`. A thread takes one row.
KERNEL(apply_to_probes, THREADS) {
    const u64 own = own_number(), matrix = own / p.rows;
    if (matrix >= p.count) return;
    const Entry* const row = p.vectors + matrix * p.stride + (own - matrix * p.rows);
    Entry sums[PROBES] = {};
    _Pragma("unroll 8") for (u32 j = 0; j < u32(p.kept); j++) {
        const Entry x = row[j * p.rows];
        UNROLLED for (int k = 0; k < PROBES; k++) sums[k] = sums[k] + x * probe(j, k);
    }
    UNROLLED for (int k = 0; k < PROBES; k++) p.images[own * PROBES + k] = sums[k];
}

// Tests that the adjoint of `V` takes the images back to the probes. A warp takes one vector.
KERNEL(check_orthonormal, THREADS) {
    const u64 own = own_number() / 32, matrix = own / p.kept;
    if (matrix >= p.count) return;
    const u32 j = own - matrix * p.kept;
    const Entry* const column = p.vectors + matrix * p.stride + j * p.rows;
    const Entry* const images = p.images + matrix * p.rows * PROBES;
    Entry sums[PROBES] = {};
    for (u64 i = lane(); i < p.rows; i += 32) {
        const Entry x = conjugate(column[i]);
        UNROLLED for (int k = 0; k < PROBES; k++) sums[k] = sums[k] + x * images[i * PROBES + k];
    }
    UNROLLED for (int k = 0; k < PROBES; k++) sums[k] = sum_in_warp(sums[k]) - entry(probe(j, k));
    if (lane() == 0) judge(p, matrix, sums, p.tolerance * EPSILON);
}

// Tests that `A V x` is `U S x`, where the vectors are `U`, the values are `S`, and the images are
// those under `V`. A thread takes one row.
KERNEL(check_residual, THREADS) {
    const u64 own = own_number(), matrix = own / p.rows, i = own - matrix * p.rows;
    if (matrix >= p.count) return;
    const Entry* const of_a = p.matrices + matrix * p.rows * p.kept + i;
    const Entry* const of_u = p.vectors + matrix * p.stride + i;
    const Entry* const images = p.images + matrix * p.kept * PROBES;
    const Real* const values = p.values + matrix * p.kept;
    Entry sums[PROBES] = {};
    _Pragma("unroll 4") for (u32 j = 0; j < u32(p.kept); j++) {
        const Entry a = of_a[j * p.rows], u = of_u[j * p.rows] * values[j];
        UNROLLED for (int k = 0; k < PROBES; k++) sums[k] = sums[k] + (a * images[j * PROBES + k] - u * probe(j, k));
    }
    // The values are sorted, so the norm of `A` is at one end. A true one is below the cap.
    const Real norm = fmin(fmax(fabs(values[0]), fabs(values[p.kept - 1])), Real(3 * p.rows));
    judge(p, matrix, sums, p.tolerance * EPSILON * norm);
}
}

namespace mending {
struct Params {
    // The routine's argument, by rows and not scaled, and the shift of each of its columns.
    const Entry* matrices;
    const u32* shifts;
    // What `geqrf` leaves.
    Entry* factors;
    Entry* scales;
    // The matrices to factorise again: a mark on each, a list of them, and the length of that.
    int* verdicts;
    u64* list;
    u32* listed;
    u64 count, rows, columns, kept;
};

// Lists the matrices in which the reflection for a short column is not unitary. A thread takes one.
KERNEL(check_reflections, THREADS) {
    const u64 own = own_number(), matrix = own / p.kept, j = own - matrix * p.kept;
    if (matrix >= p.count) return;
    const Entry* const column = p.factors + (matrix * p.columns + j) * p.rows;
    if (is_finite(column[j])) {
        if (greatest_part(column[j]) >= SHORT) return;
        double square = 1;
        for (u64 i = j + 1; i < p.rows; i++) square += squared_size(column[i]);
        const Entry scale = p.scales[own];
        if (fabs(squared_size(scale) * square - 2 * scale.re()) <= 32 * EPSILON) return;
    }
    if (atomicExch(&p.verdicts[matrix], 1) != 1) p.list[atomicAdd(p.listed, 1)] = matrix;
}

// All threads of the block must call this, and all get the sum.
INLINE Real sum_in_block(Real own) {
    __shared__ Real totals[32];
    const Real total = sum_in_warp(entry(own)).re();
    __syncthreads();
    if (lane() == 0) totals[warp()] = total;
    __syncthreads();
    return sum_in_warp(entry(lane() < blockDim.x / 32 ? totals[lane()] : 0)).re();
}

// Does the work of `geqrf` for the listed matrices. A block takes one matrix at a time.
KERNEL(redo_reflections, 1024) {
    const u32 rows = p.rows, columns = p.columns, own = threadIdx.x, threads = blockDim.x;
    for (u32 at = blockIdx.x; at < *p.listed; at += gridDim.x) {
        const u64 matrix = p.list[at], first = matrix * rows * columns;
        Entry* const a = p.factors + first;
        for (u32 k = own; k < rows * columns; k += threads) {
            const u32 j = k / rows, i = k - j * rows;
            const Entry x = p.matrices[first + i * columns + j];
            a[k] = is_finite(x) ? times_two_to(x, -shift_at(p.shifts, matrix * columns + j)) : entry(0);
        }
        for (u32 j = 0; j < p.kept; j++) {
            __syncthreads();
            Entry* const v = a + j * rows;
            const Entry head = v[j];
            Real rest = 0;
            for (u32 i = j + 1 + own; i < rows; i += threads) rest += squared_size(v[i]);
            const auto [diagonal, scale, divisor] = Reflection(head, sum_in_block(rest));
            if (own == 0) v[j] = entry(diagonal), p.scales[matrix * p.kept + j] = scale;
            if (is_zero(scale)) continue;
            for (u32 i = j + 1 + own; i < rows; i += threads) v[i] = v[i] / divisor;
            __syncthreads();
            for (u32 later = j + 1 + warp(); later < columns; later += threads / 32) {
                Entry* const column = a + later * rows;
                Entry sum = lane() == 0 ? column[j] : entry(0);
                for (u32 i = j + 1 + lane(); i < rows; i += 32) sum = sum + conjugate(v[i]) * column[i];
                sum = sum_in_warp(sum) * conjugate(scale);
                if (lane() == 0) column[j] = column[j] - sum;
                for (u32 i = j + 1 + lane(); i < rows; i += 32) column[i] = column[i] - sum * v[i];
            }
        }
    }
}
}
