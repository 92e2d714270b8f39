// Recurrences whose lines are few, or lie along the memory. A block takes groups of LINES lines, a *chunk*
// of STEPS steps at a time. Its *walkers* each take the steps of one line, and touch only shared memory. Meanwhile its
// *helpers* compute the inputs of the next chunk and store the results of the last, with neighbouring
// threads on neighbouring elements.

constexpr int WALKERS = LINES < 32 ? 32 : LINES;

// One value for two chunks. The odd pitch spreads a line's steps over the banks.
template <class T> struct Sheet { typename Memory<T>::Type cell[2][STEPS][LINES | 1]; };

// The first line of a chunk, and how many steps come before it.
struct Chunk {
    Pos line, done;

    INLINE Chunk next(const Params& p) const {
        return p.inner - done > STEPS ? Chunk{line, done + STEPS} : Chunk{line + LINES, 0};
    }
};

// The UNROLL cells of a chunk that a helper works on. One that is not live repeats the last line or step.
struct Cells {
    u32 line[UNROLL], step[UNROLL];
    At at[UNROLL];
    bool live[UNROLL];

    INLINE Cells(const Params& p, const Chunk& chunk) {
        UNROLLED for (int u = 0; u < UNROLL; u++) {
            const u32 number = (threadIdx.x - WALKERS) % HELPERS + u * HELPERS;
            line[u] = LANE_AXIS == OUTER ? number / STEPS : number % LINES;
            step[u] = LANE_AXIS == OUTER ? number % STEPS : number / LINES;
            const Pos outer = chunk.line + line[u], done = chunk.done + step[u];
            live[u] = outer < p.outer && done < p.inner;
            at[u] = locate<0, OUTER>(p, min(outer, p.outer - 1));
            at[u].index[OUTER] = REVERSED ? p.inner - 1 - min(done, p.inner - 1) : min(done, p.inner - 1);
        }
    }
};

KERNEL(run, WALKERS + HELPERS) {
#define DECLARE_INPUT(n, T) __shared__ Sheet<T> input##n;
#define DECLARE_RESULT(n, T) __shared__ Sheet<T> result##n;
    INPUTS(DECLARE_INPUT)
    RESULTS_OF_STEP(DECLARE_RESULT)
    const Pos first_line = block_number(p) * p.groups * LINES;
    const Pos chunks = min(p.groups, (p.outer - first_line + LINES - 1) / LINES) * ((p.inner + STEPS - 1) / STEPS);
    Chunk staged{first_line, 0}, walked = staged, stored = staged;
    State state;

    // In turn `t`, chunk `t` is staged, chunk `t - 1` is walked, and chunk `t - 2` is stored.
    ROLLED for (Pos turn = 0; turn < chunks + 2; turn++) {
        const u32 side = turn % 2;
        if (threadIdx.x >= WALKERS) {
            if (turn >= 2 && (STORES_ALL || p.inner - stored.done <= STEPS)) {
                const Cells cells(p, stored);
                Results results[UNROLL];
#define TAKE(n, T) results[u].value##n = result##n.cell[side][cells.step[u]][cells.line[u]];
                UNROLLED for (int u = 0; u < UNROLL; u++) { RESULTS_OF_STEP(TAKE) }
                store_results(p, cells.at, cells.live, results);
            }
            if (turn < chunks) {
                const Cells cells(p, staged);
                Inputs inputs[UNROLL];
                compute_inputs(p, cells.at, cells.live, inputs);
#define GIVE(n, T) input##n.cell[side][cells.step[u]][cells.line[u]] = inputs[u].value##n;
                UNROLLED for (int u = 0; u < UNROLL; u++) { INPUTS(GIVE) }
            }
        } else if (threadIdx.x < LINES && walked.line + threadIdx.x < p.outer && turn >= 1 && turn <= chunks) {
            if (walked.done == 0) start_line(p, {locate<0, OUTER>(p, walked.line + threadIdx.x)}, state);
            // The inputs of WALKED steps are read at once. Steps past the end of the line do no harm.
            const u32 count = min(Pos(STEPS), p.inner - walked.done);
            ROLLED for (u32 first = 0; first < count; first += WALKED) {
                Inputs inputs[WALKED];
#define READ(n, T) inputs[w].value##n = input##n.cell[1 - side][first + w][threadIdx.x];
#define WRITE(n, T) result##n.cell[1 - side][first + w][threadIdx.x] = results.value##n;
                UNROLLED for (int w = 0; w < WALKED; w++) { INPUTS(READ) }
                end_wave();
                UNROLLED for (int w = 0; w < WALKED; w++) {
                    Results results;
                    take_step(p, state, inputs[w], results);
                    RESULTS_OF_STEP(WRITE)
                }
            }
        }
        __syncthreads();
        stored = walked;
        walked = staged;
        staged = staged.next(p);
    }
}
