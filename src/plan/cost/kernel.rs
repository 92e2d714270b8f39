//! The workload of a generated kernel.

use super::traffic::Traffic;
use super::workload::{BUSY_BLOCKS, GATHER_BYTES, loaded_bytes, reduction_launches};
use crate::element::DType;
use crate::ir::{
    Binary, CACHE_LINE_BYTES, Instr, Kernel, KernelOperand, Line, Op, Output, Pass, SECTOR_BYTES,
    SMALL_PLANE, Slot, StageSink, TABLE_TERMS, Tuning, Value, Workload, is_shared, most_held,
};
use crate::layout::{self, AxisSet};

/// A request to the L2 cache takes as long as one for this many bytes, however few it needs. The
/// first figure is for loads, and the second for stores.
const REQUEST_BYTES: [usize; 2] = [CACHE_LINE_BYTES / 2, CACHE_LINE_BYTES];
/// The share of a stencil's loads that are made. The rest are in a register already, as the same
/// thread has loaded them for a neighbouring element.
const STENCIL_SHARE: f64 = 0.5;
/// The integer operations for each term of a reduction over windows, whose loads make no packs.
const WINDOW_OPS: f64 = 12.0;
/// What an atomic addition counts as: in a table in shared memory, in a row of neighbours, and by itself.
const TABLE_ATOMICS: f64 = 0.5;
const ROW_ATOMICS: f64 = 0.5;
const LONE_ATOMICS: f64 = 1.6;
/// The integer operations by which a recurrence finds the place of one element.
const WALK_OPS: f64 = 12.0;
/// One thread takes as long as a launch to run this many values of a program, one after another. No
/// kernel is shorter than that, however few indices it has.
const VALUES_FOR_LAUNCH: f64 = 500.0;
/// A thread's share of a transform counts as this many values.
const TRANSFORM_VALUES: usize = 100;
/// A store whose elements lie apart takes the L2 cache this many times as long as a dense one of the
/// bytes that it spans, of which at most `MOST_SENT` count for an element.
const PARTIAL_STORE: f64 = 1.5;
const MOST_SENT: f64 = 48.0;
/// At most this many threads share a short row, and a fold takes each as long as so many operations.
const ROW_THREADS: usize = 32;
const FOLD_OPS: f64 = 50.0;
/// The integer operations by which a thread finds its index along one axis, and the offsets for that.
const AXIS_OPS: f64 = 8.0;
/// The operations of an integer division by a number that all threads share, and so invert only once.
const SHARED_DIVISOR_OPS: f64 = 7.0;
/// A thread can keep totals of this many bytes before its kernel slows down.
const TOTAL_BYTES: usize = 32;

pub(super) fn workload(kernel: &Kernel, traffic: &[Traffic], tuning: &Tuning) -> Workload {
    let program = &kernel.program;
    let mut work = Workload { launches: 1.0, ..Workload::default() };
    for own in traffic {
        // What one pass of a chain hands to the next stays in the cache.
        let buffer = own.first.elements.buffer;
        let is_handed_on = !kernel.chain.is_empty()
            && traffic.iter().filter(|other| other.first.elements.buffer == buffer).count() > 1;
        // A sector that is written in part has to be read first.
        let times = if own.writes && own.sector_bytes > 1.5 * own.bytes { 2.0 } else { 1.0 };
        work.cache_bytes += own.sector_bytes;
        work.memory_bytes += if is_handed_on { 0.0 } else { times * own.sector_bytes };
    }
    let varying = kernel.varying();
    if let Some(on_chip) = super::product::staged_kernel(kernel, &varying, tuning) {
        return Workload { launches: 0.0, ..work } + on_chip;
    }
    let tiled = tiled_axes(kernel, &varying, tuning);
    let mut counter = Counter { kernel, tuning, varying, work, width: None, tiled };
    if program.passes.is_empty() {
        counter.values(&kernel.shape, 0..program.values.len() as Value);
        counter.outputs(&kernel.shape, program.outputs.iter().copied());
    }
    for (number, pass) in program.passes.iter().enumerate() {
        counter.pass(pass, kernel.pass_shape(number));
    }
    let transforms = program.values.iter().filter(|instr| matches!(instr.op, Op::Transform(..)));
    let length = program.values.len() + TRANSFORM_VALUES * transforms.count();
    // The steps of a recurrence follow each other too.
    let steps = if program.is_recurrence() { kernel.shape[kernel.shape.len() - 1] } else { 0 };
    // A step needs only about half of its operations in turn, and the others overlap with those.
    let walk = steps as f64 * program.operations().count() as f64 / 2.0;
    if steps > 0 {
        counter.work.integer_ops += product(&kernel.shape) * WALK_OPS;
    }
    counter.work.launches += (length as f64 + walk) / VALUES_FOR_LAUNCH;
    if program.passes.is_empty() {
        counter.totals();
        // Rows of an odd length cannot be taken in packs, so a thread finds its place for each element.
        if let ([_, .., len], 0) = (&kernel.shape[..], kernel.inner)
            && len % 2 == 1
        {
            counter.work.integer_ops +=
                product(&kernel.shape) * AXIS_OPS * kernel.shape.len() as f64;
        }
    }
    counter.work
}

fn product(lengths: &[usize]) -> f64 {
    lengths.iter().map(|&len| len as f64).product()
}

/// Adds the Fourier transforms of some lines, which are done on the chip.
pub(in crate::plan) fn transforming(mut work: Workload, line: Line, lines: f64) -> Workload {
    let (points, bits) = (lines * line.points() as f64, (line.points() as f64).log2());
    // A thread transforms 16 points by itself, and threads then swap them through shared memory.
    let swaps = ((bits / 4.0).ceil() - 1.0).max(0.0) + f64::from(line.is_real());
    work.access_bytes += 2.0 * swaps * lines * line.bytes() as f64;
    // With fused multiply-adds, a point takes about 4 operations for each halving of the length.
    work.computing(line.dtype, 4.0 * points * (bits + f64::from(line.is_real())))
}

/// Adds up the work of a kernel's values and outputs.
struct Counter<'a> {
    kernel: &'a Kernel,
    tuning: &'a Tuning,
    /// For each value, the axes along which it can differ.
    varying: Vec<AxisSet>,
    work: Workload,
    /// In a pass, how many lines a block takes side by side.
    width: Option<usize>,
    /// The outer axes along which a thread takes a patch too, as it does in a reduction of broadcast
    /// operands. What it loads for one of those results serves the others.
    tiled: AxisSet,
}

/// The axes for [`Counter::tiled`].
fn tiled_axes(kernel: &Kernel, varying: &[AxisSet], tuning: &Tuning) -> AxisSet {
    let (program, shape, patch) = (&kernel.program, &kernel.shape, tuning.patch as usize);
    let is_whole = |(instr, axes): (&Instr, &AxisSet)| {
        matches!(instr.op, Op::Load(_)) && axes.count(shape) > layout::count(shape) / patch
    };
    let only_reduces = program.passes.is_empty()
        && program.outputs.iter().all(|output| matches!(output, Output::Reduce { .. }));
    let is_tiled = only_reduces && !program.values.iter().zip(varying).any(is_whole);
    AxisSet::of(shape.len() - kernel.inner, |axis| is_tiled && shape[axis] >= 2 * patch)
}

impl Counter<'_> {
    /// Adds what reductions cost beyond the arithmetic of their terms.
    fn totals(&mut self) {
        let (program, shape) = (&self.kernel.program, &self.kernel.shape);
        // The threads of a row wait for each other at each fold, however few terms each of them has.
        let folds =
            program.values.iter().filter(|instr| matches!(instr.op, Op::Folded(..))).count();
        if folds > 0 {
            let (rows, row) = shape.split_at(shape.len() - self.kernel.inner);
            let (len, patch) = (layout::count(row), self.tuning.patch as usize);
            let threads = if len.is_multiple_of(patch) { len / patch } else { len };
            let threads = threads.min(ROW_THREADS).next_power_of_two() as f64;
            self.work.integer_ops += product(rows) * threads * FOLD_OPS * (folds + 1) as f64;
        }
        // Many totals leave registers for fewer threads, and for fewer loads under way in each.
        let totals =
            program.outputs.iter().filter(|output| matches!(output, Output::Reduce { .. }));
        let bytes: usize = totals.map(|&output| program.stored(output).size()).sum();
        if bytes > TOTAL_BYTES {
            let share = (TOTAL_BYTES * TOTAL_BYTES) as f64 / (bytes * bytes) as f64;
            let blocks = share * BUSY_BLOCKS * f64::from(self.tuning.multiprocessors);
            self.work.blocks = Some(self.work.blocks.map_or(blocks, |own| own.min(blocks)));
        }
    }

    fn pass(&mut self, pass: &Pass, shape: &[usize]) {
        let (kernel, program) = (self.kernel, &self.kernel.program);
        let (stages, mut shape, outer) = (pass.stages(program), shape.to_vec(), shape.len() - 1);
        let (lines, held) = (product(&shape[..outer]), most_held(program, &stages).max(1));
        self.width = Some((self.tuning.tile_bytes as usize / (held * pass.line.bytes())).max(1));
        // In a chain of small planes, a block takes a whole plane.
        let plane = lines / shape[0] as f64 * pass.line.bytes() as f64;
        let is_small = !kernel.chain.is_empty() && plane <= SMALL_PLANE as f64;
        self.work.blocks = Some(if is_small { shape[0] as f64 } else { lines });
        for stage in stages {
            shape[outer] = kernel.indices(pass.line, stage.part).len();
            let own = stage.values.iter().copied().filter(|&value| !is_shared(program, value));
            self.values(&shape, own);
            match stage.sink {
                StageSink::Value(value) if matches!(program.op(value), Op::Transform(..)) => {
                    self.work = transforming(self.work, pass.line, lines);
                }
                StageSink::Value(fold) => self.values(&shape, [fold].into_iter()),
                StageSink::Outputs(numbers) => {
                    self.outputs(&shape, numbers.iter().map(|&at| program.outputs[at]));
                }
            }
        }
    }

    fn values(&mut self, shape: &[usize], values: impl Iterator<Item = Value>) {
        let (program, all) = (&self.kernel.program, product(shape));
        let patch = f64::from(self.tuning.patch);
        // The threads of a recurrence lie across its lines, if those lie side by side.
        let is_across = program.is_recurrence()
            && self.kernel.main_strides().is_some_and(|all| matches!(all[..], [.., 1, _]));
        let lane_axis = shape.len() - 1 - usize::from(is_across);
        for value in values {
            let (instr, axes) =
                (program.values[usize::from(value)], self.varying[usize::from(value)]);
            let distinct = axes.iter().map(|axis| shape[axis] as f64).product::<f64>();
            let count = match axes.has(shape.len() - 1) && axes.has(lane_axis) {
                true => all,
                false => distinct.max(all / if axes.is_empty() { patch * patch } else { patch }),
            };
            let is_shared = axes.has(shape.len() - 1) && !self.tiled.iter().all(|at| axes.has(at));
            let count = if is_shared { distinct.max(count / patch) } else { count };
            let each = match instr.op {
                Op::Load(slot) => {
                    self.reach(slot, instr.dtype, distinct, false);
                    let access_bytes = self.load_bytes(slot, instr.dtype, lane_axis);
                    Workload { access_bytes, ..Workload::default() }
                }
                Op::Unary(op, arg) => Workload::of_unary(op, program.dtype(arg)),
                Op::Binary(Binary::Div | Binary::FloorDiv | Binary::Rem, _, by)
                    if !instr.dtype.is_float() && self.varying[usize::from(by)].is_empty() =>
                {
                    Workload::default().computing(DType::I32, SHARED_DIVISOR_OPS)
                }
                // A draw that is broadcast along the lanes takes a whole block for one value. It is also so much
                // code that its thread has no lanes to share it.
                Op::Binary(op, arg, _)
                    if op.draw().is_some() && !axes.is_empty() && !axes.has(shape.len() - 1) =>
                {
                    let values = op.draw().map_or(1, |draw| draw.values);
                    Workload::of_binary(op, program.dtype(arg), instr.dtype)
                        * (values as f64 * all / count)
                }
                // Such a thread takes just one of the random values that a block gives.
                Op::Binary(op, arg, _) if op.draw().is_some() && self.walks_along_indices() => {
                    let values = op.draw().map_or(1, |draw| draw.values);
                    Workload::of_binary(op, program.dtype(arg), instr.dtype) * values as f64
                }
                Op::Binary(op, arg, _) => Workload::of_binary(op, program.dtype(arg), instr.dtype),
                // Outside a pass, `stencils` counts the borders.
                Op::Border(_) if self.width.is_none() => continue,
                Op::Cast(_) | Op::Select(..) => Workload::default().computing(DType::F32, 1.0),
                Op::MulAdd(..) => {
                    Workload::default().computing(instr.dtype, program.cost(instr) as f64)
                }
                Op::Folded(fold, _) => {
                    // A block that folds a row takes all of it.
                    let rows = product(&shape[..shape.len() - self.kernel.inner]);
                    self.work.blocks.get_or_insert(rows);
                    Workload::default().computing(instr.dtype, fold.cost() as f64 * all / count)
                }
                _ => Workload::default().computing(DType::I32, program.cost(instr) as f64),
            };
            self.work = self.work + each * count;
        }
    }

    /// Whether the kernel is a recurrence in which some index rises by 1 from step to step.
    fn walks_along_indices(&self) -> bool {
        let rises =
            |own: &KernelOperand| own.allocation.is_none() && own.strides.last() == Some(&1);
        self.kernel.program.is_recurrence() && self.kernel.operands.iter().any(rises)
    }

    /// Whether an operand goes through the same elements along an outer axis and an inner one.
    fn has_windows(&self) -> bool {
        self.kernel.operands.iter().filter(|operand| operand.allocation.is_some()).any(|operand| {
            let (outer, inner) =
                operand.strides.split_at(self.kernel.shape.len() - self.kernel.inner);
            inner.iter().any(|by| *by != 0 && outer.contains(by))
        })
    }

    fn outputs(&mut self, shape: &[usize], outputs: impl Iterator<Item = Output>) {
        let (all, records) = (product(shape), self.kernel.records());
        for output in outputs {
            let (dtype, to) = (self.kernel.program.stored(output), output.target());
            match output {
                Output::Store { .. } | Output::Scatter { add: false, .. } => {
                    self.reach(to, dtype, all, true);
                    let (size, spread) = (dtype.size() as f64, self.spread_bytes(to, dtype));
                    if records.iter().any(|record| record.contains(&to)) {
                        // It passes through shared memory.
                        self.work.access_bytes += all * 3.0 * loaded_bytes(dtype);
                        continue;
                    }
                    // Each store sends its sectors on by itself, even if another fills their gaps.
                    let sent =
                        if spread > size { PARTIAL_STORE * spread.min(MOST_SENT) } else { size };
                    self.work.access_bytes += all * spread;
                    self.work.cache_bytes += all * (sent - size);
                }
                Output::Scatter { .. } => self.work.atomics += all * self.atomics(to, dtype, all),
                Output::Reduce { .. } | Output::ArgReduce { .. } => {
                    let results = product(&shape[..shape.len() - self.kernel.inner]);
                    if self.work.blocks.is_none() {
                        self.work.launches =
                            reduction_launches(results, all / results, self.tuning);
                    }
                    let each =
                        if let Output::Reduce { fold, .. } = output { fold.cost() } else { 1 };
                    self.work = self.work.computing(dtype, all * each as f64);
                    if self.has_windows() {
                        self.work.integer_ops += all * WINDOW_OPS;
                    }
                }
                // A block waits for the totals of those before it between its loads and its stores, so
                // the two do not overlap.
                Output::Scan { .. } => self.work.cache_bytes *= 2.0,
            }
        }
    }

    /// What each of the `terms` additions of a scatter counts as. The L2 cache takes the additions of a warp
    /// to one sector as one request, and it is the requests that take time.
    fn atomics(&self, to: Slot, dtype: DType, terms: f64) -> f64 {
        let (kernel, outputs) = (self.kernel, self.kernel.program.outputs.len());
        let last = kernel.operands[usize::from(to)].strides.last();
        let len = kernel.offsets(to).len();
        let fits = len.saturating_mul(dtype.size()) <= self.tuning.shared_bytes as usize;
        match () {
            () if fits && terms * outputs as f64 >= (TABLE_TERMS * len) as f64 => TABLE_ATOMICS,
            () if last.is_some_and(|stride| stride.abs() == 1) => ROW_ATOMICS,
            // The more terms a thread has, the more of them are likely to be neighbours.
            () => LONE_ATOMICS / (outputs as f64).sqrt().sqrt(),
        }
    }

    /// The bytes that one load takes from the L1 cache, in a kernel whose threads lie along `last`.
    fn load_bytes(&self, slot: Slot, dtype: DType, last: usize) -> f64 {
        let (kernel, own) = (self.kernel, &self.kernel.operands[usize::from(slot)]);
        let gathers = |by: Value| {
            self.varying[usize::from(by)].has(last)
                && !matches!(kernel.program.op(by), Op::Border(_) | Op::Quotient(..))
        };
        let alike = kernel
            .operands
            .iter()
            .filter(|other| (other.allocation, &other.strides) == (own.allocation, &own.strides));
        match () {
            () if kernel.program.moves_of(slot).any(gathers) => GATHER_BYTES,
            () if self.spread_bytes(slot, dtype) > loaded_bytes(dtype) => {
                self.spread_bytes(slot, dtype)
            }
            () if self.width.is_none() && alike.count() > 2 => {
                // The neighbours in a transposed array share no tile, and so each takes its own lines.
                let along = kernel.usual_strides(slot)[last].unsigned_abs() * dtype.size();
                match kernel.inner == 0
                    && along >= CACHE_LINE_BYTES
                    && kernel.shape[last] >= ROW_THREADS
                {
                    true => (CACHE_LINE_BYTES / 2) as f64,
                    false => STENCIL_SHARE * loaded_bytes(dtype),
                }
            }
            () => loaded_bytes(dtype),
        }
    }

    /// The bytes of the L1 cache that an access to one element occupies. Threads whose elements lie apart
    /// take the gaps between them too, up to a cache line each. A backend lays its threads along
    /// whichever axis has the operand's elements closest, if need be through a tile.
    fn spread_bytes(&self, slot: Slot, dtype: DType) -> f64 {
        let strides = self.kernel.usual_strides(slot);
        let gaps = strides.iter().map(|stride| stride.unsigned_abs()).filter(|&gap| gap != 0);
        let gap = gaps.min().filter(|_| self.width.is_none()).unwrap_or(1);
        gap.saturating_mul(dtype.size()).min(CACHE_LINE_BYTES) as f64
    }

    /// Adds the traffic of an operand, of which `count` different elements are read or written, beyond
    /// its one trip through memory.
    fn reach(&mut self, slot: Slot, dtype: DType, count: f64, writes: bool) {
        let (strides, bytes) = (self.kernel.usual_strides(slot), count * dtype.size() as f64);
        if let Some(width) = self.width {
            // A pass along columns has only as many neighbours in memory as it has lines side by side.
            let run = width * dtype.size();
            let stride = strides[strides.len() - 1].unsigned_abs();
            let (is_column, request) = (stride > 1, REQUEST_BYTES[usize::from(writes)]);
            // Elements that lie a few apart, as every other one of a row does, share their requests.
            let most = stride.max(request / SECTOR_BYTES);
            let waste = (request as f64 / run as f64).min(most as f64);
            self.work.cache_bytes += if is_column { bytes * (waste - 1.0).max(0.0) } else { 0.0 };
            // Views of one array that are whole lines apart are loaded by different blocks, unless
            // those lines share a block.
            let (earlier, own) = self.kernel.operands.split_at(usize::from(slot));
            let line = self.kernel.shape[self.kernel.shape.len() - 1] * dtype.size();
            let mut alike = earlier.iter().filter(|other| other.allocation == own[0].allocation);
            let is_far = |other: &KernelOperand| other.base.abs_diff(own[0].base) >= line as u64;
            if !writes && alike.clone().next().is_some() && alike.all(is_far) {
                self.work.cache_bytes += STENCIL_SHARE * bytes;
            }
        } else if bytes > f64::from(self.tuning.cache_bytes)
            && self.kernel.program.moves_of(slot).len() == 0
        {
            // An operand that is too large for the cache is read again for each index of the outer axes
            // that it is broadcast along.
            let outer = strides.iter().take_while(|&&stride| stride == 0).count();
            let repeats = product(&self.kernel.shape[..outer]);
            self.work = self.work + Workload::through_memory(bytes * (repeats - 1.0));
        }
    }
}
