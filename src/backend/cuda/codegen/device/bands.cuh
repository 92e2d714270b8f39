// What the layers of a kernel with bands have in common. `ir/bands.rs` explains the words.

extern __shared__ uint4 shared_memory[];

// The element `place` of the panel that starts this many bytes into the shared memory.
template <class T> INLINE typename Memory<T>::Type* panel(int bytes, int place) {
    return (typename Memory<T>::Type*)((char*)shared_memory + bytes) + place;
}

// The thread's number. The compiler cannot tell that it never changes, and so does not keep all the
// addresses that follow from it in registers, from band to band.
INLINE int fresh_thread() {
    int number;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(number));
    __builtin_assume(number >= 0 && number < BLOCK);
    return number;
}

// Starts to copy a pack to shared memory. `finish_copies` waits for it.
template <int BYTES> INLINE void start_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
    const u32 place = __cvta_generic_to_shared(to);
    if constexpr (BYTES == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(place), "l"(from) : "memory");
        return;
    } else if constexpr (BYTES >= 4) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(place), "l"(from), "n"(BYTES) : "memory");
        return;
    }
#endif
    *(typename Word<BYTES>::Type*)to = *(const typename Word<BYTES>::Type*)from;
}

INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

// The block's strip, and which of that strip's blocks it is.
INLINE Pos strip(const Params& p) { return HAS_COLUMNS ? blockIdx.x % p.strips : 0; }
INLINE Pos split(const Params& p) { return HAS_COLUMNS ? blockIdx.x / p.strips : blockIdx.x; }

// The first row and the first column of a band in the block's strip, and how many of each it has.
struct Band {
    Pos first[2];
    int len[2];
    INLINE Band(const Params& p, Pos number) : first{number * BAND, strip(p) * STRIP} {
        len[0] = min(p.rows - first[0], Pos(BAND));
        len[1] = min(p.columns - first[1], Pos(STRIP));
    }
};

// An axis of a panel: how many indices it has in this band, and their distances in the panel and in memory.
struct Side {
    u32 end, pitch;
    Pos step;
};

// Starts to fill a panel whose runs have RUN elements, and lie along three axes of these lengths.
template <class T, int PACK, int RUN, int FIRST, int SECOND, int THIRD>
INLINE void fill(int bytes, char* base, Pos offset, const Side (&sides)[4]) {
    constexpr u32 PACKS = (RUN + PACK - 1) / PACK, ALL = PACKS * FIRST * SECOND * THIRD;
    const u32 thread = fresh_thread(), lens[4] = {PACKS, FIRST, SECOND, THIRD};
    _Pragma("unroll 8") for (u32 turn = 0; turn < (ALL + BLOCK - 1) / BLOCK; turn++) {
        u32 rest = turn * BLOCK + thread, below = 1, place = 0;
        bool is_wanted = rest < ALL;
        Pos from = offset;
        UNROLLED for (int axis = 0; axis < 4; axis++) {
            below *= lens[axis];
            const u32 at = (lens[axis] == 1 ? 0 : below == ALL ? rest : rest % lens[axis]) * (axis ? 1 : PACK);
            rest /= lens[axis];
            is_wanted &= at < sides[axis].end;
            place += at * sides[axis].pitch;
            from += at * sides[axis].step;
        }
        if (is_wanted) start_copy<PACK * sizeof(T)>(panel<T>(bytes, place), cell<T>(base, from));
    }
}

// A call takes less room in the instruction cache than a division does.
__device__ __noinline__ f32 divide_apart(f32 a, f32 b) { return a / b; }

// Divides lane by lane, with the bits of separate divisions. It takes the steps by which the compiler refines
// the hardware's reciprocal, but tests only once that no lane comes near overflow or underflow.
template <int N> INLINE Pack<f32, N> divide_each(Pack<f32, N> a, const Pack<f32, N>& b) {
    bool fits = true;
    UNROLLED for (int i = 0; i < N; i++) {
        const f32 above = fabs(a.lane[i]), below = fabs(b.lane[i]);
        fits &= below >= 0x1p-60f & below <= 0x1p60f & above <= 0x1p60f & (above >= 0x1p-60f | above == 0);
    }
    if (!fits) {
        UNROLLED for (int i = 0; i < N; i++) a.lane[i] = divide_apart(a.lane[i], b.lane[i]);
        return a;
    }
    UNROLLED for (int i = 0; i < N; i++) {
        f32 inverse;
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b.lane[i]));
        inverse = fma(inverse, fma(-b.lane[i], inverse, 1.0f), inverse);
        const f32 guess = op_mul(a.lane[i], inverse);
        // The correction can lose the sign of a zero.
        a.lane[i] = copysign(fma(fma(-b.lane[i], guess, a.lane[i]), inverse, guess), guess);
    }
    return a;
}

// A warp adds a product of 8 × 4 and 4 × 8 elements to its sums. With two left factors, it adds two.
#if __CUDA_ARCH__ >= 800
INLINE void tensor_add(f64 right, f64 left, f64& first, f64& second) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(first), "+d"(second) : "d"(left), "d"(right));
}

INLINE void tensor_add(f64 right, f64 upper, f64& first, f64& second, f64 lower, f64& third, f64& fourth) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(first), "+d"(second), "+d"(third), "+d"(fourth) : "d"(upper), "d"(lower), "d"(right));
#else
    tensor_add(right, upper, first, second);
    tensor_add(right, lower, third, fourth);
#endif
}
#endif

// Adds short sums to long ones, and starts them again.
template <class Long, class Short, int N> INLINE void settle(Long (&totals)[N], Short (&sums)[N]) {
    UNROLLED for (int i = 0; i < N; i++) {
        totals[i].merge(sums[i]);
        sums[i] = Short();
    }
}

// Where each warp leaves a state for the others.
__shared__ u32 warp_board[BLOCK / 32][8];

// Gives each thread the total of all those whose numbers differ from its own only in the bits of MASK.
// The first USED threads of the block must call this. If MASK reaches past a warp, it has no gaps.
template <u32 MASK, int USED, class State> INLINE void share(State& state) {
    constexpr int COUNT = Words<State>::COUNT;
    UNROLLED for (u32 bit = 1; bit < 32; bit *= 2) {
        if (!(MASK & bit)) continue;
        Words<State> words(state);
        UNROLLED for (int i = 0; i < COUNT; i++) {
            words.word[i] = __shfl_xor_sync(u32((1ull << (USED < 32 ? USED : 32)) - 1), words.word[i], bit);
        }
        state.merge(bit_cast<State>(words));
    }
    if constexpr (MASK >= 32) {
        static_assert(sizeof(State) <= sizeof(warp_board[0]), "a state is too large");
        const u32 warp = threadIdx.x / 32, first = warp & ~(MASK / 32);
        if (threadIdx.x % 32 == 0) memcpy(warp_board[warp], &state, sizeof(State));
        __syncthreads();
        state = bit_cast<State>(warp_board[first]);
        UNROLLED for (u32 other = 1; other <= MASK / 32; other++) state.merge(bit_cast<State>(warp_board[first + other]));
        __syncthreads();
    }
}

// The state of a reduction that has taken one total. A search leaves its state as it is.
template <class State, class T> INLINE State as_state(const T& total) {
    State state;
    state.take(total);
    return state;
}
template <class State, class T, bool MAX> INLINE State as_state(const ArgExtreme<T, MAX>& state) { return state; }

// Merges the totals that the blocks of `run` have left for a strip's CELLS results, as `each` parts for
// each block. A block takes WIDTH cells side by side. `write` is given each result's number and total.
template <class Short, class Long, int CELLS, int WIDTH, class T, class Write>
INLINE void merge_parts(const Params& p, const T* cells, u32 each, u32 block, Write write) {
    constexpr int APART = WIDTH < 32 ? 32 : WIDTH;
    const u32 number = block * WIDTH + threadIdx.x % WIDTH, parts = p.splits * each;
    Long total;
    _Pragma("unroll 4") for (u32 part = threadIdx.x / WIDTH; part < parts && number < CELLS; part += THREADS / WIDTH) {
        total.merge(as_state<Short>(cells[(u64(strip(p)) * parts + part) * CELLS + number]));
    }
    share<APART - WIDTH, THREADS>(total);
    __shared__ u32 board[THREADS][Words<Long>::COUNT];
    memcpy(board[threadIdx.x], &total, sizeof(Long));
    __syncthreads();
    if (threadIdx.x >= WIDTH || number >= CELLS) return;
    UNROLLED for (int other = APART; other < THREADS; other += APART) total.merge(bit_cast<Long>(board[other + threadIdx.x]));
    write(number, total.result());
}
