// What the stages of passes are written with.

extern __shared__ uint4 shared_memory[];

// A stage takes a member's COUNT values in chunks. Within one, this goes through the values `i`, each
// at its spot `at`. All the loads of a chunk are under way before the first is needed.
#define CHUNKS UNROLLED for (int first = 0; first < COUNT; first += CHUNK)
#define EACH_SPOT                                                                                  \
    UNROLLED for (int i = 0; i < CHUNK; i++)                                                       \
        if (first + i < COUNT)                                                                     \
            if (const Spot at = spot(first + i); true)

template <class T> INLINE T load(bool live, const typename Memory<T>::Type* from) {
    return get<T, 1>(live, from).lane[0];
}

// Neighbours that are aligned as a pair.
template <class T> INLINE void load_pair(T* values, bool live, const typename Memory<T>::Type* from) {
    const Pack<T, 2> pair = get<T, 2>(live, from);
    values[0] = pair.lane[0];
    values[1] = pair.lane[1];
}

template <class T> INLINE void store_pair(typename Memory<T>::Type* to, T first, T second) {
    Pack<T, 2> pair;
    pair.lane[0] = first;
    pair.lane[1] = second;
    put_whole(to, pair);
}

// The cosine and sine of k / TURN of a circle, for the radices of a kernel's passes.
template <int TURN> INLINE f64 cosine(int k);
template <int TURN> INLINE f64 sine(int k);
