// Adding at computed offsets. With a table, a block takes many rounds, and adds its table at the end.

extern __shared__ uint4 shared_memory[];

// Clears the table, runs `rounds`, and adds the table to the target, whose base is `p.base[0]`.
template <class Rounds> INLINE void with_table(const Params& p, State& state, Rounds rounds) {
    Added* const sums = (Added*)shared_memory;
    u32* const tags = (u32*)(sums + Table::CELLS);
    const Table table = state.table = Table{sums, tags, TAGGED ? 0 : u32(p.copy_bits)};
    const u32 cells = TAGGED ? Table::CELLS : p.table_len;
    const Added nothing = Nothing<Added>::value();
    ROLLED for (u32 i = threadIdx.x; i < cells << table.copy_bits; i += BLOCK) {
        table.sums[i] = nothing;
        if (TAGGED) tags[i] = Table::FREE;
    }
    __syncthreads();
    rounds();
    __syncthreads();
    ROLLED for (u32 i = threadIdx.x; i < cells; i += BLOCK) {
        const Added total = table.total(i);
        const Words<Added> sum(total), unused(nothing);
        bool used = false;
        UNROLLED for (int w = 0; w < Words<Added>::COUNT; w++) used |= sum.word[w] != unused.word[w];
        if (used) accumulate_global((Added*)p.base[0] + (TAGGED ? tags[i] : i), total);
    }
}

// A large block has a multiprocessor to itself, and may use all its registers.
KERNEL(run, BLOCK, BLOCK > THREADS) {
    State state;
    const auto rounds = [&] {
        // Even a thread past the end takes every round, as `add` needs the whole warp.
        const u64 span = BLOCK * UNROLL;
        ROLLED for (u64 first = blockIdx.x * span; first < p.outer; first += gridDim.x * span) {
            const Round<0> round(p, At{}, Pos(first) + threadIdx.x, BLOCK, p.outer, Pos(first));
            body(p, round.at, round.live, state);
            if (TABLE_BYTES == 0) break;
        }
    };
    if constexpr (TABLE_BYTES > 0) with_table(p, state, rounds);
    else rounds();
}
