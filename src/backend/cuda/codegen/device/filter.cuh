// Elementwise work around transforms. A team takes one row, and a block takes ROWS of them.
//
// Each stage loads what it needs, and the last one stores only after that. The threads of a team
// meet in between, so the output can be one of the inputs.

// An operand's part of a row. DENSE says that its elements are neighbours, and PACKED that pairs of
// samples are aligned too.
template <bool DENSE, bool PACKED> struct Line {
    char* base;
    Pos start, stride;

    INLINE i64 offset(int i) const {
        return DENSE ? i64(Offset(start)) + i : i64(Offset(start + Pos(i) * stride));
    }

    INLINE i64 index(int i) const { return u64(base) + offset(i); }

    template <class T> INLINE typename Memory<T>::Type* at(int i) const {
        return (typename Memory<T>::Type*)base + offset(i);
    }

    // The N elements from index `i` on.
    template <class T, int N> INLINE Pack<T, N> load(int i) const {
        if constexpr (PACKED) return get<T, N>(true, at<T>(i));
        Pack<T, N> pack;
        UNROLLED for (int n = 0; n < N; n++) pack.lane[n] = get<T, 1>(true, at<T>(i + n)).lane[0];
        return pack;
    }
};

struct Row {
    Team team;
    At start;
    // A team past the end repeats the last row, as it has to meet the others, and stores nothing.
    bool live;

    INLINE Row(const Params& p) {
        __shared__ Point cells[ROWS * ROW_CELLS];
        const u32 place = ROWS == 1 ? 0 : threadIdx.x / TEAM;
        const Pos row = Pos(blockIdx.x) * ROWS + place;
        team = Team{int(threadIdx.x % TEAM), cells + place * ROW_CELLS};
        live = ROWS == 1 || row < p.outer;
        start = locate<0, OUTER>(p, live ? row : p.outer - 1);
    }

    template <bool DENSE, bool PACKED, class T>
    INLINE void store(Line<DENSE, PACKED> line, const T (&values)[POINTS * LANES]) const {
        if (!live) return;
        UNROLLED for (int j = 0; j < POINTS; j++) {
            const int i = sample(team, j);
            Pack<T, LANES> pack;
            UNROLLED for (int n = 0; n < LANES; n++) pack.lane[n] = values[j * LANES + n];
            if constexpr (PACKED) {
                put_whole(line.template at<T>(i), pack);
            } else {
                UNROLLED for (int n = 0; n < LANES; n++) *line.template at<T>(i + n) = pack.lane[n];
            }
        }
    }
};
