// What every kernel needs before its own constants. NVRTC has no headers.

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
// Only its bits: it is moved and converted, and has no arithmetic.
enum class f16 : u16 {};

#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// Starts the entry point `run` or `assist`, with these launch bounds. Its body follows, and has the
// parameters as `p`. Profilers see it under the name that `run_symbol` or `assist_symbol` stands for.
#define KERNEL(NAME, ...)                                                                          \
    INLINE void NAME##_body(const Params& p);                                                      \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__) NAME##_symbol(const Params p) {      \
        follow_earlier_kernels();                                                                  \
        NAME##_body(p);                                                                            \
    }                                                                                              \
    INLINE void NAME##_body(const Params& p)

template <class To, class From> INLINE To bit_cast(const From& from) {
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

// An integer, with all that the optimiser knew about it forgotten. It costs no instruction.
INLINE u64 opaque(u64 value) {
    asm("" : "+l"(value));
    return value;
}

// A type as memory holds it. Any byte but zero is a true `bool`.
template <class T> struct Memory { typedef T Type; };
template <> struct Memory<bool> { typedef u8 Type; };

template <class T> struct Limits;
#define LIMITS(T, LOWEST, HIGHEST)                                                                 \
    template <> struct Limits<T> {                                                                 \
        static INLINE T lowest() { return LOWEST; }                                                \
        static INLINE T highest() { return HIGHEST; }                                              \
    };
LIMITS(bool, false, true)
LIMITS(i8, -128, 127)
LIMITS(u8, 0, 255)
LIMITS(i16, -32768, 32767)
LIMITS(u16, 0, 65535)
LIMITS(i32, -0x7fffffff - 1, 0x7fffffff)
LIMITS(u32, 0, ~0u)
LIMITS(i64, -0x7fffffffffffffffll - 1, 0x7fffffffffffffffll)
LIMITS(u64, 0, ~0ull)
LIMITS(f32, bit_cast<f32>(0xff800000u), bit_cast<f32>(0x7f800000u))
LIMITS(f64, bit_cast<f64>(0xfffull << 52), bit_cast<f64>(0x7ffull << 52))

// Integers wrap, which C++ promises only of unsigned ones.
template <class T> INLINE T op_add(T a, T b) { return T(u64(a) + u64(b)); }
template <class T> INLINE T op_sub(T a, T b) { return T(u64(a) - u64(b)); }
template <class T> INLINE T op_mul(T a, T b) { return T(u64(a) * u64(b)); }

// The compiler never merges these intrinsics into a fused multiply-add, so a result does not
// depend on which operations share a kernel.
INLINE f32 op_add(f32 a, f32 b) { return __fadd_rn(a, b); }
INLINE f64 op_add(f64 a, f64 b) { return __dadd_rn(a, b); }
INLINE f32 op_sub(f32 a, f32 b) { return __fsub_rn(a, b); }
INLINE f64 op_sub(f64 a, f64 b) { return __dsub_rn(a, b); }
INLINE f32 op_mul(f32 a, f32 b) { return __fmul_rn(a, b); }
INLINE f64 op_mul(f64 a, f64 b) { return __dmul_rn(a, b); }

// Only the terms of a product of matrices are added in this way, with one rounding.
INLINE f32 mul_add(f32 a, f32 b, f32 sum) { return __fmaf_rn(a, b, sum); }
INLINE f64 mul_add(f64 a, f64 b, f64 sum) { return __fma_rn(a, b, sum); }

template <class T> INLINE T op_min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> INLINE T op_max(T a, T b) { return a > b || a != a ? a : b; }
