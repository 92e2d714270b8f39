// Elementwise work: one round for each thread.

KERNEL(run, THREADS) {
    const Pos first = Pos(blockIdx.x) * (THREADS * UNROLL) + threadIdx.x;
    if (first < p.outer) Round<0>(p, At{}, first, THREADS, p.outer);
}
