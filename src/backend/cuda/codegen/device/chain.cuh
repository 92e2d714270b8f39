// Several passes in one launch. Each needs only the same plane from the passes before it, and
// follows them closely enough to find that plane in a cache.

INLINE Pos plane_count(const Params& p) { return p.len[0]; }

#if ONE_BLOCK_A_PLANE

KERNEL(run, BLOCK, BLOCKS) {
#define RUN(n)                                                                                     \
    if (n > 0) __syncthreads();                                                                    \
    ROLLED for (Pos tile = 0; tile < pass##n::tile_count(p); tile++) pass##n::run(p, block_number(p), tile);
    PASSES(RUN)
}

#else

// Blocks take tickets as they start. The tickets of round r are for the tiles of plane r in the
// first pass, of plane r - lag in the second, and so on. A block waits only for earlier tickets,
// whose blocks are running or done. So however few blocks the GPU has room for, one can go on.
//
// The scratch memory has the next ticket, and then for each plane how many of its tiles are done.

INLINE u32 take_ticket(const Params& p) {
    u32& ticket = *(u32*)shared_memory;
    if (threadIdx.x == 0) ticket = atomicAdd((u32*)p.scratch, 1);
    __syncthreads();
    return ticket;
}

INLINE u32* tiles_done(const Params& p, Pos plane) { return (u32*)p.scratch + 1 + plane; }

// Every thread has read its ticket when this returns, too.
INLINE void wait_for_tiles(const Params& p, Pos plane, u32 count) {
    if (count > 0 && threadIdx.x == 0) {
        while (*(volatile u32*)tiles_done(p, plane) < count) {
#if __CUDA_ARCH__ >= 700
            __nanosleep(100);
#endif
        }
        __threadfence();
    }
    __syncthreads();
}

INLINE void finish_tile(const Params& p, Pos plane) {
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(tiles_done(p, plane), 1);
    }
}

KERNEL(assist, THREADS) {
    const Pos at = Pos(blockIdx.x) * THREADS + threadIdx.x;
    if (at <= plane_count(p)) ((u32*)p.scratch)[at] = 0;
}

KERNEL(run, BLOCK, BLOCKS) {
    const u32 ticket = take_ticket(p), in_round = p.round_tiles, lag = p.lag;
    const u32 round = ticket / in_round, within = ticket % in_round;
    u32 before = 0;
#define RUN(n)                                                                                     \
    if (within < before + u32(pass##n::tile_count(p))) {                                            \
        const u32 plane = round - n * lag;                                                         \
        if (plane >= plane_count(p)) return;                                                       \
        wait_for_tiles(p, plane, before);                                                          \
        pass##n::run(p, p.backwards ? plane_count(p) - 1 - plane : plane, within - before);         \
        if (n + 1 < PASS_COUNT) finish_tile(p, plane);                                             \
        return;                                                                                    \
    }                                                                                              \
    before += pass##n::tile_count(p);
    PASSES(RUN)
}

#endif
