//! What a kernel that reads its arrays at several places pays for that.

use rustc_hash::FxHashMap;

use super::traffic::Traffic;
use crate::ir::{ALIGNMENT, Kernel, Op, Tuning, Value, Workload};
use crate::layout;

/// The integer operations that bring an index inside its axis, and those that add it to an address.
const BORDER_OPS: f64 = 3.0;
const MOVE_OPS: f64 = 0.75;

/// The work of a kernel's borders, and the traffic for elements that it has to bring in again.
pub(super) fn workload(kernel: &Kernel, traffic: &[Traffic], tuning: &Tuning) -> Workload {
    let program = &kernel.program;
    if !program.passes.is_empty() || program.is_recurrence() {
        return Workload::default();
    }
    let again = Workload::through_memory(bytes_again(kernel, traffic, tuning));
    Workload { integer_ops: border_ops(kernel, tuning), ..again }
}

/// The integer operations for rolls and pads. A thread does them once for all the lanes of its patch.
fn border_ops(kernel: &Kernel, tuning: &Tuning) -> f64 {
    let (program, shape) = (&kernel.program, &kernel.shape);
    // A host device finds a border once for a long run of indices.
    if program.moves.is_empty() || shape.is_empty() || !tuning.gains_by_tiles() {
        return 0.0;
    }
    let (varying, last) = (kernel.varying(), shape.len() - 1);
    let is_position = |by: &Value| matches!(program.op(*by), Op::Border(_) | Op::Quotient(..));
    // Rows of an odd length make no packs. Nor do rows that are read through a border of a border, or
    // through a quotient.
    let is_uneven = |by: &Value| {
        is_position(by) && varying[usize::from(*by)].has(last) && kernel.axis_border(*by).is_none()
    };
    let widest = program.memory_operands().map(|(_, dtype)| dtype.size()).max().unwrap_or(1);
    let lanes = match program.moves.iter().any(|(_, by)| is_uneven(by)) {
        true => 1,
        false => 1 << (shape[last] | (ALIGNMENT / widest)).trailing_zeros(),
    };
    let ops = program.values.iter().map(|instr| match instr.op {
        Op::Border(_) => BORDER_OPS,
        Op::Load(slot) => MOVE_OPS * program.moves_of(slot).filter(is_position).count() as f64,
        _ => 0.0,
    });
    // The fewer threads of a reduction wait for each address, and so gain only half as much by packs.
    let shared = if kernel.inner > 0 { (lanes / 2).max(1) } else { lanes };
    ops.sum::<f64>() * layout::count(shape) as f64 / f64::from(shared)
}

/// The bytes that an elementwise kernel brings in from memory again for later indices of its first axis.
///
/// Blocks go through a shape in row-major order. Take `y[c] = m[c, k] * x[k] + m[k, c] * z[k]` over `[3, n]`,
/// for `n` sites that overflow the cache. The kernel brings in up to six of the arrays of `m` for each `c`,
/// where a thread that took all three `c` would bring in each of the nine once.
fn bytes_again(kernel: &Kernel, traffic: &[Traffic], tuning: &Tuning) -> f64 {
    let [count, rest @ ..] = &kernel.shape[..] else { return 0.0 };
    let all: f64 = traffic.iter().map(|own| own.sector_bytes).sum();
    if kernel.inner > 0 || all < *count as f64 * f64::from(tuning.cache_bytes) {
        return 0.0;
    }
    // The bytes of each *slice*: what a load reads at one index. Those that nearly coincide count once.
    let mut slices = FxHashMap::default();
    for instr in &kernel.program.values {
        let Op::Load(slot) = instr.op else { continue };
        let (operand, size) = (&kernel.operands[usize::from(slot)], instr.dtype.size());
        let strides = kernel.usual_strides(slot);
        let span = layout::extent(0, rest, &strides[1..]).len().max(1) as isize;
        let place = (operand.base as isize / size as isize + span / 2).div_euclid(span);
        let lens = rest.iter().zip(&strides[1..]).filter(|own| *own.1 != 0).map(|own| *own.0);
        let bytes = lens.product::<usize>().min(span as usize) * size;
        // An operand that is broadcast along the axis is counted with the kernel's loads.
        if strides[0] != 0 {
            slices.insert((operand.allocation, strides[0], place), bytes);
        }
    }
    let again = |own: &Traffic| {
        let buffer = u32::try_from(own.first.elements.buffer).ok();
        let each = slices.iter().filter(|slice| slice.0.0 == buffer).map(|slice| *slice.1);
        (*count as f64 * each.sum::<usize>() as f64 - own.sector_bytes).max(0.0)
    };
    traffic.iter().filter(|own| !own.writes).map(again).sum()
}
