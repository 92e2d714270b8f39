// Merging the totals of a reduction, always in the same tree: first those of a group's threads, and
// then, if several blocks share a result, theirs, in a second kernel.

// Leaves the group's totals with its first member.
template <bool BY_COLUMNS, class T> INLINE void combine(const Group<BY_COLUMNS>& group, T& totals) {
    // Members this many threads apart meet in shared memory, until those that are left lie in one warp.
    const u32 apart = BY_COLUMNS ? group.count : 1;
    u32 widest = (1u << (32 - __clz(group.size - 1))) / 2;
    ROLLED for (; 2 * widest * apart > 32; widest /= 2) {
        const T theirs = from_thread(totals, thread_in_block() + widest * apart);
        if (group.member + widest < group.size) totals.merge(theirs);
    }
    if ((BY_COLUMNS ? thread_in_block() : group.member) >= 32) return;
    UNROLLED for (u32 gap = 16; gap > 0; gap /= 2) {
        if (gap > widest) continue;
        const T theirs = from_lane(totals, lane_in_warp() + gap * apart);
        if (group.member + gap < group.size) totals.merge(theirs);
    }
}

// Adds a thread's batches to its totals, and starts them again.
template <class Long, class Short> INLINE void settle(PerResult<Long>& totals, Short (&batch)[RESULTS]) {
    UNROLLED for (int i = 0; i < RESULTS; i++) {
        totals.each[i].merge(batch[i]);
        batch[i] = Short();
    }
}

// `combine` with the plain sums of batches. The tree has at most eight levels, so its
// error does not grow with the length either, and it takes a tenth of the instructions.
template <class Short, bool BY_COLUMNS, class Long>
INLINE void combine_plainly(const Group<BY_COLUMNS>& group, PerResult<Long>& totals) {
    PerResult<Short> plain;
    UNROLLED for (int i = 0; i < RESULTS; i++) plain.each[i].merge(totals.each[i]);
    combine(group, plain);
    totals = PerResult<Long>();
    settle(totals, plain.each);
}

INLINE Totals& partial(const Params& p, Pos split, Pos outer) {
    return ((Totals*)p.scratch)[u64(split) * p.outer + outer];
}

KERNEL(assist, THREADS) {
    if constexpr (TOTAL_BYTES > 0) {
        const Group<true> group;
        const Pos outer = Pos(blockIdx.x) * group.count + group.number;
        const Pos end = outer < p.outer ? p.splits : 0;
        Totals totals;
        ROLLED for (Pos split = group.member; split < end; split += group.size) {
            totals.merge(partial(p, split, outer));
        }
        combine(group, totals);
        if (group.member == 0 && outer < p.outer) write(p, {locate<0, OUTER>(p, outer)}, totals);
    }
}
