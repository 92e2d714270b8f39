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

constexpr u32 LOADS = 16;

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

    // Sets bit `j` of a group's word if the element at `first + 32 * j` is in that group.
    INLINE void choose(const Params& p, u32 first, u32 (&chosen)[GROUPS]) const {
        const Bits* const keys = p.keys + row * p.len + start + first;
        Bits bits[LOADS];
        UNROLLED for (u32 j = 0; j < LOADS; j++) bits[j] = first + 32 * j < len ? keys[32 * j] : 0;
        UNROLLED for (int group = 0; group < GROUPS; group++) {
            chosen[group] = 0;
            UNROLLED for (u32 j = 0; j < LOADS; j++) {
                const Key key = key_of(bits[j]);
                const bool is_in = GROUPS == 1 ? key != 0 : first + 32 * j < len && (group == 0 ? key < bound : key == bound);
                chosen[group] |= u32(is_in) << j;
            }
        }
    }
};

KERNEL(count, THREADS) {
    const Part part(p);
    u32 counts[GROUPS] = {}, chosen[GROUPS], first = 0;
    // Order means nothing here, so a lane can read 16 neighbouring bytes of a mask at once.
    const u64 address = u64(p.keys + part.row * p.len + part.start);
    if (GROUPS == 1 && address % 16 == 0) {
        _Pragma("unroll 4") for (; first + 32 * 16 <= part.len; first += 32 * 16) {
            const uint4 bytes = reinterpret_cast<const uint4*>(address + first)[lane()];
            const u32 words[] = {bytes.x, bytes.y, bytes.z, bytes.w};
            UNROLLED for (u32 word : words) counts[0] += __popc(__vsetne4(word, 0));
        }
    }
    ROLLED for (; first < part.len; first += 32 * LOADS) {
        part.choose(p, first + lane(), chosen);
        UNROLLED for (int group = 0; group < GROUPS; group++) counts[group] += __popc(chosen[group]);
    }
    UNROLLED for (int group = 0; group < GROUPS; group++) {
        UNROLLED for (int gap = 16; gap > 0; gap /= 2) counts[group] += __shfl_xor_sync(WHOLE_WARP, counts[group], gap);
        if (lane() == 0 && part.len > 0) *part.starts(p, group) = counts[group];
    }
}

// A block takes one group of one row.
KERNEL(add_up, 1024) {
    u64* const starts = p.starts + blockIdx.x * p.parts;
    const u64 each = (p.parts + blockDim.x - 1) / blockDim.x;
    const u64 first = threadIdx.x * each, end = lesser(first + each, p.parts);
    u64 sum = 0;
    for (u64 i = first; i < end; i++) sum += starts[i];
    sum = sum_before(sum);
    for (u64 i = first; i < end; i++) {
        const u64 count = starts[i];
        starts[i] = sum;
        sum += count;
    }
}

KERNEL(pack, THREADS) {
    const Part part(p);
    if (part.len == 0) return;
    u64 next[GROUPS];
    bool is_empty = part.number + 1 < p.parts;
    UNROLLED for (int group = 0; group < GROUPS; group++) {
        is_empty = is_empty && part.starts(p, group)[0] == part.starts(p, group)[1];
        next[group] = (p.parts > 1 ? *part.starts(p, group) : 0) + (group == 1 ? p.searches[part.row].below : 0);
    }
    if (is_empty) return;
    ROLLED for (u32 first = 0; first < part.len; first += 32 * LOADS) {
        u32 chosen[GROUPS];
        part.choose(p, first + lane(), chosen);
        const u64 place = part.start + first + lane();
        UNROLLED for (int group = 0; group < GROUPS; group++) {
            if (next[group] >= p.room || __ballot_sync(WHOLE_WARP, chosen[group]) == 0) continue;
            Value values[LOADS];
            UNROLLED for (u32 j = 0; j < LOADS; j++) {
                if (p.values && chosen[group] >> j & 1) values[j] = (p.from + part.row * p.len + place)[32 * j];
            }
            const u64 to = part.row * p.room + next[group];
            const u32 room = lesser<u64>(p.room - next[group], 32 * LOADS);
            u32 packed = 0;
            UNROLLED for (u32 j = 0; j < LOADS; j++) {
                const bool is_in = chosen[group] >> j & 1;
                const u32 mask = __ballot_sync(WHOLE_WARP, is_in), at = packed + earlier_lanes(mask);
                if (is_in && at < room) {
                    if (p.values) (p.values + to)[at] = values[j];
                    if (p.places) (p.places + to)[at] = place + 32 * j;
                }
                packed += __popc(mask);
            }
            next[group] += packed;
        }
    }
}
