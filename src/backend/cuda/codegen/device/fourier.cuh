// Fourier transforms of a row that a team of threads holds in registers.
//
// Member t of the team holds the points t + TEAM * j, both before and after a transform. Each pass
// of Stockham's algorithm does small transforms within a thread, and the team then swaps points
// through shared memory.

typedef Complex<Real> Point;
constexpr int LEN = TEAM * POINTS;

// A gap after every POINTS cells sends the threads of a warp to different banks.
INLINE constexpr int padded(int cell) { return cell + u32(cell) / POINTS; }
// Every GPU gives a block 48 KiB. Where that is too little, real and imaginary parts take turns.
constexpr bool IN_PARTS = ROWS * padded(LEN) * sizeof(Point) > 48 << 10;
constexpr int ROW_CELLS = padded(LEN) / (IN_PARTS ? 2 : 1);

struct Team {
    int member;
    Point* cells;

    INLINE void meet() const {
        if (TEAM <= 32) __syncwarp();
        else __syncthreads();
    }

    // The member's number, disguised. If the compiler saw that two transforms use the same
    // twiddles, it would keep them in registers, and fewer blocks would run at once.
    INLINE int fresh_member() const {
        int copy = member;
        asm volatile("" : "+r"(copy));
        return copy;
    }
};

// Unlike the elementwise operations, these may become fused multiply-adds.
INLINE Point operator+(Point a, Point b) { return Point(a.re + b.re, a.im + b.im); }
INLINE Point operator-(Point a, Point b) { return Point(a.re - b.re, a.im - b.im); }
INLINE Point operator*(Point a, Real b) { return Point(a.re * b, a.im * b); }
INLINE Point operator*(Point a, Point b) {
    return Point(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}
INLINE Point conjugate(Point a) { return Point(a.re, -a.im); }
INLINE Point times_minus_i(Point a) { return Point(a.im, -a.re); }
// Swapping the parts before and after a forward transform makes it an inverse one.
INLINE Point swapped(Point a) { return Point(a.im, a.re); }

INLINE Point twiddle(int at) { return ((const Point*)TWIDDLES)[at]; }

// The cosine and sine of k / TURN of a circle, up to half of it.
INLINE constexpr f64 cosine(int k) {
    constexpr f64 QUARTER[] = {COSINES};
    return 4 * k <= TURN ? QUARTER[k] : -QUARTER[TURN / 2 - k];
}
INLINE constexpr f64 sine(int k) { return cosine(4 * k <= TURN ? TURN / 4 - k : k - TURN / 4); }

// a ± b exp(-2πi K / TURN). Taking the larger part out of the factor leaves six multiply-adds.
template <int K> INLINE void butterfly(Point a, Point b, Point& sum, Point& difference) {
    constexpr f64 C = cosine(K), S = sine(K);
    constexpr bool FLAT = C * C >= S * S;
    constexpr Real LARGER = FLAT ? C : S, RATIO = FLAT ? S / C : C / S;
    Point turned = FLAT ? b : times_minus_i(b);
    if constexpr (RATIO != 0) turned = turned + (FLAT ? times_minus_i(b) : b) * RATIO;
    sum = a + turned * LARGER;
    difference = a - turned * LARGER;
}

template <int N, int K = 0> INLINE void merge(const Point* even, const Point* odd, Point* out) {
    butterfly<K * TURN / N>(even[K], odd[K], out[K], out[K + N / 2]);
    if constexpr (K + 1 < N / 2) merge<N, K + 1>(even, odd, out);
}

// The transform of N of a thread's points, STEP apart.
template <int N, int STEP> INLINE void small_transform(const Point* in, Point* out) {
    if constexpr (N == 1) {
        out[0] = in[0];
    } else {
        Point even[N / 2], odd[N / 2];
        small_transform<N / 2, 2 * STEP>(in, even);
        small_transform<N / 2, 2 * STEP>(in + STEP, odd);
        merge<N>(even, odd, out);
    }
}

// Hands round one field of the results of a pass that began with transforms of length DONE.
template <int DONE, class T, class Field>
INLINE void swap(const Team& team, Point (&v)[POINTS], Field field) {
    const u32 t = team.member;
    T* const to = (T*)team.cells + padded(t / DONE * DONE * POINTS + t % DONE);
    const T* const from = (T*)team.cells + padded(t);
    team.meet();
    UNROLLED for (int j = 0; j < POINTS; j++) to[padded(j * DONE)] = field(v[j]);
    team.meet();
    UNROLLED for (int j = 0; j < POINTS; j++) field(v[j]) = from[padded(j * TEAM)];
}

// The table has a row for each power below COARSE, and for each multiple of it. Every other power
// is one product of those, which keeps its error small.
INLINE constexpr int table_row(int power) {
    return power < COARSE ? power - 1 : COARSE - 2 + power / COARSE;
}

// The passes that are left after those for length DONE. Their twiddles start at TABLE.
template <int DONE = 1, int TABLE = TEAM>
INLINE void passes(const Team& team, u32 member, Point (&v)[POINTS]) {
    constexpr int RADIX = LEN / DONE < POINTS ? LEN / DONE : POINTS, GROUPS = POINTS / RADIX;
    UNROLLED for (int group = 0; group < GROUPS; group++) {
        if constexpr (DONE > 1) {
            const int column = TABLE + member % DONE + group * TEAM;
            Point w[RADIX];
            UNROLLED for (int r = 1; r < RADIX; r++) {
                const int fine = r % COARSE;
                w[r] = r < COARSE || fine == 0 ? twiddle(column + table_row(r) * DONE)
                                               : w[r - fine] * w[fine];
                v[group + r * GROUPS] = v[group + r * GROUPS] * w[r];
            }
        }
        Point out[RADIX];
        small_transform<RADIX, GROUPS>(v + group, out);
        UNROLLED for (int r = 0; r < RADIX; r++) v[group + r * GROUPS] = out[r];
    }
    if constexpr (DONE * RADIX < LEN) {
        if constexpr (IN_PARTS) {
            swap<DONE, Real>(team, v, [](Point& z) -> Real& { return z.re; });
            swap<DONE, Real>(team, v, [](Point& z) -> Real& { return z.im; });
        } else {
            swap<DONE, Point>(team, v, [](Point& z) -> Point& { return z; });
        }
        constexpr int USED = DONE > 1 ? (table_row(RADIX - 1) + 1) * DONE : 0;
        passes<DONE * RADIX, TABLE + USED>(team, member, v);
    }
}

INLINE void forward(const Team& team, const Point (&in)[POINTS], Point (&out)[POINTS]) {
    UNROLLED for (int j = 0; j < POINTS; j++) out[j] = in[j];
    passes(team, team.fresh_member(), out);
}

INLINE void inverse(const Team& team, const Point (&in)[POINTS], Point (&out)[POINTS]) {
    UNROLLED for (int j = 0; j < POINTS; j++) out[j] = swapped(in[j]);
    passes(team, team.fresh_member(), out);
    UNROLLED for (int j = 0; j < POINTS; j++) out[j] = swapped(out[j]);
}

// A real row is transformed as LEN complex points, each a pair of neighbours. Bins k and LEN - k
// of its spectrum come from the same two points, so one thread has both. The middle bin is left
// over, and only the first member's copy of it counts.
constexpr int PAIRS = POINTS / 2;

// The index of a member's sample pair or complex point `j`, and of its bin `j` of half a spectrum.
INLINE int sample(const Team& team, int j) { return LANES * (team.member + TEAM * j); }
INLINE int bin(const Team& team, int j) {
    if (j == POINTS) return LEN / 2;
    return j < PAIRS ? team.member + TEAM * j : LEN - team.member - TEAM * (j - PAIRS);
}

// exp(-πi k / LEN) for a member's bins k below the middle.
template <int J = 0> INLINE void pair_twiddles(Point first, Point (&w)[PAIRS]) {
    constexpr Real C = cosine(J * TURN / (2 * POINTS)), S = sine(J * TURN / (2 * POINTS));
    w[J] = J == 0 ? first : first * Point(C, -S);
    if constexpr (J + 1 < PAIRS) pair_twiddles<J + 1>(first, w);
}

INLINE void to_half(const Team& team, const Real (&in)[2 * POINTS], Point (&out)[POINTS + 1]) {
    const int t = team.member;
    Point z[POINTS], w[PAIRS];
    UNROLLED for (int j = 0; j < POINTS; j++) z[j] = Point(in[2 * j], in[2 * j + 1]);
    forward(team, z, z);

    // Cell c holds point LEN / 2 + c, and point LEN is point 0.
    team.meet();
    UNROLLED for (int j = 0; j < PAIRS; j++) team.cells[t + TEAM * j] = z[PAIRS + j];
    if (t == 0) team.cells[LEN / 2] = z[0];
    team.meet();
    pair_twiddles(twiddle(team.fresh_member()), w);
    UNROLLED for (int j = 0; j < PAIRS; j++) {
        const Point mirror = conjugate(team.cells[LEN / 2 - t - TEAM * j]);
        const Point even = (z[j] + mirror) * Real(0.5), odd = times_minus_i(z[j] - mirror) * w[j];
        out[j] = even + odd * Real(0.5);
        out[PAIRS + j] = conjugate(even - odd * Real(0.5));
    }
    if (t == 0) out[0].im = out[PAIRS].im = 0;
    out[POINTS] = conjugate(z[PAIRS]);
}

INLINE void from_half(const Team& team, const Point (&in)[POINTS + 1], Real (&out)[2 * POINTS]) {
    const int t = team.member;
    Point z[POINTS], w[PAIRS];
    pair_twiddles(twiddle(team.fresh_member()), w);
    team.meet();
    UNROLLED for (int j = 0; j < PAIRS; j++) {
        Point own = in[j], mirror = conjugate(in[PAIRS + j]);
        if (j == 0 && t == 0) own.im = mirror.im = 0;
        const Point even = own + mirror, odd = times_minus_i(own - mirror) * conjugate(w[j]);
        z[j] = even - odd;
        team.cells[LEN / 2 - t - TEAM * j] = conjugate(even + odd);
    }
    if (t == 0) team.cells[0] = conjugate(in[POINTS]) * Real(2);
    team.meet();
    UNROLLED for (int j = 0; j < PAIRS; j++) z[PAIRS + j] = team.cells[t + TEAM * j];

    inverse(team, z, z);
    UNROLLED for (int j = 0; j < POINTS; j++) out[2 * j] = z[j].re, out[2 * j + 1] = z[j].im;
}
