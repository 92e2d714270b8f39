// Running sums. A group within one warp walks a chunk of the axis, carrying its total along.
//
// An axis of several chunks takes three launches: `run` finds each chunk's total, `finish` turns
// those into the total before each chunk, and `run` starts again from them and writes.

// Turns the values of one pack for each member into running sums, and moves `carry` past them.
INLINE void scan(const Group<COLUMNS>& group, Totals& carry, Scanned (&x)[LANES]) {
    if (!COLUMNS) {
        UNROLLED for (int lane = 1; lane < LANES; lane++) x[lane] = op_add(x[lane - 1], x[lane]);
    }
    UNROLLED for (int i = 0; i < KEPT; i++) {
        Sum<Scanned> through, before;
        through.value = x[COLUMNS ? i : LANES - 1];
        if (group.size > 1) {
            UNROLLED for (u32 gap = 1; gap < 32; gap *= 2) {
                const auto theirs = from_lane(through, group.thread(group.member - gap) % 32);
                if (group.member >= gap) through.merge(theirs);
            }
            const auto previous = from_lane(through, group.thread(group.member - 1) % 32);
            if (group.member > 0) before = previous;
            through = from_lane(through, group.thread(group.size - 1));
        }
        UNROLLED for (int lane = i; lane < LANES; lane += KEPT) {
            x[lane] = carry.lane[i].fold0.plus(before.plus(x[lane]));
        }
        carry.lane[i].fold0.merge(through);
    }
}

KERNEL(run, THREADS) {
    const Group<COLUMNS> group;
    const Pos warp = Pos(blockIdx.x) * blockDim.z + threadIdx.z;
    const Pos warps_across = (p.outer + group.count - 1) / group.count;
    const Pos split = warp / warps_across;
    if (split >= p.splits) return;
    const Pos outer = (warp - split * warps_across) * group.count + group.number;
    // Threads with nothing to do still take part in the warp's exchanges.
    const bool busy = outer < p.outer;
    const At start = locate<0, OUTER>(p, busy ? outer : 0);
    const Pos begin = split * p.chunk, end = p.inner - begin < p.chunk ? p.inner : begin + p.chunk;

    Totals carry;
    if (busy && p.splits > 1 && p.last_pass) carry = partial(p, split, outer);
    ROLLED for (Pos first = begin; first < end; first += group.size * UNROLL) {
        At at[UNROLL];
        bool live[UNROLL];
        UNROLLED for (int u = 0; u < UNROLL; u++) {
            const Pos i = first + u * group.size + group.member;
            live[u] = busy && i < end;
            at[u] = locate<OUTER, RANK>(p, live[u] ? i : first, start);
        }
        Inputs in[UNROLL];
        load(p, at, in);
        UNROLLED for (int u = 0; u < UNROLL; u++) {
            Results out[LANES];
            if (live[u]) compute(p, at[u], in[u], out);
            Scanned x[LANES];
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                x[lane] = live[u] && at[u].has(lane) ? out[lane].y0 : Scanned(0);
            }
            scan(group, carry, x);
            UNROLLED for (int lane = 0; lane < LANES; lane++) out[lane].y0 = x[lane];
            if (live[u] && p.last_pass) store(p, at[u], out);
        }
    }
    if (busy && group.member == 0 && !p.last_pass) partial(p, split, outer) = carry;
}

KERNEL(finish, THREADS) {
    const Group<true> group;
    const Pos outer = Pos(blockIdx.x) * group.count + group.number;
    const Pos each = (p.splits + group.size - 1) / group.size, begin = group.member * each;
    const Pos end = outer >= p.outer ? 0 : begin + each < p.splits ? begin + each : p.splits;
    Totals through;
    ROLLED for (Pos split = begin; split < end; split++) through.merge(partial(p, split, outer));
    ROLLED for (u32 gap = 1; gap < group.size; gap *= 2) {
        const Totals theirs = from_thread(through, group.thread(group.member - gap));
        if (group.member >= gap) through.merge(theirs);
    }
    Totals before = from_thread(through, group.thread(group.member - 1));
    if (group.member == 0) before = Totals();
    ROLLED for (Pos split = begin; split < end; split++) {
        const Totals own = partial(p, split, outer);
        partial(p, split, outer) = before;
        before.merge(own);
    }
}
