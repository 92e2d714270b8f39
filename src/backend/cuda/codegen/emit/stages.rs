//! The stages of a pass as C++.
//!
//! A thread holds some of a line's values in registers. In a stage each of those indices is a patch,
//! or each pair of them where two real samples make one complex point. The stage first finds what is
//! the same all along the line. It then takes its patches in *chunks*: all of a chunk's loads, then
//! its arithmetic, and last its stores.
//!
//! The chunks are normally written out one after another. But the compiler then starts all their loads
//! at once, even if it has to spill them. So a stage that loads much for a transform is *staged*: its
//! chunks are the turns of a real loop, which leaves the results in the line's shared memory.

use super::super::values::{expression, type_name};
use super::super::variant::{Crop, KernelKind, Variant, Width};
use super::emitter::{Analysis, Emitter, WHOLE_LINE, deltas};
use crate::ir::{
    Form, Line, LineSide, Op, Output, Program, REGISTER_BYTES, Stage, StageSink, Value, is_shared,
};

/// If the copies of a stage's arithmetic for all of a thread's indices would cost more additions
/// than this, it becomes a function that is called. That bounds the time to compile it.
const INLINE_COST: usize = 2048;
/// The loads of a chunk should fit in this many bytes of registers in a transform of `f32`, and in
/// twice as many in one of `f64`.
const CHUNK_BYTES: usize = 144;

/// The function `run` of one pass, after the functions that it calls.
pub(super) fn pass_function(analysis: &Analysis, variant: &Variant, number: usize) -> String {
    let (pass, tiling) = (&analysis.program.passes[number], &variant.tilings[number]);
    let (mut functions, mut body) = (String::new(), String::new());
    let stages = with_stores(analysis.program, pass.stages(analysis.program));
    for (number, (stage, stores)) in stages.iter().enumerate() {
        let (side, variant) = (stage.part.side, with_lanes(analysis, variant, pass.line, stage));
        let is_paired = side == LineSide::Signal && pass.line.is_paired();
        let mut writer = StageWriter {
            emitter: Emitter::new(analysis, &variant, 1),
            stage,
            stores,
            line: pass.line,
            registers: tiling.registers(pass.line, side),
            most_registers: tiling.radices.points() * if is_paired { 2 } else { 1 },
            function: format!("work{number}"),
            cells: tiling.pitch(pass.line),
        };
        functions += &writer.write();
        body += &writer.emitter.text;
        // A later stage may write what this one has read or written. That needs a barrier, unless
        // it is on the same side, where each index belongs to the same thread.
        let is_alike =
            |next: &Stage| matches!(next.sink, StageSink::Outputs(_)) && next.part.side == side;
        if (matches!(stage.sink, StageSink::Outputs(_)) || !stores.is_empty())
            && stages.get(number + 1).is_some_and(|next| !is_alike(&next.0))
        {
            body += "    line.team.meet();\n";
        }
    }
    format!(
        "{functions}INLINE void run(const Params& p, Pos plane, Pos tile) {{\n    \
         const Line line(p, plane, tile);\n{body}}}\n"
    )
}

/// Each stage, with the stores that it does beside its own work. A stage that only stores is taken
/// over by a transform's stage that follows it and loads the same. For example, a spectrum that is
/// updated, kept and transformed back is then computed once, and not once for each use.
fn with_stores(program: &Program, stages: Vec<Stage>) -> Vec<(Stage, Vec<Output>)> {
    let mut all: Vec<(Stage, Vec<Output>)> = Vec::new();
    for mut stage in stages {
        let is_loaded_again = |&value: &Value| {
            matches!(program.op(value), Op::Load(_)) && stage.values.binary_search(&value).is_ok()
        };
        let mut stores = Vec::new();
        if let Some((Stage { part, sink: StageSink::Outputs(numbers), results, values }, _)) =
            all.last()
            && matches!(stage.sink, StageSink::Value(value) if matches!(program.op(value), Op::Transform(..)))
            && numbers.iter().all(|&number| matches!(program.outputs[number], Output::Store { .. }))
            && *part == stage.part
            && values.iter().any(is_loaded_again)
        {
            stores.extend(numbers.iter().map(|&number| program.outputs[number]));
            stage.results.extend(results.iter().copied());
            stage.values.extend(values);
            stage.values.sort_unstable();
            stage.values.dedup();
            all.pop();
        }
        all.push((stage, stores));
    }
    all
}

/// The variant for one stage. Its patches have two lanes if its indices come in pairs that no crop
/// cuts in two, and only then are any operands packed.
fn with_lanes(analysis: &Analysis, variant: &Variant, line: Line, stage: &Stage) -> Variant {
    let keeps_pairs = stage.part.crop.is_none_or(|crop| match &variant.crops[crop] {
        Crop::Fixed(indices) => indices.start % 2 == 0 && indices.end % 2 == 0,
        Crop::Parameter { keeps_pairs, .. } => *keeps_pairs,
    });
    let has_pairs = stage.part.side == LineSide::Signal && line.is_paired() && keeps_pairs;
    let (mut own, axis) = (variant.clone(), variant.lane_axis);
    own.patch[axis] = if has_pairs { 2 } else { 1 };
    for (slot, operand) in (0..).zip(&mut own.operands) {
        if !has_pairs || analysis.program.moves_of(slot).any(|by| analysis.varies(by, axis)) {
            operand.width = Width::Single;
        }
    }
    own
}

/// One stage under way.
struct StageWriter<'a> {
    emitter: Emitter<'a>,
    stage: &'a Stage,
    /// The stores that it has [taken over](with_stores).
    stores: &'a [Output],
    line: Line,
    /// How many of the line's values a thread has in this stage.
    registers: usize,
    /// The most that it has in any step of a transform, by which the size of the code is judged.
    most_registers: usize,
    /// The name for the function that has the stage's arithmetic, if it needs one.
    function: String,
    /// How many points of shared memory each line has.
    cells: usize,
}

impl StageWriter<'_> {
    /// Writes the stage, and gives the function that it calls, if any.
    fn write(&mut self) -> String {
        let program = self.emitter.program;
        let own = self.stage.values.iter().copied().filter(|&value| !is_shared(program, value));
        let (varying, uniform): (Vec<_>, Vec<_>) = own.partition(|&value| self.varies(value));
        let (called, function) = self.arithmetic_function(&varying).unzip();

        self.start();
        self.declare_patches(&varying);
        self.emitter.load_inputs(&uniform);
        self.emitter.compute(&uniform);
        let is_staged = self.is_staged(&varying);
        let loops = self.emitter.start_loops(if is_staged { "STAGED_CHUNKS" } else { "CHUNKS" });
        self.emitter.load_inputs(&self.stage.results);
        self.emitter.next_loop();
        called.iter().for_each(|called| self.call(called));
        self.emitter.compute(&self.stage.results);
        self.emitter.next_loop();
        self.hand_on(is_staged);
        self.emitter.end_loops(loops);
        if is_staged {
            self.emitter.line("unstage<COUNT>(line.team, patch, input);");
        }
        self.finish();
        function.unwrap_or_default()
    }

    fn varies(&self, value: Value) -> bool {
        self.emitter.analysis.varies(value, self.emitter.variant.lane_axis)
    }

    fn kind(&self, value: Value) -> String {
        type_name(self.emitter.program.dtype(value))
    }

    /// The bytes of registers that the loads for one index fill.
    fn loaded_bytes(&self, varying: &[Value]) -> usize {
        let program = self.emitter.program;
        let loaded = varying.iter().filter(|&&value| matches!(program.op(value), Op::Load(_)));
        loaded.map(|&value| program.dtype(value).size().max(4)).sum()
    }

    /// Whether a thread's loads would overflow its registers, and the stage can be a loop. A loop cannot
    /// read the results of an earlier transform, as registers have no addresses.
    fn is_staged(&self, varying: &[Value]) -> bool {
        let (program, kind) = (self.emitter.program, self.emitter.variant.kind);
        let (StageSink::Value(value), KernelKind::Fft { block, blocks, .. }) =
            (&self.stage.sink, kind)
        else {
            return false;
        };
        let Op::Transform(form, ..) = program.op(*value) else { return false };
        let has_last_bin = matches!(form, Form::FromHalf { .. }) && self.line.is_paired();
        let is_transform = |&value: &Value| matches!(program.op(value), Op::Transform(..));
        // A little too much is still faster written out, as the compiler then holds some loads back.
        2 * self.loaded_bytes(varying) * self.registers * block * blocks > 3 * REGISTER_BYTES
            && self.line.points() + usize::from(has_last_bin) <= self.cells
            && !self.stage.values.iter().any(is_transform)
    }

    /// How many of the thread's values a chunk has: an even number, or all.
    fn chunk_len(&self, varying: &[Value]) -> usize {
        let bytes = self.loaded_bytes(varying);
        let room = CHUNK_BYTES * self.line.dtype.real().size() / 4;
        match (bytes * self.most_registers).div_ceil(room) {
            0 | 1 => self.registers,
            chunks => self.registers.div_ceil(2 * chunks) * 2,
        }
    }

    /// Declares what the loops of `device/stage.cuh` need: how many patches there are, how many of
    /// them make a chunk, and the function that says where each lies and whether it is live.
    fn declare_patches(&mut self, varying: &[Value]) {
        let (variant, part) = (self.emitter.variant, self.stage.part);
        let side = if part.side == LineSide::Signal { "signal" } else { "spectrum" };
        let crop = match part.crop.map(|crop| &variant.crops[crop]) {
            None => String::new(),
            Some(Crop::Fixed(indices)) => format!(".within({}, {})", indices.start, indices.end),
            Some(Crop::Parameter { from_start: true, .. }) => {
                ".within(0, p.crop_end[PASS])".to_owned()
            }
            Some(Crop::Parameter { .. }) => {
                ".within(p.crop_start[PASS], p.crop_end[PASS])".to_owned()
            }
        };
        let lanes = variant.lanes();
        let (count, chunk) = (self.registers / lanes, self.chunk_len(varying) / lanes);
        self.emitter.line(format!("constexpr int COUNT = {count}, CHUNK = {chunk};"));
        self.emitter.line(format!(
            "const auto patch = [&](int n) {{ return {side}(line.team, n * {lanes}){crop}.provided(line.live); }};"
        ));
    }

    /// The reductions among the stage's outputs, each with its position in the program.
    fn reductions(&self) -> Vec<(usize, Output)> {
        let StageSink::Outputs(numbers) = &self.stage.sink else { return Vec::new() };
        let outputs = numbers.iter().map(|&number| (number, self.emitter.program.outputs[number]));
        outputs
            .filter(|own| matches!(own.1, Output::Reduce { .. } | Output::ArgReduce { .. }))
            .collect()
    }

    /// Declares the value that the stage makes, opens its block, and declares what collects its results.
    fn start(&mut self) {
        let mut lines = Vec::new();
        if let StageSink::Value(value) = self.stage.sink {
            let kind = self.kind(value);
            lines.push(match self.emitter.program.op(value) {
                Op::Transform(form, argument, _) => {
                    let len =
                        if form.sides()[1] == LineSide::Signal { "SIGNAL" } else { "SPECTRUM" };
                    self.emitter.line(format!("{kind} line{value}[{len}];"));
                    format!("{} input[{}];", self.kind(argument), self.registers)
                }
                Op::Folded(fold, _) => {
                    self.emitter.line(format!("{kind} total{value};"));
                    format!("{fold:?}<{kind}> fold;")
                }
                op => unreachable!("{op:?} has no stage of its own"),
            });
        }
        lines.extend(self.reductions().into_iter().map(|(number, output)| match output {
            Output::ArgReduce { extreme, value, .. } => {
                format!("Arg{extreme:?}<{}> fold{number};", self.kind(value))
            }
            Output::Reduce { fold, value, .. } => {
                format!("{fold:?}<{}> fold{number};", self.kind(value))
            }
            _ => unreachable!("{output:?} is no reduction"),
        }));
        self.emitter.line("{");
        lines.iter().for_each(|line| self.emitter.line(line));
    }

    /// Hands a patch's results to the stage's transform, reduction or outputs.
    fn hand_on(&mut self, is_staged: bool) {
        let (program, emitter) = (self.emitter.program, &mut self.emitter);
        for &output in self.stores {
            output.values().for_each(|value| emitter.store(0, output, value));
        }
        match self.stage.sink {
            StageSink::Value(value) if matches!(program.op(value), Op::Folded(..)) => {
                emitter.accumulate(0, &self.stage.results, |_| "fold".to_owned());
            }
            StageSink::Value(_) => {
                for at in deltas(&emitter.variant.patch) {
                    let name = emitter.value(0, self.stage.results[0], &at);
                    let (lane, register) = (at[emitter.variant.lane_axis], emitter.register(&at));
                    emitter.line(match is_staged {
                        true => format!(
                            "if (at.live) staged(line.team, at.index + {lane}, input) = {name};"
                        ),
                        false => format!("input[{register}] = {name};"),
                    });
                }
            }
            StageSink::Outputs(ref numbers) => {
                for &number in numbers {
                    match program.outputs[number] {
                        output @ (Output::Store { value, .. } | Output::Scatter { value, .. }) => {
                            emitter.store(0, output, value);
                        }
                        output @ (Output::Reduce { .. } | Output::ArgReduce { .. }) => {
                            let terms: Vec<_> = output.values().collect();
                            emitter.accumulate(0, &terms, |_| format!("fold{number}"));
                        }
                        Output::Scan { .. } => unreachable!("a pass has no scan"),
                    }
                }
            }
        }
    }

    /// Does the transform, or merges the team's reductions, and closes the stage's block.
    fn finish(&mut self) {
        let (reductions, emitter) = (self.reductions(), &mut self.emitter);
        if let StageSink::Value(value) = self.stage.sink {
            if let Op::Transform(form, _, scale) = emitter.program.op(value) {
                emitter.line(format!("{}(line.team, input, line{value});", form.name()));
                if let Some(scale) = scale {
                    let scale = emitter.value(WHOLE_LINE, scale, &emitter.corner());
                    emitter.line(format!(
                        "UNROLLED for (auto& each : line{value}) each = op_mul(each, {scale});"
                    ));
                }
            } else {
                emitter.line(format!("total{value} = line.team.merged(fold).result();"));
            }
        }
        for (number, output) in reductions {
            emitter.line(format!("fold{number} = line.team.merged(fold{number});"));
            let (one, guard) =
                (vec![1; emitter.variant.rank()], "line.live && line.team.member == 0");
            emitter.write(WHOLE_LINE, output, &one, guard, |_, _| format!("fold{number}.result()"));
        }
        emitter.line("}");
    }

    /// If the stage's arithmetic is too much to repeat for each index, a function that does it.
    fn arithmetic_function(&self, varying: &[Value]) -> Option<(Called, String)> {
        let (program, fields) = (self.emitter.program, self.emitter.analysis.fields);
        let instr = |value: Value| program.values[usize::from(value)];
        // A value that needs the index stays in the stage, with all that it is made from.
        let needs_index = |value: &Value| {
            program.op(*value).operand().is_some() || matches!(program.op(*value), Op::Checked(..))
        };
        let staying =
            self.emitter.needed(&Vec::from_iter(varying.iter().copied().filter(needs_index)));
        let values =
            Vec::from_iter(varying.iter().copied().filter(|value| !staying.contains(value)));
        let cost: usize = values.iter().map(|&value| program.cost(instr(value))).sum();
        if cost * self.most_registers <= INLINE_COST {
            return None;
        }
        let inputs = values.iter().flat_map(|&value| program.inputs(instr(value).op));
        let mut inputs: Vec<_> = inputs.filter(|input| !values.contains(input)).collect();
        inputs.sort_unstable();
        inputs.dedup();
        let results =
            Vec::from_iter(values.iter().copied().filter(|own| self.stage.results.contains(own)));

        let list = |values: &[Value], between: &str, each: &dyn Fn(Value) -> String| {
            values.iter().map(|&value| each(value)).collect::<Vec<_>>().join(between)
        };
        let (plain, typed) =
            (|value| format!("v{value}"), |value| format!("{} v{value}", self.kind(value)));
        let body = list(&values, "", &|value| {
            format!(
                "    const {} = {};\n",
                typed(value),
                expression(program, fields, instr(value), plain)
            )
        });
        let name = &self.function;
        let text = format!(
            "struct Results_{name} {{ {}; }};\n\
             __device__ __noinline__ Results_{name} {name}({}) {{\n{body}    return {{{}}};\n}}\n",
            list(&results, "; ", &typed),
            list(&inputs, ", ", &typed),
            list(&results, ", ", &plain),
        );
        Some((Called { inputs, results }, text))
    }

    /// Calls the stage's function at each index of a patch.
    fn call(&mut self, Called { inputs, results }: &Called) {
        let emitter = &mut self.emitter;
        for (u, at) in emitter.indices() {
            let arguments =
                Vec::from_iter(inputs.iter().map(|&input| emitter.value(u, input, &at)));
            let call = format!("{}({})", self.function, arguments.join(", "));
            let found = emitter.declare(&format!("Results_{}", self.function), &call);
            for &value in results {
                emitter.names.insert(emitter.key(u, value, &at), format!("{found}.v{value}"));
            }
        }
    }
}

/// What the function with a stage's arithmetic takes and gives.
struct Called {
    inputs: Vec<Value>,
    results: Vec<Value>,
}
