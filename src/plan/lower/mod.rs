//! The third pass: from groups of items to steps, with each stored value in a buffer of its own.
//!
//! `jobs` puts the outputs of a group in as few kernels as will hold them, which `kernel`,
//! `values` and `passes` write. `fft`, `matmul`, `routine` and `indexing` have the steps of those families.
//! Whenever a kernel turns out to need an item that it cannot compute, that item is stored first.

mod fft;
mod indexing;
mod interior;
mod jobs;
mod kernel;
mod matmul;
mod passes;
mod routine;
mod values;

use indexing::Coverage;
use jobs::{Job, Sink, Supply};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::TooManyOperands;
use super::fuse::{Arrangement, Choice, Fusion};
use super::items::{Id, Items, What};
use crate::element::DType;
use crate::graph::Operation;
use crate::graph::ops::{ArgReduce, Reduce};
use crate::ir::{BufferId, Elements, IndexFault, Reason, SECTOR_BYTES, Step, Task, Touch};
use crate::layout::{self, AxisSet, Dims, IndexMap, Layout};

/// In bytes, the best first: a cache line of a GPU, and down to a sector.
const ROW_ALIGNMENTS: [usize; 3] = [4 * SECTOR_BYTES, 2 * SECTOR_BYTES, SECTOR_BYTES];

type Lowered<T = ()> = Result<T, TooManyOperands>;

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The old contents of one of the caller's arrays. These come first, in the arrays' order.
    Operand,
    /// What one root writes to one of those arrays.
    Destination { array: usize, root: usize },
    /// Of this many bytes.
    Temporary(usize),
    /// A new array of this many bytes.
    Result(usize),
}

/// Steps, in an order in which they can run.
#[derive(Debug, Default)]
pub(super) struct Draft {
    pub buffers: Vec<Purpose>,
    pub steps: Vec<Step>,
    pub results: Vec<Elements>,
    /// The `IndexFault` of all the kernels that check indices.
    pub fault: Option<Elements>,
    /// For each step, whether it comes after the checks: it writes a destination, has left its
    /// indices to another kernel, or reads what such a step wrote.
    pub late: Vec<bool>,
    /// The steps that have to find a bad index before any destination is written.
    pub checking: Vec<usize>,
}

/// An item's value: some elements, times a factor that whoever reads them applies.
#[derive(Clone)]
struct Stored {
    elements: Elements,
    scale: f64,
}

impl From<Elements> for Stored {
    fn from(elements: Elements) -> Self {
        Self { elements, scale: 1.0 }
    }
}

struct Lowering<'a> {
    items: &'a Items,
    choices: &'a [Choice],
    draft: Draft,
    values: Vec<Option<Stored>>,
    /// Where the outlets' items go.
    targets: FxHashMap<Id, Elements>,
    /// The same for items that go to several in parts, until their jobs have been made.
    parts: FxHashMap<Id, Vec<(&'a IndexMap, Elements)>>,
    /// The later results of each item that has any.
    later: FxHashMap<Id, SmallVec<[Id; 1]>>,
    /// For each buffer, whether the steps that touch it from now on are late.
    late_buffers: Vec<bool>,
    /// Why each buffer that holds an item is stored. The others serve library calls.
    reasons: FxHashMap<BufferId, Reason>,
    coverage: Coverage,
    /// Whether all indices to check are in the caller's arrays, and few enough to read twice.
    cheap_checks: bool,
    /// Where each part of a concatenation starts, and where the last one ends.
    starts: FxHashMap<Id, Vec<usize>>,
}

pub(super) fn lower(items: &Items, fusion: &Fusion) -> Lowered<Draft> {
    let mut lowering = Lowering::new(items, &fusion.choices);
    for group in &fusion.groups {
        let members = group.members.iter().copied().filter(|&id| !lowering.is_done(id));
        let members: SmallVec<[Id; 4]> = members.collect();
        match members[..] {
            [] => {}
            [only] => lowering.compute(only, group.reduced, true)?,
            _ => lowering.compute_together(&members, group.reduced, true)?,
        }
        members.into_iter().try_for_each(|id| lowering.deliver(id))?;
    }
    lowering.check_the_rest()?;
    Ok(lowering.draft)
}

impl<'a> Lowering<'a> {
    fn new(items: &'a Items, choices: &'a [Choice]) -> Self {
        let mut lowering = Self {
            items,
            choices,
            draft: Draft::default(),
            values: vec![None; items.list.len()],
            targets: FxHashMap::default(),
            parts: FxHashMap::default(),
            later: FxHashMap::default(),
            late_buffers: Vec::new(),
            reasons: FxHashMap::default(),
            coverage: Coverage::default(),
            cheap_checks: false,
            starts: FxHashMap::default(),
        };
        (0..items.arrays).for_each(|_| _ = lowering.buffer(Purpose::Operand));
        for (root, outlet) in items.outlets.iter().enumerate() {
            let (dtype, shape) = (outlet.dtype, &outlet.shape[..]);
            let whole = match &outlet.destination {
                Some(old) => {
                    let buffer = lowering.buffer(Purpose::Destination { array: old.buffer, root });
                    Elements { buffer, ..old.clone() }
                }
                None => {
                    let buffer =
                        lowering.buffer(Purpose::Result(layout::count(shape) * dtype.size()));
                    let result = Elements { buffer, dtype, layout: Layout::contiguous(shape) };
                    lowering.draft.results.push(result.clone());
                    result
                }
            };
            if let Some((id, part)) = outlet.item.zip(outlet.part.as_deref()) {
                lowering.parts.entry(id).or_default().push((part, whole));
            } else if let Some(id) = outlet.item {
                let layout =
                    whole.layout.reshaped(&items[id].shape).expect("the item was chosen to fit");
                lowering.targets.insert(id, whole.with_layout(layout));
            }
        }
        for (id, item) in items.list.iter().enumerate().filter(|(id, _)| choices[*id].readers > 0) {
            if let Some(Operation::LaterResult(_)) = item.operation() {
                lowering.later.entry(item.args[0]).or_default().push(id);
            } else if let Some(Operation::Concat(concat)) = item.operation() {
                let lens = item.args.iter().map(|&part| items[part].shape[concat.axis]);
                let ends = lens.scan(0, |end, len| Some(std::mem::replace(end, *end + len)));
                lowering.starts.insert(id, ends.chain([item.shape[concat.axis]]).collect());
            }
        }
        lowering.cheap_checks = lowering.are_checks_cheap();
        lowering
    }

    /// Whether an item has been computed, and lies in its target if it has one.
    fn is_done(&self, id: Id) -> bool {
        if let Some(parts) = self.parts.get(&id) {
            return parts.is_empty();
        }
        self.values[id].as_ref().is_some_and(|stored| {
            self.targets
                .get(&id)
                .is_none_or(|to| stored.scale == 1.0 && stored.elements.is_same(to))
        })
    }

    /// Copies an item to its target, unless it was computed there.
    fn deliver(&mut self, id: Id) -> Lowered {
        if !self.is_done(id) {
            let to = self.targets[&id].clone();
            self.run_jobs(vec![Job::store(Supply::Item(id), to.clone())])?;
            self.values[id] = Some(to.into());
        }
        Ok(())
    }

    /// Stores an item: in its target if it has one and `direct` allows, else in a temporary.
    /// `reduced` are the long axes that reductions inside its kernel are over.
    fn compute(&mut self, id: Id, reduced: Option<AxisSet>, direct: bool) -> Lowered {
        let item = &self.items[id];
        let Some(operation) = item.operation().filter(|_| self.values[id].is_none()) else {
            return Ok(());
        };
        let stored = match operation {
            Operation::Fft(_) if self.items.pass(id).is_some() => {
                return self.compute_together(&[id], reduced, direct);
            }
            Operation::Map(_)
            | Operation::View(_)
            | Operation::Reshape(_)
            | Operation::Extend(_)
            | Operation::Concat(_)
            | Operation::Gather(_)
            | Operation::Reduce(_)
            | Operation::ArgReduce(_) => return self.compute_together(&[id], reduced, direct),
            Operation::LaterResult(_) => return self.compute(item.args[0], None, direct),
            Operation::Cumsum(cumsum) => {
                let to = self.output(id, direct);
                let job = Job::store(Supply::Item(item.args[0]), to.clone());
                let last = AxisSet::from_iter([cumsum.axis]);
                self.run_jobs(vec![job.with_last(last).with_sink(Sink::Scan)])?;
                to.into()
            }
            Operation::AddAt(_) => self.add_at(id, direct)?,
            Operation::Fft(transform) => self.transform(id, transform, direct)?,
            Operation::Matmul(_) => self.matmul(id, direct)?,
            Operation::Routine(routine) => self.routine(id, **routine, direct)?,
        };
        self.values[id] = Some(stored);
        Ok(())
    }

    /// Stores reductions, and items that are found element by element, in one pass if it can.
    fn compute_together(
        &mut self,
        members: &[Id],
        reduced: Option<AxisSet>,
        direct: bool,
    ) -> Lowered {
        let (items, mut jobs, mut outputs) = (self.items, Vec::new(), Vec::new());
        for &id in members {
            if let Some(parts) = self.parts.get_mut(&id) {
                jobs.extend(Job::in_parts(id, std::mem::take(parts)));
                continue;
            }
            let (item, to) = (&items[id], self.output(id, direct));
            let folding = |sink: Sink, axes: AxisSet, to: &Elements| {
                let spread = IndexMap::broadcast(&item.shape, &items[item.args[0]].shape);
                let to = to.mapped(&spread.expect("a reduction keeps its axes"));
                Job::store(Supply::Item(item.args[0]), to).with_last(axes).with_sink(sink)
            };
            // An item that is stored because it does not fit in a kernel is not written out either.
            let is_unrolled = direct && self.choices[id].unrolled;
            match item.operation() {
                Some(&Operation::Reduce(Reduce { fold, axes })) if !is_unrolled => {
                    jobs.push(folding(Sink::Reduce(fold), axes, &to));
                }
                Some(&Operation::ArgReduce(ArgReduce { extreme, axes })) => {
                    jobs.push(folding(Sink::ArgReduce(extreme, item.args[1]), axes, &to));
                    for later in self.later.get(&id).cloned().unwrap_or_default() {
                        let to = self.output(later, direct);
                        jobs.push(folding(Sink::Reduce(extreme.fold()), axes, &to));
                        outputs.push((later, to));
                    }
                }
                _ => match reduced {
                    Some(long) => {
                        let axes =
                            (0..item.shape.len()).filter(|&axis| item.shape[axis] != 1).enumerate();
                        let last =
                            axes.filter(|&(number, _)| long.has(number)).map(|(_, axis)| axis);
                        jobs.push(
                            Job::store(Supply::Item(id), to.clone()).with_last(last.collect()),
                        );
                    }
                    None => self.store_jobs(id, &to, &mut jobs)?,
                },
            }
            outputs.push((id, to));
        }
        self.run_jobs(jobs)?;
        outputs.into_iter().for_each(|(id, to)| self.values[id] = Some(to.into()));
        Ok(())
    }

    /// An item's value, if it is in memory or is a view of what is.
    fn resolve(&self, id: Id) -> Option<Stored> {
        let item = &self.items[id];
        match (&self.values[id], &item.what) {
            (Some(stored), _) => Some(stored.clone()),
            (_, What::Input(elements)) => Some(elements.clone().into()),
            (_, What::Operation(Operation::View(map))) => self
                .resolve(item.args[0])
                .map(|stored| Stored { elements: stored.elements.mapped(map), ..stored }),
            (_, What::Operation(Operation::Reshape(_))) => {
                self.resolve(item.args[0]).and_then(|stored| {
                    let layout = stored.elements.layout.reshaped(&item.shape)?;
                    Some(Stored { elements: stored.elements.with_layout(layout), ..stored })
                })
            }
            _ => None,
        }
    }

    /// Whether an item resolves to a temporary that only its one reader needs.
    fn is_expendable(&self, mut id: Id) -> bool {
        while self.choices[id].readers == 1 {
            match (&self.values[id], self.items[id].args.first()) {
                (Some(stored), _) => return self.is_temporary(&stored.elements),
                (None, Some(&arg)) => id = arg,
                (None, None) => break,
            }
        }
        false
    }

    fn is_temporary(&self, elements: &Elements) -> bool {
        matches!(self.draft.buffers[elements.buffer], Purpose::Temporary(_))
    }

    /// Memory for an item's value: its target, if it has one and `direct` allows.
    fn output(&mut self, id: Id, direct: bool) -> Elements {
        let (item, target) = (&self.items[id], self.targets.get(&id).filter(|_| direct).cloned());
        if let Some(target) = target {
            return target;
        }
        let elements = match self.choices[id].arrangement {
            Arrangement::Dense => self.temporary(item.dtype, &item.shape),
            Arrangement::Aligned { innermost } => self.aligned(item.dtype, &item.shape, innermost),
        };
        // An item that fusion did not store is here because a kernel turned out to be full.
        let chosen = self.choices[id].stored.filter(|&reason| reason != Reason::Result);
        self.reasons.insert(elements.buffer, chosen.unwrap_or(Reason::KernelSize));
        elements
    }

    /// A temporary whose rows along one axis are padded, as far as that wastes little.
    fn aligned(&mut self, dtype: DType, shape: &[usize], innermost: usize) -> Elements {
        let mut padded = Dims::from_slice(shape);
        padded[innermost] = aligned_pitch(shape[innermost], dtype);
        let order = (0..shape.len()).filter(|&axis| axis != innermost).chain([innermost]);
        let layout = Layout { shape: shape.into(), ..Layout::ordered(&padded, order) };
        self.temporary(dtype, &padded).with_layout(layout)
    }

    fn temporary(&mut self, dtype: DType, shape: &[usize]) -> Elements {
        let buffer = self.buffer(Purpose::Temporary(layout::count(shape) * dtype.size()));
        Elements { buffer, dtype, layout: Layout::contiguous(shape) }
    }

    /// The record that all steps of the call report bad input in.
    fn fault_record(&mut self) -> Elements {
        let words = [size_of::<IndexFault>() / DType::I64.size()];
        let fault = self.draft.fault.take().unwrap_or_else(|| self.temporary(DType::I64, &words));
        self.draft.fault.insert(fault).clone()
    }

    fn buffer(&mut self, purpose: Purpose) -> BufferId {
        self.draft.buffers.push(purpose);
        self.late_buffers.push(matches!(purpose, Purpose::Destination { .. }));
        self.draft.buffers.len() - 1
    }

    /// Adds a step, and says whether it is late.
    fn emit(&mut self, task: Task, mut touches: SmallVec<[Touch; 2]>) -> bool {
        let fault = self.draft.fault.as_ref().map(|fault| fault.buffer);
        for touch in &mut touches {
            let buffer = touch.elements.buffer;
            if touch.writes && self.is_temporary(&touch.elements) && Some(buffer) != fault {
                let other = match task {
                    Task::Kernel(_) => Reason::LibraryOperand,
                    _ => Reason::OwnStep,
                };
                touch.reason = Some(self.reasons.get(&buffer).copied().unwrap_or(other));
            }
        }
        let data = || touches.iter().filter(|touch| Some(touch.elements.buffer) != fault);
        let late = data().any(|touch| self.late_buffers[touch.elements.buffer]);
        data()
            .filter(|touch| touch.writes)
            .for_each(|touch| self.late_buffers[touch.elements.buffer] |= late);
        self.draft.late.push(late);
        self.draft.steps.push(Step::new(task, touches));
        late
    }
}

/// The length that a row is padded to, for the best alignment that wastes little.
pub(super) fn aligned_pitch(len: usize, dtype: DType) -> usize {
    let pitches = ROW_ALIGNMENTS.map(|bytes| len.next_multiple_of(bytes / dtype.size()));
    pitches.into_iter().find(|pitch| pitch - len <= len / 8).unwrap_or(len)
}

/// The map that leaves out the axes of length 1, and moves some others to the end.
fn long_with_last(shape: &[usize], last: AxisSet) -> IndexMap {
    let mut order: Dims = (0..shape.len()).filter(|&axis| shape[axis] != 1).collect();
    order.sort_by_key(|&axis| last.has(axis));
    IndexMap::permute(shape, order.iter().copied())
}
