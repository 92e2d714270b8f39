// Factorises tiny square matrices in registers, one for each thread, with the methods of
// `small_matrices.cuh`. Constants: SIDE, and ROUTINE, which says which one kernel is wanted.

// Matrices pass through shared memory, so that neighbouring threads load and store neighbouring
// elements. An odd pitch puts the same element of all threads in different banks.
constexpr u32 PITCH = SIDE * SIDE | 1;
__shared__ Entry room[THREADS * PITCH];

INLINE Entry* own_room() { return room + threadIdx.x * PITCH; }

// Calls `move` with the place in memory and that in the room, for each of the block's elements of a
// batch whose matrices have `len` each. The whole block must call this.
template <class Move> INLINE void exchange(const Params& p, u32 len, Move move) {
    const u64 first = u64(blockIdx.x) * THREADS;
    const u32 all = lesser<u64>(p.count - first, THREADS) * len;
    __syncthreads();
    _Pragma("unroll 8") for (u32 at = threadIdx.x; at < all; at += THREADS) move(first * len + at, at / len * PITCH + at % len);
    __syncthreads();
}

INLINE void load(const Params& p, const Entry* from, u32 len) {
    exchange(p, len, [&](u64 far, u32 near) { room[near] = from[far]; });
}

INLINE void store(const Params& p, Entry* to, u32 len) {
    exchange(p, len, [&](u64 far, u32 near) { to[far] = room[near]; });
}

struct Square {
    Entry a[SIDE][SIDE];
    int shifts[SIDE];
    // Whether the matrix has a NaN or an infinity. A thread past the end of the batch has the identity.
    bool is_spoiled = false, is_live;

    // Loads and scales the matrix. What is not finite becomes zero.
    INLINE Square(const Params& p, bool is_hermitian, bool normalises = false) : is_live(own_number() < p.count) {
        load(p, p.a, SIDE * SIDE);
        Real largest[SIDE] = {};
        EACH(i, 0, SIDE) EACH(j, 0, SIDE) {
            if (is_hermitian && j > i) continue;
            Entry x = is_live ? own_room()[i * SIDE + j] : entry(i == j);
            if (is_hermitian && i == j) x = entry(x.re());
            if (!is_finite(x)) x = entry(0), is_spoiled = true;
            largest[is_hermitian ? 0 : j] = fmax(largest[is_hermitian ? 0 : j], greatest_part(x));
            a[i][j] = x;
            if (is_hermitian && i > j) a[j][i] = conjugate(x);
        }
        EACH(j, 0, SIDE) {
            shifts[j] = shift_for(largest[is_hermitian ? 0 : j], normalises);
            if (shifts[j] != 0) EACH(i, 0, SIDE) a[i][j] = scaled(a[i][j], -shifts[j]);
        }
    }

    INLINE void finish(const Params& p, bool has_failed, bool needs_finite) const {
        if (is_live && (is_spoiled ? needs_finite : has_failed)) {
            note_failure(p.worst, p.count, own_number(), is_spoiled ? NOT_FINITE : p.problem);
        }
    }
};

INLINE void swap_if(bool swaps, Entry& one, Entry& other) {
    const Entry x = one, y = other;
    one = pick(swaps, y, x), other = pick(swaps, x, y);
}

// Gaussian elimination. No index of a register can be computed, so each row that has a larger pivot
// changes places with the pivot's row in turn. The factors of earlier steps stay where they are.
struct Elimination {
    // Bit `k * SIDE + i` says whether step k swapped with row i.
    u64 swaps = 0;
    bool is_singular = false;

    INLINE Elimination(Entry (&a)[SIDE][SIDE]) {
        const auto size = [](Entry x) { return fabs(x.re()) + fabs(x.im()); };
        EACH(k, 0, SIDE) {
            EACH(i, k + 1, SIDE) {
                const bool is_larger = size(a[i][k]) > size(a[k][k]);
                swaps |= u64(is_larger) << (k * SIDE + i);
                EACH(j, k, SIDE) swap_if(is_larger, a[k][j], a[i][j]);
            }
            // Under a pivot of zero there are only zeros.
            const Entry pivot = is_zero(a[k][k]) ? entry(1) : a[k][k];
            is_singular |= is_zero(a[k][k]);
            EACH(i, k + 1, SIDE) {
                a[i][k] = a[i][k] / pivot;
                EACH(j, k + 1, SIDE) a[i][j] = a[i][j] - a[i][k] * a[k][j];
            }
        }
    }
};

#if ROUTINE == 0
// Without right-hand sides, it inverts. There are at most SIDE of those.
KERNEL(small_solve, THREADS) {
    Square square(p, false);
    const Elimination done(square.a);
    square.finish(p, done.is_singular, false);
    const u32 columns = p.columns;
    if (p.b) load(p, p.b, SIDE * columns);
    ROLLED for (u32 column = 0; column < columns && square.is_live; column++) {
        Entry x[SIDE];
        Real largest = 0;
        EACH(i, 0, SIDE) {
            x[i] = p.b ? own_room()[i * columns + column] : entry(i == column);
            largest = fmax(largest, greatest_part(x[i]));
        }
        const int shift = shift_for(largest, false);
        if (shift != 0) EACH(i, 0, SIDE) x[i] = scaled(x[i], -shift);
        EACH(k, 0, SIDE) {
            EACH(i, k + 1, SIDE) swap_if(done.swaps >> (k * SIDE + i) & 1, x[k], x[i]);
            EACH(i, k + 1, SIDE) x[i] = x[i] - square.a[i][k] * x[k];
        }
        UNROLLED for (int i = SIDE - 1; i >= 0; i--) {
            EACH(j, i + 1, SIDE) x[i] = x[i] - square.a[i][j] * x[j];
            x[i] = x[i] / square.a[i][i];
            const Entry own = shift == square.shifts[i] ? x[i] : scaled(x[i], shift - square.shifts[i]);
            own_room()[i * columns + column] = square.is_spoiled ? not_a_number() : own;
        }
    }
    store(p, p.to, SIDE * columns);
}
#elif ROUTINE == 1
KERNEL(small_determinant, THREADS) {
    Square square(p, false);
    Product all(entry(__popcll(Elimination(square.a).swaps) % 2 ? -1 : 1));
    EACH(k, 0, SIDE) all = all.times(Product(square.a[k][k], square.shifts[k]));
    if (!square.is_live) return;
    p.to[own_number()] = square.is_spoiled ? not_a_number() : all.mantissa;
    p.reals[own_number()] = all.exponent;
}
#elif ROUTINE == 2
KERNEL(small_cholesky, THREADS) {
    Square square(p, true);
    auto& a = square.a;
    bool is_definite = true;
    EACH(k, 0, SIDE) {
        EACH(i, k, SIDE) EACH(j, 0, k) a[i][k] = a[i][k] - a[i][j] * conjugate(a[k][j]);
        const Real root = sqrt(a[k][k].re());
        is_definite &= a[k][k].re() > 0;
        EACH(i, 0, SIDE) a[i][k] = i > k ? a[i][k] / root : entry(i == k ? root : 0);
    }
    square.finish(p, !is_definite, true);
    if (square.shifts[0] != 0) EACH(i, 0, SIDE) EACH(j, 0, i + 1) a[i][j] = scaled(a[i][j], square.shifts[0] / 2);
    EACH(i, 0, SIDE) EACH(j, 0, SIDE) own_room()[i * SIDE + j] = a[i][j];
    store(p, p.to, SIDE * SIDE);
}
#else
KERNEL(small_eigh, THREADS) {
    Square square(p, true, true);
    auto& a = square.a;
    Entry vectors[SIDE][SIDE];
    EACH(i, 0, SIDE) EACH(j, 0, SIDE) vectors[i][j] = entry(i == j);
    bool has_turned = true;
    ROLLED for (u32 sweep = 0; sweep < MOST_SWEEPS && has_turned; sweep++) {
        has_turned = false;
        EACH(left, 0, SIDE) EACH(right, left + 1, SIDE) {
            const Real first = a[left][left].re(), second = a[right][right].re();
            if (!Turn::is_needed(first, second, a[left][right])) continue;
            Turn turn;
            const Real shift = turn.aim(first, second, a[left][right]);
            EACH(i, 0, SIDE) {
                turn.apply(vectors[i][left], vectors[i][right], turn.sine);
                if (i == left || i == right) continue;
                turn.apply(a[i][left], a[i][right], turn.sine);
                a[left][i] = conjugate(a[i][left]), a[right][i] = conjugate(a[i][right]);
            }
            a[left][left] = entry(first - shift), a[right][right] = entry(second + shift);
            a[left][right] = a[right][left] = entry(0);
            has_turned = true;
        }
    }
    square.finish(p, has_turned, true);
    EACH(j, 0, SIDE) {
        const Real value = a[j][j].re();
        u32 rank = 0;
        EACH(i, 0, SIDE) rank += a[i][i].re() < value || (a[i][i].re() == value && i < j);
        if (square.is_live) p.reals[own_number() * SIDE + rank] = ldexp(value, square.shifts[0]);
        EACH(i, 0, SIDE) own_room()[i * SIDE + rank] = vectors[i][j];
    }
    store(p, p.to, SIDE * SIDE);
}
#endif
