//! The order of a function's loads and checks.
//!
//! A GPU's memory is kept busy only while many loads are under way. So loads are written in *waves*,
//! each with all the loads whose addresses are known by then. In `table.gather([i]) + x`, the first
//! wave loads `i` and `x`, the second checks `i`, and the third loads from `table`.

use std::fmt::Write;

use super::emitter::{Delta, Emitter};
use crate::ir::{IndexFault, Op, Value};

impl Emitter<'_> {
    /// Writes all the loads and checks that some values need, in as few waves as can be.
    pub fn load_inputs(&mut self, roots: &[Value]) {
        let (needed, indices) = (self.needed(roots), self.indices());
        self.plan_loads(&needed);
        self.load_early();
        self.end_wave();
        // For each value, how many waves after the first it has to wait for.
        let mut waves = vec![0; self.program.values.len()];
        let mut waiting: Vec<(usize, Value)> = Vec::new();
        for &value in &needed {
            let inputs = self.inputs(value);
            let waits = !inputs.is_empty()
                && matches!(self.program.op(value), Op::Load(_) | Op::Checked(..));
            waves[usize::from(value)] =
                inputs.iter().map(|&input| waves[usize::from(input)]).max().unwrap_or(0)
                    + usize::from(waits);
            waiting.extend(waits.then_some((waves[usize::from(value)], value)));
        }
        waiting.sort_unstable();
        for wave in waiting.chunk_by(|one, other| one.0 == other.0) {
            let each = || {
                indices
                    .iter()
                    .flat_map(|(u, at)| wave.iter().map(move |&(_, value)| (*u, value, at)))
            };
            // A roll's load is in a later wave than a plain one, but does not have to wait for it.
            let inputs = Vec::from_iter(wave.iter().flat_map(|&(_, value)| self.inputs(value)));
            let is_awaited = |&input: &Value| {
                matches!(self.program.op(input), Op::Load(_))
                    && self.analysis.varies(input, self.variant.lane_axis)
            };
            if self.is_stage() && self.needed(&inputs).iter().any(is_awaited) {
                self.next_loop();
            }
            for (u, value, at) in each() {
                self.inputs(value).into_iter().for_each(|input| drop(self.value(u, input, at)));
            }
            let (checks, loads): (Vec<_>, Vec<_>) = each()
                .partition(|&(_, value, _)| matches!(self.program.op(value), Op::Checked(..)));
            loads.into_iter().for_each(|(u, value, at)| drop(self.value(u, value, at)));
            self.end_wave();
            self.check(&checks);
        }
    }

    fn end_wave(&mut self) {
        if self.program.is_recurrence() {
            self.line("end_wave();");
        }
    }

    /// Checks some indices. One branch is taken if any of them is negative or out of range.
    fn check(&mut self, checks: &[(usize, Value, &Delta)]) {
        let (mut tests, mut mends, mut keys) = (Vec::new(), String::new(), Vec::new());
        for &(u, value, at) in checks {
            let (Op::Checked(index, len, purpose), key) =
                (self.program.op(value), self.key(u, value, at))
            else {
                continue;
            };
            if self.names.contains_key(&key) {
                continue;
            }
            let tag = IndexFault::tag(purpose, self.program.dtype(index));
            let (index, len) = (self.value(u, index, at), self.value(u, len, at));
            let name = self.declare("Offset", &index);
            let varies = self.analysis.varies(value, self.variant.lane_axis);
            let lanes = if varies { 1 } else { self.variant.lanes() };
            let counts = format!("{} && {}", self.live(key.0), self.is_inside(u, &key.2, lanes));
            tests.push(format!("is_unusual({index}, {len})"));
            let _ = write!(
                mends,
                "\n        {name} = checked({index}, {len}, {tag}, {counts}, p.fault);"
            );
            self.names.insert(key.clone(), name);
            keys.push(key);
        }
        if !tests.is_empty() {
            self.line(format!("if ({}) {{{mends}\n    }}", tests.join(" | ")));
        }
        // An `Offset` can have 32 bits, but operations need the type that the program gives.
        for key in keys {
            let wide = self.declare("i64", &self.names[&key].clone());
            self.names.insert(key, wide);
        }
    }
}
