//! The outputs of kernels, and their grouping into as few kernels as will hold them.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::kernel::KernelBuilder;
use super::stall::{Built, LinePlacement, Stall};
use super::state::{Lowered, Lowering, StoredValue};
use crate::element::DType;
use crate::graph::Operation;
use crate::ir::{Binary, Edge, Elements, Extreme, Fold, Op, Output, Unary, Value};
use crate::layout::{AxisSet, Dims, IndexMap};
use crate::plan::items::{Id, MAX_COMPONENTS};
use crate::plan::terms::{self, Term};
use crate::shared_sort::SharedSort;

/// A job is cut into at most this many pieces, so that each reads one part of a concatenation.
const MAX_PIECES: usize = 32;
/// The most jobs that are tried in one kernel, and how far they are looked for.
const MAX_GROUP: usize = MAX_COMPONENTS;
const LOOKAHEAD: usize = 4 * MAX_GROUP;
/// A store does at most this many rolls, as no item can be stored to spare their parameters.
const MAX_ROLLS: usize = 4;

/// One output of a kernel.
#[derive(Clone)]
pub(super) struct OutputJob {
    pub supply: Supply,
    /// The map from the kernel's indices to those of the supply.
    pub map: IndexMap,
    /// Where the output goes. This has the kernel's shape, with no axis of length 1 unless the job has
    /// been cut. A stored value is cast to the type of these elements.
    pub to: Elements,
    pub sink: JobSink,
    /// How many of the kernel's last axes are reduced or scanned.
    pub inner: usize,
    pub scale: f64,
    /// If the supply is the half spectrum of a real signal, its axis and that signal's length. The job
    /// then drops the imaginary parts of the zero and Nyquist bins, as NumPy's `irfft` does.
    pub real_bins: Option<(usize, usize)>,
    /// The rolls that are done as the values are stored: each one's axis of the kernel, and its item.
    rolls: Vec<(usize, Id)>,
    /// How many pieces it may yet be cut into.
    pieces: usize,
    /// How it lies along a pass, once it is known to read a transform.
    placement: Option<LinePlacement>,
    /// Whether it stores a further part of the same item as the job before it. The two should share
    /// a kernel, which then transforms their lines once.
    continues: bool,
    /// Whether it is the [interior](super::interior) of a job, or one of its borders.
    is_cut: bool,
}

/// Where the values of a job come from.
#[derive(Clone)]
pub(super) enum Supply {
    Item(Id),
    Stored(StoredValue),
}

/// What a job does with its values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum JobSink {
    Store,
    Reduce(Fold),
    /// A search for an extreme, with the item that has the indices to choose from.
    ArgReduce(Extreme, Id),
    Scan,
}

impl OutputJob {
    /// A job that stores all of a supply in `to`, which has the supply's shape.
    pub fn store(supply: Supply, to: Elements) -> Self {
        let map = long_with_last(to.shape(), AxisSet::NONE);
        let to = to.mapped(&map);
        Self {
            supply,
            map,
            to,
            sink: JobSink::Store,
            inner: 0,
            scale: 1.0,
            real_bins: None,
            rolls: Vec::new(),
            pieces: MAX_PIECES,
            placement: None,
            continues: false,
            is_cut: false,
        }
    }

    /// The jobs that store some boxes of an item.
    pub fn in_parts(id: Id, parts: Vec<(&IndexMap, Elements)>) -> impl Iterator<Item = Self> {
        parts.into_iter().enumerate().map(move |(number, (part, to))| Self {
            continues: number > 0,
            ..Self::of_part(id, part, to)
        })
    }

    /// The job that stores one box of an item.
    pub fn of_part(id: Id, part: &IndexMap, to: Elements) -> Self {
        let job = Self::store(Supply::Item(id), to);
        Self { map: job.map.then(part), ..job }
    }

    /// Makes some of the supply's axes the kernel's inner ones.
    pub fn with_last(self, axes: AxisSet) -> Self {
        let own = AxisSet::of(self.map.shape.len(), |axis| axes.has(self.map.steps[axis].axis));
        let order = long_with_last(&self.map.shape, own);
        Self {
            map: order.then(&self.map),
            to: self.to.mapped(&order),
            inner: own.len(),
            pieces: 1,
            ..self
        }
    }

    pub fn with_sink(self, sink: JobSink) -> Self {
        Self { sink, ..self }
    }

    fn shares_kernel(&self, other: &Self) -> bool {
        let scans = self.sink == JobSink::Scan || other.sink == JobSink::Scan;
        match (self.placement, other.placement) {
            (None, None) => {
                self.to.shape() == other.to.shape() && self.inner == other.inner && !scans
            }
            (Some(own), Some(theirs)) => {
                own.line == theirs.line
                    && own.kernel_shape(self.to.shape()) == theirs.kernel_shape(other.to.shape())
            }
            _ => false,
        }
    }

    /// A kernel that has the job's shape, and nothing in it yet.
    fn builder<'l>(&self, lowering: &'l Lowering<'l>) -> KernelBuilder<'l> {
        let (mut builder, rank) = (
            KernelBuilder::new(lowering, self.to.shape(), self.inner, self.placement),
            self.to.shape().len(),
        );
        // A pass can fold its own lines, and nothing else.
        let is_open = |axis: usize| self.inner == 0 || (self.inner == 1 && axis + 1 == rank);
        builder.open_axes = AxisSet::of(rank, |axis| is_open(axis) && self.sink != JobSink::Scan);
        builder.pieces = self.pieces;
        builder
    }

    /// The parts of the job between some indices of an axis of its kernel.
    fn split(&self, axis: usize, cuts: &[usize]) -> impl Iterator<Item = Self> {
        let (shape, axis) = (self.to.shape(), self.placement.map_or(axis, |x| x.output_axis(axis)));
        let ends: Dims = cuts.iter().copied().chain([shape[axis]]).collect();
        let pieces = self.pieces / ends.len();
        ends.into_iter().scan(0, move |start, end| {
            let part = IndexMap::identity(shape).narrow(axis, std::mem::replace(start, end)..end);
            Some(Self {
                to: self.to.mapped(&part),
                map: part.then(&self.map),
                pieces,
                ..self.clone()
            })
        })
    }

    fn write(&self, builder: &mut KernelBuilder) -> Built {
        let mut own = builder.enter(self.to.shape(), self.placement);
        let point = terms::through(&own, &self.map);
        let mut value = match &self.supply {
            Supply::Item(id) => builder.value(*id, &point)?,
            Supply::Stored(stored) => builder.load(stored, &point)?,
        };
        // This comes first, as scaling would spread an undefined imaginary part to the real one.
        if let Some((axis, len)) = self.real_bins {
            value = without_unreal_bins(builder, value, &point[axis], len)?;
        }
        value = builder.scaled(value, self.scale)?;
        for &(axis, id) in &self.rolls {
            let item = &builder.lowering.items[id];
            let Some(Operation::Extend(roll)) = item.operation() else {
                unreachable!("it is a roll")
            };
            let index = builder.atoms.displacement(builder.lowering.items, item, roll) + &own[axis];
            own[axis] = builder.atoms.bounded(Edge::Wrap, index, self.to.shape()[axis]);
        }
        match self.sink {
            JobSink::Store => builder.store(value, &self.to, &own),
            JobSink::Reduce(fold) => {
                builder.output(&self.to, &own, |to| Output::Reduce { fold, value, to })
            }
            JobSink::ArgReduce(extreme, id) => {
                let index = builder.value(id, &point)?;
                builder.output(&self.to, &own, |to| Output::ArgReduce { extreme, value, index, to })
            }
            JobSink::Scan => builder.output(&self.to, &own, |to| Output::Scan { value, to }),
        }
    }
}

fn without_unreal_bins(
    builder: &mut KernelBuilder,
    value: Value,
    bin: &Term,
    len: usize,
) -> Built<Value> {
    let bin = builder.index(bin)?;
    // An odd length has no Nyquist bin, so it looks for the zero bin twice.
    let [zero, nyquist] = [0, if len.is_multiple_of(2) { len / 2 } else { 0 }].map(|at| {
        let at = builder.length(at)?;
        builder.binary(Binary::Eq, bin, at)
    });
    let is_real = builder.push(Op::Binary(Binary::Or, zero?, nyquist?), DType::Bool)?;
    let real = builder.unary(Unary::Re, value)?;
    let real = builder.cast(real, builder.dtype(value))?;
    builder.select(is_real, real, value)
}

impl Lowering<'_> {
    /// Adds the jobs that store an item: one for each part of a concatenation, and with a roll of a
    /// costly value done by the store.
    pub(super) fn store_jobs(
        &mut self,
        id: Id,
        to: &Elements,
        jobs: &mut Vec<OutputJob>,
    ) -> Lowered {
        let (mut stack, mut seen) = (vec![(id, to.clone(), Vec::new())], FxHashSet::default());
        while let Some((id, to, mut rolls)) = stack.pop() {
            let item = &self.items[id];
            // Taking a concatenation apart wherever it recurs could double the jobs at each level.
            if self.starts.contains_key(&id) && !seen.insert(id) && jobs.len() >= MAX_GROUP {
                self.compute(id, None, false)?;
            }
            let operation = item.operation().filter(|_| self.values[id].is_none());
            if let Some(arg) = operation.and(self.items.under_unit_view(id)) {
                let layout = to
                    .layout
                    .reshaped(&self.items[arg].shape)
                    .expect("axes of length 1 fit anywhere");
                stack.push((arg, to.with_layout(layout), rolls));
            } else if let (Some(Operation::Concat(concat)), true) = (operation, rolls.is_empty()) {
                for (&part, ends) in item.args.iter().zip(self.starts[&id].windows(2)).rev() {
                    let map = IndexMap::identity(&item.shape).narrow(concat.axis, ends[0]..ends[1]);
                    stack.push((part, to.mapped(&map), Vec::new()));
                }
            } else if let (Some(Operation::Extend(roll)), true) =
                (operation, self.choices[id].shifts_store && rolls.len() < MAX_ROLLS)
            {
                let axis = item.shape[..roll.axis].iter().filter(|&&len| len != 1).count();
                rolls.push((axis, id));
                rolls.sort_unstable();
                stack.push((item.args[0], to, rolls));
            } else {
                let pieces = if rolls.is_empty() { MAX_PIECES } else { 1 };
                jobs.push(OutputJob { rolls, pieces, ..OutputJob::store(Supply::Item(id), to) });
            }
        }
        Ok(())
    }

    /// Emits kernels for some jobs. Items that do not fit in them are stored on the way.
    pub(super) fn run_jobs(&mut self, mut jobs: Vec<OutputJob>) -> Lowered {
        // The next job is the last, so that taking it out is quick.
        jobs.reverse();
        let mut most = MAX_GROUP;
        while let Some(next) = jobs.last() {
            let nearby = (0..jobs.len()).rev().take(LOOKAHEAD);
            let sharing = nearby.filter(|&at| at + 1 == jobs.len() || jobs[at].shares_kernel(next));
            let (mut group, mut items) = (SmallVec::<[usize; 4]>::new(), 0);
            for at in sharing {
                let is_new = !jobs[at].continues || group.is_empty();
                if is_new && items == most {
                    break;
                }
                items += usize::from(is_new);
                group.push(at);
            }
            let mut builder = next.builder(self);
            builder.pieces = group.iter().map(|&at| jobs[at].pieces).min().unwrap_or(1);
            builder.may_cut_interior =
                group.iter().all(|&at| !jobs[at].is_cut && jobs[at].rolls.is_empty());
            let written = group.iter().try_for_each(|&at| jobs[at].write(&mut builder));
            let interior = builder.interior_to_cut();
            match (written.and_then(|()| builder.finish()), interior) {
                (Ok(_) | Err(Stall::Full(_)), Some((axis, cuts, inside))) => {
                    let mut pieces = split_all(&mut jobs, &group, axis, &cuts);
                    // The interior comes first, as the borders may have to wait for their memory.
                    pieces.order_by_key(|piece| piece.0 != inside);
                    let pieces = pieces.into_iter().rev();
                    jobs.extend(pieces.map(|(_, job)| OutputJob { is_cut: true, ..job }));
                }
                (Ok(finished), None) => {
                    self.emit_kernel(finished);
                    group.iter().for_each(|&at| drop(jobs.remove(at)));
                    most = MAX_GROUP.min(2 * most);
                }
                (Err(Stall::Full(_)), _) if items > 1 => most = items / 2,
                (Err(Stall::Full(None)), _) if group.len() > 1 => {
                    group.iter().for_each(|&at| jobs[at].continues = false);
                    most = group.len() / 2;
                }
                (Err(Stall::Split(axis, cuts)), _) => {
                    let pieces = split_all(&mut jobs, &group, axis, &cuts);
                    jobs.extend(pieces.into_iter().rev().map(|piece| piece.1));
                }
                // The first job reads a transform, so the kernel becomes a pass. The other jobs of its
                // group are placed along that pass too, even if they read no transform. If an item is
                // stored in parts, all the jobs nearby are placed: parts of different lengths are not
                // in one group yet, but can share a kernel once they lie along the same lines.
                (Err(Stall::Pass(first)), _) => {
                    let nearby = (0..jobs.len()).rev().take(LOOKAHEAD);
                    let has_parts = nearby.clone().any(|at| jobs[at].continues);
                    for at in nearby.filter(|at| has_parts || group.contains(at)) {
                        if jobs[at].placement.is_none() {
                            jobs[at].placement = match jobs[at].write(&mut jobs[at].builder(self)) {
                                Err(Stall::Pass(own)) => Some(own),
                                _ => group.contains(&at).then_some(first),
                            };
                        }
                    }
                }
                (Err(stall), _) => {
                    group.iter().for_each(|&at| jobs[at].placement = None);
                    self.clear(&stall)?;
                }
            }
        }
        Ok(())
    }
}

/// Takes out some jobs, and gives their pieces with each one's number within its job. The same piece
/// of an item's parts stays together.
fn split_all(
    jobs: &mut Vec<OutputJob>,
    group: &[usize],
    axis: usize,
    cuts: &[usize],
) -> Vec<(usize, OutputJob)> {
    let whole: Vec<OutputJob> = group.iter().map(|&at| jobs.remove(at)).collect();
    let of_item = |parts: &[OutputJob]| {
        let mut pieces =
            Vec::from_iter(parts.iter().flat_map(|job| job.split(axis, cuts).enumerate()));
        pieces.order_by_key(|piece| piece.0);
        pieces
    };
    whole.chunk_by(|_, next| next.continues).flat_map(of_item).collect()
}

/// The map that leaves out the axes of length 1, and moves some others to the end.
fn long_with_last(shape: &[usize], last: AxisSet) -> IndexMap {
    let mut order: Dims = (0..shape.len()).filter(|&axis| shape[axis] != 1).collect();
    order.order_by_key(|&axis| last.has(axis));
    IndexMap::permute(shape, order.iter().copied())
}
