// Loading and storing packs: N elements that lie side by side, aligned to their whole size.

template <class T, int N> struct Pack { typename Memory<T>::Type lane[N]; };

// A type that is moved by one instruction.
template <int BYTES> struct Word;
template <> struct Word<1> { typedef u8 Type; };
template <> struct Word<2> { typedef unsigned short Type; };
template <> struct Word<4> { typedef u32 Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<16> { typedef uint4 Type; };

template <class T> INLINE typename Memory<T>::Type* cell(char* base, Pos offset) {
    return (typename Memory<T>::Type*)base + Offset(offset);
}

INLINE void prefetch(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// Keeps the loads so far from being put off until their first use. A division or a root between two uses has
// a branch, and the assembler would not start the second load before that. It costs no instruction.
INLINE void end_wave() { asm volatile("" ::: "memory"); }

// Loads a pack if it is wanted, and otherwise gives zeros without touching memory.
template <class T, int N> INLINE Pack<T, N> get(bool wanted, const typename Memory<T>::Type* from) {
    typedef typename Word<sizeof(Pack<T, N>)>::Type Whole;
    Whole word = {};
    if (wanted) word = *(const Whole*)from;
    return bit_cast<Pack<T, N>>(word);
}

// The pack at the indices from `first` on of a row with an edge. `first` is a multiple of N, and so
// is `len` if EVEN.
template <class T, int N, Edge EDGE, bool EVEN>
INLINE Pack<T, N> get_near_edge(bool wanted, const typename Memory<T>::Type* row, Offset first, Offset len) {
    if constexpr (EVEN && EDGE == Wrap) {
        return get<T, N>(wanted, row + bounded<Wrap>(first, len));
    } else if constexpr (EVEN && EDGE == Clamp) {
        const Pack<T, N> inside = get<T, N>(wanted, row + bounded<Clamp>(first, len - N + 1));
        const auto end = first < 0 ? inside.lane[0] : inside.lane[N - 1];
        Pack<T, N> pack;
        UNROLLED for (int i = 0; i < N; i++) pack.lane[i] = Pos(first) < Pos(len) ? inside.lane[i] : end;
        return pack;
    } else if constexpr (EVEN && EDGE == Symmetric) {
        const Pack<T, N> inside = get<T, N>(wanted, row + (bounded<Symmetric>(first, len) & -Offset(N)));
        Pack<T, N> pack;
        UNROLLED for (int i = 0; i < N; i++) pack.lane[i] = Pos(first) < Pos(len) ? inside.lane[i] : inside.lane[N - 1 - i];
        return pack;
    } else {
        const bool is_inside = first >= 0 && first <= len - N;
        Pack<T, N> pack = get<T, N>(wanted && is_inside, row + first);
        if (wanted && !is_inside) {
            // Some of these can be further out than the edge allows for, and are not used.
            UNROLLED for (int i = 0; i < N; i++) pack.lane[i] = row[bounded<Clamp>(bounded<EDGE>(first + i, len), len)];
        }
        return pack;
    }
}

template <class T, int N> INLINE void put_whole(typename Memory<T>::Type* to, const Pack<T, N>& pack) {
    typedef typename Word<sizeof(pack)>::Type Whole;
    *(Whole*)to = bit_cast<Whole>(pack);
}

// Stores the lanes that are wanted, which have no gaps between them.
template <class T, int N>
INLINE void put(typename Memory<T>::Type* to, const Pack<T, N>& pack, const bool (&wanted)[N]) {
    if (wanted[0] && wanted[N - 1]) return put_whole(to, pack);
    UNROLLED for (int lane = 0; N > 1 && lane < N; lane++) {
        if (wanted[lane]) to[lane] = pack.lane[lane];
    }
}

// Stores a record of N elements, which need not be aligned. If the records of a whole warp lie end to end,
// they pass through shared memory, so that neighbouring threads store neighbouring elements.
template <class T, int N> INLINE void put_record(typename Memory<T>::Type* to, const Pack<T, N>& record, bool wanted) {
    typedef typename Memory<T>::Type Cell;
    // A cell of padding after every 32 keeps the threads in different banks.
    __shared__ __align__(16) char room[THREADS / 32][33 * N * sizeof(Cell)];
    Cell* cells = (Cell*)room[threadIdx.x / 32];
    const u32 lane = threadIdx.x % 32, all = ~0u;
    Cell* first = to - lane * N;
    if (__activemask() == all) {
        const u64 start = __shfl_sync(all, u64(first), 0);
        if (__all_sync(all, wanted && u64(first) == start)) {
            UNROLLED for (u32 i = 0; i < N; i++) cells[lane * N + i + (lane * N + i) / 32] = record.lane[i];
            __syncwarp();
            UNROLLED for (u32 i = 0; i < N; i++) first[32 * i + lane] = cells[33 * i + lane];
            __syncwarp();
            return;
        }
    }
    UNROLLED for (int i = 0; i < N; i++) {
        if (wanted) to[i] = record.lane[i];
    }
}

// The parameters of a generated body. A patch that is not live repeats one that is, and has no effect.
#define PATCHES const Params& p, const At (&at)[UNROLL], const bool (&live)[UNROLL], State& state
