// What the kernels of all routines share. NVRTC has no headers. Each file names the constants that
// come before it; every field of its `Params` is one 64-bit word.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define KERNEL(NAME, ...)                                                                          \
    INLINE void NAME##_body(const Params& p);                                                      \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__) NAME(const Params p) {               \
        follow_earlier_kernels();                                                                  \
        NAME##_body(p);                                                                            \
    }                                                                                              \
    INLINE void NAME##_body(const Params& p)

constexpr u32 WHOLE_WARP = ~0u;

template <int BYTES> struct Sized;
template <> struct Sized<1> { typedef u8 Type; };
template <> struct Sized<2> { typedef u16 Type; };
template <> struct Sized<4> { typedef u32 Type; };
template <> struct Sized<8> { typedef u64 Type; };
template <> struct Sized<16> { struct alignas(16) Type { u64 low, high; }; };

template <class T> INLINE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T greater(T a, T b) { return a < b ? b : a; }

INLINE u32 lane() { return threadIdx.x % 32; }
INLINE u32 warp() { return threadIdx.x / 32; }

// How many of the lanes in a mask come before this one.
INLINE u32 earlier_lanes(u32 mask) { return __popc(mask & ((1u << lane()) - 1)); }

// The sum of the values of this lane and all earlier ones.
template <class T> INLINE T sum_through(T sum) {
    UNROLLED for (u32 gap = 1; gap < 32; gap *= 2) {
        const T theirs = __shfl_up_sync(WHOLE_WARP, sum, gap);
        if (lane() >= gap) sum += theirs;
    }
    return sum;
}

// The sum of the values of all earlier threads, in a block of up to 1,024. All must call it.
template <class T> INLINE T sum_before(T own) {
    __shared__ T totals[32];
    T sum = sum_through(own);
    if (lane() == 31) totals[warp()] = sum;
    __syncthreads();
    ROLLED for (u32 other = 0; other < warp(); other++) sum += totals[other];
    __syncthreads();
    return sum - own;
}

namespace zeroing {
struct Params {
    Sized<16>::Type* to;
    u64 count;
};

// Clears the start of a routine's scratch memory. A graph cannot do that with a node of the driver's
// own, as its manual rules those out for memory from a pool.
KERNEL(zero_scratch, 256) {
    const u64 own = u64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (own < p.count) p.to[own] = {0, 0};
}
}
