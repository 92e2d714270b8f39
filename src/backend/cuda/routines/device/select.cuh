// Finds the element of some rank in each row, and the next, without sorting. Rows can have any
// strides. Constants: BATCH_AXES, CORE_AXES, WIDE, THREADS, and ITEMS, which is 0 for long rows.
// With WARP_ROWS a warp takes a short row, and otherwise a block does. With OWN_RANKS each row has
// its own rank, and with SKIPS_NAN a NaN is merely the greatest element.

// A place in a row.
typedef Sized<(WIDE ? 8 : 4)>::Type Index;

struct Axis {
    u64 len;
    i64 stride;
};

struct Params {
    const Bits* from;
    // With OWN_RANKS, the rank for each row. Otherwise all rows have `rank`.
    const u64* ranks;
    // Two for each row. If it is null, `searches` gets the element's key and how many are less.
    Bits* to;
    Search* searches;
    // For rows that blocks share: a count for each row and digit. These and `searches` start as zeros.
    u64* totals;
    u64 rows, len, rank;
    // For those too: each has `parts` blocks of `chunk` elements. The digit is bits `low..high`.
    u64 parts, chunk, low, high;
    // The innermost first.
    Axis batch[BATCH_AXES], core[CORE_AXES];
};

template <class Number, int AXES> INLINE i64 offset(Number number, const Axis (&axes)[AXES]) {
    i64 sum = 0;
    UNROLLED for (int axis = 0; axis + 1 < AXES; axis++) {
        const Number rest = number / Number(axes[axis].len);
        sum += i64(number - rest * Number(axes[axis].len)) * axes[axis].stride;
        number = rest;
    }
    return sum + i64(number) * axes[AXES - 1].stride;
}

INLINE u64 rank_of(const Params& p, u64 row) { return OWN_RANKS ? lesser(p.ranks[row], p.len - 1) : p.rank; }

INLINE Key least_in_warp(Key key) {
    UNROLLED for (int gap = 16; gap > 0; gap /= 2) key = lesser(key, __shfl_xor_sync(WHOLE_WARP, key, gap));
    return key;
}

#if ITEMS > 0

INLINE u32 sum_in_warp(u32 count) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(WHOLE_WARP, count);
#else
    UNROLLED for (int gap = 16; gap > 0; gap /= 2) count += __shfl_xor_sync(WHOLE_WARP, count, gap);
    return count;
#endif
}

// The threads of one row.
struct Team {
    // Two buffers take turns, so that one barrier is enough for each exchange.
    u32 turn = 0;

    // For lane `w`, the value of warp `w`, or `none`.
    INLINE Key of_warps(Key own, Key none) {
        __shared__ Key posted[2][32];
        turn ^= 1;
        if (lane() == 0) posted[turn][warp()] = own;
        __syncthreads();
        return lane() < blockDim.x / 32 ? posted[turn][lane()] : none;
    }

    INLINE u32 sum(u32 count) {
        count = sum_in_warp(count);
        return WARP_ROWS ? count : sum_in_warp(of_warps(count, 0));
    }

    INLINE Key least(Key key) {
        key = least_in_warp(key);
        return WARP_ROWS ? key : least_in_warp(of_warps(key, LAST_KEY));
    }
};

// The row stays in registers, and the key is found bit by bit.
KERNEL(select_short, THREADS) {
    const u64 row = WARP_ROWS ? u64(blockIdx.x) * (THREADS / 32) + warp() : blockIdx.x;
    if (row >= p.rows) return;
    const Bits* const from = p.from + offset(row, p.batch);
    const u32 len = p.len, rank = rank_of(p, row);
    Key keys[ITEMS];
    UNROLLED for (u32 j = 0; j < ITEMS; j++) {
        const u32 place = WARP_ROWS ? j * 32 + lane() : j * blockDim.x + threadIdx.x;
        const Bits bits = from[offset(lesser(place, len - 1), p.core)];
        keys[j] = place < len ? key_of(bits) : LAST_KEY;
    }
    Team team;
    const auto count_below = [&](Key bound) {
        u32 count = 0;
        UNROLLED for (int j = 0; j < ITEMS; j++) count += keys[j] < bound;
        return team.sum(count);
    };
    const auto least_from = [&](Key bound) {
        Key least = LAST_KEY;
        UNROLLED for (int j = 0; j < ITEMS; j++) least = keys[j] < bound ? least : lesser(least, keys[j]);
        return team.least(least);
    };

    // The keys that start with the bits found so far have the ranks `below..above`.
    Key key = 0;
    u32 below = 0, above = len;
    ROLLED for (Key bit = SIGN; bit != 0 && above - below > 1; bit /= 2) {
        const u32 count = count_below(key | bit);
        if (count <= rank) key |= bit, below = count;
        else above = count;
    }
    key = least_from(key);
    const bool writes = (WARP_ROWS ? lane() : threadIdx.x) == 0;
    if (!p.to) {
        if (writes) p.searches[row] = Search{key, below, 0, 0};
        return;
    }
    const Key next = rank + 1 < above || rank + 1 == len ? key : least_from(key + 1);
    const bool has_nan = REAL && !SKIPS_NAN && count_below(LAST_KEY) < len;
    if (writes) {
        p.to[2 * row] = element_of(has_nan ? LAST_KEY : key);
        p.to[2 * row + 1] = element_of(has_nan ? LAST_KEY : next);
    }
}

#else

constexpr int DIGIT_BITS = 11;
constexpr u32 DIGITS = 1 << DIGIT_BITS;

// Among `len` keys of a row from place `start` on, takes those that start with the bits found so
// far, and counts their bits `low..high`. With the last digit it also looks for the next key and NaN.
INLINE void count_digits(const Params& p, u64 row, u64 start, u32 len, u32 low, u32 high, u32* counts, Search& search) {
    constexpr u32 LOADS = 16;
    const Bits* const from = p.from + offset(row, p.batch);
    const Key lowest = search.key, width = LAST_KEY >> (8 * BYTES - high), highest = lowest + width;
    Key next = LAST_KEY, most = 0;
    const auto take = [&](Bits bits) {
        const Key key = key_of(bits);
        if (Key(key - lowest) <= width) atomicAdd(&counts[Key(key - lowest) >> low], 1u);
        if (key > highest) next = lesser(next, key);
        most = greater(most, key);
    };
    u32 first = threadIdx.x;
    ROLLED for (; first + (LOADS - 1) * THREADS < len; first += LOADS * THREADS) {
        Bits bits[LOADS];
        UNROLLED for (u32 j = 0; j < LOADS; j++) bits[j] = from[offset(Index(start + first) + j * THREADS, p.core)];
        UNROLLED for (u32 j = 0; j < LOADS; j++) take(bits[j]);
    }
    for (; first < len; first += THREADS) take(from[offset(Index(start + first), p.core)]);
    if (low > 0) return;
    next = least_in_warp(next);
    if (lane() == 0) atomicMax(&search.not_next, u64(LAST_KEY ^ next));
    if (REAL && !SKIPS_NAN && most == LAST_KEY) search.has_nan = 1;
}

// Adds to a row's search the digit that has the rank, and clears the counts. After the last digit
// it writes the result. The whole block must call it.
template <class Count> INLINE void pick_digit(const Params& p, u64 row, u32 low, Count* totals, Search& found) {
    constexpr u32 EACH = DIGITS / THREADS;
    totals += threadIdx.x * EACH;
    // `sum_before` has a barrier, so every thread has made this copy before any changes the search.
    const Search search = found;
    u64 counts[EACH], sum = 0;
    UNROLLED for (u32 j = 0; j < EACH; j++) sum += counts[j] = totals[j], totals[j] = 0;
    u64 below = search.below + sum_before(sum);

    const u64 rank = rank_of(p, row), next_rank = lesser(rank + 1, p.len - 1);
    const auto give = [&](u32 which, Key key) {
        if (p.to && low == 0) p.to[2 * row + which] = element_of(search.has_nan ? LAST_KEY : key);
    };
    UNROLLED for (u32 j = 0; j < EACH; j++) {
        const u64 key = search.key | u64(threadIdx.x * EACH + j) << low;
        if (rank - below < counts[j]) {
            found.key = key;
            found.below = below;
            give(0, key);
        }
        if (next_rank - below < counts[j]) give(1, key);
        below += counts[j];
    }
    if (threadIdx.x == THREADS - 1 && below <= next_rank) give(1, LAST_KEY ^ search.not_next);
}

// One block finds all the digits for a row, and needs no memory but its own.
KERNEL(select_long, THREADS) {
    __shared__ u32 counts[DIGITS];
    __shared__ Search search;
    for (u32 i = threadIdx.x; i < DIGITS; i += THREADS) counts[i] = 0;
    if (threadIdx.x == 0) search = Search{0, 0, 0, 0};
    __syncthreads();
    ROLLED for (int high = 8 * BYTES; high > 0; high -= DIGIT_BITS) {
        const u32 low = greater(high - DIGIT_BITS, 0);
        count_digits(p, blockIdx.x, 0, p.len, low, high, counts, search);
        __syncthreads();
        pick_digit(p, blockIdx.x, low, counts, search);
        __syncthreads();
    }
    if (!p.to && threadIdx.x == 0) p.searches[blockIdx.x] = search;
}

// For rows that blocks share, `count` and `pick` are launched in turn for each digit.
KERNEL(count, THREADS) {
    __shared__ u32 counts[DIGITS];
    for (u32 i = threadIdx.x; i < DIGITS; i += THREADS) counts[i] = 0;
    __syncthreads();
    const u64 row = blockIdx.x / u32(p.parts), start = blockIdx.x % u32(p.parts) * p.chunk;
    count_digits(p, row, start, lesser(p.chunk, p.len - start), p.low, p.high, counts, p.searches[row]);
    __syncthreads();
    for (u32 i = threadIdx.x; i < DIGITS; i += THREADS) {
        if (counts[i] != 0) atomicAdd(&p.totals[row * DIGITS + i], u64(counts[i]));
    }
}

KERNEL(pick, THREADS) {
    pick_digit(p, blockIdx.x, p.low, p.totals + u64(blockIdx.x) * DIGITS, p.searches[blockIdx.x]);
}

#endif
