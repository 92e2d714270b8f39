// Finding a thread's patches: boxes of `patch(axis)` indices along each axis.

// The corner of a patch. With a skew, the first patch starts before index 0, so its unsigned index
// along the lane axis has wrapped round.
struct At {
    Pos index[RANK];
};

// The block's number, for kernels whose blocks can take their work in either order.
INLINE Pos block_number(const Params& p) { return p.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x; }

// Division by multiplication (Granlund and Montgomery, 1994), for `n` without its top bit.
INLINE u32 divide(u32 n, u32 by, u32 magic) {
    return (__umulhi(n, magic) + n) >> (32 - __clz(by - 1));
}
INLINE u64 divide(u64 n, u64 by, u64 magic) {
    return (__umul64hi(n, magic) + n) >> (64 - __clzll(by - 1));
}

// Splits the row-major number `i` into an index for each of the axes FIRST..END of `at`. For example,
// with `p.steps` of [4, 10], number 23 gives [2, 3].
template <int FIRST, int END> INLINE At digits(const Params& p, Pos i, At at = At{}) {
    UNROLLED for (int axis = END - 1; axis >= FIRST; axis--) {
        at.index[axis] = i;
        if (axis > FIRST) {
            i = divide(i, p.steps[axis], p.magic[axis]);
            at.index[axis] -= i * p.steps[axis];
        }
    }
    return at;
}

// The first index of a patch along an axis.
INLINE Pos corner(int axis, Pos number) { return number * patch(axis) - (axis == LANE_AXIS ? SKEW : 0); }

// Moves `at` to patch `i` of the axes FIRST..END.
template <int FIRST, int END> INLINE At locate(const Params& p, Pos i, At at = At{}) {
    at = digits<FIRST, END>(p, i, at);
    UNROLLED for (int axis = FIRST; axis < END; axis++) at.index[axis] = corner(axis, at.index[axis]);
    return at;
}

// How an index outside an axis is brought into it.
enum Edge { Clamp, Wrap, Reflect, Symmetric };

template <Edge EDGE> INLINE Offset bounded(Offset index, Offset len) {
    if (EDGE == Clamp) return max(min(index, len - 1), Offset(0));
    if (EDGE == Wrap) return index < 0 ? index + len : index >= len ? index - len : index;
    if (EDGE == Symmetric) return index < 0 ? -1 - index : index >= len ? (len - 1) - (index - len) : index;
    return index < 0 ? -index : index >= len ? (len - 1) - (index - (len - 1)) : index;
}

// Whether a user's index is negative or out of range.
template <class T> INLINE bool is_unusual(T index, Offset len) {
    return sizeof(T) <= sizeof(Pos) ? Pos(Offset(index)) >= Pos(len) : u64(index) >= u64(len);
}

// The position for any index, which is 0 for one that is out of range. Such an index is reported if it
// `counts`. The first thread to report claims the record by writing the length, which is never zero.
template <class T> INLINE Offset checked(T index, Offset len, int tag, bool counts, u64* fault) {
    const bool from_end = T(-1) < T(1) && i64(index) < 0;
    const u64 position = from_end ? u64(index) + u64(len) : u64(index);
    if (position < u64(len)) return Offset(position);
    if (counts && *(volatile u64*)fault == 0 && atomicCAS(fault, 0ull, u64(len)) == 0) {
        fault[1] = u64(index);
        fault[2] = tag;
    }
    return 0;
}
