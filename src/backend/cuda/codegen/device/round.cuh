// A *round* is the UNROLL patches that a thread works on together: numbers `first`, `first + step` and
// so on of the axes FIRST..RANK. A patch at or past `end` is not live. It repeats patch number `spare`,
// so that its loads are in bounds without a test.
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
