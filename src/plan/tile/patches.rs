//! The patches that a layer's threads could take, and the work and the registers that each needs.
//!
//! The indices of a patch share whatever they have in common. For example, with `u = a / b` written
//! out at each of its uses in `u[i - 1] + u[i + 1]`, a patch of four needs six divisions, and not eight.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::element::DType;
use crate::ir::{
    Along, Binary, CACHE_LINE_BYTES, HeldRead, Instr, Interior, Kernel, Op, Output, Stream, Tuning,
    Value, Workload,
};
use crate::layout::{self, AxisSet, Dims, Strides};
use crate::plan::cost::{GATHER_BYTES, loaded_bytes, time};

/// A layer with fewer indices than this for each multiprocessor gets no code for its interior, as
/// compiling that would take longer than it could ever save.
const LARGE: usize = 2048;
/// The lengths that are tried for a patch along the last axis, along one other, and along two others.
const LANES: [usize; 3] = [1, 2, 4];
const ROWS: [usize; 9] = [2, 3, 4, 5, 6, 8, 10, 12, 16];
const BOXES: [[usize; 2]; 3] = [[2, 2], [4, 2], [2, 4]];
/// The most indices of the tiled axes in a patch, and the most along a looped axis.
const MAX_INDICES: usize = 32;
const MAX_CHUNK: usize = 16;
/// The registers that a thread needs for its place in the tile, and for temporary results.
const OTHER_REGISTERS: f64 = 22.0;
/// The registers that the address of a row takes on average, while the loads are being started.
const ADDRESS_REGISTERS: f64 = 0.4;
/// Fitted to a sweep on an H100: an integer operation adds this share of a float one's time, as it has a
/// unit of its own.
const INTEGER_SHARE: f64 = 0.75;
/// A division takes about this many operations if all of a patch shares the divisor.
const SHARED_DIVISION_OPS: f64 = 6.0;
/// The integer operations that find a thread's patch, and those that find an index on the rim.
const PATCH_OPS: f64 = 12.0;
const RIM_OPS: f64 = 24.0;

pub(super) struct Patch {
    pub sides: Dims,
    /// All that a thread does on the chip for one patch, and the device's time for that.
    pub work: Workload,
    pub micros: f64,
    pub registers: f64,
    /// The length of its code, in additions.
    pub code: f64,
}

/// What a layer costs, apart from the size of its region.
pub(super) struct Profile {
    pub patches: Vec<Patch>,
    /// An index that is taken alone, with all its borders.
    pub alone: Patch,
    /// The time for one index, in the patch where that is least.
    pub least_micros: f64,
    /// How often a thread waits for memory in each patch.
    pub waits: f64,
    /// For each stream in memory: the bytes of an element, the axes that it goes along, and how far
    /// past the region it reads along each.
    pub streams: Vec<(f64, AxisSet, Dims)>,
    /// The bytes that each index gathers from uneven offsets.
    pub gathered: f64,
    /// The most numbers that its code takes as parameters, for its streams.
    pub numbers: usize,
}

/// Values that are one function of the index, at different shifts.
struct Class {
    instr: Instr,
    stream: Option<usize>,
    axes: SmallVec<[Along; 4]>,
    shifts: Vec<Strides>,
}

struct Profiler<'a> {
    kernel: &'a Kernel,
    rank: usize,
    streams: Vec<Stream>,
    stores: Vec<Option<Stream>>,
    classes: Vec<Class>,
    /// The most registers that the values of one index take at once.
    peak: f64,
    tuning: &'a Tuning,
}

impl Profile {
    pub fn of(kernel: &Kernel, interior: &Interior, reads: &[HeldRead], tuning: &Tuning) -> Self {
        let (program, rank) = (&kernel.program, interior.bounds.len());
        let streams = Stream::loaded(kernel, interior, reads);
        let store = |&output: &Output| {
            Stream::in_memory(kernel, interior, output.target(), program.stored(output))
        };
        let (stores, classes) =
            (program.outputs.iter().map(store).collect(), classes(kernel, interior, &streams));
        let own = Profiler { kernel, rank, streams, stores, classes, peak: peak(kernel), tuning };

        let in_memory = || own.streams.iter().filter(|stream| stream.held.is_none());
        let gathers = own.classes.iter().filter(|class| class.is_gather());
        let gathered = gathers.map(|class| class.instr.dtype.size() as f64).sum::<f64>();
        let varies = |stream: &&Stream| stream.axes[..rank].iter().any(|along| along.1 != 0);
        let all = in_memory().chain(own.stores.iter().flatten());
        let is_large = layout::count(&kernel.shape) >= LARGE * tuning.multiprocessors as usize;
        let (patches, alone) = (if is_large { own.patches() } else { Vec::new() }, own.alone());
        let each = |patch: &Patch| patch.micros / layout::count(&patch.sides[..rank]) as f64;
        Self {
            least_micros: patches.iter().map(each).fold(alone.micros, f64::min),
            patches,
            alone,
            waits: f64::from(in_memory().any(|own| varies(&own))) + f64::from(gathered > 0.0),
            streams: in_memory().filter(varies).map(|stream| own.extent(stream)).collect(),
            gathered,
            numbers: all.map(|stream| stream.pitches.len()).sum(),
        }
    }
}

impl Class {
    fn is_gather(&self) -> bool {
        self.stream.is_none() && matches!(self.instr.op, Op::Load(_))
    }

    /// How many different packs of `pack` elements a patch needs, if the first has this phase.
    fn count(&self, sides: &[usize], pack: usize, phase: isize) -> f64 {
        let moving =
            || self.axes.iter().zip(sides).filter(|(along, side)| along.1 != 0 && **side > 1);
        if self.stream.is_none() && self.shifts.len() == 1 {
            return moving().map(|(_, &side)| side as f64).product();
        }
        // A position is written as one number, with a digit for each dimension.
        let last = self.shifts[0].len() - 1;
        let digit = |dimension: usize| 4096_isize.wrapping_pow((last - dimension).min(4) as u32);
        let number =
            |shift: &Strides| shift.iter().enumerate().map(|(at, by)| by * digit(at)).sum();
        let mut positions: Vec<isize> = self.shifts.iter().map(number).collect();
        for (&(dimension, step), &side) in moving() {
            let (by, known) = (step * digit(dimension), positions.len());
            for at in known..known * side {
                positions.push(positions[at - known] + by);
            }
            positions.sort_unstable();
            positions.dedup();
        }
        positions.sort_unstable();
        positions.dedup_by_key(|position| (*position + phase).div_euclid(pack as isize));
        positions.len() as f64
    }
}

/// Sorts the values that the interior needs into classes.
fn classes(kernel: &Kernel, interior: &Interior, streams: &[Stream]) -> Vec<Class> {
    let (program, rank) = (&kernel.program, kernel.shape.len());
    let varying = kernel.varying();
    let of_stream = |(number, stream): (usize, &Stream)| Class {
        instr: Instr { op: Op::Load(stream.slot), dtype: stream.dtype },
        stream: Some(number),
        axes: stream.axes.clone(),
        shifts: stream.shifts.iter().map(|own| own.1.clone()).collect(),
    };
    let mut classes: Vec<Class> = streams.iter().enumerate().map(of_stream).collect();
    // Each value is a *function*, which has a number, at a shift along the kernel's axes. A function
    // is told by its operation, by those of its arguments, and by how far apart these are.
    type Shifted = (usize, Strides);
    let mut functions = FxHashMap::<(Instr, Vec<Shifted>), usize>::default();
    let (mut found, none): (Vec<Shifted>, Strides) = (Vec::new(), smallvec![0; rank]);
    for ((value, &instr), is_needed) in
        program.values.iter().enumerate().zip(interior.needed(kernel))
    {
        let (axes, unique) = (varying[value], (usize::MAX - value, none.clone()));
        let loaded = streams.iter().enumerate().find_map(|(number, stream)| {
            Some((number, stream, &stream.shifts.iter().find(|own| Op::Load(own.0) == instr.op)?.1))
        });
        if let Some(picked) = interior.picked(instr.op) {
            found.push(found[usize::from(picked)].clone());
        } else if let Some((number, stream, shift)) = loaded {
            let along = |&(dimension, step): &Along| if step == 1 { shift[dimension] } else { 0 };
            let own: Strides = stream.axes.iter().map(along).collect();
            let is_exact = stream.position(&smallvec![0; shift.len()], &own) == *shift;
            found.push(if is_exact { (number, own) } else { unique });
        } else if is_needed {
            let args = program.inputs(instr.op);
            let varies = |arg: Value, axis: usize| varying[usize::from(arg)].has(axis);
            let first = |axis: usize| args.iter().find(|&&arg| varies(arg, axis));
            let shift: Strides = (0..rank)
                .map(|axis| first(axis).map_or(0, |&arg| found[usize::from(arg)].1[axis]))
                .collect();
            let relative = |&arg: &Value| {
                let (function, own) = &found[usize::from(arg)];
                let apart =
                    |axis: usize| own[axis] - if varies(arg, axis) { shift[axis] } else { 0 };
                (*function, (0..rank).map(apart).collect())
            };
            let op = instr.op.renumbered(|_| 0, [&|slot| slot, &|slot| slot]);
            let key = (Instr { op, ..instr }, args.iter().map(relative).collect());
            let number = *functions.entry(key).or_insert(classes.len());
            if number == classes.len() {
                let axes = (0..rank).map(|axis| (axis, axes.has(axis).into())).collect();
                classes.push(Class { instr, stream: None, axes, shifts: Vec::new() });
            }
            classes[number].shifts.push(shift.clone());
            found.push((number, shift));
        } else {
            found.push(unique);
        }
    }
    classes
}

/// The registers that a value of this type takes.
fn registers(dtype: DType) -> f64 {
    dtype.size().div_ceil(4) as f64
}

/// The most registers that the computed values of one index take at once, in the program's order.
fn peak(kernel: &Kernel) -> f64 {
    let program = &kernel.program;
    let (mut is_live, mut live, mut peak) = (vec![false; program.values.len()], 0.0, 0.0_f64);
    let size = |value: Value| match program.op(value) {
        Op::Scalar(_) | Op::Load(_) | Op::Border(_) | Op::Index(_) | Op::Inside(..) => 0.0,
        _ => registers(program.dtype(value)),
    };
    for (value, instr) in program.values.iter().enumerate().rev() {
        live -= if is_live[value] { size(value as Value) } else { 0.0 };
        for arg in program.inputs(instr.op) {
            live += if std::mem::replace(&mut is_live[usize::from(arg)], true) {
                0.0
            } else {
                size(arg)
            };
        }
        // A long function needs registers of its own.
        let is_long = program.cost(*instr) >= Binary::Div.cost(DType::F32);
        peak = peak.max(live + if is_long { 4.0 * registers(instr.dtype) } else { 0.0 });
    }
    peak
}

/// The time for some work on the chip. Straight-line code has enough to do that loads and stores overlap
/// with arithmetic, and so do the units for integers and for floats.
pub(super) fn on_chip(work: &Workload, tuning: &Tuning) -> f64 {
    let Workload { access_bytes, f32_ops, f64_ops, integer_ops, .. } = *work;
    let issued =
        Workload { f32_ops: f32_ops + INTEGER_SHARE * integer_ops, f64_ops, ..Workload::default() };
    let [loading, computing] = [accessing(access_bytes), issued].map(|own| time(&own, tuning));
    (loading * loading + computing * computing).sqrt()
}

fn accessing(bytes: f64) -> Workload {
    Workload { access_bytes: bytes, ..Workload::default() }
}

impl Profiler<'_> {
    /// The work for one value that is not in a stream, in a patch with so many lanes.
    fn work(&self, instr: Instr, lanes: usize) -> Workload {
        let (program, none) = (&self.kernel.program, Workload::default());
        match instr.op {
            Op::Load(_) => accessing(GATHER_BYTES).computing(DType::I32, 2.0),
            Op::Unary(op, arg) => Workload::of_unary(op, program.dtype(arg)),
            // In a loop, a weight of zero skips a fused multiply-add, which takes no time.
            Op::Binary(Binary::Weigh, ..) if self.kernel.shape.len() > self.rank => {
                none.computing(instr.dtype, 1.0)
            }
            Op::Binary(op, arg, _) => {
                // The random numbers of a block that the lanes do not take are wasted.
                let drawn = op.draw().map_or(1, |draw| (draw.values as usize).div_ceil(lanes));
                Workload::of_binary(op, program.dtype(arg), instr.dtype) * drawn as f64
            }
            Op::Cast(_) | Op::Select(..) => none.computing(DType::F32, 1.0),
            Op::MulAdd(..) => none.computing(instr.dtype, program.cost(instr) as f64),
            Op::Border(_) => none.computing(DType::I32, 4.0),
            _ => none.computing(DType::I32, program.cost(instr) as f64),
        }
    }

    fn priced(&self, sides: Dims, work: Workload, registers: f64, code: f64) -> Patch {
        Patch { sides, micros: on_chip(&work, self.tuning), work, registers, code }
    }

    fn alone(&self) -> Patch {
        let program = &self.kernel.program;
        let moved = |dtype: DType| accessing(loaded_bytes(dtype)).computing(DType::I32, 2.0);
        let values = program.values.iter().map(|&instr| match instr.op {
            Op::Load(_) => moved(instr.dtype),
            _ => self.work(instr, 1),
        });
        let outputs = program.outputs.iter().map(|&output| moved(program.stored(output)));
        let work = values.chain(outputs).fold(Workload::default(), |all, own| all + own);
        let terms = layout::count(&self.kernel.shape[self.rank..]) as f64;
        let all = (work * terms).computing(DType::I32, RIM_OPS);
        self.priced(Dims::new(), all, OTHER_REGISTERS + 2.0 * self.peak, code(&work))
    }

    fn patches(&self) -> Vec<Patch> {
        let (shape, last) = (&self.kernel.shape, self.rank - 1);
        let rows = ROWS.into_iter().flat_map(|rows| [[rows, 1], [1, rows]]).chain(BOXES);
        // The lengths along the two axes before the last, as far as the layer has them.
        let exists =
            |rows: &[usize; 2]| rows[..2_usize.saturating_sub(last)].iter().all(|&x| x == 1);
        let chunks = (self.rank..shape.len()).flat_map(|axis| {
            let whole = shape[axis].div_ceil(shape[axis].div_ceil(MAX_CHUNK + 1));
            [MAX_CHUNK / 2, MAX_CHUNK, if whole == shape[axis] { whole } else { 4 }]
                .map(|len| (axis, len))
        });
        let chunks = Vec::from_iter(chunks.chain((shape.len() == self.rank).then_some((last, 0))));
        let mut patches = Vec::new();
        for rows in rows.chain([[1, 1]]).filter(exists) {
            for (lanes, &(looped, chunk)) in
                LANES.into_iter().flat_map(|lanes| chunks.iter().map(move |own| (lanes, own)))
            {
                let mut sides: Dims = smallvec![1; shape.len()];
                sides[looped] = chunk;
                sides[last] = lanes;
                sides[..last]
                    .iter_mut()
                    .rev()
                    .zip(rows.iter().rev())
                    .for_each(|(own, &x)| *own = x);
                if rows[0] * rows[1] * lanes <= MAX_INDICES
                    && sides.iter().zip(shape).all(|(own, len)| own <= len)
                {
                    patches.push(self.patch(sides, looped));
                }
            }
        }
        patches
    }

    /// A patch, which takes several indices at once along the axis `looped` if the layer is looped.
    fn patch(&self, sides: Dims, looped: usize) -> Patch {
        let (shape, program) = (&self.kernel.shape, &self.kernel.program);
        let (mut work, mut held, passing) = self.straight(&sides);
        let (mut length, indices) = (code(&work), layout::count(&sides[..self.rank]) as f64);
        let results: f64 = program.outputs.iter().map(|&own| registers(program.stored(own))).sum();
        if shape.len() > self.rank {
            // The terms that do not fill a chunk are taken one by one.
            let (len, mut single) = (shape[looped], sides.clone());
            single[looped] = 1;
            let rest = self.straight(&single).0;
            length += code(&rest);
            work = work * (len / sides[looped]) as f64 + rest * (len % sides[looped]) as f64;
            work = work * (layout::count(&shape[self.rank..]) / len) as f64;
            // A term that is not a product takes an addition, and the loop takes a share of one.
            let is_product = |own: &Output| {
                own.values().all(|value| {
                    matches!(program.op(value), Op::Binary(Binary::Mul | Binary::Weigh, ..))
                })
            };
            let terms = indices * layout::count(&shape[self.rank..]) as f64;
            for own in &program.outputs {
                work = work.computing(
                    program.stored(*own),
                    terms * if is_product(own) { 0.25 } else { 1.25 },
                );
            }
            // A result has a short sum, and a long one in two parts.
            held += 2.0 * indices * results;
        }
        for (stream, &output) in self.stores.iter().zip(&program.outputs) {
            let (pack, bytes) = stream.as_ref().map_or((1, GATHER_BYTES), |stream| {
                let pack = stream.stored_pack_len(&sides, self.rank);
                (pack, self.access_bytes(stream, &sides, pack))
            });
            work = work
                + match output {
                    Output::Store { .. } => {
                        accessing(bytes).computing(DType::I32, 0.5) * (indices / pack as f64)
                    }
                    _ => Workload::default().computing(program.stored(output), indices + 10.0),
                };
        }
        // The stores to memory wait until the end of the patch, and the loads from there all come
        // first. So the results take the registers that the loads give up.
        let all = OTHER_REGISTERS
            + held.max(indices * results)
            + passing
            + self.peak * sides[self.rank - 1] as f64;
        self.priced(sides, work.computing(DType::I32, PATCH_OPS), all, length)
    }

    /// The work of the straight-line code for a patch, and the registers that hold its loads and what
    /// its rows hand on to each other. Last come those that a row needs for its own held values.
    fn straight(&self, sides: &[usize]) -> (Workload, f64, f64) {
        let mut row = Dims::from_slice(sides);
        row[..self.rank - 1].fill(1);
        let rows = layout::count(&sides[..self.rank - 1]) as f64;
        let (mut work, mut held, mut passing) = (Workload::default(), 0.0, 0.0_f64);
        for class in &self.classes {
            let stream = class.stream.map(|number| &self.streams[number]);
            let (pack, phase) =
                stream.map_or((1, 0), |stream| (stream.pack_len(sides, self.rank), stream.phase));
            let [count, in_row] = [sides, &row].map(|sides| class.count(sides, pack, phase));
            let size = pack as f64 * registers(class.instr.dtype);
            // What one row needs, less what the next has to add.
            let carried = if rows > 1.0 { in_row - (count - in_row) / (rows - 1.0) } else { 0.0 };
            match stream {
                Some(stream) => {
                    let addresses =
                        if stream.held.is_some() { 0.0 } else { count / in_row.min(3.0) };
                    let own = accessing(count * self.access_bytes(stream, sides, pack));
                    work = work + own.computing(DType::I32, addresses + 2.0);
                    // A load from memory keeps an address for each row.
                    held += if stream.held.is_some() {
                        size * carried
                    } else {
                        size * count + ADDRESS_REGISTERS * addresses
                    };
                    passing = passing
                        .max(size * if stream.held.is_some() { in_row - carried } else { 0.0 });
                }
                None if matches!(class.instr.op, Op::Scalar(_)) => {}
                None => {
                    let each = match class.instr.op {
                        Op::Binary(Binary::Div | Binary::FloorDiv | Binary::Rem, _, by)
                            if matches!(self.kernel.program.op(by), Op::Scalar(_))
                                && count > 1.0 =>
                        {
                            Workload::default().computing(class.instr.dtype, SHARED_DIVISION_OPS)
                        }
                        _ => self.work(class.instr, sides[self.rank - 1]),
                    };
                    work = work + each * count;
                    held += size * if class.is_gather() { in_row } else { carried };
                }
            }
        }
        (work, held, passing)
    }

    /// The bytes that a thread's load or store of one pack takes from the L1 cache or the shared
    /// memory. They include the gap to the next thread's.
    fn access_bytes(&self, stream: &Stream, sides: &[usize], pack: usize) -> f64 {
        let ((dimension, step), size) = (stream.axes[self.rank - 1], stream.dtype.size());
        let gap = (step * stream.pitches[dimension]).unsigned_abs() * sides[self.rank - 1];
        let bytes = if gap == 0 { 0 } else { (gap.max(pack) * size).min(CACHE_LINE_BYTES) };
        (bytes as f64).max(loaded_bytes(DType::F32))
    }

    fn extent(&self, stream: &Stream) -> (f64, AxisSet, Dims) {
        let past = |&(dimension, step): &Along| {
            let shifts = || stream.shifts.iter().map(|own| own.1[dimension]);
            let looped = stream.axes.iter().zip(&self.kernel.shape).skip(self.rank);
            let looped =
                looped.filter(|own| own.0.0 == dimension && own.0.1 != 0).map(|own| own.1 - 1);
            let span = shifts().max().unwrap_or(0).abs_diff(shifts().min().unwrap_or(0));
            (span + looped.sum::<usize>()) / step.unsigned_abs().max(1)
        };
        let tiled = &stream.axes[..self.rank];
        let step = tiled[self.rank - 1].1.unsigned_abs().max(1);
        let axes = AxisSet::of(self.rank, |axis| tiled[axis].1 != 0);
        ((stream.dtype.size() * step) as f64, axes, tiled.iter().map(past).collect())
    }
}

/// About how many instructions some straight-line work has.
fn code(work: &Workload) -> f64 {
    work.f32_ops + work.f64_ops + work.integer_ops + work.access_bytes / 8.0
}
