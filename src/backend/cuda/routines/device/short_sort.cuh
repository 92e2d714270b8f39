// Sorts rows that fit in a block, with a bitonic network. Each thread has ITEMS neighbours of the
// sorted row in registers. Constants: THREADS, ITEMS, INDEXED.

struct Params {
    const Bits* from;
    // Each of these can be null. `carried` is what `places` gets instead of the places themselves.
    const i64* carried;
    Bits* values;
    i64* places;
    // A row has 2^shift threads.
    u64 rows, len, shift;
};

constexpr int TILE = THREADS * ITEMS, WORDS = sizeof(Key) / 4 + INDEXED;

// A key, and below it the element's place, which makes the sort stable. The lowest word is first.
struct Item {
    u32 word[WORDS];

    INLINE u64 pair(int low) const { return u64(word[(low + 1) % WORDS]) << 32 | word[low % WORDS]; }

    INLINE bool operator<(const Item& other) const {
        if (WORDS == 2) return pair(0) < other.pair(0);
        return (pair(1) < other.pair(1)) | ((pair(1) == other.pair(1)) & (word[0] < other.word[0]));
    }
};

// The greater of two items, or the lesser.
INLINE Item pick(const Item& a, const Item& b, bool upper) {
    if (WORDS == 1) return Item{{upper ? greater(a.word[0], b.word[0]) : lesser(a.word[0], b.word[0])}};
    const bool first = (a < b) != upper;
    Item picked;
    UNROLLED for (int w = 0; w < WORDS; w++) picked.word[w] = first ? a.word[w] : b.word[w];
    return picked;
}

// Orders each item with the one whose number differs in the bits of `mask`.
INLINE void order_own(Item (&items)[ITEMS], int mask) {
    UNROLLED for (int j = 0; j < ITEMS; j++) {
        if (j < (j ^ mask)) {
            const Item a = items[j], b = items[j ^ mask];
            items[j] = pick(a, b, false);
            items[j ^ mask] = pick(a, b, true);
        }
    }
}

// The same between threads. With MIRROR, the other thread's items are taken in reverse.
template <bool MIRROR> INLINE void order_across(Item (&items)[ITEMS], u32 mask, bool upper, u32* buffer) {
    Item theirs[ITEMS];
    if (mask < 32) {
        UNROLLED for (int j = 0; j < ITEMS; j++) {
            UNROLLED for (int w = 0; w < WORDS; w++) {
                theirs[j].word[w] = __shfl_xor_sync(WHOLE_WARP, items[MIRROR ? ITEMS - 1 - j : j].word[w], mask);
            }
        }
    } else {
        UNROLLED for (int w = 0; w < WORDS; w++) {
            UNROLLED for (int j = 0; j < ITEMS; j++) buffer[j * THREADS + threadIdx.x] = items[j].word[w];
            __syncthreads();
            UNROLLED for (int j = 0; j < ITEMS; j++) {
                theirs[j].word[w] = buffer[(MIRROR ? ITEMS - 1 - j : j) * THREADS + (threadIdx.x ^ mask)];
            }
            __syncthreads();
        }
    }
    UNROLLED for (int j = 0; j < ITEMS; j++) items[j] = pick(items[j], theirs[j], upper);
}

// Keys do not tell zeros or NaNs apart. A warp writes those with one key again, in their first order.
INLINE void restore(const Bits* from, Bits* to, u32 len, Key key) {
    u32 at = 0;
    ROLLED for (u32 i = lane(); i - lane() < len; i += 32) {
        at += __popc(__ballot_sync(WHOLE_WARP, i < len && key_of(from[i]) < key));
    }
    ROLLED for (u32 i = lane(); i - lane() < len; i += 32) {
        const bool has_key = i < len && key_of(from[i]) == key;
        const u32 mask = __ballot_sync(WHOLE_WARP, has_key);
        if (has_key) to[at + earlier_lanes(mask)] = from[i];
        at += __popc(mask);
    }
}

KERNEL(sort, THREADS) {
    // What the output is made from: an item's place, or else its key.
    typedef Sized<(INDEXED ? 4 : sizeof(Key))>::Type Kept;
    __shared__ Kept kept[TILE + TILE / 32];
    const u32 shift = p.shift, threads = 1u << shift, len = p.len;
    const u64 first_row = u64(blockIdx.x) * (THREADS >> shift);
    const u32 rows = lesser<u64>(THREADS >> shift, p.rows - first_row);
    const Bits* const from = p.from + first_row * len;

    Item items[ITEMS];
    bool is_ambiguous = false;
    UNROLLED for (int j = 0; j < ITEMS; j++) {
        const u32 row = threadIdx.x >> shift, place = j * threads + (threadIdx.x & (threads - 1));
        const bool is_live = row < rows && place < len;
        const Bits bits = is_live ? from[row * len + place] : 0;
        const Key key = is_live ? key_of(bits) : LAST_KEY;
        is_ambiguous |= bits == SIGN || (bits & (SIGN - 1)) > INFINITE;
        items[j].word[0] = place;
        UNROLLED for (int w = INDEXED; w < WORDS; w++) items[j].word[w] = u64(key) >> 32 * (w - INDEXED);
    }

    // Each round merges pairs of sorted runs: first mirror images, and then at halving distances.
    UNROLLED for (int round = 1; 1 << round <= ITEMS; round++) {
        order_own(items, (1 << round) - 1);
        UNROLLED for (int step = 2; step <= round; step++) order_own(items, 1 << (round - step));
    }
    ROLLED for (u32 run = 2; run <= threads; run *= 2) {
        order_across<true>(items, run - 1, threadIdx.x & run / 2, (u32*)kept);
        ROLLED for (u32 gap = run / 4; gap > 0; gap /= 2) {
            order_across<false>(items, gap, threadIdx.x & gap, (u32*)kept);
        }
        UNROLLED for (int step = 1; 1 << step <= ITEMS; step++) order_own(items, ITEMS >> step);
    }

    // Shared memory turns the items round, so that neighbouring threads write neighbours.
    UNROLLED for (int j = 0; j < ITEMS; j++) {
        const u32 at = threadIdx.x * ITEMS + j;
        kept[at + at / 32] = sizeof(Kept) == 4 ? items[j].word[0] : items[j].pair(0);
    }
    __syncthreads();
    UNROLLED for (int j = 0; j < ITEMS; j++) {
        const u32 at = j * THREADS + threadIdx.x, row = at / ITEMS >> shift, place = at & (ITEMS * threads - 1);
        if (row >= rows || place >= len) continue;
        const Kept own = kept[at + at / 32];
        const u64 start = first_row * len + row * len;
        if (!INDEXED) {
            p.values[start + place] = element_of(own);
        } else {
            if (p.values) p.values[start + place] = p.from[start + own];
            p.places[start + place] = p.carried ? p.carried[start + own] : own;
        }
    }

    if (REAL && !INDEXED && __syncthreads_or(is_ambiguous)) {
        ROLLED for (u32 row = warp(); row < rows; row += THREADS / 32) {
            Bits* const to = p.values + (first_row + row) * len;
            restore(from + row * len, to, len, key_of(0));
            restore(from + row * len, to, len, key_of(SIGN - 1));
        }
    }
}
