// What surrounds the calls to cuSOLVER and cuBLAS. A thread takes one element or one matrix.

namespace copying {
// `Part` in `linalg/mod.rs`.
enum Part { WHOLE, CONJUGATE, HERMITIAN, LOWER, UPPER, IDENTITY };

struct Params {
    const Entry* from;
    Entry* to;
    // Unless it is null, a NaN or an infinity sets its matrix's flag here, and is replaced by zero.
    u8* spoiled;
    // `to` has no gaps. The strides are those of `from`.
    u64 count, rows, columns, to_is_by_columns, part, matrix_stride, row_stride, column_stride;
};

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
    Entry x = p.from[matrix * p.matrix_stride + (mirrors ? j : i) * p.row_stride + (mirrors ? i : j) * p.column_stride];
    if (mirrors || p.part == CONJUGATE) x = conjugate(x);
    if (p.part == HERMITIAN && i == j) x = entry(x.re());
    if (p.spoiled && !is_finite(x)) {
        p.spoiled[matrix] = 1;
        x = entry(0);
    }
    p.to[own] = x;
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
    Entry* to;
    u64 count, side;
};

KERNEL(pivots, THREADS) {
    const u64 own = own_number(), j = own % p.side;
    if (own >= p.count * p.side) return;
    const Entry pivot = p.factors[own * p.side + j];
    p.to[own] = p.swaps[own] == j + 1 ? pivot : entry(0) - pivot;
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
    const Real nan = __int_as_float(0x7fc00000);
    for (u64 i = own_number() % p.threads; i < p.len; i += p.threads) p.result[matrix * p.len + i] = entry(nan, nan);
}
}

namespace reporting {
// `MatrixProblem`.
constexpr u64 PROBLEMS = 4, NOT_FINITE = 3;

struct Params {
    // What the library says of each matrix: 0 if all is well.
    const int* verdicts;
    const u8* spoiled;
    // It starts as 0, and ends with the first bad matrix and its problem.
    u64* worst;
    const i64* numbers;
    // An `IndexFault`.
    i64* record;
    u64 count, problem, needs_finite, first_tag;
};

KERNEL(note, THREADS) {
    const u64 own = own_number();
    if (own >= p.count || !(p.spoiled[own] ? p.needs_finite : p.verdicts[own] != 0)) return;
    atomicMax(p.worst, (p.count - own) * PROBLEMS + (p.spoiled[own] ? NOT_FINITE : p.problem));
}

KERNEL(report, THREADS) {
    const u64 worst = *p.worst;
    if (own_number() != 0 || worst == 0 || p.record[0] != 0) return;
    p.record[0] = 1;
    p.record[1] = p.numbers[p.count - worst / PROBLEMS];
    p.record[2] = p.first_tag - worst % PROBLEMS;
}
}
