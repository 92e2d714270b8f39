//! Kernels that could be the layers of one, and how they read each other's outputs.

use std::cell::OnceCell;

use smallvec::{SmallVec, smallvec};

use super::memo::{self, NumberedProfile};
use super::patches::Profile;
use super::reads::{self, Reach};
use crate::ir::{
    HeldRead, Interior, Kernel, KernelCall, Op, Output, Slot, Step, Stream, Task, Touch, Tuning,
};
use crate::layout::{AxisSet, Dims};
use crate::plan::hazards::overlap;

/// An axis that is at most this long gets no halos, as one tile covers it.
pub(super) const SHORT_AXIS: usize = 8;

/// A kernel of a group.
pub(super) struct Member<'a> {
    /// Its number among the plan's steps.
    pub at: usize,
    pub step: &'a Step,
    pub call: &'a KernelCall,
    pub interior: Interior,
    tuning: &'a Tuning,
    profile: OnceCell<NumberedProfile>,
    /// Its loads of held values. Each gives the number of a member in place of that of a layer.
    pub reads: Vec<HeldRead>,
    /// For each of those, its reach along each axis.
    pub reaches: Vec<SmallVec<[Reach; 4]>>,
    pub scale: Dims,
    pub periodic: AxisSet,
    /// For each output, the first member that reads it, if any does. That one runs last.
    pub readers: Vec<Option<usize>>,
    /// For each output, whether it has to reach memory.
    pub is_stored: Vec<bool>,
}

/// Kernels from the last to the first.
pub(super) struct Group<'a> {
    pub members: Vec<Member<'a>>,
    /// The axes that one tile has to cover, because layers read them other than at neighbours.
    pub whole: AxisSet,
    pub tuning: &'a Tuning,
}

/// The step's kernel, if it could be a layer. It must only compute, store and reduce.
pub(super) fn layer_call(step: &Step) -> Option<&KernelCall> {
    let Task::Kernel(call) = &step.task else { return None };
    let program = &call.kernel.program;
    let is_plain = |op: Op| {
        matches!(op, Op::Load(_) | Op::Index(_) | Op::Scalar(_) | Op::Border(_) | Op::Cast(_))
            || matches!(op, Op::Unary(..) | Op::Binary(..) | Op::Select(..) | Op::MulAdd(..))
            || matches!(op, Op::Wrapped(..) | Op::Inside(..) | Op::Quotient(..))
    };
    let is_written = |output: &Output| {
        matches!(output, Output::Store { .. } | Output::Reduce { .. } | Output::ArgReduce { .. })
    };
    let can_be = program.values.iter().all(|instr| is_plain(instr.op))
        && program.outputs.iter().all(is_written)
        && !program.outputs.is_empty()
        && !call.kernel.shape.is_empty();
    can_be.then_some(call)
}

/// The operands that a kernel loads.
fn loads(kernel: &Kernel) -> impl Iterator<Item = Slot> + Clone {
    let slot = |op: Op| if let Op::Load(slot) = op { Some(slot) } else { None };
    kernel.program.values.iter().filter_map(move |instr| slot(instr.op))
}

/// Whether a kernel reads any element at several of its indices, other than by broadcasting it.
pub(super) fn reads_neighbours(kernel: &Kernel) -> bool {
    let arrays = loads(kernel).map(|slot| (slot, &kernel.operands[usize::from(slot)]));
    let mut arrays = Vec::from_iter(arrays.filter_map(|(slot, operand)| {
        let moves = kernel.program.moves_of(slot).len() > 0;
        operand.allocation.filter(|_| moves || operand.strides.iter().any(|&by| by != 0))
    }));
    arrays.sort_unstable();
    arrays.windows(2).any(|pair| pair[0] == pair[1]) || has_windows(kernel)
}

/// Whether a kernel only reduces, and its results share terms as overlapping windows do.
fn has_windows(kernel: &Kernel) -> bool {
    let (outputs, rank) = (&kernel.program.outputs, kernel.shape.len() - kernel.inner);
    let reduces = outputs.iter().all(|output| matches!(output, Output::Reduce { .. }));
    if !reduces || rank == 0 || kernel.inner == 0 {
        return false;
    }
    let overlaps = |stream: &Stream| {
        let (outer, inner) = stream.axes.split_at(rank);
        let meet = |own: &(usize, isize), len: usize| {
            outer
                .iter()
                .any(|by| by.0 == own.0 && by.1 != 0 && by.1.abs() < own.1.abs() * len as isize)
        };
        inner.iter().zip(&kernel.shape[rank..]).any(|(own, &len)| meet(own, len))
    };
    Stream::loaded(kernel, &Interior::of(kernel, rank), &[]).iter().any(overlaps)
}

/// How many of a kernel's axes would be tiled.
fn tiled_rank(kernel: &Kernel) -> usize {
    kernel.shape.len() - if has_windows(kernel) { kernel.inner } else { 0 }
}

impl<'a> Member<'a> {
    fn new(at: usize, step: &'a Step, call: &'a KernelCall, tuning: &'a Tuning) -> Self {
        let (kernel, outputs) = (&call.kernel, call.kernel.program.outputs.len());
        let interior = Interior::of(kernel, tiled_rank(kernel));
        Self {
            at,
            step,
            call,
            scale: smallvec![1; interior.bounds.len()],
            tuning,
            profile: OnceCell::new(),
            interior,
            reads: Vec::new(),
            reaches: Vec::new(),
            periodic: AxisSet::NONE,
            readers: vec![None; outputs],
            is_stored: vec![true; outputs],
        }
    }

    pub fn kernel(&self) -> &'a Kernel {
        &self.call.kernel
    }

    pub fn numbered_profile(&self) -> &NumberedProfile {
        let make = || memo::profile(self.kernel(), &self.interior, &self.reads, self.tuning);
        self.profile.get_or_init(make)
    }

    pub fn profile(&self) -> &Profile {
        &self.numbered_profile().1
    }

    /// Whether it reduces over axes that are tiled.
    pub fn reduces_tiles(&self) -> bool {
        let is_store = |output: &Output| matches!(output, Output::Store { .. });
        self.kernel().shape.len() == self.scale.len()
            && !self.kernel().program.outputs.iter().all(is_store)
    }

    pub fn touch(&self, slot: Slot) -> &'a Touch {
        let found = self.call.operands.iter().find(|own| own.0 == slot);
        &self.step.touches[found.expect("the operand is in memory").1]
    }

    /// Whether an operand is in memory when the kernel is a layer.
    pub fn is_in_memory(&self, slot: Slot) -> bool {
        let mut outputs = self.kernel().program.outputs.iter().zip(&self.is_stored);
        self.reads.iter().all(|read| read.slot != slot)
            && outputs.all(|(output, &is_stored)| is_stored || output.target() != slot)
    }
}

impl<'a> Group<'a> {
    /// A group that ends with a step.
    pub fn new(at: usize, step: &'a Step, tuning: &'a Tuning) -> Option<Self> {
        let members = vec![Member::new(at, step, layer_call(step)?, tuning)];
        Some(Self { members, whole: AxisSet::NONE, tuning })
    }

    pub fn rank(&self) -> usize {
        self.members[0].scale.len()
    }

    /// Adds an earlier step, if the members can read all that they need of its outputs from shared
    /// memory. `is_needed` says whether a write has to reach memory as well.
    pub fn add(
        &mut self,
        at: usize,
        step: &'a Step,
        is_needed: impl Fn(&Touch) -> bool,
    ) -> Option<()> {
        let (call, rank, number) = (layer_call(step)?, self.rank(), self.members.len());
        let (kernel, program) = (&call.kernel, &call.kernel.program);
        let is_even = |output: &Output| program.moves_of(output.target()).len() == 0;
        if tiled_rank(kernel) != rank || !program.outputs.iter().all(is_even) {
            return None;
        }
        let mut new =
            Some(Member::new(at, step, call, self.tuning)).filter(|new| !new.reduces_tiles())?;
        let mut found = Vec::new();
        for (reader, member) in self.members.iter().enumerate() {
            for slot in loads(member.kernel()) {
                let read = &member.touch(slot).elements;
                let mut written = (0..program.outputs.len()).filter(|&output| {
                    let write = &new.touch(program.outputs[output].target()).elements;
                    write.buffer == read.buffer && overlap(&write.span(), &read.span())
                });
                if written.clone().next().is_none() {
                    continue;
                }
                found.push(written.find_map(|output| {
                    let (to, load) = (program.outputs[output].target(), (member.kernel(), slot));
                    let size =
                        (new.touch(to).elements.dtype == read.dtype).then(|| read.dtype.size())?;
                    let (read, reaches) =
                        reads::matched(load, &member.interior, (kernel, to), size)?;
                    Some((reader, HeldRead { layer: number, output, ..read }, reaches))
                })?);
            }
        }

        let first = found.first()?;
        for axis in 0..rank {
            let scale_for = |(reader, _, reaches): &(usize, HeldRead, SmallVec<[Reach; 4]>)| {
                let (member, step) =
                    (&self.members[*reader], usize::try_from(reaches[axis].step).ok()?);
                // Past its end, a periodic reader has to meet the same elements as at its start.
                let repeats = kernel.shape[axis] == step * member.kernel().shape[axis];
                (step > 0 && (repeats || !member.periodic.has(axis)))
                    .then_some(step * member.scale[axis])
            };
            match scale_for(first)
                .filter(|&scale| found.iter().all(|own| scale_for(own) == Some(scale)))
            {
                Some(scale) => new.scale[axis] = scale,
                None => self.whole = self.whole.or([axis].into_iter().collect()),
            }
        }
        new.periodic = AxisSet::of(rank, |axis| {
            found.iter().any(|own| own.2[axis].wraps || self.members[own.0].periodic.has(axis))
        });
        new.is_stored =
            program.outputs.iter().map(|own| is_needed(new.touch(own.target()))).collect();
        for (reader, read, reaches) in found {
            new.readers[read.output].get_or_insert(reader);
            self.members[reader].reads.push(read);
            self.members[reader].reaches.push(reaches);
            self.members[reader].profile.take();
        }
        self.members.push(new);
        Some(())
    }
}
