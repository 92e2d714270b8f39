//! *Records*: stores of one kernel that together fill neighbouring elements at each index.
//!
//! The three stores of `stack(1, [x, y, z])` make a record. Each of them alone writes every third
//! element, which is slow on a GPU. But a warp's records lie end to end, so it can write them densely.

use super::{CACHE_LINE_BYTES, Kernel, Op, Output, Slot};
use crate::shared_sort::SharedSort;

/// The most bytes in all the records at one index. A block keeps them in shared memory for each thread.
const RECORD_BYTES: usize = CACHE_LINE_BYTES;

impl Kernel {
    /// The targets of each record, in the order of their addresses. Only a kernel that does nothing but
    /// elementwise work has any.
    pub fn records(&self) -> Vec<Vec<Slot>> {
        let program = &self.program;
        let is_map = self.inner == 0
            && program.outputs.iter().all(|output| matches!(output, Output::Store { .. }))
            && !program.values.iter().any(|instr| matches!(instr.op, Op::Folded(..)));
        let operand = |output: &Output| &self.operands[usize::from(output.target())];
        let mut stores = Vec::from_iter(program.outputs.iter().copied().filter(|output| {
            let own = operand(output);
            is_map
                && own.allocation.is_some()
                && own.jumps.is_empty()
                && own.strides.last() > Some(&1)
        }));
        stores.order_by_key(|output| (operand(output).allocation, operand(output).base));
        let follows = |one: &Output, next: &Output| {
            let (dtype, [own, its]) = (program.stored(*one), [one, next].map(operand));
            (dtype, own.allocation, &own.strides)
                == (program.stored(*next), its.allocation, &its.strides)
                && its.base.wrapping_sub(own.base) == dtype.size() as u64
        };
        let mut bytes = 0;
        let is_record = |run: &&[Output]| {
            let is_full = operand(&run[0]).strides.last() == Some(&(run.len() as isize));
            bytes += if is_full { run.len() * program.stored(run[0]).size() } else { 0 };
            is_full && bytes <= RECORD_BYTES
        };
        let targets = |run: &[Output]| run.iter().map(|output| output.target()).collect();
        stores.chunk_by(follows).filter(is_record).map(targets).collect()
    }
}
