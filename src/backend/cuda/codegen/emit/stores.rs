//! Handing values on: to memory, or to the state of a reduction.
//!
//! Callers compute all the values of their patches before they store the first, which lets an
//! output be the same memory as an input.

use super::super::values::type_name;
use super::super::variant::{KernelKind, ScatterTable};
use super::emitter::{Delta, Emitter, deltas};
use crate::ir::{Output, Value};
use crate::shared_sort::SharedSort;

impl Emitter<'_> {
    /// Computes some values at every index of the patches that are being worked on.
    pub fn compute(&mut self, values: &[Value]) {
        for (u, at) in self.indices() {
            values.iter().for_each(|&value| drop(self.value(u, value, &at)));
        }
    }

    /// Gives a reduction its terms from one patch. `terms` is the value, and for a search its index
    /// too. `state` names the reduction's state, given the number of a result within the patch.
    pub fn accumulate(&mut self, u: usize, terms: &[Value], state: impl Fn(isize) -> String) {
        let variant = self.variant;
        for at in deltas(&variant.patch) {
            let names: Vec<_> = terms.iter().map(|&value| self.value(u, value, &at)).collect();
            // A result outside the shape is never written, so only the inner axes matter.
            let mut inner = at.clone();
            inner[..variant.outer].fill(0);
            let inside =
                self.is_inside(u, &inner, if variant.columns() { variant.lanes() } else { 1 });
            let (live, state) = (self.live(u), state(self.result_number(&at)));
            self.line(format!("if ({live} && {inside}) {state}.take({});", names.join(", ")));
        }
    }

    /// Writes a store or a scatter for one patch, which does nothing unless the patch is live.
    pub fn store(&mut self, u: usize, output: Output, value: Value) {
        let (mut live, variant) = (self.live(u), self.variant);
        live.extend(self.is_last_step(u, output.target()).map(|test| format!(" && {test}")));
        let addressing = |output: &Output| variant.operand(output.target());
        let is_beside = |other: &&Output| addressing(other).leader == addressing(&output).leader;
        let mut record = Vec::from_iter(self.program.outputs.iter().filter(is_beside).copied());
        if record.len() == 1 {
            self.write(u, output, &variant.patch, &live, |emitter, at| emitter.value(u, value, at));
        } else if addressing(&output).rest == 0 {
            record.order_by_key(|output| addressing(output).rest);
            self.write_record(u, &record);
        }
    }

    /// Writes the scatters two at a time, as far as they can be, and gives how many that is.
    pub fn add_in_pairs(&mut self) -> usize {
        let program = self.program;
        if self.variant.kind != KernelKind::Scatter(ScatterTable::None) || self.variant.lanes() > 1
        {
            return 0;
        }
        let pairs = program.outputs.as_chunks::<2>().0;
        for pair in pairs {
            let dtype = program.stored(pair[0]);
            let (base, kind) = (self.analysis.fields.base(pair[0].target()), type_name(dtype));
            for (u, at) in self.indices() {
                let inside = format!("{} && {}", self.is_inside(u, &at, 1), self.live(u));
                let [[to, term, when], [other_to, other_term, other_when]] = pair.map(|output| {
                    let Output::Scatter { value, when, to, .. } = output else {
                        unreachable!("it adds")
                    };
                    [
                        self.address(u, to, dtype, &at),
                        self.value(u, value, &at),
                        self.value(u, when, &at),
                    ]
                });
                self.line(format!(
                    "add_two({base}, state, {{{to}, {other_to}}}, Pack<{kind}, 2>{{{{{term}, {other_term}}}}}, \
                     {{{inside} && {when}, {inside} && {other_when}}});"
                ));
            }
        }
        2 * pairs.len()
    }

    /// Writes all the stores of a record, which are in the order of their addresses, for one patch.
    fn write_record(&mut self, u: usize, record: &[Output]) {
        let (slot, dtype) = (record[0].target(), self.program.stored(record[0]));
        for at in deltas(&self.variant.patch) {
            let values = record.iter().flat_map(|output| output.values());
            let values = Vec::from_iter(values.map(|value| self.value(u, value, &at))).join(", ");
            let wanted = format!("{} && {}", self.is_inside(u, &at, 1), self.live(u));
            let (address, kind) = (self.address(u, slot, dtype, &at), type_name(dtype));
            let pack = format!("Pack<{kind}, {}>{{{{{values}}}}}", record.len());
            self.line(format!("put_record({address}, {pack}, {wanted});"));
        }
    }

    /// Writes an output at the indices of a box in a patch, a pack at a time if it can. It writes
    /// only where `guard` holds, and `name` gives the expression for each index.
    pub fn write(
        &mut self,
        u: usize,
        output: Output,
        shape: &[usize],
        guard: &str,
        name: impl Fn(&mut Self, &Delta) -> String,
    ) {
        let (variant, slot, dtype) = (self.variant, output.target(), self.program.stored(output));
        let (lanes, lane_axis) = (variant.pack_len(slot), variant.lane_axis);
        // The result of a reduction along the lanes exists if any of those lanes does.
        let is_reduced = matches!(output, Output::Reduce { .. } | Output::ArgReduce { .. });
        let spanned = if is_reduced && !variant.columns() { variant.lanes() } else { 1 };
        for first in deltas(shape).into_iter().filter(|at| lanes == 1 || at[lane_axis] == 0) {
            let (mut values, mut conditions) = (Vec::new(), Vec::new());
            for lane in 0..lanes {
                let mut at = first.clone();
                at[lane_axis] += lane as isize;
                let mut condition = format!("{} && {guard}", self.is_inside(u, &at, spanned));
                if let Output::Scatter { when, .. } = output {
                    condition += &format!(" && {}", self.value(u, when, &at));
                }
                conditions.push(condition);
                values.push(name(self, &at));
            }
            let (address, kind) = (self.address(u, slot, dtype, &first), type_name(dtype));
            let pack = format!("Pack<{kind}, {lanes}>{{{{{}}}}}", values.join(", "));
            let (adds, wanted) =
                (matches!(output, Output::Scatter { add: true, .. }), &conditions[0]);
            let (base, all) = (self.analysis.fields.base(slot), conditions.join(", "));
            // In a stage, all the lanes are wanted or none is. With the address inside the branch,
            // the compiler gives all the stores of a line one branch, and shares their arithmetic.
            self.line(match (self.is_stage(), adds) {
                (true, true) => {
                    format!("if ({wanted}) accumulate_global({address}, {});", values[0])
                }
                // A complex number that is stored under its own type, and not as plain words, leaves
                // the compiler with fewer registers in use.
                (true, false) if lanes == 1 => {
                    format!("if ({wanted}) *({address}) = {};", values[0])
                }
                (true, false) => format!("if ({wanted}) put_whole({address}, {pack});"),
                (false, true) => format!("add({base}, state, {address}, {pack}, {{{all}}});"),
                (false, false) => format!("put({address}, {pack}, {{{all}}});"),
            });
        }
    }
}
