// Stencils. A thread marches `march_len` indices along MARCH, and keeps in registers the neighbours that its
// later steps need. A block's threads lie along LANE_AXIS and ACROSS, so that the cache has the others.

KERNEL(run, THREADS, 2) {
    const Pos block = block_number(p), outer = OUTER == RANK ? block : block / p.inner;
    const Pos split = block - outer * p.inner;
    At at[1] = {digits<OUTER, RANK>(p, split, digits<0, OUTER>(p, outer))};
    Pos(&index)[RANK] = at[0].index;
    const u32 along = p.row_threads;
    index[LANE_AXIS] = corner(LANE_AXIS, index[LANE_AXIS] * along + threadIdx.x % along);
    index[ACROSS] = index[ACROSS] * (blockDim.x / along) + threadIdx.x / along;
    index[MARCH] *= p.march_len;
    const bool busy = Offset(index[LANE_AXIS]) < Offset(p.len[LANE_AXIS]) &&
                      index[ACROSS] < p.len[ACROSS] && index[MARCH] < p.len[MARCH];

    State state;
    Totals totals;
    if (busy) {
        const Pos end = min(index[MARCH] + p.march_len, p.len[MARCH]);
        start_march(p, at, state);
        ROLLED for (; index[MARCH] < end; index[MARCH] += patch(MARCH)) {
            body(p, at, {true}, state);
            settle(totals, state.batch);
        }
    }
    if constexpr (TOTAL_BYTES > 0) {
        combine(Group<false>(), totals);
        if (threadIdx.x == 0) partial(p, split, outer) = totals;
    }
}
