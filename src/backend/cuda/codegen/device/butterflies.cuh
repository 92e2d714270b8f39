// Fourier transforms of a few points that one thread holds.

typedef Complex<Real> Point;

// Unlike the elementwise operations, these may become fused multiply-adds.
INLINE Point operator+(Point a, Point b) { return Point(a.re + b.re, a.im + b.im); }
INLINE Point operator-(Point a, Point b) { return Point(a.re - b.re, a.im - b.im); }
INLINE Point operator*(Point a, Real b) { return Point(a.re * b, a.im * b); }
INLINE Point operator*(Point a, Point b) {
    return Point(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}
INLINE Point conjugate(Point a) { return Point(a.re, -a.im); }
INLINE Point times_minus_i(Point a) { return Point(a.im, -a.re); }
// Swapping the parts before and after a forward transform makes it an inverse one.
INLINE Point swapped(Point a) { return Point(a.im, a.re); }

// a ± b (c - i s), for constants c and s. Taking the larger out of the factor leaves six multiply-adds.
INLINE void butterfly(f64 c, f64 s, Point a, Point b, Point& sum, Point& difference) {
    const bool flat = c * c >= s * s;
    const Real larger = flat ? c : s, ratio = flat ? s / c : c / s;
    Point turned = flat ? b : times_minus_i(b);
    if (ratio != 0) turned = turned + (flat ? times_minus_i(b) : b) * ratio;
    sum = a + turned * larger;
    difference = a - turned * larger;
}

// The transform of an odd number N of points, into results STRIDE apart. N divides TURN, and
// `cosine<TURN>(k)` is that of k / TURN of a circle.
template <int TURN, int N, int STRIDE> INLINE void odd_transform(const Point (&in)[N], Point* out) {
    Point sums[N / 2], differences[N / 2];
    out[0] = in[0];
    UNROLLED for (int j = 1; j <= N / 2; j++) {
        sums[j - 1] = in[j] + in[N - j];
        differences[j - 1] = times_minus_i(in[j] - in[N - j]);
        out[0] = out[0] + sums[j - 1];
    }
    UNROLLED for (int k = 1; k <= N / 2; k++) {
        Point even = in[0], odd;
        UNROLLED for (int j = 1; j <= N / 2; j++) {
            const int angle = j * k % N * (TURN / N);
            const Point term = differences[j - 1] * Real(sine<TURN>(angle));
            even = even + sums[j - 1] * Real(cosine<TURN>(angle));
            odd = j == 1 ? term : odd + term;
        }
        out[k * STRIDE] = even + odd;
        out[(N - k) * STRIDE] = even - odd;
    }
}

INLINE constexpr int least_factor(int n, int from = 2) { return n % from == 0 ? from : least_factor(n, from + 1); }

// The transform of N points that are STRIDE apart, from those of its smallest factor's subsequences.
template <int TURN, int N, int STRIDE> INLINE void small_transform(const Point* in, Point* out) {
    if constexpr (N == 1) {
        out[0] = in[0];
    } else {
        constexpr int FACTOR = least_factor(N), REST = N / FACTOR;
        Point parts[FACTOR][REST];
        UNROLLED for (int i = 0; i < FACTOR; i++) {
            small_transform<TURN, REST, FACTOR * STRIDE>(in + i * STRIDE, parts[i]);
        }
        UNROLLED for (int k = 0; k < REST; k++) {
            const int angle = k * (TURN / N);
            if constexpr (FACTOR == 2) {
                butterfly(cosine<TURN>(angle), sine<TURN>(angle), parts[0][k], parts[1][k], out[k], out[k + REST]);
            } else {
                Point turned[FACTOR];
                UNROLLED for (int i = 0; i < FACTOR; i++) {
                    const Point root(cosine<TURN>(i * angle), -sine<TURN>(i * angle));
                    turned[i] = i * k == 0 ? parts[i][k] : parts[i][k] * root;
                }
                odd_transform<TURN, FACTOR, REST>(turned, out + k);
            }
        }
    }
}
