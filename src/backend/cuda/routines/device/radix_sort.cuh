// Sorts long rows a byte at a time, from the lowest, reading and writing them once for each: the
// "Onesweep" of Adinets and Merrill (2022). Constants: THREADS, BLOCKS, ITEMS, INDEXED, WIDE.

// A place in a row, with two bits to spare.
typedef Sized<(WIDE ? 8 : 4)>::Type Index;

struct Params {
    const Bits* from;
    // Null if the values are not wanted.
    Bits* to;
    // Null in the first pass.
    const Index* indices_from;
    // Null in the last pass, which writes `places`: the indices, or what `carried` has at them.
    Index* indices_to;
    const i64* carried;
    i64* places;
    // All three start as zeros. `totals` has a count for each row, pass and digit, and `status` a
    // word for each tile and digit of this pass.
    Index* totals;
    volatile Index* status;
    u32* tickets;
    // Each row has `parts` blocks. In `count`, a block takes `chunk` elements.
    u64 len, parts, chunk, pass;
};

constexpr u32 DIGITS = 256, WARPS = THREADS / 32, TILE = THREADS * ITEMS;

// A status is 0 until it says how many of a digit the tile has, or where the tile's last one ends.
constexpr Index COUNTED = Index(1) << (8 * sizeof(Index) - 2), PLACED = 2 * COUNTED;

// Counts the digits of every pass.
KERNEL(count, THREADS) {
    constexpr u32 LOADS = 8;
    __shared__ u32 counts[BYTES * DIGITS];
    for (u32 i = threadIdx.x; i < BYTES * DIGITS; i += THREADS) counts[i] = 0;
    __syncthreads();
    const u64 row = blockIdx.x / u32(p.parts), start = blockIdx.x % u32(p.parts) * p.chunk;
    const Bits* const from = p.from + row * p.len + start;
    const u32 len = lesser(p.chunk, p.len - start);
    ROLLED for (u32 first = threadIdx.x; first < len; first += LOADS * THREADS) {
        Bits bits[LOADS];
        UNROLLED for (u32 j = 0; j < LOADS; j++) bits[j] = first + j * THREADS < len ? from[first + j * THREADS] : 0;
        UNROLLED for (u32 j = 0; j < LOADS; j++) {
            if (first + j * THREADS >= len) break;
            const Key key = key_of(bits[j]);
            UNROLLED for (u32 pass = 0; pass < BYTES; pass++) atomicAdd(&counts[pass * DIGITS + u8(key >> 8 * pass)], 1u);
        }
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < BYTES * DIGITS; i += THREADS) {
        if (counts[i] != 0) atomicAdd(&p.totals[row * BYTES * DIGITS + i], Index(counts[i]));
    }
}

// The lanes that have the same digit as this one.
INLINE u32 peers_of(u32 digit) {
    u32 others = 0;
    UNROLLED for (int bit = 0; bit < 8; bit++) {
        // The same in C++ takes twice the instructions.
        u32 differing;
        asm volatile("{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.b32 set, %0, 0;"
                     "vote.sync.ballot.b32 %0, set, -1; @set not.b32 %0, %0; }"
                     : "=r"(differing) : "r"(digit), "r"(1 << bit));
        others |= differing;
    }
    return ~others;
}

struct Shared {
    // For each warp and digit, first how many it has, and then where in the tile its next one goes.
    u32 counts[WARPS][DIGITS];
    // For each digit, from a place in the sorted tile to one in the row.
    Index moves[DIGITS];
    union {
        Bits elements[TILE];
        Index indices[INDEXED ? TILE : 1];
    };
};

// A tile that is not FULL is filled up with the last digit, and those elements are not written.
template <bool FULL> INLINE void sort_tile(const Params& p, Shared& shared, u32 ticket, u64 row, u32 tile) {
    const u64 row_start = row * p.len, start = row_start + u64(tile) * TILE;
    const u32 len = FULL ? TILE : p.len - u64(tile) * TILE, first = warp() * 32 * ITEMS + lane();
    const u32 shift = 8 * p.pass;
    const auto is_live = [&](u32 at) { return FULL || at < len; };
    const auto digit_of = [&](Key bits) { return u32(key_of(bits) >> shift) % DIGITS; };
    const auto index_of = [&](u32 at) {
        return p.indices_from && is_live(at) ? (p.indices_from + start)[at] : Index(tile) * TILE + at;
    };
    const auto store_index = [&](Index target, Index index) {
        if (p.indices_to) (p.indices_to + row_start)[target] = index;
        else (p.places + row_start)[target] = p.carried ? (p.carried + row_start)[index] : index;
    };
    const u32 digit = threadIdx.x;
    const Index total = digit < DIGITS ? p.totals[(row * BYTES + p.pass) * DIGITS + digit] : 0;

    Key bits[ITEMS];
    // Each element's digit, and later its place in the sorted tile.
    u32 slots[ITEMS];
    UNROLLED for (int j = 0; j < ITEMS; j++) bits[j] = is_live(first + 32 * j) ? (p.from + start + first)[32 * j] : 0;
    UNROLLED for (int j = 0; j < ITEMS; j++) {
        slots[j] = is_live(first + 32 * j) ? digit_of(bits[j]) : DIGITS - 1;
        atomicAdd(&shared.counts[warp()][slots[j]], 1u);
    }
    // A row that has only one digit keeps its order, as small integers do in their upper bytes.
    if (__syncthreads_or(total == p.len)) {
        UNROLLED for (int j = 0; j < ITEMS; j++) {
            const u32 at = first + 32 * j;
            if (!is_live(at)) break;
            if (!INDEXED || p.to) (p.to + start)[at] = bits[j];
            if (INDEXED) store_index(Index(tile) * TILE + at, index_of(at));
        }
        return;
    }

    // The counts are published before the slow part, so that later tiles seldom wait.
    volatile Index* const status = p.status + u64(ticket) * DIGITS + digit;
    u32 count = 0;
    if (digit < DIGITS) {
        UNROLLED for (u32 w = 0; w < WARPS; w++) count += shared.counts[w][digit];
        if (tile > 0) *status = COUNTED | count;
    }
    Index before = 0;
    if (tile == 0) {
        before = sum_before(total);
        if (digit < DIGITS) *status = PLACED | (before + count);
    }
    const u32 digit_start = sum_before(count);
    if (digit < DIGITS) {
        u32 next = digit_start;
        UNROLLED for (u32 w = 0; w < WARPS; w++) {
            const u32 own = shared.counts[w][digit];
            shared.counts[w][digit] = next;
            next += own;
        }
    }
    __syncthreads();

    UNROLLED for (int j = 0; j < ITEMS; j++) {
        const u32 peers = peers_of(slots[j]), last = 31 - __clz(peers), earlier = earlier_lanes(peers);
        u32 next = 0;
        if (lane() == last) next = atomicAdd(&shared.counts[warp()][slots[j]], earlier + 1);
        slots[j] = __shfl_sync(WHOLE_WARP, next, last) + earlier;
        shared.elements[slots[j]] = bits[j];
    }
    Index indices[INDEXED ? ITEMS : 1];
    if (INDEXED) {
        UNROLLED for (int j = 0; j < ITEMS; j++) indices[j] = index_of(first + 32 * j);
    }

    // The blocks of all earlier tiles have drawn their tickets, and so are running or done.
    if (digit < DIGITS) {
        if (tile > 0) {
            const volatile Index* other = status;
            Index seen;
            do {
                other -= DIGITS;
                do seen = *other;
                while (seen == 0);
                before += seen & (COUNTED - 1);
            } while (seen < PLACED);
            *status = PLACED | (before + count);
        }
        shared.moves[digit] = before - digit_start;
    }
    __syncthreads();

    Index targets[ITEMS];
    UNROLLED for (int j = 0; j < ITEMS; j++) {
        const u32 at = j * THREADS + threadIdx.x;
        const Bits element = shared.elements[at];
        targets[j] = shared.moves[digit_of(element)] + at;
        if (is_live(at) && (!INDEXED || p.to)) (p.to + row_start)[targets[j]] = element;
    }
    if (!INDEXED) return;
    __syncthreads();
    UNROLLED for (int j = 0; j < ITEMS; j++) shared.indices[slots[j]] = indices[j];
    __syncthreads();
    UNROLLED for (int j = 0; j < ITEMS; j++) {
        const u32 at = j * THREADS + threadIdx.x;
        if (!is_live(at)) break;
        store_index(targets[j], shared.indices[at]);
    }
}

// Moves one tile's elements to their places by one digit.
KERNEL(sweep, THREADS, BLOCKS) {
    __shared__ Shared shared;
    __shared__ u32 ticket;
    if (threadIdx.x == 0) ticket = atomicAdd(p.tickets + p.pass, 1u);
    UNROLLED for (u32 i = 0; i < DIGITS; i += 32) shared.counts[warp()][i + lane()] = 0;
    __syncthreads();
    const u32 row = ticket / u32(p.parts), tile = ticket % u32(p.parts);
    if (u64(tile + 1) * TILE <= p.len) sort_tile<true>(p, shared, ticket, row, tile);
    else sort_tile<false>(p, shared, ticket, row, tile);
}
