// Factorises a square matrix in the registers of one block, with the methods of `small_matrices.cuh`.
// A warp holds every 16th column, and its lanes every 32nd row. Constant: SIDE, a multiple of 32.

constexpr int WARPS = THREADS / 32, ROWS = SIDE / 32, COLUMNS = SIDE / WARPS;

INLINE u32 row_of(int i) { return i * 32 + lane(); }
INLINE u32 column_of(int j) { return j * WARPS + warp(); }

INLINE Real greatest_in_warp(Real own) {
    UNROLLED for (int gap = 16; gap > 0; gap /= 2) own = fmax(own, __shfl_xor_sync(WHOLE_WARP, own, gap));
    return own;
}

// The element in one row of a column that the warp holds.
INLINE Entry in_row(const Entry (&column)[ROWS], u32 row) {
    Entry own = column[0];
    EACH(i, 1, ROWS) own = pick(row / 32 == i, column[i], own);
    UNROLLED for (Real& part : own.part) part = __shfl_sync(WHOLE_WARP, part, row % 32);
    return own;
}

// The largest part in a column that the warp holds.
INLINE Real largest_of(const Entry (&column)[ROWS]) {
    Real largest = 0;
    EACH(i, 0, ROWS) largest = fmax(largest, greatest_part(column[i]));
    return greatest_in_warp(largest);
}

INLINE void scale(Entry (&column)[ROWS], int exponent) {
    if (exponent != 0) EACH(i, 0, ROWS) column[i] = scaled(column[i], exponent);
}

// Loads a matrix, or its lower triangle, and says whether it has a NaN or an infinity. Those become zero.
INLINE bool load(const Params& p, u64 matrix, bool is_hermitian, Entry (&a)[COLUMNS][ROWS]) {
    bool is_spoiled = false;
    EACH(j, 0, COLUMNS) EACH(i, 0, ROWS) {
        const u32 row = row_of(i), column = column_of(j);
        const bool is_wanted = row < p.side && column < p.side && (!is_hermitian || column <= row);
        Entry x = is_wanted ? p.a[(matrix * p.side + row) * p.side + column] : entry(0);
        if (is_hermitian && row == column) x = entry(x.re());
        is_spoiled |= !is_finite(x);
        a[j][i] = is_finite(x) ? x : entry(0);
    }
    return __syncthreads_or(is_spoiled);
}

// The column that a step hands to all the warps. Steps take the two in turn, and so need one barrier each.
__shared__ Entry handed[2][SIDE];

// Rows are not swapped, but each notes the step whose pivot it has. Each warp solves for one right-hand
// side, or for one column of the inverse if there are none.
KERNEL(small_solve, THREADS) {
    __shared__ u32 pivots[SIDE];
    __shared__ int shifts[SIDE];
    const u32 n = p.side;
    const u64 matrix = blockIdx.x / p.parts, column = blockIdx.x % p.parts * WARPS + warp();
    const u64 first = matrix * n * p.columns + column;
    Entry a[COLUMNS][ROWS], x[ROWS];
    u32 steps[ROWS];
    EACH(i, 0, ROWS) {
        const bool is_wanted = p.b && row_of(i) < n && column < p.columns;
        x[i] = is_wanted ? p.b[first + row_of(i) * p.columns] : entry(!p.b && row_of(i) == column);
        steps[i] = row_of(i) < n ? SIDE : 0;
    }
    const bool is_spoiled = load(p, matrix, false, a);
    EACH(j, 0, COLUMNS) {
        const int own = shift_for(largest_of(a[j]), false);
        scale(a[j], -own);
        if (lane() == 0) shifts[column_of(j)] = own;
    }
    const int shift = shift_for(largest_of(x), false);
    scale(x, -shift);

    bool is_singular = false;
    EACH(own, 0, COLUMNS) ROLLED for (u32 k = own * WARPS; k < lesser<u32>((own + 1) * WARPS, n); k++) {
        if (column_of(own) == k) {
            Real size = -1;
            u32 best = SIDE;
            EACH(i, 0, ROWS) {
                const Real next = fmax(fabs(a[own][i].re()) + fabs(a[own][i].im()), Real(0));
                if (steps[i] == SIDE && next > size) size = next, best = row_of(i);
            }
            best = __shfl_sync(WHOLE_WARP, best, __ffs(__ballot_sync(WHOLE_WARP, size == greatest_in_warp(size))) - 1);
            const Entry pivot = in_row(a[own], best);
            is_singular |= is_zero(pivot);
            // A row that takes no part gets a quotient of 1, which is quicker to find than that of a zero.
            const Entry divisor = is_zero(pivot) ? entry(1) : pivot;
            EACH(i, 0, ROWS) handed[k % 2][row_of(i)] = pick(steps[i] == SIDE, a[own][i], divisor) / divisor;
            if (lane() == 0) pivots[k] = best;
        }
        __syncthreads();
        const u32 best = pivots[k];
        Entry factors[ROWS];
        EACH(i, 0, ROWS) factors[i] = handed[k % 2][row_of(i)], steps[i] = row_of(i) == best ? k : steps[i];
        const auto eliminate = [&](Entry (&from)[ROWS]) {
            const Entry above = in_row(from, best);
            EACH(i, 0, ROWS) from[i] = pick(steps[i] == SIDE, from[i] - factors[i] * above, from[i]);
        };
        if (column_of(own) > k) eliminate(a[own]);
        EACH(j, own + 1, COLUMNS) eliminate(a[j]);
        eliminate(x);
    }
    if (__syncthreads_or(is_singular) && !is_spoiled && threadIdx.x == 0) note_failure(p.worst, p.count, matrix, p.problem);

    UNROLLED for (int own = COLUMNS - 1; own >= 0; own--) {
        ROLLED for (int k = lesser<int>((own + 1) * WARPS, n) - 1; k >= own * WARPS; k--) {
            if (column_of(own) == k) EACH(i, 0, ROWS) handed[k % 2][row_of(i)] = a[own][i];
            __syncthreads();
            if (column >= p.columns) continue;
            const Entry found = in_row(x, pivots[k]) / handed[k % 2][pivots[k]];
            EACH(i, 0, ROWS) x[i] = pick(steps[i] == k, found, pick(steps[i] < k, x[i] - handed[k % 2][row_of(i)] * found, x[i]));
        }
    }
    EACH(i, 0, ROWS) {
        if (row_of(i) >= n || column >= p.columns) continue;
        const int exponent = shift - shifts[steps[i]];
        p.to[first + steps[i] * p.columns] = is_spoiled ? not_a_number() : exponent == 0 ? x[i] : scaled(x[i], exponent);
    }
}

KERNEL(small_cholesky, THREADS) {
    __shared__ Real largest[WARPS];
    const u32 n = p.side;
    const u64 matrix = blockIdx.x;
    Entry a[COLUMNS][ROWS];
    const bool is_spoiled = load(p, matrix, true, a);
    Real own_largest = 0;
    EACH(j, 0, COLUMNS) own_largest = fmax(own_largest, largest_of(a[j]));
    if (lane() == 0) largest[warp()] = own_largest;
    __syncthreads();
    const int shift = shift_for(greatest_in_warp(largest[lane() % WARPS]), false);
    EACH(j, 0, COLUMNS) scale(a[j], -shift);

    bool has_failed = false;
    EACH(own, 0, COLUMNS) ROLLED for (u32 k = own * WARPS; k < lesser<u32>((own + 1) * WARPS, n); k++) {
        if (column_of(own) == k) {
            const Real square = in_row(a[own], k).re(), root = sqrt(square);
            has_failed |= !(square > 0);
            EACH(i, 0, ROWS) {
                const bool is_below = row_of(i) > k && row_of(i) < n;
                const Entry factor = pick(is_below, a[own][i], entry(root)) / root;
                handed[k % 2][row_of(i)] = a[own][i] = is_below ? factor : entry(row_of(i) == k ? root : 0);
            }
        }
        __syncthreads();
        EACH(j, own, COLUMNS) {
            if (column_of(j) <= k) continue;
            const Entry beside = conjugate(handed[k % 2][column_of(j)]);
            EACH(i, j * WARPS / 32, ROWS) a[j][i] = a[j][i] - handed[k % 2][row_of(i)] * beside;
        }
    }
    if ((__syncthreads_or(has_failed) || is_spoiled) && threadIdx.x == 0) {
        note_failure(p.worst, p.count, matrix, is_spoiled ? NOT_FINITE : p.problem);
    }
    EACH(j, 0, COLUMNS) {
        scale(a[j], shift / 2);
        EACH(i, 0, ROWS) {
            if (row_of(i) < n && column_of(j) < n) p.to[(matrix * n + row_of(i)) * n + column_of(j)] = a[j][i];
        }
    }
}
