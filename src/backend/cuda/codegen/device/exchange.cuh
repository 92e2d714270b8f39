// How threads pass values round.

template <class T> struct Words {
    static constexpr int COUNT = (sizeof(T) + 3) / 4;
    u32 word[COUNT] = {};
    INLINE Words() {}
    INLINE Words(const T& value) { memcpy(word, &value, sizeof(T)); }
};

INLINE u32 thread_in_block() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
INLINE u32 lane_in_warp() { return thread_in_block() % 32; }

// The value of a thread of this warp, whose number wraps round. The whole warp must call this.
template <class T> INLINE T from_lane(const T& value, u32 lane) {
    Words<T> words(value);
    UNROLLED for (int i = 0; i < Words<T>::COUNT; i++) {
        words.word[i] = __shfl_sync(~0u, words.word[i], lane % 32);
    }
    return bit_cast<T>(words);
}

// The words that each thread of a block can hand over at once.
constexpr int AT_ONCE = RESULTS > 1 ? 8 : 4;

INLINE u32& board(int word, u32 thread) {
    __shared__ u32 words[AT_ONCE][THREADS];
    return words[word][thread % THREADS];
}

// The value of a thread of this block. The whole block must call this.
template <class T> INLINE T from_thread(const T& value, u32 thread) {
    constexpr int COUNT = Words<T>::COUNT;
    Words<T> words(value);
    UNROLLED for (int first = 0; first < COUNT; first += AT_ONCE) {
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            if (first + i < COUNT) board(i, thread_in_block()) = words.word[first + i];
        }
        __syncthreads();
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            if (first + i < COUNT) words.word[first + i] = board(i, thread);
        }
        __syncthreads();
    }
    return bit_cast<T>(words);
}

// The threads that share a result. A block's x runs along the contiguous axis.
template <bool BY_COLUMNS> struct Group {
    const u32 size = BY_COLUMNS ? blockDim.y : blockDim.x;
    const u32 member = BY_COLUMNS ? threadIdx.y : threadIdx.x;
    // How many groups lie side by side, and which of them this is.
    const u32 count = BY_COLUMNS ? blockDim.x : blockDim.y;
    const u32 number = BY_COLUMNS ? threadIdx.x : threadIdx.y;

    // The value of another member. If members exchange only within aligned runs of `span`, and such a
    // run lies in one warp, a shuffle does it without shared memory.
    template <class T> INLINE T from(const T& value, u32 other, u32 span) const {
        const u32 thread = BY_COLUMNS ? other * count + number : number * size + other;
        return !BY_COLUMNS && span <= 32 ? from_lane(value, thread) : from_thread(value, thread);
    }
};
