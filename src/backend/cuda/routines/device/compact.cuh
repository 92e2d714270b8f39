// Packs chosen elements together, in their order. A warp takes one part of a row.
// Constants: THREADS, VALUE_BYTES, and GROUPS, the number of groups that the output has.
//
// With one group, the keys are a mask. With two, the keys below that of the row's search come
// first, and then those equal to it.

typedef Sized<VALUE_BYTES>::Type Value;

struct Params {
    const Bits* keys;
    const Search* searches;
    // Null unless the values are wanted.
    const Value* from;
    Value* values;
    // Null unless the places are wanted.
    i64* places;
    // For each row, group and part: first its count, and then the sum of the earlier parts' counts.
    // A row of one part needs none.
    u64* starts;
    // A row of the output has `room` elements. What does not fit is left out.
    u64 rows, len, room, parts, chunk;
};

// A warp takes a step of so many elements at a time, and each lane has a run of them.
constexpr u32 RUN = 16, STEP = 32 * RUN;

struct Part {
    u64 row, number, start;
    u32 len;
    Key bound;

    INLINE Part(const Params& p) {
        const u64 own = u64(blockIdx.x) * (THREADS / 32) + warp();
        row = own / p.parts, number = own % p.parts, start = number * p.chunk;
        len = row < p.rows ? lesser(p.chunk, p.len - start) : 0;
        bound = GROUPS == 2 && len > 0 ? p.searches[row].key : 0;
    }

    INLINE u64* starts(const Params& p, int group) const {
        return p.starts + (row * GROUPS + group) * p.parts + number;
    }

    // Sets bit `j` of a group's word if the element at `first + RUN * lane() + j` is in that group.
    INLINE void choose(const Params& p, u32 first, u32 (&chosen)[GROUPS]) const {
        const Bits* const keys = p.keys + row * p.len + start + first;
        UNROLLED for (int group = 0; group < GROUPS; group++) chosen[group] = 0;
        if (GROUPS == 1 && u64(keys) % RUN == 0 && first + STEP <= len) {
            const uint4 run = reinterpret_cast<const uint4*>(keys)[lane()];
            const u32 words[] = {run.x, run.y, run.z, run.w};
            // The product has the lowest bits of all four bytes in its top byte.
            UNROLLED for (int i = 0; i < 4; i++) chosen[0] |= __vsetne4(words[i], 0) * 0x01020408 >> 24 << 4 * i;
            return;
        }
        // Each load fetches the runs of two lanes.
        Bits bits[RUN];
        UNROLLED for (u32 j = 0; j < RUN; j++) bits[j] = first + 32 * j + lane() < len ? keys[32 * j + lane()] : 0;
        UNROLLED for (u32 j = 0; j < RUN; j++) {
            const Key key = key_of(bits[j]);
            const bool is_live = first + 32 * j + lane() < len;
            UNROLLED for (int group = 0; group < GROUPS; group++) {
                const bool is_in = GROUPS == 1 ? key != 0 : is_live && (group == 0 ? key < bound : key == bound);
                const u32 both = __ballot_sync(WHOLE_WARP, is_in);
                if (lane() / 2 == j) chosen[group] = both;
            }
        }
        UNROLLED for (int group = 0; group < GROUPS; group++) chosen[group] = u16(chosen[group] >> lane() % 2 * RUN);
    }
};

KERNEL(count, THREADS) {
    const Part part(p);
    u32 counts[GROUPS] = {}, chosen[GROUPS];
    ROLLED for (u32 first = 0; first < part.len; first += STEP) {
        part.choose(p, first, chosen);
        UNROLLED for (int group = 0; group < GROUPS; group++) counts[group] += __popc(chosen[group]);
    }
    UNROLLED for (int group = 0; group < GROUPS; group++) {
        const u32 count = sum_through(counts[group]);
        if (lane() == 31 && part.len > 0) *part.starts(p, group) = count;
    }
}

// A block takes one group of one row, and each warp some neighbouring parts.
KERNEL(add_up, 1024) {
    u64* const starts = p.starts + blockIdx.x * p.parts;
    const u64 each = (p.parts + blockDim.x - 1) / blockDim.x * 32;
    const u64 first = warp() * each, end = lesser(first + each, p.parts);
    u64 sum = 0;
    for (u64 i = first + lane(); i < end; i += 32) sum += starts[i];
    u64 before = __shfl_sync(WHOLE_WARP, sum_before(sum), 0);
    for (u64 i = first + lane(); i - lane() < end; i += 32) {
        const u64 count = i < end ? starts[i] : 0, through = sum_through(count);
        if (i < end) starts[i] = before + through - count;
        before += __shfl_sync(WHOLE_WARP, through, 31);
    }
}

// A warp lists the chosen places of a step, so that its lanes can then write side by side.
KERNEL(pack, THREADS) {
    constexpr u32 LOADS = 4;
    __shared__ u16 lists[THREADS / 32][STEP];
    u16* const list = lists[warp()];
    const Part part(p);
    if (part.len == 0) return;
    u64 next[GROUPS];
    bool is_empty = part.number + 1 < p.parts;
    UNROLLED for (int group = 0; group < GROUPS; group++) {
        is_empty = is_empty && part.starts(p, group)[0] == part.starts(p, group)[1];
        next[group] = (p.parts > 1 ? *part.starts(p, group) : 0) + (group == 1 ? p.searches[part.row].below : 0);
    }
    if (is_empty) return;
    ROLLED for (u32 first = 0; first < part.len; first += STEP) {
        u32 chosen[GROUPS];
        part.choose(p, first, chosen);
        UNROLLED for (int group = 0; group < GROUPS; group++) {
            if (next[group] >= p.room || !__any_sync(WHOLE_WARP, chosen[group] != 0)) continue;
            const u32 through = sum_through(__popc(chosen[group]));
            u32 slot = through - __popc(chosen[group]);
            for (u32 left = chosen[group]; left != 0; left &= left - 1) list[slot++] = RUN * lane() + __ffs(left) - 1;
            __syncwarp();

            const u32 count = lesser<u64>(__shfl_sync(WHOLE_WARP, through, 31), p.room - next[group]);
            const u64 place = part.start + first, to = part.row * p.room + next[group];
            ROLLED for (u32 at = lane(); at < count && p.places; at += 32) (p.places + to)[at] = place + list[at];
            ROLLED for (u32 at = lane(); at < count && p.values; at += 32 * LOADS) {
                Value values[LOADS];
                UNROLLED for (u32 j = 0; j < LOADS; j++) {
                    if (at + 32 * j < count) values[j] = (p.from + part.row * p.len + place)[list[at + 32 * j]];
                }
                UNROLLED for (u32 j = 0; j < LOADS; j++) {
                    if (at + 32 * j < count) (p.values + to)[at + 32 * j] = values[j];
                }
            }
            next[group] += count;
            __syncwarp();
        }
    }
}
