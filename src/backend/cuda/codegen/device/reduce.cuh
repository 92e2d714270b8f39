// Reductions. Threads take the inner packs in turn, a group merges their totals in a fixed tree,
// and if several blocks share a result, `finish` merges theirs in the same way.

// Leaves the group's totals with its first member.
template <bool BY_COLUMNS> INLINE void combine(const Group<BY_COLUMNS>& group, Totals& totals) {
    ROLLED for (u32 gap = (1u << (32 - __clz(group.size - 1))) / 2; gap > 0; gap /= 2) {
        const u32 other = group.member + gap, thread = group.thread(other);
        const Totals theirs =
            !BY_COLUMNS && gap < 32 ? from_lane(totals, thread % 32) : from_thread(totals, thread);
        if (other < group.size) totals.merge(theirs);
    }
}

INLINE void write(const Params& p, const At& at, const Totals& totals) {
#define WRITE(n, k, T, ACCESS, ...)                                                                \
    {                                                                                              \
        Pack<T, KEPT> pack;                                                                        \
        UNROLLED for (int i = 0; i < KEPT; i++) pack.lane[i] = totals.lane[i].fold##n.result();    \
        put<ACCESS>(p, k, at, pack);                                                               \
    }
    FOLDS(WRITE)
}

KERNEL(run, THREADS) {
    const Group<COLUMNS> group;
    const Pos outer = Pos(blockIdx.x) * group.count + group.number;
    const At start = locate<0, OUTER>(p, outer);
    const Pos span = group.size * UNROLL, end = outer < p.outer ? p.inner : 0;
    Totals totals;
    const Pos begin = blockIdx.y * span + group.member;
    ROLLED for (Pos first = begin; first < end; first += p.splits * span) {
        const Round<OUTER> round(p, start, first, group.size, end);
        Batch batch[KEPT];
        UNROLLED for (int u = 0; u < UNROLL; u++) {
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                if (round.live[u] && (COLUMNS || round.at[u].has(lane))) {
                    batch[lane % KEPT].take(round.out[u][lane]);
                }
            }
        }
        UNROLLED for (int i = 0; i < KEPT; i++) totals.lane[i].merge(batch[i]);
    }
    if (group.size > 1) combine(group, totals);
    if (group.member != 0 || outer >= p.outer) return;
    if (p.splits == 1) {
        write(p, start, totals);
    } else {
        partial(p, blockIdx.y, outer) = totals;
    }
}

KERNEL(finish, THREADS) {
    const Group<true> group;
    const Pos outer = Pos(blockIdx.x) * group.count + group.number;
    const Pos end = outer < p.outer ? p.splits : 0;
    Totals totals;
    ROLLED for (Pos split = group.member; split < end; split += group.size) {
        totals.merge(partial(p, split, outer));
    }
    combine(group, totals);
    if (group.member == 0 && outer < p.outer) write(p, locate<0, OUTER>(p, outer), totals);
}
