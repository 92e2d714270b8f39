// What surrounds the calls to cuSOLVER and cuBLAS. A thread takes one element or one matrix.

// A shift is stored with this added, so that `atomicMax` can find it and 0 can mean "all zeros".
constexpr int SHIFT_BIAS = 2048;

INLINE int shift_at(const u32* shifts, u64 at) { return shifts[at] == 0 ? 0 : int(shifts[at]) - SHIFT_BIAS; }

// Bits that look random, and are the same for the same number.
INLINE u32 scrambled(u32 x) {
    x = (x + 1) * 0x9e3779b1u;
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

namespace measuring {
struct Params {
    // The matrices lie by rows.
    const Entry* from;
    // `each` for a matrix: one, or one for each column. They start as zeros.
    u32* shifts;
    u64 count, rows, columns, chunks, chunk_rows, each, is_hermitian, normalises;
};

// Finds the shifts. A thread takes one chunk of a column.
KERNEL(measure, THREADS) {
    const u64 line = own_number() / p.columns, matrix = line / p.chunks;
    if (matrix >= p.count) return;
    const u32 j = own_number() - line * p.columns, first = (line - matrix * p.chunks) * p.chunk_rows;
    const u32 end = lesser(first + p.chunk_rows, p.rows);
    Real largest = 0;
    for (u32 i = p.is_hermitian ? greater(first, j) : first; i < end; i++) {
        Entry x = p.from[(matrix * p.rows + i) * p.columns + j];
        if (p.is_hermitian && i == j) x = entry(x.re());
        if (is_finite(x)) largest = fmax(largest, greatest_part(x));
    }
    u32* const to = p.shifts + matrix * p.each + (p.each > 1 ? j : 0);
    const u32 shift = shift_for(largest, p.normalises) + SHIFT_BIAS;
    if (largest > 0 && shift > *(volatile u32*)to) atomicMax(to, shift);
}
}

namespace copying {
// `Part` in `linalg/copies.rs`.
enum Part { WHOLE, CONJUGATE, HERMITIAN, LOWER, UPPER, IDENTITY };

struct Params {
    const Entry* from;
    Entry* to;
    // Unless it is null, a NaN or an infinity sets its matrix's flag here, and is replaced by zero.
    u8* spoiled;
    // Unless it is null, the matrices that have a verdict here get noise.
    const int* verdicts;
    const u32 *row_shifts, *column_shifts;
    // `to` has no gaps. The strides are those of `from`.
    u64 count, rows, columns, to_is_by_columns, part, matrix_stride, row_stride, column_stride;
    // The rest of `Scaling`, for the rows and for the columns.
    i64 row_each, row_halves, column_each, column_halves;
};

INLINE int exponent_of(const u32* shifts, i64 each, i64 halves, u64 matrix, u32 line) {
    return shifts ? shift_at(shifts, matrix * each + (each > 1 ? line : 0)) / 2 * int(halves) : 0;
}

// Adds a few units in the last place, and a little more so that zeros change too. In a matrix whose
// largest element is near 1, the norm of all this noise is a few times `EPSILON` that of the matrix.
INLINE Entry dithered(Entry x, u32 place, u32 side) {
    const Real size = EPSILON * (2 * greatest_part(x) + rsqrt(Real(side))) / 32768;
    const u32 bits = scrambled(place);
    return x + entry(Real(bits & 65535) - Real(32767.5), Real(bits >> 16) - Real(32767.5)) * size;
}

KERNEL(copy, THREADS) {
    const u32 rows = p.rows, columns = p.columns, len = rows * columns;
    const u64 own = own_number(), matrix = own >> 32 ? own / len : u32(own) / len;
    if (matrix >= p.count) return;
    const u32 at = own - matrix * len, line = p.to_is_by_columns ? rows : columns;
    const u32 outer = at / line, inner = at - outer * line;
    const u32 i = p.to_is_by_columns ? inner : outer, j = p.to_is_by_columns ? outer : inner;
    if (p.part == IDENTITY || (p.part == LOWER && i < j) || (p.part == UPPER && i > j)) {
        p.to[own] = entry(i == j);
        return;
    }
    const bool mirrors = p.part == HERMITIAN && i < j;
    const u64 place = (mirrors ? j : i) * p.row_stride + (mirrors ? i : j) * p.column_stride;
    Entry x = p.from[matrix * p.matrix_stride + place];
    const bool is_real = p.part == HERMITIAN && i == j;
    if (is_real) x = entry(x.re());
    if (p.spoiled && !is_finite(x)) {
        p.spoiled[matrix] = 1;
        x = entry(0);
    }
    x = times_two_to(x, exponent_of(p.row_shifts, p.row_each, p.row_halves, matrix, i)
                            + exponent_of(p.column_shifts, p.column_each, p.column_halves, matrix, j));
    if (p.verdicts && p.verdicts[matrix] != 0) x = dithered(x, place, rows);
    if (is_real) x = entry(x.re());
    if (mirrors || p.part == CONJUGATE) x = conjugate(x);
    p.to[own] = x;
}
}

namespace scaling {
struct Params {
    Real* values;
    const u32* shifts;
    u64 count, each;
};

// Multiplies eigenvalues or singular values by what their matrix was divided by.
KERNEL(scale_values, THREADS) {
    const u64 own = own_number(), matrix = own / p.each;
    if (matrix < p.count) p.values[own] = ldexp(p.values[own], shift_at(p.shifts, matrix));
}
}

namespace pointing {
struct Params {
    u64* pointers;
    u64 first, count, bytes;
};

// The list of addresses that a batched call takes.
KERNEL(point, THREADS) {
    const u64 own = own_number();
    if (own < p.count) p.pointers[own] = p.first + own * p.bytes;
}
}

namespace pivoting {
struct Params {
    const Entry* factors;
    // The row, counted from 1, that each row was swapped with.
    const int* swaps;
    const u32* shifts;
    Entry* mantissas;
    Real* exponents;
    u64 count, side;
};

// A warp multiplies the pivots of one matrix.
KERNEL(determinant, THREADS) {
    const u64 matrix = own_number() / 32;
    if (matrix >= p.count) return;
    Product product(entry(1));
    for (u32 j = lane(); j < p.side; j += 32) {
        const u64 column = matrix * p.side + j;
        const Entry pivot = p.factors[column * p.side + j];
        const Product factor(p.swaps[column] == j + 1 ? pivot : entry(0) - pivot, shift_at(p.shifts, column));
        product = product.times(factor);
    }
    product = product.over_lanes<32>();
    if (lane() == 0) p.mantissas[matrix] = product.mantissa, p.exponents[matrix] = product.exponent;
}
}

namespace reflecting {
struct Params {
    // What `geqrf` leaves, by columns.
    const Entry* factors;
    const Entry* scales;
    // By rows, with `kept` columns.
    Entry* q;
    u64 count, rows, columns, kept;
};

// A thread applies the reflections to one column of the identity. The libraries have no batched call.
KERNEL(expand_q, THREADS) {
    const u32 rows = p.rows, kept = p.kept;
    const u64 matrix = own_number() / kept;
    if (matrix >= p.count) return;
    const int j = own_number() - matrix * kept;
    Entry* const column = p.q + matrix * rows * kept + j;
    for (u32 i = 0; i < rows; i++) column[i * kept] = entry(i == j);
    for (int step = j; step >= 0; step--) {
        // The reflection's vector has a 1 at `step`, and zeros before.
        const Entry* const v = p.factors + (matrix * p.columns + step) * rows;
        Entry sum = column[step * kept];
        for (u32 i = step + 1; i < rows; i++) sum = sum + conjugate(v[i]) * column[i * kept];
        sum = sum * p.scales[matrix * kept + step];
        column[step * kept] = column[step * kept] - sum;
        for (u32 i = step + 1; i < rows; i++) column[i * kept] = column[i * kept] - sum * v[i];
    }
}
}

namespace spoiling {
struct Params {
    const u8* spoiled;
    Entry* result;
    u64 count, len, threads;
};

// Fills the results of spoiled matrices with NaN. Each has `threads` threads.
KERNEL(spoil, THREADS) {
    const u64 matrix = own_number() / p.threads;
    if (matrix >= p.count || !p.spoiled[matrix]) return;
    for (u64 i = own_number() % p.threads; i < p.len; i += p.threads) p.result[matrix * p.len + i] = not_a_number();
}
}

namespace noting {
struct Params {
    // What the library says of each matrix: 0 if all is well.
    const int* verdicts;
    const u8* spoiled;
    u64* worst;
    u64 count, problem, needs_finite;
};

KERNEL(note, THREADS) {
    const u64 own = own_number();
    if (own >= p.count || !(p.spoiled[own] ? p.needs_finite : p.verdicts[own] != 0)) return;
    note_failure(p.worst, p.count, own, p.spoiled[own] ? NOT_FINITE : p.problem);
}
}
