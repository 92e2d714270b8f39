// Fourier transforms of a line of LEN points that a team holds in registers.
//
// Stockham's algorithm takes STEPS steps. In each, the members do small transforms of `radix(step)`
// points, and then swap points through shared memory. The inverse takes the same steps backwards,
// so it starts with the points where a forward transform leaves them, and uses the same twiddles.

INLINE Point twiddle(int at) { return ((const Point*)TWIDDLES)[at]; }

// The length of the transforms that the steps before this one have done.
INLINE constexpr int done(int step) { return step == 0 ? 1 : done(step - 1) * radix(step - 1); }

// A step's twiddles have a row for each power below COARSE, and for each multiple of it. Every
// other power is one product of those, which keeps its error small.
INLINE constexpr int table_row(int power) {
    return power < COARSE ? power - 1 : COARSE - 2 + power / COARSE;
}

// Member m does the small transforms m + TEAM * group, as far as there are any. Point r of each is
// in its register group + r * GROUPS.
template <int STEP> struct Step {
    static constexpr int RADIX = radix(STEP), DONE = done(STEP), COUNT = LEN / RADIX;
    static constexpr int GROUPS = (COUNT + TEAM - 1) / TEAM, REGISTERS = GROUPS * RADIX;

    static INLINE bool is_live(u32 member, int group) {
        return (group + 1) * TEAM <= COUNT || member + group * TEAM < COUNT;
    }

    // A small transform's number over DONE, and the remainder. Where they can, these spare the
    // compiler a division for each group.
    static INLINE int row(u32 member, int group) {
        if (TEAM % DONE == 0) return member / DONE + group * (TEAM / DONE);
        return DONE % TEAM == 0 ? group * TEAM / DONE : (member + group * TEAM) / DONE;
    }
    static INLINE int column(u32 member, int group) {
        return TEAM % DONE == 0 ? member % DONE : member + group * TEAM - row(member, group) * DONE;
    }

    // The point that a register holds before the first step, or after the last.
    static INLINE LineIndex index_of(u32 member, int at) {
        return {int(member) + at % GROUPS * TEAM + at / GROUPS * COUNT, is_live(member, at % GROUPS)};
    }

    static INLINE void turn(u32 member, Point (&v)[POINTS]) {
        UNROLLED for (int group = 0; group < GROUPS * (STEP > 0); group++) {
            const int first = table(STEP) + column(member, group);
            Point w[RADIX];
            UNROLLED for (int r = 1; r < RADIX; r++) {
                const int fine = r % COARSE;
                w[r] = r < COARSE || fine == 0 ? twiddle(first + table_row(r) * DONE) : w[r - fine] * w[fine];
                v[group + r * GROUPS] = v[group + r * GROUPS] * w[r];
            }
        }
    }

    static INLINE void transform(Point (&v)[POINTS]) {
        UNROLLED for (int group = 0; group < GROUPS; group++) {
            Point out[RADIX];
            small_transform<RADIX, RADIX, GROUPS>(v + group, out);
            UNROLLED for (int r = 0; r < RADIX; r++) v[group + r * GROUPS] = out[r];
        }
    }

    // Writes or reads the cells that the step's inputs, or else its results, are handed over in.
    // A gap after each finished transform sends the threads of a warp to different banks.
    template <bool INPUTS, bool WRITES> static INLINE void hand_over(const Team& team, Point (&v)[POINTS]) {
        constexpr int ROW = INPUTS ? DONE + gap(STEP - 1) : DONE * RADIX + gap(STEP);
        constexpr int APART = INPUTS ? COUNT / DONE * ROW : DONE;
        team.meet();
        UNROLLED for (int group = 0; group < GROUPS; group++) {
            const int first = row(team.member, group) * ROW + column(team.member, group);
            const bool live = is_live(team.member, group);
            UNROLLED for (int r = 0; r < RADIX; r++) {
                if (!WRITES) v[group + r * GROUPS] = live ? team.cell(first + r * APART) : Point(0);
                else if (live && team.takes_part) team.cell(first + r * APART) = v[group + r * GROUPS];
            }
        }
    }
};
typedef Step<0> FirstStep;
typedef Step<STEPS - 1> LastStep;

template <int STEP = 0> INLINE void forward(const Team& team, u32 member, Point (&v)[POINTS]) {
    Step<STEP>::turn(member, v);
    Step<STEP>::transform(v);
    if constexpr (STEP + 1 < STEPS) {
        Step<STEP>::template hand_over<false, true>(team, v);
        Step<STEP + 1>::template hand_over<true, false>(team, v);
        forward<STEP + 1>(team, member, v);
    }
}

template <int STEP> INLINE void backward(const Team& team, u32 member, Point (&v)[POINTS]) {
    Step<STEP>::transform(v);
    Step<STEP>::turn(member, v);
    if constexpr (STEP > 0) {
        Step<STEP>::template hand_over<true, true>(team, v);
        Step<STEP - 1>::template hand_over<false, false>(team, v);
        backward<STEP - 1>(team, member, v);
    }
}

INLINE void inverse(const Team& team, Point (&v)[POINTS]) {
    UNROLLED for (int j = 0; j < LastStep::REGISTERS; j++) v[j] = swapped(v[j]);
    backward<STEPS - 1>(team, team.fresh_member(), v);
    UNROLLED for (int j = 0; j < FirstStep::REGISTERS; j++) v[j] = swapped(v[j]);
}
