// Adding to elements that other threads add to as well.

INLINE void accumulate(i32* to, i32 value) { atomicAdd(to, value); }
INLINE void accumulate(u32* to, u32 value) { atomicAdd(to, value); }
INLINE void accumulate(i64* to, i64 value) { atomicAdd((u64*)to, u64(value)); }
INLINE void accumulate(u64* to, u64 value) { atomicAdd(to, value); }
INLINE void accumulate(f64* to, f64 value) { atomicAdd(to, value); }

template <class Change> INLINE void update_word(u32* word, Change change) {
    u32 seen = *(volatile u32*)word, expected;
    do {
        expected = seen;
        seen = atomicCAS(word, expected, change(expected));
    } while (seen != expected);
}

// The hardware's addition flushes subnormal numbers, which only a tiny addend can show.
INLINE bool is_tiny(f32 value) { return fabs(value) < 0x1p-100f; }

INLINE void accumulate(f32* to, f32 value) {
    if (!is_tiny(value)) {
        atomicAdd(to, value);
    } else if (value != 0) {
        update_word((u32*)to, [=](u32 old) { return bit_cast<u32>(bit_cast<f32>(old) + value); });
    }
}

// There are no atomic sums of integers narrower than a word, and a carry must not reach the neighbour.
template <class T> INLINE void accumulate_narrow(T* to, T value) {
    const u32 byte = u64(to) % 4, mask = u32(T(~0u)) << 8 * byte, addend = u32(value) << 8 * byte;
    const auto add = [=](u32 old) { return (old & ~mask) | ((old + addend) & mask); };
    update_word((u32*)((u8*)to - byte), add);
}
INLINE void accumulate(i8* to, i8 value) { accumulate_narrow((u8*)to, u8(value)); }
INLINE void accumulate(u8* to, u8 value) { accumulate_narrow(to, value); }
INLINE void accumulate(i16* to, i16 value) { accumulate_narrow((u16*)to, u16(value)); }
INLINE void accumulate(u16* to, u16 value) { accumulate_narrow(to, value); }

template <template <class> class Pair, class T> INLINE void accumulate(Pair<T>* to, Pair<T> value) {
    accumulate(&to->re, value.re);
    accumulate(&to->im, value.im);
}

// From compute capability 9.0 on, one instruction adds several floats to global memory. The
// assembler knows it from NVRTC 12.1 on.
#define HAS_VECTOR_SUMS (__CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201)

// The same as `accumulate`, for an element that is known to be in global memory.
template <class T> INLINE void accumulate_global(T* to, T value) { accumulate(to, value); }

#if HAS_VECTOR_SUMS
template <template <class> class Pair> INLINE void accumulate_global(Pair<f32>* to, Pair<f32> value) {
    if (is_tiny(value.re) | is_tiny(value.im)) return accumulate(to, value);
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};"
                 :: "l"(__cvta_generic_to_global(to)), "f"(value.re), "f"(value.im) : "memory");
}
#endif

// What changes nothing that it is added to: for floats that is -0, as -0 + 0 is 0.
template <class T> struct Nothing { static INLINE T value() { return T(-T(0)); } };
template <template <class> class Pair, class T> struct Nothing<Pair<T>> {
    static INLINE Pair<T> value() { return Pair<T>(-T(0), -T(0)); }
};

// A block's own sums for the target, in shared memory. It adds them to the target at its end.
struct Table {
    static constexpr u32 ROOM = TABLE_BYTES / (sizeof(Added) + (TAGGED ? 4 : 0));
    // With tags, the largest power of two that there is room for.
    static constexpr u32 CELLS = !TAGGED ? ROOM : ROOM >= 4096 ? 4096 : ROOM >= 2048 ? 2048 : 1024;
    static constexpr u32 FREE = ~0u;

    Added* sums;
    // For each cell, the offset that it serves.
    u32* tags;
    // A short table has 2^copy_bits copies of each cell side by side. The threads of a warp use different
    // ones, so that they seldom wait for each other.
    u32 copy_bits;

    // Copy number `copy` of a cell, counted round.
    INLINE Added* at(u32 cell, u32 copy) const { return sums + (cell << copy_bits | copy & (1 << copy_bits) - 1); }

    INLINE Added total(u32 cell) const {
        Added sum = *at(cell, cell);
        ROLLED for (u32 copy = 1; copy < 1 << copy_bits; copy++) sum = op_add(sum, *at(cell, cell + copy));
        return sum;
    }

    INLINE void add(Added* target, Added* to, Added value) const {
        const u32 offset = to - target, cell = TAGGED ? offset % CELLS : offset;
        if constexpr (TAGGED) {
            u32 tag = *(volatile u32*)&tags[cell];
            if (tag == FREE) tag = atomicCAS(&tags[cell], FREE, offset);
            if (tag != FREE && tag != offset) return accumulate_global(to, value);
        }
        accumulate(at(cell, threadIdx.x), value);
    }
};

// Adds one element. Neighbours in a warp that have the same one add their sum, once. The whole
// warp must call this.
template <class State, class T>
INLINE void add(char* base, const State& state, Added* to, Pack<T, 1> term, const bool (&wanted)[1]) {
    const u32 lane = lane_in_warp();
    const Offset offset = to - (Added*)base;
    const u32 active = __ballot_sync(~0u, wanted[0]);
    const bool same = from_lane(offset, lane - 1) == offset;
    const u32 followers = __ballot_sync(~0u, same) & active & active << 1;
    Added sum = term.lane[0];
    if (followers != 0) {
        // How many of the next lanes have this one's element.
        const u32 run = __ffs(~(followers >> 1 >> lane)) - 1;
        UNROLLED for (u32 gap = 1; gap < 32; gap *= 2) {
            const Added theirs = from_lane(sum, lane + gap);
            if (gap <= run) sum = op_add(sum, theirs);
        }
    }
    if (!wanted[0] || followers >> lane & 1) return;
    if constexpr (TABLE_BYTES > 0) state.table.add((Added*)base, to, sum);
    else accumulate_global(to, sum);
}

// Adds two elements for each thread. The L2 cache takes the additions of one instruction to one sector as
// one request. So if a thread's two elements are neighbours, and those of the next thread are elsewhere, as
// for particles in no order, pairs of threads swap: both add for the first of them, and then for the second.
template <class State, class T>
INLINE void add_two(char* base, const State& state, Added* const (&to)[2], Pack<T, 2> terms, const bool (&wanted)[2]) {
    const u32 lane = lane_in_warp();
    const bool is_odd = lane & 1;
    Added* const theirs = from_lane(is_odd ? to[0] : to[1], lane ^ 1);
    const auto is_near = [&](Added* other, u32 bytes) { return u32(u64(to[0]) - u64(other)) + bytes <= 2 * bytes; };
    const u32 gaining = __ballot_sync(~0u, is_near(to[1], 16) & !is_near(theirs, 128));
    if (__popc(gaining) > 16 && __all_sync(~0u, wanted[0] & wanted[1])) {
        const Added term = from_lane(Added(is_odd ? terms.lane[0] : terms.lane[1]), lane ^ 1);
        accumulate_global(is_odd ? theirs : to[0], is_odd ? term : Added(terms.lane[0]));
        accumulate_global(is_odd ? to[1] : theirs, is_odd ? Added(terms.lane[1]) : term);
    } else {
        UNROLLED for (int i = 0; i < 2; i++) add(base, state, to[i], Pack<T, 1>{{terms.lane[i]}}, {wanted[i]});
    }
}

// Adds an aligned pack.
template <class State>
INLINE void add(char*, const State&, f32* to, Pack<f32, 4> terms, const bool (&wanted)[4]) {
#if HAS_VECTOR_SUMS
    bool whole = true;
    UNROLLED for (int i = 0; i < 4; i++) whole &= wanted[i] & !is_tiny(terms.lane[i]);
    if (whole) {
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                     :: "l"(__cvta_generic_to_global(to)), "f"(terms.lane[0]), "f"(terms.lane[1]),
                        "f"(terms.lane[2]), "f"(terms.lane[3]) : "memory");
        return;
    }
#endif
    UNROLLED for (int i = 0; i < 4; i++) {
        if (wanted[i]) accumulate(to + i, terms.lane[i]);
    }
}
