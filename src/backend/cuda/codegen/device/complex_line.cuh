// Complex signals: how many values a member has of each side, where they are, and the transforms.

static_assert(SIGNAL == FirstStep::REGISTERS && SPECTRUM == LastStep::REGISTERS, "");

INLINE LineIndex signal(const Team& team, int at) { return FirstStep::index_of(team.member, at); }
INLINE LineIndex spectrum(const Team& team, int at) { return LastStep::index_of(team.member, at); }

INLINE void fft(const Team& team, const Point (&in)[SIGNAL], Point (&out)[SPECTRUM]) {
    Point v[POINTS];
    UNROLLED for (int j = 0; j < SIGNAL; j++) v[j] = in[j];
    forward(team, team.fresh_member(), v);
    UNROLLED for (int j = 0; j < SPECTRUM; j++) out[j] = v[j];
}

INLINE void ifft(const Team& team, const Point (&in)[SPECTRUM], Point (&out)[SIGNAL]) {
    Point v[POINTS];
    UNROLLED for (int j = 0; j < SPECTRUM; j++) v[j] = in[j];
    inverse(team, v);
    UNROLLED for (int j = 0; j < SIGNAL; j++) out[j] = v[j];
}
