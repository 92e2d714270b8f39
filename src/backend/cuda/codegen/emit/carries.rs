//! The states of a recurrence, which a thread carries from one index of its line to the next.

use super::super::params::Fields;
use super::super::recurrence::StepValues;
use super::super::values::type_name;
use super::super::variant::{Stride, Variant};
use super::emitter::{Analysis, Emitter, deltas};
use super::patches::{ONE_PATCH, outputs_of_body};
use crate::ir::{Op, Program, Slot, Value};

impl Emitter<'_> {
    /// Gives the states their first values, and keeps some `steady` values beside them. It gives the
    /// fields of `State` that hold all those, for each line of a patch.
    pub fn start_line(&mut self, steady: &[Value]) -> String {
        let (program, lines) = (self.program, deltas(&self.variant.patch));
        let states = program.carries().map(|(value, carry)| (value, carry.first));
        let held = Vec::from_iter(states.chain(steady.iter().map(|&value| (value, value))));
        self.load_inputs(&Vec::from_iter(held.iter().map(|&(_, first)| first)));
        let mut fields = String::new();
        for (value, first) in held {
            for (line, at) in lines.iter().enumerate() {
                let first = self.value(0, first, at);
                self.line(format!("state.line[{line}].value{value} = {first};"));
            }
            fields += &format!(" {} value{value};", type_name(program.dtype(value)));
        }
        format!(" struct {{{fields} }} line[{}];", lines.len())
    }

    /// Takes a step for each patch, which is one index of some lines, and leaves the states as the next step
    /// needs them. The steps that are not live come after the end of the line, and so do no harm.
    pub fn take_steps(&mut self) {
        let (program, lines) = (self.program, deltas(&self.variant.patch));
        let states = || {
            let each = program.carries().map(|(value, carry)| (value, carry.next));
            each.flat_map(|state| lines.iter().enumerate().map(move |line| (state, line)))
        };
        let field = |value: Value, line: usize| format!("state.line[{line}].value{value}");
        let mut held = Vec::from_iter(states().map(|((value, _), (line, _))| {
            self.declare(&type_name(program.dtype(value)), &field(value, line))
        }));
        for u in self.patches.clone() {
            for (((value, _), (_, at)), name) in states().zip(held) {
                self.names.insert(self.key(u, value, at), name);
            }
            held = states().map(|((_, next), (_, at))| self.value(u, next, at)).collect();
        }
        for (((value, _), (line, _)), name) in states().zip(held) {
            self.line(format!("{} = {name};", field(value, line)));
        }
    }

    /// For the target of a store that keeps only the last step's value, the condition that a patch is that step.
    pub fn is_last_step(&self, u: usize, slot: Slot) -> Option<String> {
        let (program, axis) = (self.program, self.variant.rank() - 1);
        (program.is_recurrence() && self.variant.strides(slot)[axis] == Stride::Fixed(0)).then(
            || {
                let last = if program.is_reversed() { "0" } else { "p.inner - 1" };
                format!("{} == {last}", self.corner_index(u, axis))
            },
        )
    }

    /// Has some values read from the fields of a struct, for one patch.
    fn read_from(&mut self, u: usize, values: &[Value], name: &str) {
        for &value in values {
            self.names.insert(self.key(u, value, &self.corner()), format!("{name}.value{value}"));
        }
    }

    /// Computes some values into the fields of a struct, for one patch.
    fn write_to(&mut self, u: usize, values: &[Value], name: &str) {
        for &value in values {
            let own = self.value(u, value, &self.corner());
            self.line(format!("{name}.value{value} = {own};"));
        }
    }
}

/// The types and functions that `device/relay.cuh` needs.
pub(in super::super) fn relay(program: &Program, variant: &Variant, fields: &Fields) -> String {
    const CELLS: &str = "const Params& p, const At (&at)[UNROLL], const bool (&live)[UNROLL]";
    let analysis = Analysis::new(program, variant, fields);
    let StepValues { inputs, steady, results } =
        StepValues::of(program, &variant.dependencies(program), variant.outer);
    let [mut start, mut step, mut before, mut after] =
        [1, 1, variant.unroll, variant.unroll].map(|count| Emitter::new(&analysis, variant, count));
    let state = start.start_line(&steady);

    step.read_from(0, &steady, "state.line[0]");
    step.read_from(0, &inputs, "inputs");
    step.take_steps();
    step.write_to(0, &results, "results");

    let checks =
        (0..).zip(&program.values).filter(|(_, instr)| matches!(instr.op, Op::Checked(..)));
    before.load_inputs(&Vec::from_iter(checks.map(|(value, _)| value).chain(inputs.clone())));
    for u in 0..variant.unroll {
        before.write_to(u, &inputs, &format!("inputs[{u}]"));
        after.read_from(u, &results, &format!("results[{u}]"));
    }
    after.given.clone_from(&results);
    after.load_inputs(&Vec::from_iter(program.outputs.iter().flat_map(|output| output.values())));
    outputs_of_body(&mut after);

    let stores_all =
        program.outputs.iter().any(|output| after.is_last_step(0, output.target()).is_none());
    let list = |values: &[Value]| -> String {
        values.iter().map(|&at| format!(" X({at}, {})", type_name(program.dtype(at)))).collect()
    };
    [
        format!("#define INPUTS(X){}\n#define RESULTS_OF_STEP(X){}\n", list(&inputs), list(&results)),
        format!("constexpr bool STORES_ALL = {stores_all};\n"),
        "#define FIELD(n, T) T value##n;\n".to_owned(),
        "struct Inputs { INPUTS(FIELD) };\nstruct Results { RESULTS_OF_STEP(FIELD) };\n".to_owned(),
        format!("struct State {{{state} }};\n"),
        start.function(&format!("INLINE void start_line({ONE_PATCH}, State& state)")),
        step.function("INLINE void take_step(const Params& p, State& state, const Inputs& inputs, Results& results)"),
        before.function(&format!("INLINE void compute_inputs({CELLS}, Inputs (&inputs)[UNROLL])")),
        after.function(&format!("INLINE void store_results({CELLS}, const Results (&results)[UNROLL])")),
    ]
    .concat()
}
