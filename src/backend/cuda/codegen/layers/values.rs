//! The straight-line code for the values of one patch of a layer, or of one index of it.
//!
//! The code finds its corner in the arrays `at` and `place`, and along the looped axis `n` in `at{n}`.
//! Equal expressions get one variable, so the indices of a patch share whatever they have in common.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::super::sharing::{Sharing, sharings_of};
use super::super::values::{expression, opaque_values, type_name};
use super::numbers::{Key, Parameters};
use crate::element::DType;
use crate::ir::{
    Binary, HeldRead, Instr, Interior, Kernel, Layer, Op, Output, Slot, Stream, Tiles, Value,
    held_region,
};
use crate::layout::{AxisSet, Layout, Strides};

/// What is known of a layer, whichever code is written for it.
pub(super) struct LayerFacts<'a> {
    pub tiles: &'a Tiles,
    pub number: usize,
    pub layer: &'a Layer,
    pub kernel: Kernel,
    pub interior: Interior,
    streams: Vec<Stream>,
    needed: Vec<bool>,
    opaque: Vec<bool>,
    /// For each value, whether it is the same at every index.
    is_uniform: Vec<bool>,
    /// Whether it has a division, a root or a longer function, whose code branches for special values.
    has_branches: bool,
    /// For each value, how the indices in a row of a patch share its work.
    sharings: Vec<Option<Sharing>>,
}

impl<'a> LayerFacts<'a> {
    pub fn new(whole: &Kernel, tiles: &'a Tiles, number: usize) -> Self {
        let (layer, kernel) = (&tiles.layers[number], whole.layer(number));
        let interior = Interior::of(&kernel, tiles.tile.len());
        let streams = Stream::loaded(&kernel, &interior, &layer.reads);
        let (needed, opaque) = (interior.needed(&kernel), opaque_values(&kernel.program));
        let (program, division) = (&kernel.program, Binary::Div.cost(DType::F32));
        let has_branches = program.values.iter().any(|&instr| program.cost(instr) >= division);
        let (varying, last) = (kernel.varying(), tiles.tile.len() - 1);
        let is_uniform = varying.iter().copied().map(AxisSet::is_empty).collect();
        let stride = |slot: Slot, _: &[_]| Some(interior.offset(&kernel, slot)?.strides[last]);
        let sharings =
            sharings_of(&kernel.program, varying.iter().map(|own| own.has(last)), stride);
        Self {
            tiles,
            number,
            layer,
            kernel,
            interior,
            streams,
            needed,
            opaque,
            is_uniform,
            has_branches,
            sharings,
        }
    }

    pub fn rank(&self) -> usize {
        self.tiles.tile.len()
    }

    /// Whether the layer has outputs that the block reduces.
    pub fn reduces(&self) -> bool {
        let is_store = |output: &Output| matches!(output, Output::Store { .. });
        !self.layer.is_looped() && !self.kernel.program.outputs.iter().all(is_store)
    }

    /// The number that the whole kernel gives one of the layer's operands.
    pub fn whole_slot(&self, slot: Slot) -> Slot {
        self.layer.operands.start as Slot + slot
    }
}

/// How a layer's held values lie: the strides, and the offset of the first index of its region.
pub(super) fn held_layout(layer: &Layer) -> Layout {
    let (held, last) = (held_region(&layer.region), layer.region.len() - 1);
    let shape = Vec::from_iter(held.iter().map(ExactSizeIterator::len));
    Layout { offset: layer.region[last].start - held[last].start, ..Layout::contiguous(&shape) }
}

/// One block of code under way.
pub(super) struct Code<'a, 'p> {
    pub facts: &'a LayerFacts<'a>,
    pub parameters: &'a mut Parameters<'p>,
    /// The shape of the patch, which lies in the interior. It is `None` for one index anywhere.
    pub patch: Option<&'a [usize]>,
    /// The loads from memory whose addresses need no other value. They come first, so that they are
    /// all under way at once.
    first: String,
    pub text: String,
    variables: FxHashMap<String, String>,
}

/// One index of a patch: its distance from the corner, and the variable for each value there.
pub(super) struct Point {
    pub delta: Strides,
    pub names: Vec<String>,
}

impl Point {
    pub fn name(&self, value: Value) -> &str {
        &self.names[usize::from(value)]
    }
}

impl<'a, 'p> Code<'a, 'p> {
    pub fn new(
        facts: &'a LayerFacts<'a>,
        parameters: &'a mut Parameters<'p>,
        patch: Option<&'a [usize]>,
    ) -> Self {
        let (first, text, variables) = Default::default();
        Self { facts, parameters, patch, first, text, variables }
    }

    pub fn finish(self) -> String {
        // The compiler would move each load down to its first use, past the branches of any division.
        let end = if self.first.is_empty() || !self.facts.has_branches {
            ""
        } else {
            "    end_wave();\n"
        };
        self.first + end + &self.text
    }

    /// The variable that has an expression. If there is none yet, this declares it.
    fn declare(&mut self, kind: &str, expression: &str, is_first: bool) -> String {
        let (count, text) =
            (self.variables.len(), if is_first { &mut self.first } else { &mut self.text });
        let new = || {
            // Writing to a string cannot fail.
            let _ = writeln!(text, "    {kind} v{count} = {expression};");
            format!("v{count}")
        };
        self.variables.entry(format!("{kind} {expression}")).or_insert_with(new).clone()
    }

    /// Computes all values at some indices, each value for all of them before the next.
    pub fn compute(&mut self, deltas: impl Iterator<Item = Strides>) -> Vec<Point> {
        let mut points = Vec::from_iter(deltas.map(|delta| Point { delta, names: Vec::new() }));
        for (value, &instr) in (0..).zip(&self.facts.kernel.program.values) {
            let is_needed = self.patch.is_none() || self.facts.needed[usize::from(value)];
            let shared = is_needed.then(|| self.shared(value, instr, &points)).flatten();
            for (lane, point) in points.iter_mut().enumerate() {
                point.names.push(match &shared {
                    Some(pack) => self.declare(
                        &type_name(instr.dtype),
                        &format!("{pack}.lane[{lane}]"),
                        false,
                    ),
                    None if is_needed => self.value(value, instr, point),
                    None => String::new(),
                });
            }
        }
        points
    }

    /// The pack of a value in a row of a patch, if the row's indices share its work. A row of one index
    /// still gains if all the patch has one divisor, as the compiler then finds its reciprocal once.
    fn shared(&mut self, value: Value, instr: Instr, points: &[Point]) -> Option<String> {
        let (Op::Binary(op, left, right), patch) = (instr.op, self.patch?) else { return None };
        let sharing = self.facts.sharings[usize::from(value)]?;
        let has_rows =
            patch.iter().any(|&side| side > 1) && self.facts.is_uniform[usize::from(right)];
        let left = match sharing {
            Sharing::Draws if points.len() > 1 => points[0].name(left).to_owned(),
            Sharing::Divisor if points.len() > 1 || has_rows => {
                let dividends = Vec::from_iter(points.iter().map(|point| point.name(left)));
                format!("{{{{{}}}}}", dividends.join(", "))
            }
            Sharing::Draws | Sharing::Divisor => return None,
        };
        let (function, right) = (sharing.function(op, instr, points.len()), points[0].name(right));
        Some(self.declare("auto", &format!("{function}({left}, {right})"), false))
    }

    fn value(&mut self, value: Value, instr: Instr, point: &Point) -> String {
        let (facts, kind) = (self.facts, type_name(instr.dtype));
        let interior = self.patch.map(|_| &facts.interior);
        if let Some(picked) = interior.and_then(|interior| interior.picked(instr.op)) {
            return point.name(picked).to_owned();
        }
        if let Some(truth) = interior.and_then(|interior| interior.truth(value)) {
            return truth.to_string();
        }
        let text = match instr.op {
            Op::Load(slot) => match self.streamed(slot, point) {
                Some((element, is_first)) => return self.declare(&kind, &element, is_first),
                None => format!("*{}", self.address(slot, instr.dtype, point)),
            },
            Op::Index(slot) => {
                let base = self.parameters.base(facts.whole_slot(slot));
                format!("u64({base}) + Offset(0{})", self.offset(slot, point))
            }
            Op::Border(border) => {
                let base = facts.kernel.operands[usize::from(border.index)].base as isize;
                let base =
                    self.parameters.number(Key::Operand(facts.whole_slot(border.index)), base);
                let index = format!("Offset({base}{})", self.offset(border.index, point));
                match interior.and_then(|interior| interior.position(value)) {
                    Some(_) => index,
                    None => {
                        format!("bounded<{:?}>({index}, {})", border.edge, point.name(border.len))
                    }
                }
            }
            // The compiler divides by a known length with a shift or a product.
            Op::Quotient(index, by) => {
                let by = facts.kernel.constant(by).expect("a length is a constant");
                format!("Pos({}) / Pos({by})", point.name(index))
            }
            op => {
                let first = facts.layer.scalars.start as Slot;
                let op = op.renumbered(|value| value, [&|slot| slot, &|slot| first + slot]);
                if let Op::Scalar(slot) = op {
                    self.parameters.pass_scalar(slot, instr.dtype);
                }
                let (fields, name) = (&self.parameters.fields, |arg| point.name(arg).to_owned());
                expression(&facts.kernel.program, fields, Instr { op, ..instr }, name)
            }
        };
        let is_opaque = facts.opaque[usize::from(value)];
        self.declare(&kind, &if is_opaque { format!("opaque({text})") } else { text }, false)
    }

    /// The layer's index along an axis, `by` past the corner.
    fn index(&self, axis: usize, by: isize) -> String {
        if axis < self.facts.rank() {
            format!("at[{axis}] + {by}")
        } else {
            format!("at{axis} + {by}")
        }
    }

    /// The terms of an operand's offset, each with a plus sign before it.
    pub fn offset(&mut self, slot: Slot, point: &Point) -> String {
        let kernel = &self.facts.kernel;
        let (operand, mut terms) = (&kernel.operands[usize::from(slot)], String::new());
        for (axis, (&stride, &by)) in operand.strides.iter().zip(&point.delta).enumerate() {
            terms += &self.parameters.times(&self.index(axis, by), stride);
        }
        for (by, &jump) in kernel.program.moves_of(slot).zip(&operand.jumps) {
            terms += &self.parameters.times(point.name(by), jump);
        }
        terms
    }

    /// The address of an operand's element, from all its moves.
    pub fn address(&mut self, slot: Slot, dtype: DType, point: &Point) -> String {
        if let Some(read) = self.facts.layer.reads.iter().find(|read| read.slot == slot) {
            return self.held_address(read, dtype, point);
        }
        let start = self.parameters.address(Key::Operand(self.facts.whole_slot(slot)), dtype, 0);
        format!("cell<{}>({start}{})", type_name(dtype), self.offset(slot, point))
    }

    fn held_address(&mut self, read: &HeldRead, dtype: DType, point: &Point) -> String {
        let (facts, giver) = (self.facts, &self.facts.tiles.layers[read.layer]);
        let Layout { strides, offset, .. } = held_layout(giver);
        let mut place = offset.to_string();
        for (axis, stride) in strides.iter().enumerate() {
            let indices = (0..).zip(&read.axes).map(|(own, along)| (self.index(own, 0), along));
            let moves = facts.kernel.program.moves_of(read.slot).zip(&read.moves);
            let parts = indices.chain(moves.map(|(by, along)| (point.name(by).to_owned(), along)));
            let parts = parts.filter(|(_, along)| along.0 == axis && along.1 != 0);
            let parts: String =
                parts.map(|(index, along)| format!(" + Offset({index}) * {}", along.1)).collect();
            let (index, side) =
                (format!("{}{parts}", read.origin[axis]), format!("sides{}[{axis}]", read.layer));
            let own = match giver.periodic.has(axis) {
                true => format!("bounded<Wrap>({index} - {side}.index(0), {side}.size)"),
                false => format!("{index} - {side}.start"),
            };
            let _ = write!(place, " + {} * {stride}", self.declare("int", &own, false));
        }
        let bytes = giver.outputs[read.output].held.expect("what is read is held");
        format!("held<{}>({bytes}, {place})", type_name(dtype))
    }

    /// In a patch, the element of a load that is in a stream, and whether that is in memory.
    fn streamed(&mut self, slot: Slot, point: &Point) -> Option<(String, bool)> {
        let (facts, patch) = (self.facts, self.patch?);
        let (stream, shift) = facts.streams.iter().find_map(|stream| {
            Some((stream, &stream.shifts.iter().find(|own| own.0 == slot)?.1))
        })?;
        let (mut position, pack) =
            (stream.position(shift, &point.delta), stream.pack_len(patch, facts.rank()));
        let last = position.len() - 1;
        let lane = (position[last] + stream.phase).rem_euclid(pack as isize);
        position[last] -= lane;
        let (address, kind) = (self.stream_address(stream, &position), type_name(stream.dtype));
        let is_first = stream.held.is_none();
        let pack = self.declare("auto", &format!("get<{kind}, {pack}>(true, {address})"), is_first);
        Some((format!("{pack}.lane[{lane}]"), is_first))
    }

    /// The address of a stream's element at a position, which counts from the patch's corner.
    pub fn stream_address(&mut self, stream: &Stream, position: &Strides) -> String {
        let (facts, kind) = (self.facts, type_name(stream.dtype));
        let Some((giver, output)) = stream.held else {
            let key = Key::Stream(facts.whole_slot(stream.slot));
            let mut start = self.parameters.address(key, stream.dtype, stream.offset);
            for (axis, &(dimension, step)) in stream.axes.iter().enumerate() {
                start +=
                    &self.parameters.times(&self.index(axis, 0), step * stream.pitches[dimension]);
            }
            let (last, mut row) = (position.len() - 1, String::new());
            for (by, &pitch) in
                position.iter().zip(&stream.pitches).take(last).filter(|own| *own.0 != 0)
            {
                row += &self.parameters.times(&by.to_string(), pitch);
            }
            let corner = self.declare("auto", &format!("cell<{kind}>({start})"), true);
            return format!("{corner} + Offset(0{row}) + {}", position[last]);
        };
        // The regions of both layers start a constant distance from their tiles.
        let giver = &facts.tiles.layers[giver];
        let Layout { strides, mut offset, .. } = held_layout(giver);
        let mut place = String::new();
        for (axis, &(dimension, step)) in stream.axes.iter().enumerate() {
            let by = step * strides[dimension];
            let _ = match facts.layer.region.get(axis) {
                Some(range) => {
                    offset += by * range.start;
                    write!(place, "place[{axis}] * {by} + ")
                }
                None => write!(place, "at{axis} * {by} + "),
            };
        }
        let parts = position.iter().zip(&giver.region).zip(&strides);
        offset += parts.map(|((at, range), stride)| (at - range.start) * stride).sum::<isize>();
        let bytes = giver.outputs[output].held.expect("what is read is held");
        let corner = self.declare("auto", &format!("held<{kind}>({bytes}, {place}0)"), false);
        format!("{corner} + {offset}")
    }
}
