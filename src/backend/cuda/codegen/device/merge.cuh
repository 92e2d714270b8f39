// Merging the totals of a reduction, always in the same tree: first those of a group's threads, and
// then, if several blocks share a result, theirs, in a second kernel.

// Leaves the group's totals with its first member.
template <bool BY_COLUMNS, class T> INLINE void combine(const Group<BY_COLUMNS>& group, T& totals) {
    ROLLED for (u32 gap = (1u << (32 - __clz(group.size - 1))) / 2; gap > 0; gap /= 2) {
        const T theirs = group.from(totals, group.member + gap, 2 * gap);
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
