//! The stages of a pass as C++.
//!
//! A stage first finds what is the same all along the line. It then takes a member's spots in
//! chunks: all of a chunk's loads, in as few waves as their addresses allow, then its arithmetic,
//! and last its stores. So the memory is kept busy, and an output can be one of the inputs.

use std::fmt::Write;

use super::super::params::{Fields, Given};
use super::super::values::{expression, opaque_values, type_name};
use super::super::variant::{Stride, Variant, Width};
use super::Tiling;
use crate::ir::{IndexFault, Op, Output, Pass, Program, Side, Sink, Slot, Stage, Value, is_shared};
use crate::layout::AxisSet;

/// Arithmetic whose copies for all of a member's spots would weigh more is called instead, which
/// bounds the time to compile it.
const INLINE_WEIGHT: usize = 2048;
/// What a chunk loads and stores should fit in this many bytes of registers, for each real
/// number's four.
const CHUNK_BYTES: usize = 144;

/// What is known of a program's values.
pub(super) struct Stages<'a> {
    program: &'a Program,
    variant: &'a Variant,
    fields: &'a Fields,
    /// Whether each differs along a line.
    varies: Vec<bool>,
    opaque: Vec<bool>,
}

/// One stage under way.
struct Writer<'a> {
    known: &'a Stages<'a>,
    stage: &'a Stage,
    /// Whether its spots come in pairs of neighbours that are both inside its window or outside.
    has_pairs: bool,
    text: String,
}

impl<'a> Stages<'a> {
    pub fn new(program: &'a Program, variant: &'a Variant, fields: &'a Fields) -> Self {
        let depends = super::super::body::dependencies(program, variant);
        let varies = depends.iter().map(|axes: &AxisSet| axes.has(variant.outer)).collect();
        Self { program, variant, fields, varies, opaque: opaque_values(program) }
    }

    /// The pass's function `run`, after those that it calls.
    pub fn code(&self, pass: &Pass, tiling: &Tiling) -> String {
        let (mut functions, mut body) = (String::new(), String::new());
        let stages = pass.stages(self.program);
        for (number, stage) in stages.iter().enumerate() {
            let (side, indices) = (stage.window.side, &stage.window.indices);
            let is_paired = side == Side::Signal && pass.line.points() < pass.line.len;
            let has_pairs = is_paired && indices.start % 2 == 0 && indices.end % 2 == 0;
            let mut writer = Writer { known: self, stage, has_pairs, text: String::new() };
            let count = tiling.steps.points() * if is_paired { 2 } else { 1 };
            functions += &writer.write(pass, number, count);
            body += &writer.text;
            // On one side, an index is the same member's in every stage.
            let is_alike =
                |next: &Stage| matches!(next.sink, Sink::Outputs(_)) && next.window.side == side;
            if matches!(stage.sink, Sink::Outputs(_))
                && stages.get(number + 1).is_some_and(|next| !is_alike(next))
            {
                body += "    line.team.meet();\n";
            }
        }
        format!(
            "{functions}INLINE void run(const Params& p, Pos plane, Pos tile) {{\n    \
             const Line line(p, plane, tile);\n{body}}}\n"
        )
    }

    fn varies(&self, value: Value) -> bool {
        self.varies[usize::from(value)]
    }

    fn kind(&self, value: Value) -> String {
        type_name(self.program.dtype(value))
    }

    /// A value at the current spot.
    fn name(&self, value: Value) -> String {
        match self.program.op(value) {
            Op::Transform(..) => format!("v{value}[first + i]"),
            _ if self.varies(value) => format!("v{value}[i]"),
            _ => format!("v{value}"),
        }
    }

    fn stride(&self, slot: Slot, axis: usize) -> String {
        match self.variant.strides(slot)[axis] {
            Stride::Fixed(stride) => format!("Pos({stride})"),
            Stride::Given => {
                self.fields.given(Given::Stride { layout: self.variant.reach(slot).layout, axis })
            }
        }
    }

    /// The part of an operand's place that is the same all along the line, and the rest if any.
    fn place(&self, slot: Slot) -> (String, Option<String>) {
        let last = self.variant.outer;
        let outer = |axis| format!("line.index[{axis}] * {}", self.stride(slot, axis));
        let (mut same, mut rest): (Vec<_>, _) = ((0..last).map(outer).collect(), Vec::new());
        for (number, by) in self.program.moves_of(slot).enumerate() {
            let jump = self.fields.given(Given::Jump { slot, number });
            let terms = if self.varies(by) { &mut rest } else { &mut same };
            terms.push(format!("Pos({}) * {jump}", self.name(by)));
        }
        let rest = match self.variant.strides(slot)[last] {
            Stride::Fixed(0) if rest.is_empty() => None,
            // As a signed product, this lets a constant part go into the instruction.
            Stride::Fixed(stride) if rest.is_empty() => Some(format!("at.index * {stride}")),
            _ => {
                rest.push(format!("Pos(at.index) * {}", self.stride(slot, last)));
                Some(format!("Offset({})", rest.join(" + ")))
            }
        };
        (same.join(" + "), rest)
    }

    fn address(&self, slot: Slot, kind: &str) -> String {
        let (same, rest) = self.place(slot);
        let rest = rest.map(|rest| format!(" + {rest}")).unwrap_or_default();
        format!("cell<{kind}>({}, {same}){rest}", self.fields.base(slot))
    }

    /// What a value is made from, inside a stage, where the spot or the line is `live`.
    fn expression(&self, value: Value, live: &str) -> String {
        let (instr, kind) = (self.program.values[usize::from(value)], self.kind(value));
        let text = match instr.op {
            Op::Load(slot) => format!("load<{kind}>({live}, {})", self.address(slot, &kind)),
            Op::Index(slot) => {
                let (same, rest) = self.place(slot);
                let rest = rest.unwrap_or_else(|| "0".to_owned());
                format!("u64({}) + Offset({same} + Pos({rest}))", self.fields.base(slot))
            }
            Op::Checked(index, len, purpose) => {
                let tag = IndexFault::tag(purpose, self.program.dtype(index));
                let (index, len) = (self.name(index), self.name(len));
                format!(
                    "is_unusual({index}, {len}) ? checked({index}, {len}, {tag}, {live}, p.fault) \
                     : Offset({index})"
                )
            }
            _ => expression(self.program, self.fields, instr, |input| self.name(input)),
        };
        if self.opaque[usize::from(value)] { format!("opaque({text})") } else { text }
    }
}

impl Writer<'_> {
    fn line(&mut self, depth: usize, line: impl AsRef<str>) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.text, "{:1$}{2}", "", 4 * depth, line.as_ref());
    }

    fn each_spot(&mut self, statements: Vec<String>) {
        if !statements.is_empty() {
            self.line(3, "EACH_SPOT {");
            statements.iter().for_each(|statement| self.line(4, statement));
            self.line(3, "}");
        }
    }

    /// Writes the stage, for a member with about `count` spots, and gives the function that it calls.
    fn write(&mut self, pass: &Pass, number: usize, count: usize) -> String {
        let (known, program, window) = (self.known, self.known.program, &self.stage.window);
        let own = self.stage.values.iter().copied().filter(|&value| !is_shared(program, value));
        let (varying, same): (Vec<_>, Vec<_>) = own.partition(|&value| known.varies(value));
        let (side, len) = match window.side {
            Side::Signal => ("signal", "SIGNAL"),
            Side::Spectrum => ("spectrum", "SPECTRUM"),
        };
        let clipped = match *window == pass.line.whole(window.side) {
            true => String::new(),
            false => format!(".within({}, {})", window.indices.start, window.indices.end),
        };
        let [before, start, at_spot, end] = self.sink();

        before.iter().for_each(|line| self.line(1, line));
        self.line(1, "{");
        let chunk = self.chunk(&varying, pass, count);
        self.line(2, format!("constexpr int COUNT = {len}, CHUNK = {chunk};"));
        self.line(2, "const auto spot = [&](int number) {");
        self.line(3, format!("const Spot at = {side}(line.team, number){clipped};"));
        self.line(3, "return Spot{at.index, at.live && line.live};");
        self.line(2, "};");
        for value in same {
            let (kind, text) = (known.kind(value), known.expression(value, "line.live"));
            self.line(2, format!("const {kind} v{value} = {text};"));
        }
        start.iter().for_each(|line| self.line(2, line));
        self.line(2, "CHUNKS {");
        for &value in &varying {
            self.line(3, format!("{} v{value}[CHUNK];", known.kind(value)));
        }
        let arithmetic = self.loads(&varying);
        let function = self.arithmetic(&arithmetic, number, count);
        self.each_spot(at_spot);
        self.line(2, "}");
        end.iter().for_each(|line| self.line(2, line));
        self.line(1, "}");
        function
    }

    /// How many spots a chunk has: an even number, or all.
    fn chunk(&self, varying: &[Value], pass: &Pass, count: usize) -> String {
        let program = self.known.program;
        let loaded = varying.iter().filter(|&&value| matches!(program.op(value), Op::Load(_)));
        let bytes: usize = loaded.map(|&value| program.dtype(value).size().max(4)).sum();
        let room = CHUNK_BYTES * pass.line.dtype.real().size() / 4;
        match (bytes * count).div_ceil(room) {
            0 | 1 => "COUNT".to_owned(),
            chunks => format!("(COUNT + {}) / {} * 2", 2 * chunks - 1, 2 * chunks),
        }
    }

    /// Writes the loads, and whatever their addresses need. It gives the values that are left.
    fn loads(&mut self, varying: &[Value]) -> Vec<Value> {
        let (known, program) = (self.known, self.known.program);
        let inputs = |value: Value| program.inputs(program.op(value)).into_iter().map(usize::from);
        let is_load = |value: Value| matches!(program.op(value), Op::Load(_));
        // How many loads in a row lead to each value, itself left out.
        let (mut waves, mut early) =
            (vec![0; program.values.len()], vec![false; program.values.len()]);
        for &value in varying {
            let after = |input: usize| {
                waves[input] + usize::from(is_load(input as Value) && known.varies[input])
            };
            waves[usize::from(value)] = inputs(value).map(after).max().unwrap_or(0);
        }
        for &value in varying.iter().rev() {
            let needs_spot =
                matches!(program.op(value), Op::Load(_) | Op::Index(_) | Op::Checked(..));
            if needs_spot || early[usize::from(value)] {
                inputs(value).chain([value.into()]).for_each(|needed| early[needed] = true);
            }
        }
        let (mut first, rest): (Vec<_>, _) =
            varying.iter().partition(|&&value| early[usize::from(value)]);
        first.sort_by_key(|&value: &Value| waves[usize::from(value)]);
        for wave in
            first.chunk_by(|&one, &other| waves[usize::from(one)] == waves[usize::from(other)])
        {
            let statement = |&value: &Value| match program.op(value) {
                Op::Load(slot) if self.takes_pairs(slot) => {
                    let from = known.address(slot, &known.kind(value));
                    format!("if (i % 2 == 0) load_pair(v{value} + i, at.live, {from});")
                }
                _ => format!("v{value}[i] = {};", known.expression(value, "at.live")),
            };
            self.each_spot(wave.iter().map(statement).collect());
        }
        rest
    }

    fn takes_pairs(&self, slot: Slot) -> bool {
        let Stages { program, variant, .. } = *self.known;
        self.has_pairs
            && variant.reach(slot).width != Width::Single
            && program.moves_of(slot).all(|by| !self.known.varies(by))
    }

    /// Writes some values that need no memory. If they are many, it gives the function that has them.
    fn arithmetic(&mut self, values: &[Value], number: usize, count: usize) -> String {
        let (known, program) = (self.known, self.known.program);
        let instr = |value: Value| program.values[usize::from(value)];
        let weight: usize = values.iter().map(|&value| program.cost(instr(value))).sum();
        if weight * count <= INLINE_WEIGHT {
            let statement =
                |&value: &Value| format!("v{value}[i] = {};", known.expression(value, ""));
            self.each_spot(values.iter().map(statement).collect());
            return String::new();
        }
        let inputs = values.iter().flat_map(|&value| program.inputs(instr(value).op));
        let mut inputs: Vec<_> = inputs.filter(|input| !values.contains(input)).collect();
        inputs.sort_unstable();
        inputs.dedup();
        let results: Vec<_> =
            values.iter().copied().filter(|value| self.stage.results.contains(value)).collect();
        let list = |values: &[Value], between: &str, each: &dyn Fn(Value) -> String| {
            values.iter().map(|&value| each(value)).collect::<Vec<_>>().join(between)
        };
        let (plain, typed) =
            (|value| format!("v{value}"), |value| format!("{} v{value}", known.kind(value)));
        let call = format!(
            "const auto found = work{number}({});",
            list(&inputs, ", ", &|value| known.name(value))
        );
        let copies = results.iter().map(|value| format!("v{value}[i] = found.v{value};"));
        self.each_spot([call].into_iter().chain(copies).collect());

        let body = list(values, "", &|value| {
            let text = expression(program, known.fields, instr(value), plain);
            format!("    const {} = {text};\n", typed(value))
        });
        format!(
            "struct Found{number} {{ {}; }};\n\
             __device__ __noinline__ Found{number} work{number}({}) {{\n{body}    return {{{}}};\n}}\n",
            list(&results, "; ", &typed),
            list(&inputs, ", ", &typed),
            list(&results, ", ", &plain),
        )
    }

    /// The statements that go before the stage's block, at its start, at each spot, and at its end.
    fn sink(&self) -> [Vec<String>; 4] {
        let (known, program) = (self.known, self.known.program);
        let mut parts: [Vec<String>; 4] = Default::default();
        let [before, start, at_spot, end] = &mut parts;
        let value = match &self.stage.sink {
            Sink::Value(value) => *value,
            Sink::Outputs(outputs) => {
                outputs.iter().for_each(|&number| self.output(number, [start, at_spot, end]));
                return parts;
            }
        };
        let (kind, input) = (known.kind(value), self.stage.results[0]);
        match program.op(value) {
            Op::Transform(form, _, scale) => {
                let len = if form.sides()[1] == Side::Signal { "SIGNAL" } else { "SPECTRUM" };
                before.push(format!("{kind} v{value}[{len}];"));
                start.push(format!("{} input[COUNT];", known.kind(input)));
                at_spot.push(format!("input[first + i] = {};", known.name(input)));
                end.push(format!("{}(line.team, input, v{value});", form.name()));
                end.extend(scale.map(|scale| {
                    let scale = known.expression(scale, "");
                    format!("UNROLLED for (auto& each : v{value}) each = op_mul(each, {scale});")
                }));
            }
            Op::Folded(fold, _) => {
                before.push(format!("{kind} v{value};"));
                start.push(format!("{fold:?}<{kind}> state;"));
                at_spot.push(format!("if (at.live) state.take({});", known.name(input)));
                end.push(format!("v{value} = line.team.merged(state).result();"));
            }
            op => unreachable!("{op:?} has no stage of its own"),
        }
        parts
    }

    fn output(&self, number: usize, [start, at_spot, end]: [&mut Vec<String>; 3]) {
        let (known, output) = (self.known, self.known.program.outputs[number]);
        let to = known.address(output.target(), &type_name(known.program.stored(output)));
        let state = match output {
            Output::Store { value, to: slot } if self.takes_pairs(slot) => {
                let own = known.name(value);
                let next = own.replace("i]", "i + 1]");
                let kind = known.kind(value);
                return at_spot.push(format!(
                    "if (i % 2 == 0 && at.live) store_pair<{kind}>({to}, {own}, {next});"
                ));
            }
            Output::Store { value, .. } => {
                return at_spot.push(format!("if (at.live) *({to}) = {};", known.name(value)));
            }
            Output::Scatter { value, when, add: true, .. } => {
                let (value, when) = (known.name(value), known.name(when));
                return at_spot
                    .push(format!("if (at.live && {when}) accumulate_global({to}, {value});"));
            }
            Output::Reduce { fold, value, .. } => format!("{fold:?}<{}>", known.kind(value)),
            Output::ArgReduce { extreme, value, .. } => {
                format!("Arg{extreme:?}<{}>", known.kind(value))
            }
            Output::Scatter { .. } | Output::Scan { .. } => {
                unreachable!("a pass has no {output:?}")
            }
        };
        let terms: Vec<_> = output.values().map(|value| known.name(value)).collect();
        start.push(format!("{state} state{number};"));
        at_spot.push(format!("if (at.live) state{number}.take({});", terms.join(", ")));
        end.push(format!("state{number} = line.team.merged(state{number});"));
        end.push(format!(
            "if (line.live && line.team.member == 0) *({to}) = state{number}.result();"
        ));
    }
}
