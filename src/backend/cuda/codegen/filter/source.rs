//! A filter's stages as C++, and the kernel that runs them in turn.

use super::super::params::{Fields, Given};
use super::super::values::{expression, type_name};
use super::super::variant::{Frame, Stride, Variant, Width};
use super::stages::{Sink, Stage, signal_type, stages};
use super::twiddles;
use crate::element::DType;
use crate::ir::{Direction, Form, Op, Program, Slot};

/// A stage whose copies for all of a thread's points would weigh more is called instead, which
/// bounds the time to compile it.
const INLINE_WEIGHT: usize = 2048;
/// The registers of a multiprocessor.
const REGISTERS: usize = 1 << 16;
/// The real numbers that a thread needs room for beside its points.
const SPARE_NUMBERS: usize = 48;

/// What goes before the device code for transforms, and what goes after it.
pub(in super::super) fn source(
    program: &Program,
    variant: &Variant,
    fields: &Fields,
) -> (String, String) {
    let Frame::Filter { rows, team, points } = variant.frame else {
        unreachable!("this is a filter")
    };
    let real = signal_type(program).real();
    let twiddles = twiddles::declarations(real, team, points);
    let constants = format!("typedef {} Real;\n{twiddles}", type_name(real));

    let stages: Vec<_> = stages(program).collect();
    let writers = stages.iter().enumerate().map(|(number, stage)| Writer {
        program,
        variant,
        fields,
        points,
        stage,
        number,
    });
    let (functions, body): (String, String) =
        writers.map(|writer| (writer.function(), writer.run())).unzip();
    let threads = rows * team;
    // Two stages feed the inverse and the output, and each other one a spectrum.
    let blocks = blocks(real, points, stages.len().saturating_sub(2).max(1), threads);
    let kernel = format!(
        "{functions}KERNEL(run, {threads}, {blocks}) {{\n    const Row row(p);\n{body}}}\n"
    );
    (constants, kernel)
}

/// The blocks that should fit on a multiprocessor, which bounds a thread's registers. Left to
/// itself the compiler takes so many that no block computes while another waits for memory.
fn blocks(real: DType, points: usize, spectra: usize, threads: usize) -> usize {
    let words = real.size() / 4;
    let held = spectra * points * 2 * words;
    let fitting = |spare: usize| REGISTERS / threads / (held + spare);
    // A second block is worth more than spare registers are.
    fitting(SPARE_NUMBERS * words).max(fitting(SPARE_NUMBERS).clamp(1, 2))
}

struct Writer<'a> {
    program: &'a Program,
    variant: &'a Variant,
    fields: &'a Fields,
    points: usize,
    stage: &'a Stage,
    number: usize,
}

impl Writer<'_> {
    /// The stage's arithmetic at one index, as a function of the values that come from outside.
    fn function(&self) -> String {
        let Self { program, fields, stage, number, .. } = *self;
        let (mut parameters, mut body) = (Vec::new(), String::new());
        for &value in &stage.values {
            let instr = program.values[usize::from(value)];
            let variable = format!("const {} v{value}", type_name(instr.dtype));
            match instr.op {
                Op::Load(_) | Op::Index(_) | Op::Scalar(_) => parameters.push(variable),
                Op::Transform(_, _, None) => parameters.push(variable),
                Op::Transform(_, _, Some(scale)) => {
                    parameters.push(format!("{variable}_unscaled"));
                    body += &format!("    {variable} = op_mul(v{value}_unscaled, v{scale});\n");
                }
                _ => {
                    body += &format!(
                        "    {variable} = {};\n",
                        expression(program, fields, instr, |value| format!("v{value}"))
                    )
                }
            }
        }
        let copies = self.points * self.lanes();
        let is_light = stage.weight(program) * copies <= INLINE_WEIGHT;
        format!(
            "{} {} stage{number}({}) {{\n{body}    return v{};\n}}\n",
            if is_light { "INLINE" } else { "__device__ __noinline__" },
            type_name(program.dtype(stage.result)),
            parameters.join(", "),
            stage.result,
        )
    }

    /// The statements that run the stage on a thread's points, and transform or store the results.
    fn run(&self) -> String {
        let Self { program, fields, stage, number, .. } = *self;
        let lanes = self.lanes();
        let (mut loads, mut arguments) = (String::new(), Vec::new());
        for &value in &stage.values {
            let instr = program.values[usize::from(value)];
            arguments.push(match instr.op {
                Op::Load(slot) => {
                    let load =
                        format!("{}.load<{}, {lanes}>(i)", self.line(slot), type_name(instr.dtype));
                    loads += &format!("        const auto x{value} = {load};\n");
                    format!("x{value}.lane[n]")
                }
                Op::Index(slot) => format!("{}.index(i + n)", self.line(slot)),
                Op::Scalar(_) => expression(program, fields, instr, |value| format!("v{value}")),
                Op::Transform(..) => format!("t{value}[j * {lanes} + n]"),
                _ => continue,
            });
        }
        let (packs, index) =
            if stage.is_half() { ("POINTS + 1", "bin") } else { ("POINTS", "sample") };
        let (name, arguments) = (type_name(program.dtype(stage.result)), arguments.join(", "));
        format!(
            "    {name} s{number}[({packs}) * {lanes}];
    UNROLLED for (int j = 0; j < {packs}; j++) {{
        const int i = {index}(row.team, j);
{loads}        UNROLLED for (int n = 0; n < {lanes}; n++) {{
            s{number}[j * {lanes} + n] = stage{number}({arguments});
        }}
    }}
    {}\n",
            self.sink()
        )
    }

    fn sink(&self) -> String {
        let number = self.number;
        match self.stage.sink {
            Sink::Store(slot) => format!("row.store({}, s{number});", self.line(slot)),
            Sink::Transform(kind, value) => {
                let (function, len) = match kind {
                    Form::Full(Direction::Forward) => ("forward", "POINTS"),
                    Form::Full(Direction::Inverse) => ("inverse", "POINTS"),
                    Form::ToHalf => ("to_half", "POINTS + 1"),
                    Form::FromHalf { .. } => ("from_half", "2 * POINTS"),
                };
                let name = type_name(self.program.dtype(value));
                format!("{name} t{value}[{len}];\n    {function}(row.team, s{number}, t{value});")
            }
        }
    }

    /// How many neighbours a thread takes together.
    fn lanes(&self) -> usize {
        if self.stage.is_half() { 1 } else { self.variant.lanes() }
    }

    /// An operand's part of the team's row.
    fn line(&self, slot: Slot) -> String {
        let reach = self.variant.reach(slot);
        let stride = |axis: usize| match self.variant.strides(slot)[axis] {
            Stride::Fixed(stride) => format!("Pos({stride})"),
            Stride::Given => self.fields.given(Given::Stride { layout: reach.layout, axis }),
        };
        let last = self.variant.lane_axis;
        let start: Vec<_> =
            (0..last).map(|axis| format!("row.start.index[{axis}] * {}", stride(axis))).collect();
        let (is_dense, is_packed) =
            (self.variant.strides(slot)[last] == Stride::Fixed(1), reach.width != Width::Single);
        format!(
            "Line<{is_dense}, {is_packed}>{{{}, {}, {}}}",
            self.fields.base(slot),
            start.join(" + "),
            stride(last)
        )
    }
}
