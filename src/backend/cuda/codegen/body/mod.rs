//! A program as straight-line code for a thread's patches.
//!
//! Each value is computed once for the indices that it depends on, and each pack is loaded once,
//! however many operands have elements in it. Loads come first, as far as their addresses allow,
//! which keeps the memory busy. Stores come last, which lets an output be one of the inputs.

mod loads;
mod places;

use std::fmt::Write;

use loads::Loads;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::params::Fields;
use super::values::{expression, opaque_values, type_name};
use super::variant::{Frame, Stride, Variant, Width};
use crate::ir::{IndexFault, Op, Output, Program, Slot, Value};
use crate::layout::{self, AxisSet, Dims};

/// An index within a patch, or a distance from its corner.
type Spot = SmallVec<[isize; 4]>;

/// For each value, the axes along which it can differ.
pub(super) fn dependencies(program: &Program, variant: &Variant) -> Vec<AxisSet> {
    program.dependencies(variant.outer, |slot| {
        AxisSet::of(variant.rank(), |axis| variant.strides(slot)[axis] != Stride::Fixed(0))
    })
}

/// What the generator writes for a kernel.
pub(super) struct Code {
    /// The fields of `State`, which holds what a frame and the body hand each other.
    pub state: String,
    pub functions: String,
}

pub(super) fn code(program: &Program, variant: &Variant, fields: &Fields) -> Code {
    let (depends, opaque) = (dependencies(program, variant), opaque_values(program));
    let new = |unroll: usize| Body {
        program,
        variant,
        fields,
        depends: &depends,
        opaque: &opaque,
        unroll,
        text: String::new(),
        names: FxHashMap::default(),
        loads: Loads::default(),
        count: 0,
    };
    let values = || (0..).zip(&program.values);
    let (mut state, mut functions) = (String::new(), String::new());
    for (value, instr) in values() {
        match instr.op {
            Op::Folded(_, input) => {
                let mut body = new(variant.unroll);
                body.prepare(&[input]);
                body.take(input, |kept, name| format!("batch[{kept}].take({name})"), None);
                let head = format!(
                    "template <class Short> INLINE void fold{value}(PATCHES, Short (&batch)[KEPT])"
                );
                functions += &body.function(&head);
                let _ = write!(state, " {} total{value}[KEPT];", type_name(instr.dtype));
            }
            Op::Load(slot) if variant.reach(slot).width == Width::Staged => {
                let (mut body, name) = (new(1), type_name(instr.dtype));
                let address = body.address(0, slot, instr.dtype, &body.corner());
                body.line(format!("return {address};"));
                functions += &body.function(&format!("INLINE const Memory<{name}>::Type* staged{slot}(const Params& p, const At (&at)[1])"));
                let _ = write!(state, " Memory<{name}>::Type staged{slot}[UNROLL];");
            }
            _ => {}
        }
    }

    let checks =
        values().filter(|(_, instr)| matches!(instr.op, Op::Checked(..))).map(|(value, _)| value);
    let moves = program.outputs.iter().flat_map(|output| new(1).wandering(output.target()));
    let roots: Vec<Value> = program
        .outputs
        .iter()
        .flat_map(|output| output.values())
        .chain(moves)
        .chain(checks)
        .collect();
    let mut body = new(variant.unroll);
    let mut first = new(1);
    let head = match variant.frame {
        Frame::Stencil { .. } => {
            state += &first.fill_window(&roots);
            Some("INLINE void start_walk(const Params& p, const At (&at)[1], State& state)")
        }
        Frame::Tile { slack, .. } => {
            first.place_in_sector(slack);
            Some("INLINE u32 place_in_sector(const Params& p, const At (&at)[1])")
        }
        Frame::LongScan => {
            first.prefetch_inputs(&roots);
            Some("INLINE void prefetch_inputs(const Params& p, const At (&at)[1])")
        }
        Frame::Map | Frame::Reduce | Frame::Scan | Frame::Scatter(_) | Frame::Passes { .. } => None,
    };
    functions.extend(head.map(|head| first.function(head)));
    body.prepare(&roots);
    body.outputs();
    body.move_window();
    functions += &body.function("INLINE void body(PATCHES)");

    let mut last = new(1);
    last.late_outputs();
    let results = match variant.frame {
        Frame::Scan | Frame::LongScan => Some("const Scanned (&sums)[LANES]"),
        Frame::Reduce | Frame::Stencil { .. } => Some("const Totals& totals"),
        Frame::Map | Frame::Tile { .. } | Frame::Scatter(_) | Frame::Passes { .. } => None,
    };
    functions.extend(results.map(|results| {
        last.function(&format!("INLINE void write(const Params& p, const At (&at)[1], {results})"))
    }));
    Code { state, functions }
}

/// One function under way. `u` is always the number of one of its patches.
struct Body<'a> {
    program: &'a Program,
    variant: &'a Variant,
    fields: &'a Fields,
    depends: &'a [AxisSet],
    opaque: &'a [bool],
    unroll: usize,
    text: String,
    /// By patch, value and projected spot.
    names: FxHashMap<(usize, Value, Spot), String>,
    loads: Loads,
    /// How many variables have been named.
    count: usize,
}

impl Body<'_> {
    fn function(&self, head: &str) -> String {
        format!("{head} {{\n{}}}\n", self.text)
    }

    fn line(&mut self, line: String) {
        let _ = writeln!(self.text, "    {line}");
    }

    fn declare(&mut self, kind: &str, value: &str) -> String {
        self.count += 1;
        self.line(format!("{kind} v{} = {value};", self.count));
        format!("v{}", self.count)
    }

    fn corner(&self) -> Spot {
        smallvec![0; self.variant.rank()]
    }

    /// Every patch with every spot in it.
    fn all_spots(&self) -> Vec<(usize, Spot)> {
        let spots = spots(&self.variant.patch);
        (0..self.unroll).flat_map(|u| spots.iter().map(move |spot| (u, spot.clone()))).collect()
    }

    /// The first spot at which a value is what it is at `spot`.
    fn projected(&self, value: Value, spot: &Spot) -> Spot {
        let depends = self.depends[usize::from(value)];
        spot.iter().enumerate().map(|(axis, &at)| if depends.has(axis) { at } else { 0 }).collect()
    }

    /// The moves of an operand that are computed as values, and not as borders.
    fn wandering(&self, slot: Slot) -> SmallVec<[Value; 4]> {
        let moves = self.program.moves_of(slot).zip(self.variant.borders(self.program, slot));
        moves.filter(|(_, border)| border.is_none()).map(|(by, _)| by).collect()
    }

    fn inputs(&self, value: Value) -> SmallVec<[Value; 4]> {
        match self.program.op(value) {
            Op::Load(slot) | Op::Index(slot) => self.wandering(slot),
            Op::Folded(..) => SmallVec::new(),
            op => self.program.inputs(op),
        }
    }

    /// The values that some others need, and those themselves, in order.
    fn needed(&self, roots: &[Value]) -> Vec<Value> {
        let mut needed = vec![false; self.program.values.len()];
        roots.iter().for_each(|&root| needed[usize::from(root)] = true);
        for value in (0..needed.len()).rev() {
            if needed[value] {
                self.inputs(value as Value)
                    .into_iter()
                    .for_each(|input| needed[usize::from(input)] = true);
            }
        }
        (0..).zip(needed).filter(|pair| pair.1).map(|pair| pair.0).collect()
    }

    /// Writes the loads and the checks that some values need, in as few waves as can be.
    fn prepare(&mut self, roots: &[Value]) {
        let (needed, spots) = (self.needed(roots), self.all_spots());
        self.plan_loads(&needed);
        self.load_early();
        // How many loads and checks in a row lead to each value, without those that came early.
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
                spots
                    .iter()
                    .flat_map(|(u, spot)| wave.iter().map(move |&(_, value)| (*u, value, spot)))
            };
            for (u, value, spot) in each() {
                self.inputs(value).into_iter().for_each(|input| drop(self.value(u, input, spot)));
            }
            let (checks, loads): (Vec<_>, Vec<_>) = each()
                .partition(|&(_, value, _)| matches!(self.program.op(value), Op::Checked(..)));
            loads.into_iter().for_each(|(u, value, spot)| drop(self.value(u, value, spot)));
            self.check(&checks);
        }
    }

    /// Checks some indices, with one branch for all that are negative or out of range.
    fn check(&mut self, checks: &[(usize, Value, &Spot)]) {
        let (mut tests, mut mends, mut keys) = (Vec::new(), String::new(), Vec::new());
        for &(u, value, spot) in checks {
            let (Op::Checked(index, len, purpose), key) =
                (self.program.op(value), (u, value, self.projected(value, spot)))
            else {
                continue;
            };
            if self.names.contains_key(&key) {
                continue;
            }
            let tag = IndexFault::tag(purpose, self.program.dtype(index));
            let (index, len) = (self.value(u, index, spot), self.value(u, len, spot));
            let name = self.declare("Offset", &index);
            let lanes = if self.depends[usize::from(value)].has(self.variant.lane_axis) {
                1
            } else {
                self.variant.lanes()
            };
            let live = format!("live[{u}] && {}", self.has(u, &key.2, lanes));
            tests.push(format!("is_unusual({index}, {len})"));
            let _ = write!(
                mends,
                "\n        {name} = checked({index}, {len}, {tag}, {live}, p.fault);"
            );
            self.names.insert(key.clone(), name);
            keys.push(key);
        }
        if !tests.is_empty() {
            self.line(format!("if ({}) {{{mends}\n    }}", tests.join(" | ")));
        }
        // An `Offset` can have 32 bits, but operations need the type that the program gives.
        for key in keys {
            let wide = self.declare("const i64", &self.names[&key].clone());
            self.names.insert(key, wide);
        }
    }

    /// The variable that has a value at a spot.
    fn value(&mut self, u: usize, value: Value, spot: &Spot) -> String {
        let key = (u, value, self.projected(value, spot));
        if let Some(name) = self.names.get(&key) {
            return name.clone();
        }
        let instr = self.program.values[usize::from(value)];
        let text = match instr.op {
            Op::Load(slot) if self.variant.reach(slot).width == Width::Staged => {
                format!("state.staged{slot}[{u}]")
            }
            Op::Load(slot) => self.load(u, value, slot, &key.2),
            Op::Index(slot) => format!(
                "u64({}) + Offset({})",
                self.fields.base(slot),
                self.place(u, slot, &key.2, None)
            ),
            Op::Folded(..) => format!("state.total{value}[{}]", self.kept(&key.2)),
            _ => {
                let names: Vec<_> = self
                    .inputs(value)
                    .into_iter()
                    .map(|input| (input, self.value(u, input, spot)))
                    .collect();
                let name = |wanted: Value| {
                    names
                        .iter()
                        .find(|known| known.0 == wanted)
                        .map(|known| known.1.clone())
                        .unwrap_or_default()
                };
                expression(self.program, self.fields, instr, name)
            }
        };
        let text = if self.opaque[usize::from(value)] { format!("opaque({text})") } else { text };
        let name = self.declare(&format!("const {}", type_name(instr.dtype)), &text);
        self.names.insert(key, name.clone());
        name
    }

    /// The number of a spot's result among those that the patch has a part in.
    fn kept(&self, spot: &Spot) -> isize {
        let outer = spot.iter().zip(&self.variant.patch).take(self.variant.outer);
        outer.fold(0, |number, (&at, &len)| number * len as isize + at)
    }

    /// The condition that one of `lanes` spots, from this one on, lies in the kernel's shape.
    fn has(&self, u: usize, spot: &Spot, lanes: usize) -> String {
        let Variant { lane_axis, skew, .. } = *self.variant;
        let mut tests = Vec::new();
        for (axis, &at) in spot.iter().enumerate() {
            // A patch's corner is inside, but for the lanes that the skew puts before index 0.
            let skew = if axis == lane_axis { skew as isize } else { 0 };
            let last = if axis == lane_axis { at + lanes as isize - 1 } else { at };
            tests.extend(
                (last < skew).then(|| format!("Offset(at[{u}].index[{axis}]) >= {}", -last)),
            );
            tests.extend(
                (at > 0).then(|| {
                    format!("Offset(at[{u}].index[{axis}] + {at}) < Offset(p.len[{axis}])")
                }),
            );
        }
        if tests.is_empty() { "true".to_owned() } else { format!("({})", tests.join(" & ")) }
    }

    /// Hands a value, and another that goes with it, to a fold at every spot.
    fn take(&mut self, value: Value, call: impl Fn(isize, &str) -> String, other: Option<Value>) {
        for (u, spot) in self.all_spots() {
            let names: Vec<_> =
                [value].into_iter().chain(other).map(|value| self.value(u, value, &spot)).collect();
            // A result outside the shape is never written, so only the inner axes matter.
            let inner: Spot = spot
                .iter()
                .enumerate()
                .map(|(axis, &at)| if axis < self.variant.outer { 0 } else { at })
                .collect();
            let inside =
                self.has(u, &inner, if self.variant.columns() { self.variant.lanes() } else { 1 });
            self.line(format!(
                "if (live[{u}] && {inside}) {};",
                call(self.kept(&spot), &names.join(", "))
            ));
        }
    }

    fn outputs(&mut self) {
        let spots = self.all_spots();
        for (u, spot) in &spots {
            self.program
                .outputs
                .iter()
                .flat_map(|output| output.values())
                .for_each(|value| drop(self.value(*u, value, spot)));
        }
        for (n, &output) in self.program.outputs.iter().enumerate() {
            let fold = |kept, names: &str| format!("state.batch[{kept}].fold{n}.take({names})");
            match output {
                Output::Reduce { value, .. } => self.take(value, fold, None),
                Output::ArgReduce { value, index, .. } => self.take(value, fold, Some(index)),
                Output::Scan { value, .. } => {
                    for (u, spot) in &spots {
                        let (name, lane) =
                            (self.value(*u, value, spot), spot[self.variant.lane_axis]);
                        self.line(format!(
                            "state.terms[{u}][{lane}] = live[{u}] && {} ? {name} : Scanned(0);",
                            self.has(*u, spot, 1)
                        ));
                    }
                }
                Output::Store { value, .. } | Output::Scatter { value, .. } => {
                    self.write(output, &spots, |body, u, spot| body.value(u, value, spot), true);
                }
            }
        }
    }

    /// Writes the outputs that are known only after the body has run.
    fn late_outputs(&mut self) {
        let outer: Dims = self
            .variant
            .patch
            .iter()
            .enumerate()
            .map(|(axis, &len)| if axis < self.variant.outer { len } else { 1 })
            .collect();
        let results: Vec<_> = spots(&outer).into_iter().map(|spot| (0, spot)).collect();
        for (n, &output) in self.program.outputs.iter().enumerate() {
            match output {
                Output::Reduce { .. } | Output::ArgReduce { .. } => {
                    self.write(
                        output,
                        &results,
                        |body, _, spot| {
                            format!("totals.each[{}].fold{n}.result()", body.kept(spot))
                        },
                        false,
                    );
                }
                Output::Scan { .. } => {
                    self.write(
                        output,
                        &self.all_spots(),
                        |body, _, spot| format!("sums[{}]", spot[body.variant.lane_axis]),
                        false,
                    );
                }
                Output::Store { .. } | Output::Scatter { .. } => {}
            }
        }
    }

    /// Writes an output at some spots, a pack at a time if it can. With `guarded`, a patch that is
    /// not live writes nothing.
    fn write(
        &mut self,
        output: Output,
        spots: &[(usize, Spot)],
        name: impl Fn(&mut Self, usize, &Spot) -> String,
        guarded: bool,
    ) {
        let (slot, dtype, lane_axis) =
            (output.target(), self.program.stored(output), self.variant.lane_axis);
        let lanes = if let Width::Packed { .. } = self.variant.reach(slot).width {
            self.variant.lanes()
        } else {
            1
        };
        for (u, first) in spots.iter().filter(|(_, spot)| lanes == 1 || spot[lane_axis] == 0) {
            let (mut values, mut conditions) = (Vec::new(), Vec::new());
            for lane in 0..lanes {
                let mut spot = first.clone();
                spot[lane_axis] += lane as isize;
                // A reduction's result does not depend on the lanes of an inner axis.
                let spans = if matches!(output, Output::Reduce { .. } | Output::ArgReduce { .. })
                    && !self.variant.columns()
                {
                    self.variant.lanes()
                } else {
                    1
                };
                let mut condition = self.has(*u, &spot, spans);
                condition.extend(guarded.then(|| format!(" && live[{u}]")));
                if let Output::Scatter { when, .. } = output {
                    condition += &format!(" && {}", self.value(*u, when, &spot));
                }
                conditions.push(condition);
                values.push(name(self, *u, &spot));
            }
            let call = match output {
                Output::Scatter { add: true, .. } => {
                    format!("add({}, state, ", self.fields.base(slot))
                }
                _ => "put(".to_owned(),
            };
            let (address, kind) = (self.address(*u, slot, dtype, first), type_name(dtype));
            self.line(format!(
                "{call}{address}, Pack<{kind}, {lanes}>{{{{{}}}}}, {{{}}});",
                values.join(", "),
                conditions.join(", ")
            ));
        }
    }
}

/// Every index of a shape.
fn spots(shape: &[usize]) -> Vec<Spot> {
    let mut index = Dims::from_elem(0, shape.len());
    let next = |_| {
        let spot = index.iter().map(|&at| at as isize).collect();
        layout::advance(&mut index, shape);
        spot
    };
    (0..layout::count(shape)).map(next).collect()
}
