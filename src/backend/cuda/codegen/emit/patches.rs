//! The functions that the hand-written part of a kernel calls, for kinds without Fourier transforms.
//!
//! Every kind calls `body`, which runs the program on a thread's patches. The others are noted below.

use std::fmt::Write;

use super::super::params::Fields;
use super::super::values::type_name;
use super::super::variant::{KernelKind, Variant, Width};
use super::emitter::{Analysis, Delta, Emitter};
use crate::ir::{Op, Output, Program, Value};

/// The parameters of a function that works on one patch.
pub(super) const ONE_PATCH: &str = "const Params& p, const At (&at)[1]";

/// The struct `State`, which holds what the functions hand each other, and then the functions.
pub(in super::super) fn functions(program: &Program, variant: &Variant, fields: &Fields) -> String {
    let analysis = Analysis::new(program, variant, fields);
    let new = |patches: usize| Emitter::new(&analysis, variant, patches);
    let mut state = match variant.kind {
        KernelKind::Reduce | KernelKind::Stencil { .. } => "Batch batch[RESULTS];",
        KernelKind::Scan | KernelKind::LongScan => "Scanned terms[UNROLL][LANES];",
        KernelKind::Scatter(_) => "Table table;",
        KernelKind::Recurrence | KernelKind::Product { .. } | KernelKind::Relay { .. } => "",
        KernelKind::Map | KernelKind::Tile { .. } | KernelKind::Fft { .. } => "",
        KernelKind::Layers { .. } => unreachable!("`layers` writes the code for those"),
    }
    .to_owned();
    let outputs = program.outputs.iter();
    let moves = outputs.clone().flat_map(|output| variant.indirect_moves(program, output.target()));
    let mut roots: Vec<Value> = outputs.flat_map(|output| output.values()).chain(moves).collect();

    let mut text = String::new();
    for (value, instr) in (0..).zip(&program.values) {
        let kind = type_name(instr.dtype);
        match instr.op {
            Op::Checked(..) => roots.push(value),
            Op::Carried(carry) => roots.push(carry.next),
            // A reduction whose result the body uses has a loop of its own, which comes first.
            Op::Folded(_, term) => {
                let mut fold = new(variant.unroll);
                fold.load_inputs(&[term]);
                (0..variant.unroll)
                    .for_each(|u| fold.accumulate(u, &[term], |n| format!("batch[{n}]")));
                text += &fold.function(&format!(
                    "template <class Short> INLINE void fold{value}(PATCHES, Short (&batch)[RESULTS])"
                ));
                let _ = write!(state, " {kind} total{value}[RESULTS];");
            }
            // A tile asks for the address of each element that it puts in shared memory.
            Op::Load(slot) if variant.operand(slot).width == Width::Staged => {
                let mut staged = new(1);
                let address = staged.address(0, slot, instr.dtype, &staged.corner());
                staged.line(format!("return {address};"));
                text += &staged.function(&format!(
                    "INLINE const Memory<{kind}>::Type* staged{slot}({ONE_PATCH})"
                ));
                let _ = write!(state, " Memory<{kind}>::Type staged{slot}[UNROLL];");
            }
            _ => {}
        }
    }

    let mut first = new(1);
    match variant.kind {
        KernelKind::Stencil { .. } => {
            state += &first.fill_window(&roots);
            text += &first.function(&format!("INLINE void start_march({ONE_PATCH}, State& state)"));
        }
        KernelKind::Tile { slack, .. } => {
            offset_in_sector(&mut first, slack);
            text += &first.function(&format!("INLINE u32 offset_in_sector({ONE_PATCH})"));
        }
        KernelKind::LongScan => {
            prefetch_inputs(&mut first, &roots);
            text += &first.function(&format!("INLINE void prefetch_inputs({ONE_PATCH})"));
        }
        KernelKind::Recurrence => {
            state += &first.start_line(&[]);
            text += &first.function(&format!("INLINE void start_line({ONE_PATCH}, State& state)"));
        }
        KernelKind::Map
        | KernelKind::Reduce
        | KernelKind::Scan
        | KernelKind::Product { .. }
        | KernelKind::Relay { .. } => {}
        KernelKind::Scatter(_) | KernelKind::Fft { .. } | KernelKind::Layers { .. } => {}
    }

    let mut body = new(variant.unroll);
    body.load_inputs(&roots);
    body.take_steps();
    outputs_of_body(&mut body);
    body.advance_window();
    text += &body.function("INLINE void body(PATCHES)");

    let results = match variant.kind {
        KernelKind::Scan | KernelKind::LongScan => Some("const Scanned (&sums)[LANES]"),
        KernelKind::Reduce | KernelKind::Stencil { .. } => Some("const Totals& totals"),
        KernelKind::Map | KernelKind::Tile { .. } | KernelKind::Recurrence => None,
        KernelKind::Product { .. } | KernelKind::Relay { .. } => {
            unreachable!("those have functions of their own")
        }
        KernelKind::Scatter(_) | KernelKind::Fft { .. } | KernelKind::Layers { .. } => None,
    };
    if let Some(results) = results {
        let mut last = new(1);
        write_results(&mut last);
        text += &last.function(&format!("INLINE void write({ONE_PATCH}, {results})"));
    }
    format!("struct State {{ {state} }};\n{text}")
}

/// Stores what the body computes, or leaves it in the state for a reduction or a scan.
pub(super) fn outputs_of_body(body: &mut Emitter) {
    let outputs = &body.program.outputs;
    body.compute(&Vec::from_iter(outputs.iter().flat_map(|output| output.values())));
    let paired = body.add_in_pairs();
    for (number, &output) in outputs.iter().enumerate().skip(paired) {
        match output {
            Output::Reduce { .. } | Output::ArgReduce { .. } => {
                let terms: Vec<_> = output.values().collect();
                let state = |result| format!("state.batch[{result}].fold{number}");
                body.patches.clone().for_each(|u| body.accumulate(u, &terms, state));
            }
            Output::Scan { value, .. } => {
                for (u, at) in body.indices() {
                    let (term, lane) = (body.value(u, value, &at), at[body.variant.lane_axis]);
                    let counts = format!("{} && {}", body.live(u), body.is_inside(u, &at, 1));
                    body.line(format!(
                        "state.terms[{u}][{lane}] = {counts} ? {term} : Scanned(0);"
                    ));
                }
            }
            Output::Store { value, .. } | Output::Scatter { value, .. } => {
                body.patches.clone().for_each(|u| body.store(u, output, value));
            }
        }
    }
}

/// Stores the results of reductions and scans, which are known only after the body has run.
pub(super) fn write_results(last: &mut Emitter) {
    let (variant, mut results) = (last.variant, last.variant.patch.clone());
    results[variant.outer..].fill(1);
    for (number, &output) in last.program.outputs.iter().enumerate() {
        match output {
            Output::Reduce { .. } | Output::ArgReduce { .. } => {
                let total = |last: &mut Emitter, at: &Delta| {
                    format!("totals.each[{}].fold{number}.result()", last.result_number(at))
                };
                last.write(0, output, &results, "true", total);
            }
            Output::Scan { .. } => {
                let sum = |_: &mut Emitter, at: &Delta| format!("sums[{}]", at[variant.lane_axis]);
                last.write(0, output, &variant.patch, "true", sum);
            }
            Output::Store { .. } | Output::Scatter { .. } => {}
        }
    }
}

/// Returns how far the first output's element lies past the start of a sector of `len` elements.
fn offset_in_sector(emitter: &mut Emitter, len: usize) {
    if len == 0 {
        return emitter.line("return 0;");
    }
    let output = emitter.program.outputs[0];
    let dtype = emitter.program.stored(output);
    let address = emitter.address(0, output.target(), dtype, &emitter.corner());
    emitter.line(format!("return u64({address}) / {} % {len};", dtype.size()));
}

/// Prefetches a patch's first element of each array without moves that some values need.
fn prefetch_inputs(emitter: &mut Emitter, roots: &[Value]) {
    for value in emitter.needed(roots) {
        if let Op::Load(slot) = emitter.program.op(value)
            && emitter.variant.operand(slot).leader == slot
            && emitter.program.moves_of(slot).len() == 0
        {
            let address = emitter.address(0, slot, emitter.program.dtype(value), &emitter.corner());
            emitter.line(format!("prefetch({address});"));
        }
    }
}
