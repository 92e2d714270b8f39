// Elementwise work on inputs that are contiguous along ACROSS, for outputs that are contiguous
// along LANE_AXIS. A block takes one tile, and turns those inputs round in shared memory.

constexpr int CELLS_EACH = TILE_ACROSS * TILE_ALONG / THREADS;
// The padding sends the threads of a warp to different banks.
constexpr int PITCH = TILE_ALONG + (TILE_ACROSS < 32 ? 32 / TILE_ACROSS : 1);

INLINE bool is_inside(const At& corner, u32 across, u32 along) {
    return across < corner.left_across && along < corner.left;
}

INLINE At cell(const Params& p, const At& corner, u32 across, u32 along) {
    return moved(p, moved(p, corner, ACROSS, across), LANE_AXIS, along);
}

template <class M> INLINE void stage(const Params& p, int k, const At& corner, M* tile) {
    constexpr u32 STEP = THREADS / TILE_ACROSS;
    const u32 across = threadIdx.x % TILE_ACROSS, along = threadIdx.x / TILE_ACROSS;
    M held[CELLS_EACH] = {};
    UNROLLED for (int i = 0; i < CELLS_EACH; i++) {
        if (is_inside(corner, across, along + i * STEP)) {
            held[i] = *element<M>(p, k, cell(p, corner, across, along + i * STEP));
        }
    }
    UNROLLED for (int i = 0; i < CELLS_EACH; i++) tile[across * PITCH + along + i * STEP] = held[i];
}

KERNEL(run, THREADS) {
    const At corner = locate<0, RANK>(p, blockIdx.x);
#define STAGE(k, T)                                                                                \
    __shared__ Memory<T>::Type tile##k[TILE_ACROSS * PITCH];                                       \
    stage(p, k, corner, tile##k);
    STAGED(STAGE)
    __syncthreads();

    ROLLED for (int first = 0; first < CELLS_EACH; first += UNROLL) {
        At at[UNROLL];
        bool live[UNROLL];
        Inputs in[UNROLL];
        UNROLLED for (int u = 0; u < UNROLL; u++) {
            const u32 number = (first + u) * THREADS + threadIdx.x;
            const u32 across = number / TILE_ALONG, along = number % TILE_ALONG;
            at[u] = cell(p, corner, across, along);
            live[u] = is_inside(corner, across, along);
            if (live[u]) in[u].load<true>(p, at[u]);
#define UNSTAGE(k, T) in[u].x##k.lane[0] = tile##k[across * PITCH + along];
            STAGED(UNSTAGE)
        }
        UNROLLED for (int u = 0; u < UNROLL; u++) {
            if (!live[u]) continue;
            Results out[LANES];
            compute(p, at[u], in[u], out);
            store(p, at[u], out);
        }
    }
}
