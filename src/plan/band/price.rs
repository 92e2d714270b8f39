//! The time that a block takes for one layer of one band.
//!
//! Times here are in *slots*: a multiprocessor starts one addition of `f32` for a whole warp in each.
//! A layer is bound by its instructions, by the *wavefronts* in which shared memory and the L1 cache
//! serve them, or by the time that one thread waits for its own results.

use smallvec::SmallVec;

use crate::element::DType;
use crate::ir::{
    AxisSpread, BandStream, Binary, CACHE_LINE_BYTES, Fold, Instr, Kernel, Op, Output,
    SECTOR_BYTES, SHORT_SUM, TensorAxes, Tuning, Unary, Value, Workload,
};
use crate::layout::AxisSet;

pub(super) const WARP_BITS: u32 = 5;
/// The slots in one cycle, in which shared memory serves one wavefront.
const CYCLE: f64 = 4.0;
/// The cycles from one instruction of a thread to its next: at least, and more if its patch has one index.
const WAIT: [f64; 2] = [1.5, 4.0];
/// The cycles that a thread waits for shared memory in each turn of a loop.
const LOAD_WAIT: f64 = 30.0;
/// The instructions with which a thread finds its place in a layer, and the cycles of a barrier.
const START: f64 = 24.0;
const BARRIER_WAIT: f64 = 60.0;
/// A sector that is stored in part takes the L2 cache this many cycles more.
const PARTIAL_SECTOR: f64 = 3.0;
/// The instructions that add a short sum to a long one, and those for a term of a search.
const LONG_SUM: f64 = 12.0;
const SEARCH: f64 = 14.0;
/// A layer that reads an array for which no panel has room takes this many times as long.
const UNSTAGED: f64 = 2.5;
/// The cycles for each instruction of a function that has branches, and so overlaps with no other.
const BRANCH_WAIT: f64 = 4.0;
/// The slots of one instruction of the tensor cores.
const TENSOR_SLOTS: f64 = 16.0;
/// The most terms that a thread adds up in the plain sum of a product of matrices.
pub(super) const MOST_TERMS: usize = 8192;
/// The most instructions in a thread's patch, which bounds the time to compile.
const MOST_CODE: f64 = 1600.0;
/// The instruction cache holds about this many, which the layers share by their work. A layer is slower
/// by this fraction for each further share that it needs.
pub(super) const CACHED_CODE: f64 = 1400.0;
const FETCHING: f64 = 0.4;
/// A loop is unrolled until it has about this many.
const UNROLLED_CODE: f64 = 200.0;

/// What a layer's program takes, whatever its patches are.
pub(super) struct Profile {
    outer: usize,
    is_across: bool,
    /// The values, by the axes along which they can differ.
    kinds: Vec<Kind>,
    /// The 32-bit words of all the totals at one result, in a thread and between bands.
    total_words: [usize; 2],
    folds: usize,
    /// Whether a thread holds its whole patch at once, and not one index of the inner axes at a time.
    holds_patch: bool,
    has_long_sum: bool,
    pub has_plain_sum: bool,
    /// The slots of the arithmetic alone, for the whole kernel.
    pub least_slots: f64,
    /// The ways in which tensor cores could compute it, and how many times faster they add up terms.
    pub tensors: Vec<TensorAxes>,
    tensor_gain: f64,
}

#[derive(Default)]
struct Kind {
    axes: AxisSet,
    slots: f64,
    /// Those of the slots that are in functions with branches.
    branched: f64,
    /// The most 32-bit words of such values that are needed at once.
    words: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Price {
    /// The slots of the block's instructions and of its wavefronts, and those that one thread takes.
    pub parts: [f64; 3],
    pub registers: usize,
    /// Those of the registers that keep totals from band to band.
    pub kept: usize,
    /// The instructions in its code.
    code: f64,
}

impl Price {
    /// The price if the layer has room for so many instructions in the cache.
    pub fn within(mut self, room: f64) -> Self {
        self.parts[0] *=
            1.0 + FETCHING * (self.code / room.max(UNROLLED_CODE) - 1.0).clamp(0.0, 2.0);
        self
    }

    /// The slots for one band, if so many blocks share a multiprocessor.
    pub fn slots(&self, resident: usize) -> f64 {
        let [issued, served, alone] = self.parts;
        (issued * issued + served * served + (alone / resident as f64).powi(2)).sqrt()
    }
}

fn words(dtype: DType) -> usize {
    dtype.size().div_ceil(4)
}

/// The ways for tensor cores to take a kernel as a product of matrices. All its outputs must be such products.
fn tensor_axes(kernel: &Kernel, varying: &[AxisSet], tuning: &Tuning) -> Vec<TensorAxes> {
    let (program, outer) = (&kernel.program, kernel.shape.len() - kernel.inner);
    let folds = program.values.iter().any(|instr| matches!(instr.op, Op::Folded(..)));
    let depth = (outer..kernel.shape.len()).max_by_key(|&axis| kernel.shape[axis]);
    let Some(depth) = depth.filter(|_| !folds && tuning.f64_product_rate > tuning.f64_rate) else {
        return Vec::new();
    };
    let is_product = |output: &Output, axes: &TensorAxes| {
        let &Output::Reduce { fold, value, .. } = output else { return false };
        let Some(factors) = kernel.factors(fold, value) else { return false };
        let sides = factors
            .map(|own| [axes.down, axes.across].map(|axis| varying[usize::from(own)].has(axis)));
        program.dtype(value).real() == DType::F64
            && sides.contains(&[true, false])
            && sides.contains(&[false, true])
    };
    let all = (0..outer)
        .flat_map(|down| (0..outer).map(move |across| TensorAxes { down, across, depth }));
    all.filter(|axes| program.outputs.iter().all(|output| is_product(output, axes))).collect()
}

impl Profile {
    pub fn new(kernel: &Kernel, is_across: bool, tuning: &Tuning) -> Self {
        let (program, varying) = (&kernel.program, kernel.varying());
        let (rank, count) = (kernel.shape.len(), program.values.len());
        let slots = |work: Workload| {
            let slowness = f64::from(tuning.f32_rate) / f64::from(tuning.f64_rate);
            work.f32_ops + work.integer_ops + work.f64_ops * slowness
        };
        let plain =
            |dtype: DType, cost: usize| slots(Workload::default().computing(dtype, cost as f64));
        let mut profile = Self {
            outer: rank - kernel.inner,
            is_across,
            kinds: Vec::new(),
            total_words: [0; 2],
            folds: 0,
            holds_patch: program
                .outputs
                .iter()
                .any(|output| matches!(output, Output::Store { .. })),
            has_long_sum: false,
            has_plain_sum: false,
            least_slots: 0.0,
            tensors: tensor_axes(kernel, &varying, tuning),
            tensor_gain: f64::from(tuning.f64_product_rate) / f64::from(tuning.f64_rate),
        };
        // For each value, the last that needs it. A product that is only summed is never computed alone.
        let mut last_use = vec![0; count];
        let is_looped =
            |value: usize| varying[value].iter().any(|axis| axis >= rank - kernel.inner);
        let (mut reductions, mut term_slots) = (Vec::<(Fold, Value)>::new(), 0.0);
        for (at, instr) in program.values.iter().enumerate() {
            // What a loop over the inner axes needs from outside it is kept until that ends.
            for input in program.inputs(instr.op).into_iter().map(usize::from) {
                let is_kept = is_looped(at) && !is_looped(input);
                last_use[input] = last_use[input].max(if is_kept { count } else { at });
            }
            if let Op::Folded(fold, terms) = instr.op {
                (profile.folds, profile.holds_patch) = (profile.folds + 1, true);
                reductions.push((fold, terms));
            }
        }
        for &output in &program.outputs {
            let mut needed = SmallVec::<[Value; 2]>::from_iter(output.values());
            if let Output::Reduce { fold, value, .. } = output {
                reductions.push((fold, value));
                needed = kernel.factors(fold, value).map_or(needed, SmallVec::from_buf);
            } else if let Output::ArgReduce { value, .. } = output {
                profile.total_words[usize::from(is_across)] += 2 + words(program.dtype(value));
                term_slots += SEARCH;
            }
            needed.iter().for_each(|&value| last_use[usize::from(value)] = count);
        }
        for (fold, terms) in reductions {
            let (dtype, is_long) =
                (program.dtype(terms), kernel.needs_long_sum(fold, terms, &varying));
            profile.has_long_sum |= is_long;
            profile.has_plain_sum |= !is_long && kernel.factors(fold, terms).is_some();
            profile.total_words[0] += if is_across && !is_long { 0 } else { words(dtype) };
            profile.total_words[1] +=
                if is_across { words(dtype) << usize::from(is_long) } else { 0 };
            term_slots += match kernel.factors(fold, terms) {
                Some([a, b]) => {
                    let op = Op::MulAdd(a, b, terms);
                    plain(dtype, program.cost(Instr { op, dtype }))
                }
                None => plain(dtype, fold.cost() + usize::from(fold != Fold::Sum)),
            };
        }
        profile.kind((0..rank).collect()).slots += term_slots;
        for (at, &instr) in program.values.iter().enumerate().filter(|own| last_use[own.0] > 0) {
            let is_alive = |&other: &usize| varying[other] == varying[at] && last_use[other] > at;
            let alive = (0..=at).filter(is_alive).map(|own| words(program.values[own].dtype)).sum();
            let kind = profile.kind(varying[at]);
            kind.words = kind.words.max(alive);
            let own = match instr.op {
                Op::Load(_) | Op::Folded(..) => 0.0,
                Op::Unary(op, arg) => slots(Workload::of_unary(op, program.dtype(arg))),
                // A division also tests whether it can take its quick way.
                Op::Binary(op, arg, _) => {
                    let test = if op == Binary::Div { 4.0 } else { 0.0 };
                    test + slots(Workload::of_binary(op, program.dtype(arg), instr.dtype))
                }
                Op::MulAdd(..) => plain(instr.dtype, program.cost(instr)),
                _ => plain(DType::I32, program.cost(instr)),
            };
            // In `f32`, a patch's quotients share one branch, and an exponential has none.
            let is_straight = instr.dtype == DType::F32
                && matches!(instr.op, Op::Binary(Binary::Div, ..) | Op::Unary(Unary::Exp, _));
            let is_function = program.cost(instr) >= Binary::Div.cost(DType::F32);
            kind.slots += own;
            kind.branched += if is_function && !is_straight { own } else { 0.0 };
        }
        let all =
            profile.kinds.iter().map(|kind| kind.slots * kind.axes.count(&kernel.shape) as f64);
        let gain = if profile.tensors.is_empty() { 1.0 } else { profile.tensor_gain };
        Self { least_slots: all.sum::<f64>() / gain / f64::from(1 << WARP_BITS), ..profile }
    }

    fn kind(&mut self, axes: AxisSet) -> &mut Kind {
        let at = self.kinds.iter().position(|kind| kind.axes == axes).unwrap_or(self.kinds.len());
        self.kinds.extend((at == self.kinds.len()).then(|| Kind { axes, ..Kind::default() }));
        &mut self.kinds[at]
    }

    /// Whether a patch of so many indices has too much code, which is quick to find out.
    pub fn is_too_large(&self, points: usize) -> bool {
        // The first kind has the values that differ along all the axes.
        self.kinds[0].slots * points as f64 > MOST_CODE
    }

    pub fn holds_patch(&self) -> bool {
        self.holds_patch
    }

    /// The price of a spread. With `is_ideal`, no two threads of a warp get in each other's way.
    pub fn price(
        &self,
        streams: &[BandStream],
        spread: &[AxisSpread],
        tensor: Option<TensorAxes>,
        is_ideal: bool,
    ) -> Option<Price> {
        let (outer, inner) = spread.split_at(self.outer);
        let of_factors = tensor.map(|own| own.of_factors(spread));
        let is_factor =
            |axes: AxisSet| tensor.is_some_and(|own| !axes.has(own.down) || !axes.has(own.across));
        let spread_of =
            |axes: AxisSet| of_factors.as_deref().filter(|_| is_factor(axes)).unwrap_or(spread);
        let points =
            |axes: AxisSet| axes.iter().map(|axis| spread_of(axes)[axis].each).product::<usize>();
        let rounds =
            |own: &[AxisSpread]| own.iter().map(|axis| axis.rounds).product::<usize>() as f64;
        let (kept, results) = (
            AxisSet::of(spread.len(), |axis| axis < self.outer),
            points((0..self.outer).collect()),
        );
        // Rows that take several rounds are computed again after each fold.
        let loops =
            rounds(inner) * if rounds(inner) > 1.0 { 1.0 + 0.7 * self.folds as f64 } else { 1.0 };
        let times = |axes: AxisSet| if axes.and(kept) == axes { 1.0 } else { loops };
        let (mut code, mut issued, mut served, mut waited) = (0.0, 0.0, 0.0, 0.0);
        let mut registers = results * self.total_words[0];
        for kind in &self.kinds {
            waited += BRANCH_WAIT * kind.branched * points(kind.axes) as f64 * times(kind.axes);
            let is_tensor = tensor.is_some() && !is_factor(kind.axes);
            let slots = kind.slots * points(kind.axes) as f64
                / if is_tensor { self.tensor_gain } else { 1.0 };
            code += if is_tensor { slots / TENSOR_SLOTS } else { slots };
            issued += slots * times(kind.axes);
            registers +=
                kind.words * points(if self.holds_patch { kind.axes } else { kind.axes.and(kept) });
        }
        for stream in streams {
            let axes = AxisSet::of(spread.len(), |axis| stream.strides[axis] != 0);
            let spread = spread_of(axes);
            let width = stream.width(spread);
            let count = (stream.operands.len() * points(axes)) as f64 / width as f64;
            let bytes = width * stream.dtype.size();
            let waves = if is_ideal {
                (bytes as f64 / 8.0).max(1.0)
            } else {
                wavefronts(stream, bytes, spread)
            };
            let each = if stream.panel.is_some() { 1.0 } else { 3.0 };
            (code, issued) = (code + count, issued + each * count * times(axes));
            served += waves * count * times(axes);
            // A pack along an inner axis brings the elements for later terms too.
            let is_early = !self.holds_patch || stream.operands.len() > 1;
            let along_kept =
                (0..self.outer).any(|axis| stream.strides[axis] == 1 && spread[axis].pack > 1);
            if !stream.writes && is_early && !along_kept {
                registers += (width - 1) * words(stream.dtype) * points(axes.and(kept));
            }
        }
        let terms = inner.iter().map(|axis| axis.each * axis.rounds).product::<usize>();
        if code > MOST_CODE || (self.has_plain_sum && terms > MOST_TERMS) {
            return None;
        }
        let turns = (loops / (UNROLLED_CODE / code).clamp(1.0, 8.0)).max(1.0);
        issued += turns * (3 + streams.len()) as f64;
        waited += turns * LOAD_WAIT;
        if self.has_long_sum && (self.is_across || terms > SHORT_SUM) {
            issued += LONG_SUM * (results * self.total_words[0] * terms.div_ceil(SHORT_SUM)) as f64;
            registers += if self.is_across { 0 } else { 2 * results * self.total_words[0] };
        }
        if !self.is_across {
            let steps: u32 = inner.iter().map(|axis| axis.bits).sum();
            let swaps = (results * self.total_words[0]) as f64 * f64::from(steps);
            let beyond = f64::from(steps.saturating_sub(WARP_BITS).min(1));
            (issued, served) = (issued + 2.5 * swaps, served + swaps);
            waited += (1 + self.folds) as f64
                * (f64::from(steps) * LOAD_WAIT + beyond * 2.0 * BARRIER_WAIT);
        }
        let bits: u32 = spread.iter().map(|axis| axis.bits).sum();
        let warps = f64::from(1 << bits.saturating_sub(WARP_BITS));
        let issued = issued * rounds(outer) + if is_ideal { 0.0 } else { START };
        let apart = WAIT[0]
            + WAIT[1]
                / if self.holds_patch { points((0..spread.len()).collect()) } else { results }
                    as f64;
        let alone = issued * apart + waited * rounds(outer) + BARRIER_WAIT;
        let parts = [issued * warps, CYCLE * served * rounds(outer) * warps, CYCLE * alone];
        let is_unstaged = streams.iter().any(|stream| stream.panel.is_none() && !stream.writes);
        let parts = parts.map(|part| if is_unstaged { UNSTAGED * part } else { part });
        let kept = results * self.total_words[1];
        Some(Price { parts, code, registers: registers + kept, kept })
    }
}

/// The wavefronts that one instruction of a warp takes, if each thread moves so many bytes of a stream.
fn wavefronts(stream: &BandStream, bytes: usize, spread: &[AxisSpread]) -> f64 {
    // How far each bit of a thread's number moves its address.
    let mut steps = [0; WARP_BITS as usize];
    for (axis, &by) in spread.iter().zip(&stream.strides) {
        for (to, bit) in (0..WARP_BITS).filter(|bit| axis.mask >> bit & 1 == 1).enumerate() {
            steps[bit as usize] += (by.unsigned_abs() * axis.pack * stream.dtype.size()) << to;
        }
    }
    // Wide accesses are served for a part of the warp at a time, or two if neighbours share addresses.
    let is_paired = !stream.writes && (steps[0] == 0 || steps[1] == 0);
    let parts = ((bytes / 4) >> usize::from(is_paired)).max(1);
    let distinct = |bits: &[usize], unit: usize| {
        let mut all = SmallVec::<[usize; 32]>::from_elem(0, 1);
        for &step in bits.iter().filter(|&&step| step != 0) {
            (0..all.len()).for_each(|at| all.push(all[at] + step));
        }
        all.iter_mut().for_each(|address| *address /= unit);
        all.sort_unstable();
        all.dedup();
        all
    };
    if stream.panel.is_none() {
        let sectors = distinct(&steps, SECTOR_BYTES).len() as f64;
        let filled = (distinct(&steps, bytes).len() * bytes) as f64 / SECTOR_BYTES as f64;
        let partial =
            if stream.writes { PARTIAL_SECTOR * (sectors - filled).max(0.0) } else { 0.0 };
        return distinct(&steps, CACHE_LINE_BYTES).len().max(parts) as f64 + partial;
    }
    let (unit, mut banks) = (bytes.max(4), [0_u8; 32]);
    for cell in distinct(&steps[..steps.len() - parts.ilog2() as usize], unit) {
        banks[cell % (CACHE_LINE_BYTES / unit)] += 1;
    }
    parts as f64 * f64::from(banks.into_iter().max().unwrap_or(1))
}
