// Sums of products, computed as a product of matrices is. `ir/product.rs` explains the words. A *side* is
// 0 for the rows and 1 for the columns.
//
// Each block takes several tiles in turn. While it works on one chunk, the loads of the next are under way.

constexpr int BLOCK = along(0) * along(1) * BATCH;
// A thread with few sums needs the loads of more terms under way at once.
constexpr int DEPTH_UNROLL = each(0) * each(1) <= 4 ? 16 : 4;

// Where a thread works in a tile. It has every `along(side)`th index of a side, so that neighbouring
// threads store neighbouring results.
INLINE u32 thread_along(int side) { return threadIdx.x / (side ? 1 : along(1)) % along(side); }
INLINE u32 thread_batch() { return threadIdx.x / (along(0) * along(1)); }

// Where in a chunk a thread computes the staged values of a side for the `i`th time.
template <int SIDE> struct Place {
    static constexpr int LEN = along(SIDE) * each(SIDE), ALL = LEN * CHUNK * BATCH;
    static constexpr int COUNT = (ALL + BLOCK - 1) / BLOCK;
    const u32 number, index = number / apart(SIDE, 0) % LEN, depth = number / apart(SIDE, 1) % CHUNK;
    const u32 batch = number / apart(SIDE, 2) % BATCH;
    INLINE Place(int i) : number(threadIdx.x % BLOCK + i * BLOCK) {}
};

// One staged value, for a whole chunk. The indices of a thread lie side by side, so that it reads them in
// packs. The padding spreads the stores over the banks.
template <class T, int SIDE> struct alignas(16) Panel {
    static constexpr int PAD = 16 / sizeof(T), PACK = PAD < each(SIDE) ? PAD : each(SIDE);
    static constexpr int ROW = Place<SIDE>::LEN + PAD, PITCH = BATCH * ROW + (BATCH > 1 ? PAD : 0);
    typename Memory<T>::Type cells[CHUNK * PITCH];

    // The cell of the `own`th index of a thread.
    INLINE auto* at(u32 depth, u32 batch, u32 thread, u32 own) {
        return cells + depth * PITCH + batch * ROW + (own / PACK * along(SIDE) + thread) * PACK + own % PACK;
    }

    INLINE void fill(const T (&values)[Place<SIDE>::COUNT]) {
        UNROLLED for (int i = 0; i < Place<SIDE>::COUNT; i++) {
            const Place<SIDE> place(i);
            if (place.number >= place.ALL) continue;
            *at(place.depth, place.batch, place.index % along(SIDE), place.index / along(SIDE)) = values[i];
        }
    }

    INLINE void read(u32 depth, T (&values)[each(SIDE)]) {
        UNROLLED for (int first = 0; first < each(SIDE); first += PACK) {
            const Pack<T, PACK> pack = get<T, PACK>(true, at(depth, thread_batch(), thread_along(SIDE), first));
            UNROLLED for (int i = 0; i < PACK; i++) values[first + i] = pack.lane[i];
        }
    }
};

INLINE At tile_corner(const Params& p, Pos tile) {
    At at = {};
    UNROLLED for (int axis = OUTER - 1; axis >= 0; axis--) {
        const Pos rest = axis > 0 ? divide(tile, p.tile_steps[axis], p.tile_magic[axis]) : 0;
        const Pos len = axis == ROW_AXIS ? Place<0>::LEN : axis == COLUMN_AXIS ? Place<1>::LEN : axis == BATCH_AXIS ? BATCH : 1;
        at.index[axis] = (tile - rest * p.tile_steps[axis]) * len;
        tile = rest;
    }
    return at;
}

// Computes a thread's share of the staged values of a side. Past the end of an axis it repeats the last
// index, whose values nothing will use.
template <int SIDE> INLINE void fetch(const Params& p, const At& corner, Pos first, Fetched& fetched) {
    constexpr int AXIS = SIDE ? COLUMN_AXIS : ROW_AXIS;
    At at[Place<SIDE>::COUNT];
    UNROLLED for (int i = 0; i < Place<SIDE>::COUNT; i++) {
        const Place<SIDE> place(i);
        at[i] = locate<OUTER, RANK>(p, min(first + place.depth, p.inner - 1), corner);
        at[i].index[AXIS] = min(corner.index[AXIS] + place.index, p.len[AXIS] - 1);
        if constexpr (BATCH > 1) at[i].index[BATCH_AXIS] = min(corner.index[BATCH_AXIS] + place.batch, p.len[BATCH_AXIS] - 1);
    }
    if constexpr (SIDE == 0) {
        stage0(p, at, fetched);
    } else {
        stage1(p, at, fetched);
    }
}

// Writes a thread's sums, or leaves them for `assist` if blocks share the depth.
INLINE void finish(const Params& p, At at, const PerResult<Batch> (&sums)[each(0)][each(1)]) {
    const Pos top = at.index[ROW_AXIS] + thread_along(0), left = at.index[COLUMN_AXIS] + thread_along(1);
    if constexpr (BATCH > 1) {
        at.index[BATCH_AXIS] += thread_batch();
        if (at.index[BATCH_AXIS] >= p.len[BATCH_AXIS]) return;
    }
    UNROLLED for (int i = 0; i < each(0); i++) {
        UNROLLED for (int j = 0; j < each(1); j++) {
            at.index[ROW_AXIS] = top + i * along(0);
            at.index[COLUMN_AXIS] = left + j * along(1);
            const bool is_inside = at.index[ROW_AXIS] < p.len[ROW_AXIS] && at.index[COLUMN_AXIS] < p.len[COLUMN_AXIS];
            if constexpr (SPLIT) {
                Pos number = 0;
                UNROLLED for (int axis = 0; axis < OUTER; axis++) number = number * p.len[axis] + at.index[axis];
                Totals totals;
                totals.each[0].merge(sums[i][j].each[0]);
                if (is_inside) partial(p, blockIdx.y, number) = totals;
            } else if (is_inside) {
                write(p, {at}, sums[i][j]);
            }
        }
    }
}

KERNEL(run, BLOCK, RESIDENT) {
#define DECLARE(n, T, SIDE) __shared__ Panel<T, SIDE> panel##n;
#define FILL(n, T, SIDE) panel##n.fill(fetched.value##n);
#define READ(n, T, SIDE) panel##n.read(depth, operands.value##n);
    PANELS(DECLARE)
    const Pos begin = blockIdx.y * p.span, end = min(begin + p.span, p.inner);
    Fetched fetched;
    At next = tile_corner(p, blockIdx.x);
    fetch<0>(p, next, begin, fetched);
    fetch<1>(p, next, begin, fetched);
    ROLLED for (Pos tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
        const At corner = next;
        PerResult<Batch> sums[each(0)][each(1)];
        ROLLED for (Pos first = begin; first < end; first += CHUNK) {
            __syncthreads();
            PANELS(FILL)
            __syncthreads();
            const bool is_last = first + CHUNK >= end;
            if (!is_last || tile + gridDim.x < p.tiles) {
                if (is_last) next = tile_corner(p, tile + gridDim.x);
                fetch<0>(p, next, is_last ? begin : first + CHUNK, fetched);
                fetch<1>(p, next, is_last ? begin : first + CHUNK, fetched);
            }
            const u32 count = is_last ? end - first : CHUNK;
            _Pragma("unroll DEPTH_UNROLL") for (u32 depth = 0; depth < count; depth++) {
                Operands operands;
                PANELS(READ)
                UNROLLED for (int i = 0; i < each(0); i++) {
                    UNROLLED for (int j = 0; j < each(1); j++) add_terms(p, operands, i, j, sums[i][j].each[0]);
                }
            }
        }
        finish(p, corner, sums);
    }
}
