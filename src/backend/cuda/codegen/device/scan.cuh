// Running sums of many rows. A group within one warp walks a whole row, carrying its total along.

KERNEL(run, THREADS) {
    const Group<COLUMNS> group;
    const Pos warp = Pos(blockIdx.x) * blockDim.z + threadIdx.z;
    const Pos outer = warp * group.count + group.number;
    if (warp * group.count >= p.outer) return;
    // Threads with nothing to do still take part in the warp's exchanges.
    const bool busy = outer < p.outer;
    const At start = locate<0, OUTER>(p, busy ? outer : 0);

    CARRY carry[RESULTS];
    ROLLED for (Pos first = 0; first < p.inner; first += group.size * UNROLL) {
        const Round<OUTER> round(p, start, first + group.member, group.size, busy ? p.inner : 0, first);
        State state;
        body(p, round.at, round.live, state);
        UNROLLED for (int u = 0; u < UNROLL; u++) {
            Scanned(&sums)[LANES] = state.terms[u];
            Scanned totals[RESULTS];
            scan_patches(sums, totals, COLUMNS ? group.count : 1, COLUMNS ? 32 : group.size);
            UNROLLED for (int lane = 0; lane < LANES; lane++) sums[lane] = carry[lane % RESULTS].plus(sums[lane]);
            UNROLLED for (int i = 0; i < RESULTS; i++) carry[i].advance(totals[i]);
            if (round.live[u]) write(p, {round.at[u]}, sums);
        }
    }
}
