// Elementwise work: one round for each thread.

KERNEL(run, THREADS) {
    const Pos first = block_number(p) * (THREADS * UNROLL) + threadIdx.x;
    if (first >= p.outer) return;
    const Round<0> round(p, At{}, first, THREADS, p.outer, first);
    State state;
    body(p, round.at, round.live, state);
}
