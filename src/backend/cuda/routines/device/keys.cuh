// Elements as unsigned keys in the same order. Constants: BYTES, SIGNED, REAL, DESCENDING.

typedef Sized<BYTES>::Type Bits;
typedef Sized<(BYTES < 4 ? 4 : BYTES)>::Type Key;

constexpr Key SIGN = Key(1) << (8 * BYTES - 1), LAST_KEY = SIGN | (SIGN - 1);
// The bits of a float's infinity.
constexpr Key INFINITE = Key(BYTES == 8 ? 0x7ffull << 52 : BYTES == 4 ? 0xffull << 23 : 0x1full << 10);

// Both zeros have one key, and so have all NaNs, which are greater than any number.
INLINE Key key_of(Key bits) {
    Key key = SIGNED ? bits ^ SIGN : bits;
    if (REAL) {
        const Key size = bits & (SIGN - 1);
        key = size > INFINITE ? LAST_KEY : bits & SIGN ? SIGN - size : SIGN + size;
    }
    return DESCENDING ? LAST_KEY ^ key : key;
}

// An element that has this key.
INLINE Bits element_of(Key key) {
    if (DESCENDING) key ^= LAST_KEY;
    if (REAL) return key & SIGN ? key - SIGN : (SIGN - key) | SIGN;
    return SIGNED ? key ^ SIGN : key;
}

// What the search for the element of some rank in a row knows so far.
struct Search {
    // The leading bits of its key, followed by zeros, and how many keys are less than that.
    u64 key, below;
    // The complement of the least key that has greater leading bits, so that 0 stands for none.
    u64 not_next;
    u64 has_nan;
};
