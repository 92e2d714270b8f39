// A thread's UNROLL patches: numbers `first`, `first + step` and so on of the axes FIRST..RANK. Those
// at or past `end` are not live, and repeat number `spare`.
template <int FIRST> struct Round {
    At at[UNROLL];
    bool live[UNROLL];

    INLINE Round(const Params& p, const At& start, Pos first, Pos step, Pos end, Pos spare) {
        UNROLLED for (int u = 0; u < UNROLL; u++) {
            live[u] = first + u * step < end;
            at[u] = locate<FIRST, RANK>(p, live[u] ? first + u * step : spare, start);
        }
    }
};
