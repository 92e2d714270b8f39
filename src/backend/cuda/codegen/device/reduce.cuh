// Reductions. A group's threads take the inner patches in turn.
//
// A value that is itself a reduction over the inner axes, such as the maximum in a softmax, takes a
// loop of its own before the one for the outputs. The planner asks for that only if rows are short
// enough for the later loops to find them in the cache.

// A *batch* is a plain sum, whose rounding error grows with its length. So after this many rounds, which
// is about 16 terms, it is added to the more precise total.
constexpr int BATCH_ROUNDS = TERMS < 16 ? 16 / TERMS : 1;

// Runs `work` on each of this thread's rounds, which adds to `batch`, and gives the totals.
template <class Long, class Short, class Work>
INLINE PerResult<Long> walk(const Params& p, Pos outer, Short (&batch)[RESULTS], Work work) {
    const Group<COLUMNS> group;
    const At start = locate<0, OUTER>(p, outer);
    const Pos span = group.size * UNROLL, end = outer < p.outer ? p.inner : 0;
    PerResult<Long> totals;
    Pos first = blockIdx.y * span + group.member;
    ROLLED while (first < end) {
        ROLLED for (int i = 0; i < BATCH_ROUNDS && first < end; i++, first += p.splits * span) {
            work(Round<OUTER>(p, start, first, group.size, end, first));
        }
        settle(totals, batch);
    }
    return totals;
}

KERNEL(run, THREADS) {
    const Group<COLUMNS> group;
    const Pos outer = block_number(p) * group.count + group.number;
    State state;
#define FOLD_ROW(n, Short, Long)                                                                   \
    {                                                                                              \
        Short batch[RESULTS];                                                                         \
        PerResult<Long> totals = walk<Long>(p, outer, batch, [&](const Round<OUTER>& round) {           \
            fold##n(p, round.at, round.live, state, batch);                                        \
        });                                                                                        \
        combine_plainly<Short>(group, totals);                                                     \
        UNROLLED for (int i = 0; i < RESULTS; i++) {                                                  \
            state.total##n[i] = group.from(totals.each[i].result(), 0, group.size);                \
        }                                                                                          \
    }
    INNER_FOLDS(FOLD_ROW)

    Totals totals = walk<Total>(p, outer, state.batch, [&](const Round<OUTER>& round) {
        body(p, round.at, round.live, state);
    });
    if constexpr (TOTAL_BYTES > 0) {
        combine_plainly<Batch>(group, totals);
        if (group.member != 0 || outer >= p.outer) return;
        if (p.splits == 1) {
            write(p, {locate<0, OUTER>(p, outer)}, totals);
        } else {
            partial(p, blockIdx.y, outer) = totals;
        }
    }
}
