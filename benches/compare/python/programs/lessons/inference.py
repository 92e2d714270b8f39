"""Phylogenetics."""

import numpy as np
from libraries import Array, Library, total

from ..common import Program, State, formula, scramble


def felsenstein(B: Library, taxa: int, sites: int) -> Program:
    xp = B.xp
    residues = formula(
        B, (taxa, sites), "int32", lambda t, s: xp.floor((scramble(t * sites + s) + 1) * 10)
    )
    lengths = formula(B, (2 * taxa - 2,), "float64", lambda e: 0.2 + 0.15 * scramble(e))
    rates = B.array(np.array([0.137, 0.477, 1.0, 2.386]))
    k = np.arange(20)
    decay = B.array(2 * np.cos(k * (np.pi / 20)) - 2 - 0.5 * (k > 0))
    modes = B.array(np.cos((k[:, None] + 0.5) * k * (np.pi / 20)) * np.sqrt(((k > 0) + 1) / 20))
    # The first row of the transition matrix of each tip and rate.
    rows = B.array(20 * np.arange(4 * taxa, dtype="int32").reshape(taxa, 4, 1))

    def step(
        _: State,
        residues: Array,
        lengths: Array,
        rates: Array,
        decay: Array,
        modes: int,
        rows: Array,
    ) -> State:
        growth = xp.exp(lengths[:, None, None] * rates[:, None] * decay)
        change = (growth[:, :, None] * modes) @ modes.T
        partial = change.reshape(-1, 20)[rows + residues[:, None]]
        nodes, branch, logs = taxa, taxa, []
        while nodes > 1:
            nodes //= 2
            partial = partial[::2] * partial[1::2]
            scale = xp.amax(xp.amax(partial, 1), 2)
            partial /= scale[:, None, :, None]
            logs.append(xp.log(scale).sum(0))
            if nodes > 1:
                partial = partial @ change[branch : branch + nodes]
                branch += nodes
        return xp.log(partial.mean((0, 1, 3))) + total(logs)

    first = B.zeros((sites,), "float64")
    return first, B.jit(step), lambda x: x, residues, lengths, rates, decay, modes, rows
