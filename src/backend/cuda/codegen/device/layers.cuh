// Tiled kernels. For each layer in turn, a block's threads share out the indices of its region.

extern __shared__ uint4 shared_memory[];

// The element `place` of the held value that starts this many bytes into the shared memory.
template <class T> INLINE typename Memory<T>::Type* held(int bytes, int place) {
    return (typename Memory<T>::Type*)((char*)shared_memory + bytes) + place;
}

// A layer's region along one axis. The first three fields are constants.
struct Side {
    int len, patch;
    bool periodic;
    // Its first index, the length of the axis, and the interior's part of the axis.
    Offset start, size, first, end;

    // The place in the region of the index that is nearest to `index`.
    INLINE int place(Offset index) const { return max(min(index - start, Offset(len)), Offset(0)); }
    INLINE Offset index(int place) const { return periodic ? bounded<Wrap>(start + place, size) : start + place; }
};

// The functions below call `work` with an index of the layer, and with its place in the region.
typedef Offset Index[RANK];
typedef int Place[RANK];

// Calls `work` with the corner of each patch that lies wholly in the interior.
template <class Work> INLINE void each_patch(const Side (&sides)[RANK], Work work) {
    u32 count = 1;
    UNROLLED for (int axis = 0; axis < RANK; axis++) count *= sides[axis].len / sides[axis].patch;
    ROLLED for (u32 number = threadIdx.x; number < count; number += THREADS) {
        Index at;
        Place place;
        u32 rest = number;
        bool is_inside = true;
        UNROLLED for (int axis = RANK - 1; axis >= 0; axis--) {
            const Side& side = sides[axis];
            const u32 patches = side.len / side.patch;
            place[axis] = (axis > 0 || patches == 1 ? rest % patches : rest) * side.patch;
            rest /= patches;
            at[axis] = side.start + place[axis];
            is_inside &= (at[axis] >= side.first) & (at[axis] <= side.end - side.patch);
        }
        if (is_inside) work(at, place);
    }
}

// Calls `work` with each index of the region that the layer has.
template <class Work> INLINE void each_index(const Side (&sides)[RANK], Work work) {
    Side all[RANK];
    UNROLLED for (int axis = 0; axis < RANK; axis++) {
        const Side& side = sides[axis];
        all[axis] = side;
        all[axis].first = side.periodic ? side.start : 0;
        all[axis].end = side.periodic ? side.start + side.len : side.size;
    }
    each_patch(all, [&](const Index&, const Place& place) {
        Index at;
        UNROLLED for (int axis = 0; axis < RANK; axis++) at[axis] = sides[axis].index(place[axis]);
        work(at, place);
    });
}

// Calls `work` with those of them that `each_patch` leaves out. The patches make a box, and the rest is
// a *slab* for each axis: the indices outside the box along that axis, and inside it along earlier ones.
template <class Work> INLINE void each_on_rim(const Side (&sides)[RANK], Work work) {
    bool has_rim = false;
    UNROLLED for (int axis = 0; axis < RANK; axis++) {
        has_rim |= (sides[axis].start < sides[axis].first) | (sides[axis].start > sides[axis].end - sides[axis].len);
    }
    if (!has_rim) return;

    // Along each axis: where the layer's indices and the box start, and how many indices they have.
    u32 low[RANK], all[RANK], box_low[RANK], box[RANK], count = 1, in_box = 1;
    UNROLLED for (int axis = 0; axis < RANK; axis++) {
        const Side& side = sides[axis];
        low[axis] = side.periodic ? 0 : side.place(0);
        all[axis] = side.periodic ? side.len : side.place(side.size) - low[axis];
        box_low[axis] = u32(side.place(side.first) + side.patch - 1) / side.patch * side.patch;
        box[axis] = max(u32(side.place(side.end)) / side.patch * side.patch, box_low[axis]) - box_low[axis];
        count *= all[axis];
        in_box *= box[axis];
    }
    // The last threads have had the fewest patches.
    ROLLED for (u32 number = THREADS - 1 - threadIdx.x; number < count - in_box; number += THREADS) {
        const auto len = [&](int axis, int slab) {
            return axis < slab ? box[axis] : axis == slab ? all[axis] - box[axis] : all[axis];
        };
        u32 rest = number;
        int slab = 0;
        UNROLLED for (int own = 0; own < RANK - 1; own++) {
            u32 size = 1;
            UNROLLED for (int axis = 0; axis < RANK; axis++) size *= len(axis, own);
            if (slab == own && rest >= size) {
                rest -= size;
                slab++;
            }
        }
        Index at;
        Place place;
        UNROLLED for (int axis = RANK - 1; axis >= 0; axis--) {
            const u32 before = axis == 0 ? 0 : sides[axis].len == 1 ? rest : rest / len(axis, slab);
            const u32 digit = rest - before * len(axis, slab);
            const bool is_past_box = axis == slab && low[axis] + digit >= box_low[axis];
            place[axis] = digit + (axis < slab ? box_low[axis] : low[axis]) + (is_past_box ? box[axis] : 0);
            at[axis] = sides[axis].index(place[axis]);
            rest = before;
        }
        work(at, place);
    }
}
