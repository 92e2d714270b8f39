// Factorises small square matrices in shared memory. A team of neighbouring lanes takes a matrix, and
// each lane one row or one column at a time. All teams of a warp keep in step.
// Constant: TEAM, a power of two from 2 to 32 that is at least the side.

// The padding puts the elements of a column in different banks.
typedef Entry Square[TEAM][TEAM + 1];
constexpr u32 TEAMS = THREADS / TEAM;

INLINE u32 own_team() { return threadIdx.x / TEAM; }

template <class T> INLINE T of_lane(T own, u32 lane) { return __shfl_sync(WHOLE_WARP, own, lane, TEAM); }
INLINE Entry of_lane(Entry own, u32 lane) {
    UNROLLED for (Real& part : own.part) part = of_lane(part, lane);
    return own;
}

// The lanes of this team for which something holds, as bits.
INLINE u32 lanes_where(bool holds) {
    return __ballot_sync(WHOLE_WARP, holds) >> (lane() / TEAM * TEAM) & WHOLE_WARP >> (32 - TEAM);
}

// It passes over NaN.
INLINE Real greatest_in_team(Real own) {
    UNROLLED for (int gap = TEAM / 2; gap > 0; gap /= 2) own = fmax(own, __shfl_xor_sync(WHOLE_WARP, own, gap));
    return own;
}

struct Team {
    const Params& p;
    Square& a;
    const u32 n, own;
    u64 matrix, part;
    // Teams past the end repeat the last matrix. They write nothing, and nor do lanes past the side.
    bool is_live, writes;
    // Whether the matrix has a NaN or an infinity.
    bool is_spoiled = false;
    // The shift of this lane's column. All columns of a Hermitian matrix have the same.
    int shift;

    // Loads and scales the matrix, and fills the square up with zeros. What is not finite becomes zero too.
    INLINE Team(const Params& p, Square& a, bool is_hermitian, bool normalises = false)
        : p(p), a(a), n(p.side), own(threadIdx.x % TEAM) {
        const u64 number = own_number() / TEAM;
        matrix = p.parts == 1 ? number : number / p.parts, part = number - matrix * p.parts;
        is_live = matrix < p.count, writes = is_live && own < n;
        matrix = lesser(matrix, p.count - 1);
        const Entry* const column = p.a + matrix * n * n + own;
        Real largest = 0;
        UNROLLED for (u32 i = 0; i < TEAM; i++) {
            if (is_hermitian && i < own) continue;
            Entry x = i < n && own < n ? column[i * n] : entry(0);
            if (is_hermitian && i == own) x = entry(x.re());
            if (!is_finite(x)) x = entry(0), is_spoiled = true;
            largest = fmax(largest, greatest_part(x));
            a[i][own] = x;
            if (is_hermitian && i > own) a[own][i] = conjugate(x);
        }
        is_spoiled = lanes_where(is_spoiled) != 0;
        shift = shift_for(is_hermitian ? greatest_in_team(largest) : largest, normalises);
        __syncwarp();
        if (shift != 0) {
            ROLLED for (u32 i = 0; i < n; i++) a[i][own] = times_two_to(a[i][own], -shift);
        }
        __syncwarp();
    }

    INLINE void finish(bool has_failed, bool needs_finite) const {
        if (!is_live || own != 0 || !(is_spoiled ? needs_finite : has_failed)) return;
        note_failure(p.worst, p.count, matrix, is_spoiled ? NOT_FINITE : p.problem);
    }
};

// Gaussian elimination with the largest pivot of each column. It leaves both factors in the square.
struct Elimination {
    // Where this lane's row was at first, and whether its step swapped rows.
    u32 origin;
    bool has_swapped = false, is_singular = false;

    INLINE Elimination(const Team& team) : origin(team.own) {
        Square& a = team.a;
        const u32 n = team.n, own = team.own;
        ROLLED for (u32 k = 0; k < n; k++) {
            const Real size = own >= k && own < n ? fmax(fabs(a[own][k].re()) + fabs(a[own][k].im()), Real(0)) : -1;
            const u32 best = __ffs(lanes_where(size == greatest_in_team(size))) - 1;
            origin = of_lane(origin, own == k ? best : own == best ? k : own);
            has_swapped |= own == k && best != k;
            __syncwarp();
            const Entry displaced = a[k][own];
            a[k][own] = a[best][own];
            a[best][own] = displaced;
            __syncwarp();
            const Entry pivot = a[k][k];
            is_singular |= is_zero(pivot);
            if (own > k && own < n && !is_zero(pivot)) {
                const Entry factor = a[own][k] = a[own][k] / pivot;
                for (u32 j = k + 1; j < n; j++) a[own][j] = a[own][j] - factor * a[k][j];
            }
            __syncwarp();
        }
    }
};

KERNEL(small_determinant, THREADS) {
    __shared__ Square squares[TEAMS];
    const Team team(p, squares[own_team()], false);
    const Elimination done(team);
    const Entry pivot = team.own < team.n ? team.a[team.own][team.own] : entry(1);
    const Product all = Product(done.has_swapped ? entry(0) - pivot : pivot, team.shift).over_lanes<TEAM>();
    if (!team.is_live || team.own != 0) return;
    p.to[team.matrix] = team.is_spoiled ? not_a_number() : all.mantissa;
    p.reals[team.matrix] = all.exponent;
}

// Without right-hand sides, it inverts.
KERNEL(small_solve, THREADS) {
    __shared__ Square squares[2][TEAMS];
    __shared__ short shifts[TEAMS][TEAM];
    const Team team(p, squares[0][own_team()], false);
    shifts[own_team()][team.own] = team.shift;
    const Elimination done(team);
    team.finish(done.is_singular, false);

    Square &a = team.a, &x = squares[1][own_team()];
    const u32 n = team.n, own = team.own;
    const u64 column = team.part * TEAM + own, first = team.matrix * n * p.columns + column;
    const bool has_column = team.is_live && column < p.columns;
    Real largest = 0;
    for (u32 i = 0; i < n; i++) {
        const u32 origin = of_lane(done.origin, i);
        if (!has_column) continue;
        x[i][own] = p.b ? p.b[first + origin * p.columns] : entry(origin == column);
        largest = fmax(largest, greatest_part(x[i][own]));
    }
    if (!has_column) return;
    const int shift = shift_for(largest, false);
    if (shift != 0) {
        ROLLED for (u32 i = 0; i < n; i++) x[i][own] = times_two_to(x[i][own], -shift);
    }
    ROLLED for (u32 i = 1; i < n; i++) {
        Entry rest = x[i][own];
        for (u32 j = 0; j < i; j++) rest = rest - a[i][j] * x[j][own];
        x[i][own] = rest;
    }
    ROLLED for (u32 i = n; i-- > 0;) {
        Entry rest = x[i][own];
        for (u32 j = i + 1; j < n; j++) rest = rest - a[i][j] * x[j][own];
        x[i][own] = rest = rest / a[i][i];
        p.to[first + i * p.columns] = team.is_spoiled ? not_a_number() : times_two_to(rest, shift - shifts[own_team()][i]);
    }
}

KERNEL(small_cholesky, THREADS) {
    __shared__ Square squares[TEAMS];
    const Team team(p, squares[own_team()], true);
    Square& a = team.a;
    const u32 n = team.n, own = team.own;
    bool is_definite = true;
    ROLLED for (u32 k = 0; k < n; k++) {
        Entry rest = a[own][k];
        for (u32 j = 0; j < k; j++) rest = rest - a[own][j] * conjugate(a[k][j]);
        const Real square = of_lane(rest.re(), k), root = sqrt(square);
        is_definite &= square > 0;
        a[own][k] = own > k ? rest / root : entry(own == k ? root : 0);
        __syncwarp();
    }
    team.finish(!is_definite, true);
    if (!team.writes) return;
    for (u32 i = 0; i < n; i++) p.to[(team.matrix * n + i) * n + own] = times_two_to(a[i][own], team.shift / 2);
}

// Applies the reflection whose vector lies below `a[k][k]` to this lane's column of `to`.
INLINE void reflect(const Team& team, u32 k, Entry scale, Square& to) {
    const u32 own = team.own;
    Entry sum = to[k][own];
    for (u32 i = k + 1; i < team.n; i++) sum = sum + conjugate(team.a[i][k]) * to[i][own];
    sum = sum * scale;
    to[k][own] = to[k][own] - sum;
    for (u32 i = k + 1; i < team.n; i++) to[i][own] = to[i][own] - sum * team.a[i][k];
}

// Householder's method. Every lane works out each reflection, and applies it to its own column.
KERNEL(small_qr, THREADS) {
    __shared__ Square squares[2][TEAMS];
    const Team team(p, squares[0][own_team()], false, true);
    Square &a = team.a, &q = squares[1][own_team()];
    const u32 n = team.n, own = team.own;
    Entry own_scale = entry(0);
    ROLLED for (u32 k = 0; k < n; k++) {
        Real rest = 0;
        for (u32 i = k + 1; i < n; i++) rest += squared_size(a[i][k]);
        const Reflection reflection(a[k][k], rest);
        __syncwarp();
        if (own == k) a[k][k] = entry(reflection.diagonal), own_scale = reflection.scale;
        if (own > k) a[own][k] = a[own][k] / reflection.divisor;
        __syncwarp();
        if (own > k) reflect(team, k, conjugate(reflection.scale), a);
        __syncwarp();
    }
    for (u32 i = 0; i < n; i++) q[i][own] = entry(i == own);
    ROLLED for (u32 k = n; k-- > 0;) reflect(team, k, of_lane(own_scale, k), q);
    if (!team.writes) return;
    for (u32 i = 0; i < n; i++) {
        const u64 at = (team.matrix * n + i) * n + own;
        p.to[at] = team.is_spoiled ? not_a_number() : q[i][own];
        p.upper[at] = team.is_spoiled ? not_a_number() : i > own ? entry(0) : times_two_to(a[i][own], team.shift);
    }
}

// The rotation that makes elements `[p][q]` and `[q][p]` of a Hermitian matrix zero.
struct Rotation : Turn {
    u32 p, q;

    INLINE Rotation of(u32 lane) const {
        const u32 both = of_lane(p * 32 + q, lane);
        return {{of_lane(cosine, lane), of_lane(sine, lane)}, both / 32, both % 32};
    }
};

// Jacobi's method. Each round pairs the rows anew, and rotates all pairs at once.
KERNEL(small_eigh, THREADS) {
    __shared__ Square squares[2][TEAMS];
    const Team team(p, squares[0][own_team()], true, true);
    Square &a = team.a, &vectors = squares[1][own_team()];
    const u32 n = team.n, own = team.own, pairs = (n + 1) / 2, rounds = 2 * pairs - 1;
    for (u32 j = 0; j < 2 * pairs; j++) vectors[own][j] = entry(j == own);
    __syncwarp();

    bool has_turned = true;
    ROLLED for (u32 sweep = 0; sweep < MOST_SWEEPS && __any_sync(WHOLE_WARP, has_turned); sweep++) {
        has_turned = false;
        // One row stays in its place, and the others move round it.
        const u32 pair = lesser(own, pairs - 1);
        u32 left = pair, right = rounds - pair;
        ROLLED for (u32 round = 0; round < rounds; round++) {
            Rotation mine = {Turn(), left, right};
            left = left + 1 == rounds ? 0 : left + 1;
            if (pair > 0) right = right + 1 == rounds ? 0 : right + 1;

            const Real first = a[mine.p][mine.p].re(), second = a[mine.q][mine.q].re();
            const Entry between = a[mine.p][mine.q];
            const bool turns = own < pairs && Turn::is_needed(first, second, between);
            if (!__any_sync(WHOLE_WARP, turns)) continue;
            const Real shift = turns ? mine.aim(first, second, between) : 0;
            has_turned |= turns;
            __syncwarp();
            for (u32 i = 0; i < pairs; i++) {
                const Rotation r = mine.of(i);
                r.apply(a[own][r.p], a[own][r.q], r.sine);
                r.apply(vectors[own][r.p], vectors[own][r.q], r.sine);
            }
            __syncwarp();
            for (u32 i = 0; i < pairs; i++) {
                const Rotation r = mine.of(i);
                r.apply(a[r.p][own], a[r.q][own], conjugate(r.sine));
            }
            __syncwarp();
            // These four are known more exactly than the rotations leave them.
            if (turns) {
                a[mine.p][mine.p] = entry(first - shift), a[mine.q][mine.q] = entry(second + shift);
                a[mine.p][mine.q] = a[mine.q][mine.p] = entry(0);
            }
            __syncwarp();
        }
    }
    team.finish(lanes_where(has_turned) != 0, true);

    if (!team.writes) return;
    const Real value = a[own][own].re();
    u32 rank = 0;
    for (u32 i = 0; i < n; i++) rank += a[i][i].re() < value || (a[i][i].re() == value && i < own);
    p.reals[team.matrix * n + rank] = ldexp(value, team.shift);
    for (u32 i = 0; i < n; i++) p.to[(team.matrix * n + i) * n + rank] = vectors[i][own];
}
