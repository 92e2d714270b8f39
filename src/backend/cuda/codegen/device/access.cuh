// Loading and storing a thread's elements.
//
// A thread loads UNROLL packs before it uses any, which keeps the memory busy, and stores last,
// which lets an output be one of the inputs.

template <class T, Access ACCESS, bool WHOLE>
INLINE Pack<T, LANES> get(const Params& p, int k, const At& at) {
    Pack<T, LANES> pack;
    if constexpr (ACCESS == Packed && WHOLE) {
        const auto word = *(const typename Word<sizeof(pack)>::Type*)element<T>(p, k, at);
        pack = bit_cast<Pack<T, LANES>>(word);
    } else {
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            pack.lane[lane] = *element<T>(p, k, at, ACCESS == Repeated ? 0 : lane);
        }
    }
    return pack;
}

template <Access ACCESS, class T, int N>
INLINE void put(const Params& p, int k, const At& at, const Pack<T, N>& pack) {
    if constexpr (ACCESS == Packed) {
        typedef typename Word<sizeof(pack)>::Type Whole;
        if (at.whole()) {
            *(Whole*)element<T>(p, k, at) = bit_cast<Whole>(pack);
            return;
        }
    }
    UNROLLED for (int lane = 0; lane < N; lane++) {
        if (at.has(lane)) *element<T>(p, k, at, lane) = pack.lane[lane];
    }
}

struct Inputs {
#define FIELD(k, T, ACCESS) Pack<T, LANES> x##k;
    LOADS(FIELD)
#undef FIELD

    template <bool WHOLE> INLINE void load(const Params& p, const At& at) {
#define LOAD(k, T, ACCESS) if (ACCESS != Staged) x##k = get<T, ACCESS, WHOLE>(p, k, at);
        LOADS(LOAD)
    }
};

// One branch for all the packs, so that nothing comes between their loads.
INLINE void load(const Params& p, const At (&at)[UNROLL], Inputs (&in)[UNROLL]) {
    bool whole = true;
    UNROLLED for (int u = 0; u < UNROLL; u++) whole &= at[u].whole();
    if (whole) {
        UNROLLED for (int u = 0; u < UNROLL; u++) in[u].load<true>(p, at[u]);
    } else {
        UNROLLED for (int u = 0; u < UNROLL; u++) in[u].load<false>(p, at[u]);
    }
}

INLINE Results compute(const Params& p, const At& at, const Inputs& in, int lane);

INLINE void compute(const Params& p, const At& at, const Inputs& in, Results (&out)[LANES]) {
    UNROLLED for (int lane = 0; lane < LANES; lane++) out[lane] = compute(p, at, in, lane);
}

INLINE void store(const Params& p, const At& at, const Results (&out)[LANES]) {
#define STORE(n, k, T, ACCESS)                                                                     \
    {                                                                                              \
        Pack<T, LANES> pack;                                                                       \
        UNROLLED for (int lane = 0; lane < LANES; lane++) pack.lane[lane] = out[lane].y##n;        \
        put<ACCESS>(p, k, at, pack);                                                               \
    }
    STORES(STORE)
#define SCATTER(n, k, T, WRITE)                                                                    \
    if (out[0].when##n) WRITE(element<T>(p, k, at) + out[0].index##n, out[0].y##n);
    SCATTERS(SCATTER)
}

// Runs the program on the packs `first`, `first + step` and so on of the axes FIRST..RANK, and
// stores. One at or past `end` repeats the first, and is marked as not `live`.
template <int FIRST> struct Round {
    At at[UNROLL];
    bool live[UNROLL];
    Results out[UNROLL][LANES];

    INLINE Round(const Params& p, const At& start, Pos first, Pos step, Pos end) {
        UNROLLED for (int u = 0; u < UNROLL; u++) {
            live[u] = u == 0 || first + u * step < end;
            at[u] = locate<FIRST, RANK>(p, live[u] ? first + u * step : first, start);
        }
        Inputs in[UNROLL];
        load(p, at, in);
        UNROLLED for (int u = 0; u < UNROLL; u++) compute(p, at[u], in[u], out[u]);
        UNROLLED for (int u = 0; u < UNROLL; u++) {
            if (live[u]) store(p, at[u], out[u]);
        }
    }
};
