// Telling the host of the first matrix in a batch that a routine refuses.

// The number of kinds of `MatrixProblem`, and the last of them.
constexpr u64 PROBLEMS = 4, NOT_FINITE = 3;

// `worst` starts as 0, and ends with the first bad matrix and its problem.
INLINE void note_failure(u64* worst, u64 count, u64 matrix, u64 problem) {
    atomicMax(worst, (count - matrix) * PROBLEMS + problem);
}

// What fills the results of a matrix that is not finite, where that is no error.
INLINE Entry not_a_number() { return entry(__int_as_float(0x7fc00000), __int_as_float(0x7fc00000)); }

namespace reporting {
struct Params {
    const u64* worst;
    // The number by which an error names each matrix.
    const i64* numbers;
    // An `IndexFault`.
    i64* record;
    u64 count, first_tag;
};

// One thread fills in the record, unless earlier work has.
KERNEL(report, 1) {
    const u64 worst = *p.worst;
    if (worst == 0 || p.record[0] != 0) return;
    p.record[0] = 1;
    p.record[1] = p.numbers[p.count - worst / PROBLEMS];
    p.record[2] = p.first_tag - worst % PROBLEMS;
}
}
