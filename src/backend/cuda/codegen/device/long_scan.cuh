// Running sums of a few long rows, in one pass over memory. A block takes one tile: a stretch of
// `along` neighbouring patches' rows.
//
// Tiles publish their totals as a Fenwick tree: tile t has the total of the 2^k tiles that end with
// it, where t ends in k ones. What lies before a tile is then one such total for each bit of t. The
// order of all additions is fixed, so the sums do not depend on the order in which blocks run.
// Blocks draw their numbers from a counter, so those that one waits for have all started.

constexpr int WARPS = THREADS / 32, MOST_ALONG = COLUMNS ? 8 : 1;

struct Sums {
    Scanned each[KEPT];
};

INLINE void add_before(const Sums& before, Scanned (&sums)[LANES]) {
    UNROLLED for (int lane = 0; lane < LANES; lane++) sums[lane] = op_add(before.each[lane % KEPT], sums[lane]);
}

INLINE Sums joined(const Sums& before, Sums after) {
    UNROLLED for (int i = 0; i < KEPT; i++) after.each[i] = op_add(before.each[i], after.each[i]);
    return after;
}

// Each word of a total is stored beside a flag, in one write, so no fence is needed.
INLINE volatile u64* published(const Params& p, Pos tile, Pos outer) {
    return (volatile u64*)p.scratch + 1 + (u64(tile) * p.outer + outer) * Words<Sums>::COUNT;
}

INLINE void publish(const Params& p, Pos tile, Pos outer, const Sums& total) {
    const Words<Sums> words(total);
    UNROLLED for (int i = 0; i < Words<Sums>::COUNT; i++) published(p, tile, outer)[i] = 1ull << 32 | words.word[i];
}

INLINE Sums awaited(const Params& p, Pos tile, Pos outer) {
    Words<Sums> words;
    u32 ready;
    do {
        ready = 1;
        UNROLLED for (int i = 0; i < Words<Sums>::COUNT; i++) {
            const u64 both = published(p, tile, outer)[i];
            words.word[i] = u32(both);
            ready &= u32(both >> 32);
        }
    } while (!ready);
    return bit_cast<Sums>(words);
}

KERNEL(run, THREADS) {
    __shared__ u32 ticket;
    __shared__ typename Word<sizeof(Sums)>::Type warp_totals[WARPS][MOST_ALONG], earlier[32][MOST_ALONG];
    if (threadIdx.x == 0) ticket = atomicAdd((u32*)p.scratch, 1u);
    __syncthreads();

    const u32 along = COLUMNS ? p.along : 1, strips = (p.outer + along - 1) / along;
    const u32 tile = ticket / strips, column = threadIdx.x % along, warp = threadIdx.x / 32;
    const Pos outer = Pos(ticket - tile * strips) * along + column;
    const bool busy = outer < p.outer;
    const u32 rows = 32 / along;
    const Pos first = (Pos(tile) * WARPS + warp) * UNROLL * rows + threadIdx.x % 32 / along;
    const Round<OUTER> round(p, locate<0, OUTER>(p, busy ? outer : 0), first, rows, busy ? p.inner : 0, 0);
    State state;
    body(p, round.at, round.live, state);

    Sums total;
    UNROLLED for (int u = 0; u < UNROLL; u++) {
        Sums own;
        scan_patches(state.terms[u], own.each, along, 32);
        if (u > 0) add_before(total, state.terms[u]);
        total = u > 0 ? joined(total, own) : own;
    }
    typedef typename Word<sizeof(Sums)>::Type Whole;
    if (threadIdx.x % 32 < along) warp_totals[warp][column] = bit_cast<Whole>(total);

    // One thread for each bit of the tile's number fetches that bit's total. The tile's own is
    // published as soon as it can be, before the wait for the others.
    const u32 bit = threadIdx.x / along, ones = __ffs(~tile) - 1;
    const auto fetch = [&] { earlier[bit][column] = bit_cast<Whole>(awaited(p, (tile >> bit << bit) - 1, outer)); };
    if (busy && bit < ones) fetch();
    __syncthreads();
    total = bit_cast<Sums>(warp_totals[0][column]);
    ROLLED for (u32 other = 1; other < WARPS; other++) {
        if (other == warp) {
            UNROLLED for (int u = 0; u < UNROLL; u++) add_before(total, state.terms[u]);
        }
        total = joined(total, bit_cast<Sums>(warp_totals[other][column]));
    }
    if (busy && bit == 0) {
        ROLLED for (u32 i = 0; i < ones; i++) total = joined(bit_cast<Sums>(earlier[i][column]), total);
        publish(p, tile, outer, total);
    }
    __syncwarp();
    if (busy && bit > ones && bit < 32 && tile >> bit & 1) fetch();
    __syncthreads();

    ROLLED for (u32 bits = busy ? tile : 0; bits != 0; bits &= bits - 1) {
        const Sums before = bit_cast<Sums>(earlier[__ffs(bits) - 1][column]);
        UNROLLED for (int u = 0; u < UNROLL; u++) add_before(before, state.terms[u]);
    }
    UNROLLED for (int u = 0; u < UNROLL; u++) {
        if (round.live[u]) write(p, {round.at[u]}, state.terms[u]);
    }
}

// Clears the counter and the flags.
KERNEL(assist, THREADS) {
    const Pos word = Pos(blockIdx.x) * THREADS + threadIdx.x;
    if (word < p.chunk) ((u64*)p.scratch)[word] = 0;
}
