//! Reductions across the rows, whose totals outlast a band.
//!
//! When its bands are done, each warp leaves its totals in the scratch memory, as one *part* of each
//! result. The cells of a part are in the order of the threads, so that all accesses are dense.
//! The second launch merges the parts, and works out which result each cell is.

use std::fmt::Write;

use super::super::target::{THREADS, WARP};
use super::super::values::{fold_states, type_name};
use super::patch::{Code, gathered};
use crate::ir::{ALIGNMENT, Output};

/// A block of the second launch merges at least this many cells side by side, if there are so many.
const LEAST_CELLS: usize = 8;
/// Its threads each merge about this many parts, if there are so few.
const PARTS_FOR_THREAD: usize = 4;
/// The bytes of a search's state, which has an index and a value.
const SEARCH_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Totals {
    /// The statements before the loop over the bands, and those after it.
    pub declarations: String,
    pub leaving: String,
    merging: String,
    /// The scratch memory for each block of the first launch, and the blocks of the second for each strip.
    pub block_bytes: usize,
    pub blocks: usize,
}

impl Totals {
    /// Adds the reductions of a layer, if they are across the rows.
    pub fn add(&mut self, code: Code) {
        let (layer, program, used) = (code.layer, &code.kernel.program, code.used());
        let (outer, sharing) = (&layer.spread[..layer.outer()], code.sharing());
        let (in_warp, own) = (sharing % WARP as u32, (used as u32 - 1) & !sharing);
        let (parts, threads) = (1 << (sharing - in_warp).count_ones(), 1_usize << own.count_ones());
        let points = code.points(code.outer_axes()).len();
        for (number, &output) in program.outputs.iter().enumerate().filter(|_| layer.is_across()) {
            // A reduction leaves its result, and a search its whole state.
            let (dtype, to) = (program.stored(output), output.target());
            let ([short, long], kind, bytes, left) = match output {
                Output::Reduce { fold, .. } => (
                    fold_states(fold, dtype),
                    format!("Memory<{}>::Type", type_name(dtype)),
                    dtype.size(),
                    ".result()",
                ),
                Output::ArgReduce { .. } => {
                    (code.states(output), code.states(output)[0].clone(), SEARCH_BYTES, "")
                }
                _ => continue,
            };
            let (name, cells) = (code.kept(number), points * threads);
            let scratch =
                format!("({kind}*)(p.scratch + u64(p.strips) * p.splits * {})", self.block_bytes);
            self.block_bytes += (parts * cells * bytes).next_multiple_of(ALIGNMENT);
            // Writing to a string cannot fail.
            let _ = writeln!(self.declarations, "    {} {name}[{points}];", code.states(output)[1]);
            let _ = writeln!(
                self.leaving,
                "    if (threadIdx.x < {used}) UNROLLED for (int at = 0; at < {points}; at++) {{\n        \
                 share<{in_warp}, {used}>({name}[at]);\n        \
                 const u64 cell = (((u64(strip(p)) * p.splits + split(p)) * {parts} + ({})) * {points} + at) * {threads} + ({});\n        \
                 if ((threadIdx.x & {in_warp}) == 0) ({scratch})[cell] = {name}[at]{left};\n    }}",
                gathered("threadIdx.x", sharing - in_warp),
                gathered("threadIdx.x", own),
            );

            let (mut indices, mut offset, mut test) =
                (String::new(), "Pos(0)".to_owned(), "true".to_owned());
            let (mut below, lens) = (cells, layer.lens(&code.bands.band));
            for (axis, along) in outer.iter().enumerate() {
                below /= along.each;
                let bits = (0..u32::BITS).filter(|bit| own >> bit & 1 == 1).zip(0..);
                let place =
                    gathered("number", bits.map(|(from, to)| (along.mask >> from & 1) << to).sum());
                let (each, pack, count) = (along.each, along.pack, 1 << along.bits);
                let _ = writeln!(
                    indices,
                    "        const u32 n{axis} = number / {below} % {each}, \
                     i{axis} = (n{axis} / {pack} * {count} + {place}) * {pack} + n{axis} % {pack};"
                );
                let stride = code.kernel.operands[usize::from(to)].strides[axis];
                let _ = write!(test, " & i{axis} < {}", lens[axis]);
                let mut index = format!("i{axis}");
                if layer.banded.contains(&axis) {
                    index = format!("(strip(p) * STRIP + {index})");
                    let _ = write!(test, " & {index} < p.columns");
                }
                let _ = write!(offset, " + {index} * {}", code.parameters.number(stride));
            }
            let base = code.parameters.base(layer.operands.start + usize::from(to));
            let sharing =
                (code.bands.splits * parts).div_ceil(PARTS_FOR_THREAD).next_power_of_two();
            let width = (THREADS / sharing).max(LEAST_CELLS).min(cells.next_power_of_two());
            let first = self.blocks;
            self.blocks += cells.div_ceil(width);
            let _ = writeln!(
                self.merging,
                "    if (split(p) < {1}) return merge_parts<{short}, {long}, {cells}, {width}>(p, {scratch}, {parts}, \
                 split(p) - {first}, [&](u32 number, Memory<{0}>::Type total) {{\n{indices}        \
                 if ({test}) *cell<{0}>({base}, {offset}) = total;\n    }});",
                type_name(dtype),
                self.blocks,
            );
        }
    }

    /// The second entry point, if there is one.
    pub fn assist(&self) -> String {
        match self.blocks {
            0 => String::new(),
            _ => format!("KERNEL(assist, THREADS) {{\n{}}}\n", self.merging),
        }
    }
}
