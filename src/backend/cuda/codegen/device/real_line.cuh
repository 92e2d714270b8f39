// Real signals and their half spectra: how many values a member has of each, where they are, and
// the transforms. Two lines never share a transform, so a NaN stays in its own.
//
// An even number of samples is transformed as LEN points, each a pair of neighbours. Bins k and
// LEN - k then come from the same two points, so one member has both. An odd number is transformed
// as LEN points with no imaginary part.

constexpr int PER_POINT = PAIRED ? 2 : 1;
// The bins below the middle, and how many of them a member has.
constexpr int LOW = (LEN + 1) / 2, OWN_LOW = (LOW + TEAM - 1) / TEAM;
// A middle bin has no partner, and is the first member's.
constexpr bool HAS_MIDDLE = PAIRED && LEN % 2 == 0;
static_assert(SIGNAL == PER_POINT * FirstStep::REGISTERS && SPECTRUM == PER_POINT * OWN_LOW + HAS_MIDDLE, "");

INLINE LineIndex signal(const Team& team, int at) {
    const LineIndex point = FirstStep::index_of(team.member, at / PER_POINT);
    return {point.index * PER_POINT + at % PER_POINT, point.live};
}

INLINE LineIndex spectrum(const Team& team, int at) {
    if (at == PER_POINT * OWN_LOW) return {LEN / 2, team.member == 0};
    const int low = team.member + at % OWN_LOW * TEAM;
    return {at < OWN_LOW ? low : LEN - low, (at % OWN_LOW + 1) * TEAM <= LOW || low < LOW};
}

INLINE void rfft(const Team& team, const Real (&in)[SIGNAL], Point (&out)[SPECTRUM]) {
    Point v[POINTS];
    UNROLLED for (int j = 0; j < FirstStep::REGISTERS; j++) {
        v[j] = Point(in[PER_POINT * j], PAIRED ? in[PER_POINT * j + PAIRED] : 0);
    }
    const u32 member = team.fresh_member();
    forward(team, member, v);
    team.meet();
    UNROLLED for (int j = 0; j < LastStep::REGISTERS; j++) {
        const LineIndex at = LastStep::index_of(team.member, j);
        if (at.live && team.takes_part) team.cell(at.index) = v[j];
    }
    team.meet();
    UNROLLED for (int j = 0; j < OWN_LOW; j++) {
        const LineIndex at = spectrum(team, j);
        out[j] = at.live ? team.cell(at.index) : Point(0);
        if constexpr (PAIRED) {
            const Point mirror = conjugate(at.live && at.index > 0 ? team.cell(LEN - at.index) : out[j]);
            const Point even = (out[j] + mirror) * Real(0.5);
            const Point odd = times_minus_i(out[j] - mirror) * twiddle(member + j * TEAM);
            out[j] = even + odd * Real(0.5);
            out[OWN_LOW + j] = conjugate(even - odd * Real(0.5));
        }
    }
    if (team.member == 0) out[0].im = out[PAIRED * OWN_LOW].im = 0;
    if constexpr (HAS_MIDDLE) out[SPECTRUM - 1] = conjugate(team.cell(LEN / 2));
}

// As in NumPy, the imaginary parts of the zero and Nyquist bins are ignored.
INLINE void irfft(const Team& team, const Point (&in)[SPECTRUM], Real (&out)[SIGNAL]) {
    const u32 member = team.fresh_member();
    team.meet();
    UNROLLED for (int j = 0; j < OWN_LOW; j++) {
        const LineIndex at = spectrum(team, j);
        Point own = in[j], mirror = conjugate(in[PAIRED * OWN_LOW + j]);
        if (at.index == 0) own.im = mirror.im = 0;
        if constexpr (PAIRED) {
            const Point even = own + mirror;
            const Point odd = times_minus_i(own - mirror) * conjugate(twiddle(member + j * TEAM));
            own = even - odd;
            mirror = conjugate(even + odd);
        }
        if (at.live && team.takes_part) team.cell(at.index) = own;
        if (at.live && team.takes_part && at.index > 0) team.cell(LEN - at.index) = mirror;
    }
    if (HAS_MIDDLE && team.member == 0 && team.takes_part) {
        team.cell(LEN / 2) = conjugate(in[SPECTRUM - 1]) * Real(2);
    }
    team.meet();
    Point v[POINTS];
    UNROLLED for (int j = 0; j < LastStep::REGISTERS; j++) {
        const LineIndex at = LastStep::index_of(team.member, j);
        v[j] = at.live ? team.cell(at.index) : Point(0);
    }
    inverse(team, v);
    UNROLLED for (int j = 0; j < SIGNAL; j++) out[j] = j % PER_POINT == 0 ? v[j / PER_POINT].re : v[j / PER_POINT].im;
}
