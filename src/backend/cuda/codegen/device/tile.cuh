// Elementwise work on inputs that are contiguous along ACROSS, for outputs that are contiguous
// along LANE_AXIS. A block takes one tile, and turns those inputs round in shared memory.
//
// Each row of the tile starts where a sector of the first output does, so SLACK more indices are staged.

constexpr int CELLS_EACH = TILE_ACROSS * TILE_ALONG / THREADS, STAGED_ALONG = TILE_ALONG + SLACK;
// The padding sends the threads of a warp to different banks.
constexpr int PITCH = STAGED_ALONG + (TILE_ACROSS < 32 ? 32 / TILE_ACROSS : 1);

INLINE At cell_of(At corner, u32 across, u32 along) {
    corner.index[ACROSS] += across;
    corner.index[LANE_AXIS] += along;
    return corner;
}

INLINE bool is_inside(const Params& p, const At& at) {
    return at.index[ACROSS] < p.len[ACROSS] && at.index[LANE_AXIS] < p.len[LANE_AXIS];
}

template <class T, class Find> INLINE void stage(const Params& p, const At& corner, Pack<T, 1>* tile, Find find) {
    constexpr u32 STEP = THREADS / TILE_ACROSS, EACH = (STAGED_ALONG + STEP - 1) / STEP;
    const u32 across = threadIdx.x % TILE_ACROSS, along = threadIdx.x / TILE_ACROSS;
    const auto fits = [&](int i) { return (i + 1) * STEP <= STAGED_ALONG || along + i * STEP < STAGED_ALONG; };
    Pack<T, 1> held[EACH];
    UNROLLED for (int i = 0; i < EACH; i++) {
        const At at[1] = {cell_of(corner, across, along + i * STEP)};
        held[i] = get<T, 1>(fits(i) && is_inside(p, at[0]), find(at));
    }
    UNROLLED for (int i = 0; i < EACH; i++) {
        if (fits(i)) tile[across * PITCH + along + i * STEP] = held[i];
    }
}

KERNEL(run, THREADS) {
    At corner = digits<0, RANK>(p, block_number(p));
    corner.index[ACROSS] *= TILE_ACROSS;
    corner.index[LANE_AXIS] = corner.index[LANE_AXIS] * TILE_ALONG - SLACK;
    // A cell of the first row that is inside.
    const u32 spare = min(Pos(SLACK), p.len[LANE_AXIS] - 1 - corner.index[LANE_AXIS]);
#define STAGE(k, T)                                                                                \
    __shared__ Pack<T, 1> tile##k[TILE_ACROSS * PITCH];                                            \
    stage(p, corner, tile##k, [&](const At(&at)[1]) { return staged##k(p, at); });
    STAGED(STAGE)
    __syncthreads();

    ROLLED for (int first = 0; first < CELLS_EACH; first += UNROLL) {
        At at[UNROLL];
        bool live[UNROLL];
        State state;
        UNROLLED for (int u = 0; u < UNROLL; u++) {
            const u32 number = (first + u) * THREADS + threadIdx.x;
            const u32 across = number / TILE_ALONG;
            const u32 along = number % TILE_ALONG + SLACK - offset_in_sector(p, {cell_of(corner, across, 0)});
            live[u] = is_inside(p, cell_of(corner, across, along));
            at[u] = live[u] ? cell_of(corner, across, along) : cell_of(corner, 0, spare);
#define UNSTAGE(k, T) state.staged##k[u] = tile##k[live[u] ? across * PITCH + along : spare].lane[0];
            STAGED(UNSTAGE)
        }
        body(p, at, live, state);
    }
}
