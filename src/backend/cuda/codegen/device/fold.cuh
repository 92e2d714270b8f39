// The states of reductions, which start at their identities.

template <class T> struct Sum {
    T value = T(0);
    INLINE void take(T x) { value = op_add(value, x); }
    template <class Other> INLINE void merge(const Other& other) { take(other.result()); }
    INLINE T result() const { return value; }
    INLINE T plus(T x) const { return op_add(value, x); }
    INLINE void advance(T x) { take(x); }
    INLINE void scale(T by) { value = op_mul(value, by); }
};

template <class T> struct Prod {
    T value = T(1);
    // Multiplying a complex infinity by the identity would give NaN.
    bool empty = true;
    INLINE void take(T x) {
        value = empty ? x : op_mul(value, x);
        empty = false;
    }
    INLINE void merge(const Prod& other) {
        if (!other.empty) take(other.value);
    }
    INLINE T result() const { return value; }
};

template <class T, bool MAX> struct Extreme {
    T value = MAX ? Limits<T>::lowest() : Limits<T>::highest();
    INLINE void take(T x) { value = MAX ? op_max(value, x) : op_min(value, x); }
    INLINE void merge(const Extreme& other) { take(other.value); }
    INLINE T result() const { return value; }
};
template <class T> using Min = Extreme<T, false>;
template <class T> using Max = Extreme<T, true>;

template <class T, bool MAX> struct ArgExtreme {
    i64 index = Limits<i64>::highest();
    T value = MAX ? Limits<T>::lowest() : Limits<T>::highest();
    INLINE void take(T x, i64 at) {
        const bool beats = (MAX ? x > value : x < value) | (x != x & value == value);
        const bool ties = (x == value) | (x != x & value != value);
        if (beats | (ties & at < index)) {
            value = x;
            index = at;
        }
    }
    INLINE void merge(const ArgExtreme& other) { take(other.value, other.index); }
    INLINE i64 result() const { return index; }
};
template <class T> using ArgMin = ArgExtreme<T, false>;
template <class T> using ArgMax = ArgExtreme<T, true>;

// Adds to a number held as `high + low`, which has twice the digits of either (Knuth's two-sum).
template <class T> INLINE void add_long(T& high, T& low, T x, T x_low) {
    const T sum = op_add(high, x), moved = op_sub(sum, high);
    const T lost = op_add(op_sub(high, op_sub(sum, moved)), op_sub(x, moved));
    const T rest = op_add(lost, op_add(low, x_low)), rounded = op_add(sum, rest);
    const bool finite = isfinite(rounded);
    high = finite ? rounded : sum;
    low = finite ? op_sub(rest, op_sub(rounded, sum)) : T(0);
}

template <template <class> class Pair, class T>
INLINE void add_long(Pair<T>& high, Pair<T>& low, Pair<T> x, Pair<T> x_low) {
    add_long(high.re, low.re, x.re, x_low.re);
    add_long(high.im, low.im, x.im, x_low.im);
}

// A sum of floats whose error does not grow with its length. It takes short plain sums.
template <class T> struct LongSum {
    T high = T(0), low = T(0);
    INLINE void merge(const Sum<T>& other) { add_long(high, low, other.value, T(0)); }
    INLINE void merge(const LongSum& other) { add_long(high, low, other.high, other.low); }
    INLINE T result() const { return high; }
    INLINE void scale(T by) { high = op_mul(high, by), low = op_mul(low, by); }
    INLINE T plus(T x) const { return op_add(high, op_add(low, x)); }
    // Afterwards `plus(0)` is exactly what `plus(x)` was, so a running sum does not step back.
    INLINE void advance(T x) {
        x = op_add(low, x);
        low = T(0);
        add_long(high, low, x, T(0));
    }
};

// A sum of exponentials, as `sum` times `exp(top)`. C is a complex type that stands for `im * exp(re)`.
// `top` moves only for a term that is more than 1 above it. So a part of the sum is scaled, and rounded,
// only a few times before it is too small to matter.
template <class C, template <class> class Adder> struct Exponentials {
    typedef decltype(C::re) T;
    T top = Limits<T>::lowest();
    Adder<T> sum;
    INLINE void take(C x) {
        const bool is_top = x.re > top + 1;
        const T factor = x.re == top ? T(1) : exp(is_top ? top - x.re : x.re - top);
        if (is_top) sum.scale(factor);
        sum.merge(Sum<T>{is_top ? x.im : op_mul(x.im, factor)});
        top = is_top ? x.re : top;
    }
    template <class Other> INLINE void merge(const Other& other) { take(other.result()); }
    INLINE C result() const { return C(top, sum.result()); }
};
template <class C> using SumExp = Exponentials<C, Sum>;
template <class C> using LongSumExp = Exponentials<C, LongSum>;

// One state for each result that a patch adds to.
template <class T> struct PerResult {
    T each[RESULTS];

    INLINE void merge(const PerResult& other) {
        UNROLLED for (int i = 0; i < RESULTS; i++) each[i].merge(other.each[i]);
    }
};

#define MERGE(n, Short, Long) fold##n.merge(other.fold##n);

// The states of all the reductions among the outputs, for a few terms.
struct Batch {
#define FIELD(n, Short, Long) Short fold##n;
    FOLDS(FIELD)
#undef FIELD
    template <class Other> INLINE void merge(const Other& other) { FOLDS(MERGE) }
};

// The states of all the reductions among the outputs, for any number of terms.
struct Total {
#define FIELD(n, Short, Long) Long fold##n;
    FOLDS(FIELD)
#undef FIELD
    template <class Other> INLINE void merge(const Other& other) { FOLDS(MERGE) }
};
static_assert(TOTAL_BYTES == 0 || sizeof(Total) <= TOTAL_BYTES, "the scratch memory is too small");

typedef PerResult<Total> Totals;

// Makes running sums of the values of the threads whose numbers in a warp differ in the bits from
// `first` to below `end`, and gives their total. `own` are a thread's own running sums.
//
// Each half adds the other half's last sum to its own. In this order, and no other that is
// parallel, a term that is not negative never lowers the sum, and a zero leaves it as it was.
template <class T, int N> INLINE T scan_threads(T (&own)[N], int step, int start, u32 first, u32 end) {
    T total = own[N - step + start];
    UNROLLED for (u32 bit = 1; bit < 32; bit *= 2) {
        if (bit < first || bit >= end) continue;
        const T other = from_lane(total, lane_in_warp() ^ bit);
        if (lane_in_warp() & bit) {
            UNROLLED for (int i = start; i < N; i += step) own[i] = op_add(other, own[i]);
        }
        total = op_add(total, other);
    }
    return total;
}

// Turns a patch's terms into running sums, first within the patch and then across the threads, and
// gives the total for each of its results.
template <class T> INLINE void scan_patches(T (&terms)[LANES], T (&totals)[RESULTS], u32 first, u32 end) {
    UNROLLED for (int lane = RESULTS; lane < LANES; lane++) terms[lane] = op_add(terms[lane - 1], terms[lane]);
    UNROLLED for (int i = 0; i < RESULTS; i++) totals[i] = scan_threads(terms, RESULTS, i, first, end);
}
