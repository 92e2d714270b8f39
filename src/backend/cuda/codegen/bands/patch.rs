//! The values, loads and stores of a thread's patch.
//!
//! The variable `i0` is the thread's first index along axis 0 in this round, and so on. A value gets one
//! variable for all the points of the patch at which it is the same.

use std::collections::BTreeMap;
use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::super::params::Fields;
use super::super::values::{expression, opaque_values, type_name};
use crate::element::DType;
use crate::ir::{
    BandLayer, BandStream, Bands, Binary, Instr, Kernel, Op, Panel, Refill, Slot, Spread, Supply,
    Value,
};
use crate::layout::{AxisSet, Dims};

/// For each axis, which of a thread's indices along it.
pub(super) type Point = Dims;

/// The most quotients that one call finds.
const MOST_QUOTIENTS: usize = 8;

/// An expression for the bits of a number that a mask has, moved together.
pub(super) fn gathered(number: &str, mut mask: u32) -> String {
    let (mut text, mut count) = ("(0".to_owned(), 0);
    while mask != 0 {
        let (from, len) = (mask.trailing_zeros(), (mask >> mask.trailing_zeros()).trailing_ones());
        let _ = write!(text, " | ({number} >> {from} & {}) << {count}", (1 << len) - 1);
        (mask, count) = (mask >> (from + len) << (from + len), count + len);
    }
    text + ")"
}

/// The parameters of the kernel, which are gathered as its code is written.
pub(super) struct Parameters {
    /// This has only the bases and the scalars.
    pub fields: Fields,
    pub numbers: Vec<isize>,
    /// The least of the numbers of rows and of columns.
    least: usize,
}

impl Parameters {
    pub fn new(shape: &[usize]) -> Self {
        Self {
            fields: Fields::default(),
            numbers: vec![0],
            least: shape.iter().copied().min().unwrap_or(0),
        }
    }

    /// A distance in memory, as a `Pos`. It is a parameter if it may grow with the rows or the columns.
    pub fn number(&mut self, number: isize) -> String {
        if number.unsigned_abs() < self.least {
            return format!("Pos({number})");
        }
        let at =
            self.numbers.iter().position(|&known| known == number).unwrap_or(self.numbers.len());
        self.numbers.extend((at == self.numbers.len()).then_some(number));
        format!("p.number[{at}]")
    }

    /// The base of one of the whole kernel's operands.
    pub fn base(&mut self, slot: usize) -> String {
        if !self.fields.bases.contains(&(slot as Slot)) {
            self.fields.bases.push(slot as Slot);
        }
        self.fields.base(slot as Slot)
    }
}

/// The variables that are in scope.
#[derive(Clone, Default)]
pub(super) struct Names {
    pub values: FxHashMap<(Value, Point), String>,
    /// The packs that have been loaded, by their addresses and conditions.
    packs: FxHashMap<String, String>,
}

/// The code of one layer, under way.
pub(super) struct Code<'a> {
    pub kernel: &'a Kernel,
    pub bands: &'a Bands,
    pub layer: &'a BandLayer,
    pub number: usize,
    /// The spread of the layer, or that of its factors while those are being computed for tensor cores.
    pub spread: Spread,
    pub parameters: &'a mut Parameters,
    pub varying: Vec<AxisSet>,
    pub names: Names,
    pub text: String,
    streams: Vec<BandStream>,
    opaque: Vec<bool>,
    variables: usize,
}

impl<'a> Code<'a> {
    pub fn new(
        kernel: &'a Kernel,
        bands: &'a Bands,
        number: usize,
        parameters: &'a mut Parameters,
    ) -> Self {
        let layer = &bands.layers[number];
        let (streams, varying) = (layer.streams(kernel, &bands.panels), kernel.varying());
        let (opaque, (names, text, variables)) =
            (opaque_values(&kernel.program), Default::default());
        Self {
            kernel,
            bands,
            layer,
            number,
            spread: layer.spread.clone(),
            parameters,
            varying,
            names,
            text,
            streams,
            opaque,
            variables,
        }
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.text, "    {}", line.as_ref());
    }

    pub fn declare(&mut self, kind: &str, value: &str) -> String {
        self.variables += 1;
        let name = format!("v{}", self.variables);
        self.line(format!("{kind} {name} = {value};"));
        name
    }

    /// The points of the patch along some axes, in row-major order.
    pub fn points(&self, axes: AxisSet) -> Vec<Point> {
        let sides: Dims = self.spread.iter().map(|axis| axis.each).collect();
        axes.indices(&sides).collect()
    }

    /// The first point at which a value is the same as at this one.
    pub fn key(&self, value: Value, point: &Point) -> (Value, Point) {
        let axes = self.varying[usize::from(value)];
        (
            value,
            point
                .iter()
                .enumerate()
                .map(|(axis, &at)| if axes.has(axis) { at } else { 0 })
                .collect(),
        )
    }

    /// The variable of a value that has been computed.
    pub fn name(&self, value: Value, point: &Point) -> String {
        self.names.values[&self.key(value, point)].clone()
    }

    /// The condition that a point lies in the layer's shape along some axes. The last band and the last
    /// strip can end early, which matters if the test `is_exact`. Panels have room for whole ones.
    pub fn is_inside(&self, point: &Point, axes: AxisSet, is_exact: bool) -> String {
        let (mut test, lens) = ("true".to_owned(), self.layer.lens(&self.bands.band));
        for axis in axes.iter() {
            let (own, len) = (self.spread[axis], lens[axis]);
            // The indices of a pack are all inside or all outside, if the axis has whole packs.
            let is_whole = (len | self.layer.shape[axis]).is_multiple_of(own.pack);
            let past =
                own.distance(point[axis] - if is_whole { point[axis] % own.pack } else { 0 });
            let last = (own.rounds - 1) * own.span() + (own.pack << own.bits) - own.pack + past;
            if let Some(at) = self.layer.banded.iter().position(|&own| own == axis && is_exact) {
                let _ = write!(test, " & i{axis} + {past} < band.len[{at}]");
            } else if last >= len {
                let _ = write!(test, " & i{axis} + {past} < {len}");
            }
        }
        test
    }

    /// The offset of a point from the base of an operand with these strides in memory, as a `Pos` and
    /// a constant.
    fn offset(&mut self, strides: &[isize], point: &Point) -> (String, isize) {
        let (mut text, mut constant) = ("Pos(0)".to_owned(), 0);
        for (axis, &by) in strides.iter().enumerate().filter(|own| *own.1 != 0) {
            let mut past = self.spread[axis].distance(point[axis]) as isize;
            if by.unsigned_abs() < self.parameters.least {
                constant += by * std::mem::take(&mut past);
            }
            let first = self.layer.banded.iter().position(|&own| own == axis);
            let first = first.map_or_else(String::new, |at| format!("band.first[{at}] + "));
            let _ =
                write!(text, " + ({first}Pos(i{axis} + {past})) * {}", self.parameters.number(by));
        }
        (text, constant)
    }

    /// For an operand's element at a point: the address of its pack, the condition that it exists, and
    /// its lane.
    fn element(&mut self, stream: usize, slot: Slot, point: &Point) -> (String, String, usize) {
        let (own, spread) = (&self.streams[stream], &self.spread);
        let (kind, width, strides) =
            (type_name(own.dtype), own.width(spread) as isize, own.strides.clone());
        let (leader, phase) = own.operands[0];
        let offset = own.operands.iter().find(|own| own.0 == slot).map_or(0, |own| own.1);
        let axes = AxisSet::of(strides.len(), |axis| strides[axis] != 0);
        let test = self.is_inside(point, axes, own.panel.is_none());
        let (start, constant, skipped) = match own.panel {
            Some(panel) => {
                let place: String =
                    axes.iter().map(|axis| format!(" + i{axis} * {}", strides[axis])).collect();
                let constant = axes
                    .iter()
                    .map(|axis| strides[axis] * spread[axis].distance(point[axis]) as isize);
                (self.in_panel(panel, &place), constant.sum(), 0)
            }
            None => {
                let base = self.parameters.base(self.layer.operands.start + usize::from(leader));
                let (place, constant) = self.offset(&strides, point);
                (format!("cell<{kind}>({base}, {place})"), constant, phase)
            }
        };
        let lane = (offset + constant).rem_euclid(width);
        (format!("{start} + {}", offset + constant - lane - skipped), test, lane as usize)
    }

    /// The address of an element of a panel, given the terms of its offset with their signs.
    fn in_panel(&self, number: usize, place: &str) -> String {
        let Panel { dtype, start, bytes, supply, .. } = self.bands.panels[number];
        let is_doubled = matches!(supply, Supply::Copied { refill: Refill::Ahead, .. });
        let bytes = if is_doubled { bytes } else { 0 };
        format!("panel<{}>({start} + copy * {bytes}, 0{place})", type_name(dtype))
    }

    fn load(&mut self, slot: Slot, point: &Point) -> String {
        let stream =
            self.streams.iter().position(|own| own.operands.iter().any(|own| own.0 == slot));
        let stream = stream.expect("each operand in memory is in a stream");
        let ((address, test, lane), own) =
            (self.element(stream, slot, point), &self.streams[stream]);
        let pack = format!("<{}, {}>", type_name(own.dtype), own.width(&self.spread));
        // Past the end of an axis, zeros would send the whole warp down the slow path of a division.
        let load = match own.panel.filter(|_| test != "true") {
            Some(panel) => {
                format!("get{pack}(true, {test} ? {address} : {})", self.in_panel(panel, ""))
            }
            None => format!("get{pack}({test}, {address})"),
        };
        if !self.names.packs.contains_key(&load) {
            let name = self.declare(&format!("Pack{pack}"), &load);
            self.names.packs.insert(load.clone(), name);
        }
        format!("{}.lane[{lane}]", self.names.packs[&load])
    }

    /// Stores some operands where `guard` holds. Each comes with a point, and its value there.
    pub fn store(&mut self, values: &[(Slot, Point, String)], guard: &str) {
        for stream in 0..self.streams.len() {
            let own = self.streams[stream].clone();
            let (width, mut packs) = (own.width(&self.spread), BTreeMap::new());
            for (slot, point, name) in
                values.iter().filter(|value| own.operands.iter().any(|own| own.0 == value.0))
            {
                let (address, test, lane) = self.element(stream, *slot, point);
                packs.entry((address, test)).or_insert_with(|| vec![""; width])[lane] = name;
            }
            for ((address, test), lanes) in packs {
                let pack =
                    format!("Pack<{}, {width}>{{{{{}}}}}", type_name(own.dtype), lanes.join(", "));
                self.line(format!("if ({guard} & {test}) put_whole({address}, {pack});"));
            }
        }
    }

    /// Computes some values at some points. Each is computed at all of them before the next, so that a
    /// load serves its readers at once. Any fold that they need has been done.
    pub fn compute(&mut self, roots: &[Value], points: &[Point]) {
        let program = &self.kernel.program;
        let mut needed = vec![false; program.values.len()];
        roots.iter().for_each(|&root| needed[usize::from(root)] = true);
        for (at, instr) in program.values.iter().enumerate().rev() {
            if needed[at] && !matches!(instr.op, Op::Folded(..)) {
                program
                    .inputs(instr.op)
                    .iter()
                    .for_each(|&input| needed[usize::from(input)] = true);
            }
        }
        for (value, &instr) in (0..).zip(&program.values).filter(|own| needed[usize::from(own.0)]) {
            let mut new = Vec::from_iter(points.iter().map(|point| self.key(value, point)));
            new.sort_unstable();
            new.dedup();
            new.retain(|key| !self.names.values.contains_key(key));
            let mut quotients = self.quotients(instr, &new);
            for key in new {
                let text =
                    quotients.remove(&key.1).unwrap_or_else(|| self.expression(instr, &key.1));
                let text =
                    if self.opaque[usize::from(value)] { format!("opaque({text})") } else { text };
                let name = self.declare(&type_name(instr.dtype), &text);
                self.names.values.insert(key, name);
            }
        }
    }

    /// If a value is a division of real floats, finds its quotients a few at a time. They share one
    /// test for special values, and one reciprocal if they have the same divisor.
    fn quotients(&mut self, instr: Instr, keys: &[(Value, Point)]) -> FxHashMap<Point, String> {
        let (mut found, mut groups) = (FxHashMap::default(), BTreeMap::<_, Vec<_>>::new());
        let Op::Binary(Binary::Div, a, b) = instr.op else { return found };
        let is_shared =
            keys.iter().skip(1).any(|key| self.key(b, &key.1) == self.key(b, &keys[0].1));
        if instr.dtype != DType::F32 && !(instr.dtype == DType::F64 && is_shared) {
            return found;
        }
        for (_, point) in keys {
            groups.entry(is_shared.then(|| self.name(b, point))).or_default().push(point);
        }
        for (divisor, points) in &groups {
            for points in points.chunks(MOST_QUOTIENTS).filter(|points| points.len() > 1) {
                let pack = format!("Pack<{}, {}>", type_name(instr.dtype), points.len());
                let [a, b] = [a, b].map(|value| {
                    let names = Vec::from_iter(points.iter().map(|point| self.name(value, point)));
                    format!("{pack}{{{{{}}}}}", names.join(", "))
                });
                let name = match divisor {
                    Some(divisor) => {
                        self.declare(&pack, &format!("real_divide_lanes({a}, {divisor})"))
                    }
                    None => self.declare(&pack, &format!("divide_each({a}, {b})")),
                };
                let lanes = (0..).zip(points);
                found.extend(
                    lanes.map(|(lane, &point)| (point.clone(), format!("{name}.lane[{lane}]"))),
                );
            }
        }
        found
    }

    fn expression(&mut self, instr: Instr, point: &Point) -> String {
        let op = match instr.op {
            Op::Load(slot) => return self.load(slot, point),
            Op::Index(slot) => {
                let base = self.parameters.base(self.layer.operands.start + usize::from(slot));
                let (offset, constant) =
                    self.offset(&self.kernel.operands[usize::from(slot)].strides, point);
                return format!("u64({base}) + Offset({offset} + Pos({constant}))");
            }
            Op::Scalar(slot) => {
                let scalar = (self.layer.scalars.start as Slot + slot, instr.dtype);
                let passed = &mut self.parameters.fields.scalars;
                passed.extend((!passed.contains(&scalar)).then_some(scalar));
                Op::Scalar(scalar.0)
            }
            op => op,
        };
        let name = |value| self.name(value, point);
        expression(&self.kernel.program, &self.parameters.fields, Instr { op, ..instr }, name)
    }
}
