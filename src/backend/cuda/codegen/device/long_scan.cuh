// Running sums of a few long rows, in one pass over memory. A block takes one tile: a stretch of
// `along` neighbouring patches' rows.
//
// The total of all tiles before tile t is made of one aligned run of tiles for each set bit of t. For
// example, before tile 13 lie the runs 0..8, 8..12 and 12..13. A run's total is always the sum of those
// of its halves, so the results do not depend on the order in which blocks run.
//
// To keep the chains of waits short, t is read in base `32 / along`, and each tile publishes only one
// total: that of the longest run which ends with it and whose length is a power of that base. One warp
// fetches the published runs for one digit of t, and adds them up. Blocks draw their tiles from a
// counter, so the blocks that one waits for have all started.

constexpr int WARPS = THREADS / 32;

struct Sums {
    Scanned each[RESULTS];
};

INLINE void add_before(const Sums& before, Scanned (&sums)[LANES]) {
    UNROLLED for (int lane = 0; lane < LANES; lane++) sums[lane] = op_add(before.each[lane % RESULTS], sums[lane]);
}

INLINE Sums joined(const Sums& before, Sums after) {
    UNROLLED for (int i = 0; i < RESULTS; i++) after.each[i] = op_add(before.each[i], after.each[i]);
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
#if __CUDA_ARCH__ >= 700
        // Asking again without a pause would slow the other blocks.
        if (!ready) __nanosleep(200);
#endif
    } while (!ready);
    return bit_cast<Sums>(words);
}

// This thread's share of a block's work.
struct Share {
    const u32 along, strips, tile;
    const Pos outer;

    INLINE Share(const Params& p, u32 block)
        : along(COLUMNS ? p.columns : 1), strips((p.outer + along - 1) / along), tile(block / strips),
          outer(Pos(block - tile * strips) * along + threadIdx.x % along) {}

    INLINE Round<OUTER> round(const Params& p) const {
        const bool busy = outer < p.outer;
        const u32 rows = 32 / along;
        const Pos first = (Pos(tile) * WARPS + threadIdx.x / 32) * UNROLL * rows + threadIdx.x % 32 / along;
        return Round<OUTER>(p, locate<0, OUTER>(p, busy ? outer : 0), first, rows, busy ? p.inner : 0, 0);
    }
};

// Draws a later block's inputs into the L2 cache, which keeps the memory busy while blocks wait.
INLINE void read_ahead(const Params& p) {
    u32 multiprocessors;
    asm("mov.u32 %0, %%nsmid;" : "=r"(multiprocessors));
    const Round<OUTER> round = Share(p, blockIdx.x + 2 * multiprocessors).round(p);
    UNROLLED for (int u = 0; u < UNROLL; u++) {
        if (round.live[u] && Offset(round.at[u].index[LANE_AXIS]) >= 0) prefetch_inputs(p, {round.at[u]});
    }
}

KERNEL(run, THREADS) {
    __shared__ u32 ticket;
    __shared__ typename Word<sizeof(Sums)>::Type warp_totals[WARPS][MOST_COLUMNS], earlier[32][MOST_COLUMNS];
    if (threadIdx.x == 0) ticket = atomicAdd((u32*)p.scratch, 1u);
    read_ahead(p);
    __syncthreads();

    const Share share(p, ticket);
    const u32 along = share.along, tile = share.tile, rows = 32 / along;
    const u32 column = threadIdx.x % along, warp = threadIdx.x / 32;
    const Pos outer = share.outer;
    const bool busy = outer < p.outer;
    const Round<OUTER> round = share.round(p);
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

    // The tile's own total is published as soon as it can be, before the wait for the other digits.
    const u32 width = __ffs(rows) - 1, ones = (__ffs(~tile) - 1) / width * width;
    const auto fetch = [&](u32 from, u32 to) {
        ROLLED for (u32 low = from + warp * width; low < to; low += WARPS * width) {
            const u32 digit = tile >> low & rows - 1, row = threadIdx.x % 32 / along;
            Sums run = {};
            if (busy && row < digit) run = awaited(p, ((tile >> low) - digit + row + 1 << low) - 1, outer);
            ROLLED for (u32 bit = 0; digit >> bit != 0; bit++) {
                if (row == (digit >> bit ^ 1) << bit) earlier[low + bit][column] = bit_cast<Whole>(run);
                run = joined(run, from_lane(run, threadIdx.x ^ along << bit));
            }
        }
    };
    fetch(0, ones);
    __syncthreads();
    total = bit_cast<Sums>(warp_totals[0][column]);
    ROLLED for (u32 other = 1; other < WARPS; other++) {
        if (other == warp) {
            UNROLLED for (int u = 0; u < UNROLL; u++) add_before(total, state.terms[u]);
        }
        total = joined(total, bit_cast<Sums>(warp_totals[other][column]));
    }
    if (busy && threadIdx.x < along) {
        ROLLED for (u32 i = 0; i < ones; i++) total = joined(bit_cast<Sums>(earlier[i][column]), total);
        publish(p, tile, outer, total);
    }
    __syncwarp();
    fetch(ones, 32 - __clz(tile));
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
    if (word < p.scratch_words) ((u64*)p.scratch)[word] = 0;
}
