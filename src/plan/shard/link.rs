//! From stages to one plan.
//!
//! Each job is planned as a call on one device, and its steps are copied into the plan. The cache often
//! has that plan, as devices with equal shards have equal jobs, and so do calls that a scope tries to merge. Between the
//! stages go the copies, the exchanges with other processes, and the signals and waits that order
//! stores into peers. The memory pass then places the temporaries of all the steps together.

mod relays;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::call::{Links, StageSummary};
use super::program::{BufferOrigin, LocalJob, ShardBuffer, ShardCopy, ShardStage};
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::{Planner, ShardedCall};
use crate::ir::{ALIGNMENT, Buffer, BufferId, Elements, Holder, Plan, Queue, Step, Task, Touch};
use crate::layout::Layout;
use crate::plan::buffers::{self, Need};
use crate::plan::{cost, verify};
use crate::shared_sort::SharedSort;

/// All that sharding has decided.
pub(super) struct Stages {
    pub buffers: Vec<ShardBuffer>,
    pub stages: Vec<ShardStage>,
    /// The first stage that writes to the caller's arrays, if any does.
    pub commit: Option<usize>,
    /// The checks of indices, which come before that stage, or else last of all.
    pub checks: Vec<Step>,
    pub results: Vec<Elements>,
    pub constants: Vec<Scalar>,
}

/// The signals and waits at the start of a stage.
#[derive(Default)]
struct Boundary {
    /// The slots that wait, each with one that it waits for.
    waits: BTreeSet<(usize, usize)>,
    /// The buffers that get their first store from a peer in this stage.
    open: Vec<BufferId>,
    /// The buffers that got their last in the stage before, each with all the bytes that it got.
    close: Vec<(BufferId, usize)>,
}

/// A plan under construction. Until memory is placed, a temporary's number is that of a *value*:
/// a buffer of the stages, or after those, a temporary of a job.
struct Linker<'a> {
    call: &'a ShardedCall,
    links: &'a Links,
    buffers: &'a [ShardBuffer],
    plan: Plan,
    /// The slot and the bytes of each value.
    values: Vec<(usize, usize)>,
}

pub(super) fn link(
    call: &ShardedCall,
    links: &Links,
    planner: Planner,
    Stages { buffers, stages, commit, mut checks, results, constants }: Stages,
) -> Result<(Plan, Vec<StageSummary>)> {
    let mut linker = Linker::new(call, links, &buffers);
    relays::joined_buffers(&stages, &buffers, &results, links).iter().for_each(|x| linker.join(x));
    let (boundaries, settled) = (boundaries(&buffers, &stages), settled(&buffers, &stages));
    let (mut summaries, mut first_write) = (Vec::new(), None);
    for (at, stage) in stages.iter().enumerate() {
        let first = linker.plan.steps.len();
        if commit == Some(at) {
            linker.plan.steps.append(&mut checks);
        }
        linker.boundary(&boundaries[at]);
        first_write = first_write.or(linker.jobs(&stage.jobs, planner, commit == Some(at))?);
        if stage.exchanges {
            linker.copies(stage);
        }
        let is_result = |buffer: &&_| results.iter().any(|result| result.buffer == **buffer);
        linker.settle(settled[at].iter().filter(|buffer| !is_result(buffer)));
        let stored = stage.jobs.iter().flat_map(|job| &job.stored).map(|stored| stored.1).sum();
        summaries.push(StageSummary { steps: first..linker.plan.steps.len(), stored });
    }
    linker.boundary(&boundaries[stages.len()]);
    linker.plan.steps.append(&mut checks);
    // The results that the jobs have added are those that replace arrays, and come last.
    linker.plan.results.splice(..0, results);
    linker.plan.constants = constants;
    Ok((linker.place(&summaries, first_write), summaries))
}

/// The boundary before each stage, and the one after the last.
///
/// A buffer is open from the first stage in which a peer stores into it to the last. Those peers
/// wait for its owner before that, and its owner waits for them afterwards.
fn boundaries(buffers: &[ShardBuffer], stages: &[ShardStage]) -> Vec<Boundary> {
    let mut stored = BTreeMap::<BufferId, (Range<usize>, usize, BTreeSet<usize>)>::new();
    for (at, stage) in stages.iter().enumerate() {
        for (job, &(buffer, bytes)) in
            stage.jobs.iter().flat_map(|job| job.stored.iter().map(move |stored| (job, stored)))
        {
            let (span, total, writers) =
                stored.entry(buffer).or_insert_with(|| (at..at, 0, BTreeSet::new()));
            (span.end, *total) = (at + 1, *total + bytes);
            writers.insert(job.slot);
        }
    }
    let mut boundaries = Vec::from_iter((0..=stages.len()).map(|_| Boundary::default()));
    for (buffer, (span, bytes, writers)) in stored {
        let owner = buffers[buffer].slot;
        boundaries[span.start].waits.extend(writers.iter().map(|&writer| (writer, owner)));
        boundaries[span.start].open.push(buffer);
        boundaries[span.end].waits.extend(writers.iter().map(|&writer| (owner, writer)));
        boundaries[span.end].close.push((buffer, bytes));
    }
    boundaries
}

/// For each stage, the temporary ends of copies that nothing needs after it.
fn settled(buffers: &[ShardBuffer], stages: &[ShardStage]) -> Vec<Vec<BufferId>> {
    let mut last = BTreeMap::<BufferId, usize>::new();
    for (at, stage) in stages.iter().enumerate() {
        // Settling holds up the device until the copy is over, so work that needs no copy goes
        // first.
        let until = at + usize::from(stages.get(at + 1).is_some_and(|next| !next.exchanges));
        let ends = stage.copies.iter().flat_map(|copy| copy.source.iter().chain(&copy.target));
        last.extend(ends.map(|end| (end.0, until)));
    }
    for (at, stage) in stages.iter().enumerate() {
        for buffer in stage.jobs.iter().flat_map(|job| &job.arrays).chain(&stage.held) {
            last.entry(*buffer).and_modify(|last| *last = at.max(*last));
        }
    }
    let mut settled = vec![Vec::new(); stages.len()];
    for (buffer, at) in last {
        if !matches!(buffers[buffer].origin, BufferOrigin::Array(_)) {
            settled[at].push(buffer);
        }
    }
    settled
}

impl<'a> Linker<'a> {
    /// The plan's first buffers are those of the stages. It never touches those of other processes.
    fn new(call: &'a ShardedCall, links: &'a Links, buffers: &'a [ShardBuffer]) -> Self {
        let slots = call.places.len();
        let whole = buffers.iter().enumerate().map(|(value, buffer)| match buffer.origin {
            BufferOrigin::Array(array) if buffer.slot < slots => {
                Holder::Array(array * slots + buffer.slot)
            }
            _ => Holder::Temporary(value),
        });
        let plan = Plan {
            arrays: (0..call.parts.len()).map(|part| part % slots).collect(),
            buffers: whole.map(|holder| Buffer { holder, offset: 0 }).collect(),
            ..Plan::default()
        };
        let values = buffers.iter().map(|buffer| (buffer.slot, buffer.bytes)).collect();
        Self { call, links, buffers, plan, values }
    }

    /// Makes some temporary buffers of one device parts of the first one's value.
    fn join(&mut self, buffers: &[BufferId]) {
        let (holder, mut bytes) = (Holder::Temporary(buffers[0]), 0_usize);
        for &buffer in buffers {
            let offset = bytes.next_multiple_of(ALIGNMENT);
            self.plan.buffers[buffer] = Buffer { holder, offset: offset as isize };
            bytes = offset + self.buffers[buffer].bytes;
        }
        self.values[buffers[0]].1 = bytes;
    }

    fn push(&mut self, device: usize, queue: Queue, task: Task, touches: SmallVec<[Touch; 2]>) {
        let mut step = Step { device, queue, ..Step::new(task, touches) };
        step.estimate = cost::estimate(&step, &self.links.tunings[device]);
        self.plan.steps.push(step);
    }

    /// Adds a signal or a wait, which names some buffers.
    fn mention(&mut self, device: usize, task: Task, buffers: impl Iterator<Item = BufferId>) {
        self.push(device, Queue::Compute, task, buffers.map(Touch::mention).collect());
    }

    /// Every signal comes before any wait, or a device would wait for its neighbours' neighbours.
    fn boundary(&mut self, Boundary { waits, open, close }: &Boundary) {
        let (slots, buffers) = (self.call.places.len(), self.buffers);
        let signalling = BTreeSet::from_iter(waits.iter().map(|wait| wait.1));
        for &slot in &signalling {
            let own = open.iter().copied().filter(|&buffer| buffers[buffer].slot == slot);
            self.mention(slot, Task::Signal, own);
        }
        // If many pairs wait, the first device waits for all and the others for it. That takes
        // longer on the devices, but the host's calls then grow with the devices and not the pairs.
        let is_relayed = waits.len() > 2 * slots;
        for slot in 0..slots {
            let own = waits.range((slot, 0)..(slot + 1, 0)).map(|wait| wait.1);
            let devices: Box<[usize]> = match (is_relayed, slot) {
                (true, 0) => signalling.range(1..).copied().collect(),
                (true, _) => own.map(|_| 0).take(1).collect(),
                (false, _) => own.collect(),
            };
            if !devices.is_empty() {
                let own = close.iter().filter(|closed| buffers[closed.0].slot == slot);
                let received = own.clone().map(|closed| closed.1).sum();
                self.mention(slot, Task::Wait { devices, received }, own.map(|closed| closed.0));
            }
            if is_relayed && slot == 0 {
                self.mention(0, Task::Signal, std::iter::empty());
            }
        }
    }

    /// Adds the jobs of a stage. If the stage `commits`, it gives the step from which they write.
    fn jobs(
        &mut self,
        jobs: &[LocalJob],
        planner: Planner,
        commits: bool,
    ) -> Result<Option<usize>> {
        let mut writing = Vec::new();
        for job in jobs {
            let own = planner(&job.graph)?;
            let mut steps = self.adopt(job, &own);
            // Every device's checks come before any device's writes, and so does whatever lets a
            // device release memory. Otherwise a job stays whole, to be launched as one graph.
            let is_split = own.steps.iter().any(|step| matches!(step.task, Task::Check))
                || own.temporaries.iter().any(|early| early.live.end <= own.commit);
            writing.extend(steps.drain(
                match (commits, is_split) {
                    (false, _) => own.steps.len(),
                    (true, true) => own.commit,
                    (true, false) => 0,
                }..,
            ));
            self.plan.steps.append(&mut steps);
        }
        let commit = commits.then_some(self.plan.steps.len());
        if commits && self.spans_processes() {
            self.push(0, Queue::Compute, Task::Vote, SmallVec::new());
        }
        self.plan.steps.append(&mut writing);
        Ok(commit)
    }

    /// The steps of a job's own plan, with this plan's names for its device, its parameters and its memory.
    fn adopt(&mut self, job: &LocalJob, own: &Plan) -> Vec<Step> {
        let (first_value, first_buffer) = (self.values.len(), self.plan.buffers.len());
        self.values.extend(own.temporaries.iter().map(|temporary| (job.slot, temporary.bytes)));
        let results = own.results.iter().map(|result| own.buffers[result.buffer].holder);
        let results: FxHashMap<Holder, BufferId> = results.zip(job.results.clone()).collect();
        for &Buffer { holder, offset } in &own.buffers {
            let new = |value| Buffer { holder: Holder::Temporary(value), offset: 0 };
            let whole = match (holder, results.get(&holder)) {
                (Holder::Array(array), _) => self.plan.buffers[job.arrays[array]],
                (Holder::Temporary(_), Some(&result)) => new(result),
                (Holder::Temporary(number), None) => new(first_value + number),
            };
            self.plan.buffers.push(Buffer { offset: whole.offset + offset, ..whole });
        }
        for (result, &array) in own.new_and_swapped().1.iter().zip(&own.swaps) {
            let Holder::Array(part) = self.plan.buffers[job.arrays[array]].holder else {
                unreachable!("only a part of an array can be swapped")
            };
            self.plan.swaps.push(part);
            self.plan
                .results
                .push(Elements { buffer: result.buffer + first_buffer, ..result.clone() });
        }
        let mut steps = own.steps.clone();
        for step in &mut steps {
            step.device = job.slot;
            if let Task::Kernel(call) = &mut step.task {
                call.parameters.iter_mut().for_each(|own| own.1 = job.parameters[own.1]);
                for &(slot, touch) in &call.operands {
                    let holder = own.locate(&step.touches[touch].elements).0;
                    call.kernel.operands[usize::from(slot)].is_remote =
                        matches!(holder, Holder::Array(array) if job.graph.remote.contains(&array));
                }
            }
            step.touches.iter_mut().for_each(|touch| touch.elements.buffer += first_buffer);
        }
        steps
    }

    /// Adds the copies within this process, and then the exchange with the others.
    fn copies(&mut self, stage: &ShardStage) {
        let (buffers, links) = (self.buffers, self.links);
        for round in relays::rounds(&relays::of_stage(stage, buffers, links), stage.is_chunk, links)
        {
            let touches = round.iter().flat_map(|[from, to]| {
                [Touch::read(self.bytes(from), false), Touch::write(self.bytes(to), false)]
            });
            self.push(buffers[round[0][1].0].slot, Queue::Upload, Task::Copy, touches.collect());
        }
        let others = stage.copies.iter().filter(|x| relays::relayed(x, buffers, links).is_none());
        // They go by distance, so that devices start on different partners and no link is crowded.
        let (count, mut copies) = (self.call.count, Vec::from_iter(others));
        copies.order_by_key(|copy| ((copy.to + count - copy.from) % count, copy.from));
        let (mut touches, mut peers) = (SmallVec::new(), Vec::new());
        for ShardCopy { from, to, source, target } in copies {
            let read = source.as_ref().map(|end| Touch::read(self.bytes(end), false));
            let write = target.as_ref().map(|end| Touch::write(self.bytes(end), false));
            match (read, write) {
                // A device's copy to itself is on that queue too, so that no kernel waits behind
                // it.
                (Some(read), Some(write)) => {
                    let slot = to - self.call.places.start;
                    self.push(slot, Queue::Upload, Task::Copy, [read, write].into());
                }
                (read, write) => {
                    peers.extend(read.iter().map(|_| *to).chain(write.iter().map(|_| *from)));
                    touches.extend(read.or(write));
                }
            }
        }
        if self.spans_processes() {
            self.push(0, Queue::Upload, Task::Exchange(peers.into()), touches);
        }
    }

    /// Has the compute queues wait for the copies to and from buffers that are about to be
    /// released. Their blocks can then be reused at once, so a loop that runs ahead allocates no
    /// more.
    fn settle<'b>(&mut self, buffers: impl Iterator<Item = &'b BufferId>) {
        let mut all = Vec::from_iter(buffers.map(|&buffer| (self.buffers[buffer].slot, buffer)));
        all.sort_unstable();
        all.dedup_by_key(|entry| self.plan.buffers[entry.1].holder);
        for own in all.chunk_by(|one, next| one.0 == next.0) {
            let task = Task::Wait { devices: Box::default(), received: 0 };
            self.mention(own[0].0, task, own.iter().map(|entry| entry.1));
        }
    }

    fn spans_processes(&self) -> bool {
        self.call.places.len() < self.call.count
    }

    /// Some bytes of one of the stages' buffers.
    fn bytes(&self, (buffer, range): &(BufferId, Range<usize>)) -> Elements {
        let skipped = match self.plan.buffers[*buffer].holder {
            Holder::Array(part) => self.call.parts[part].misalignment,
            Holder::Temporary(_) => 0,
        };
        let offset = (skipped + range.start) as isize;
        let layout = Layout { offset, ..Layout::contiguous(&[range.len()]) };
        Elements { buffer: *buffer, dtype: DType::U8, layout }
    }

    /// Gives each value a temporary. `commit` is the first step that may write an array.
    fn place(self, stages: &[StageSummary], commit: Option<usize>) -> Plan {
        let Self { call, buffers, mut plan, values, .. } = self;
        let count = values.len();
        let value_of = Vec::from_iter(plan.buffers.iter().map(|buffer| match buffer.holder {
            Holder::Temporary(value) => value,
            Holder::Array(part) => count + part,
        }));
        let pieces = count + plan.arrays.len();
        let lives = buffers::lives(&plan.steps, &plan.results, pieces, |buffer| value_of[buffer]);
        let needs = values.iter().enumerate().filter_map(|(value, &(device, bytes))| {
            let mut life = lives[value]?;
            // If a receive buffer took over a temporary of its stage's job, the copy into it would
            // wait for that job, which it is meant to run beside.
            if buffers.get(value).is_some_and(|buffer| buffer.origin == BufferOrigin::Allocated) {
                let stage = stages.partition_point(|stage| stage.steps.end <= life.first);
                life.first = stages.get(stage).map_or(life.first, |stage| stage.steps.start);
            }
            Some(Need {
                buffer: value,
                device,
                bytes,
                life,
                is_result: life.last == plan.steps.len(),
            })
        });
        let commit = commit.filter(|&commit| commit < plan.steps.len());
        let (temporaries, numbers) = buffers::allocate(needs.collect(), commit, count);
        for buffer in &mut plan.buffers {
            if let Holder::Temporary(value) = &mut buffer.holder {
                *value = numbers[*value];
            }
        }
        (plan.temporaries, plan.commit) = (temporaries, commit.unwrap_or(plan.steps.len()));
        if cfg!(debug_assertions) {
            let mut spans = vec![None; plan.arrays.len()];
            for (buffer, ShardBuffer { bytes, .. }) in plan.buffers.iter().zip(buffers) {
                if let Holder::Array(part) = buffer.holder {
                    let first = call.parts[part].misalignment as isize;
                    spans[part] = Some(first..first + *bytes as isize);
                }
            }
            verify::insist(&plan, verify::sharded(&plan, &spans, &value_of));
        }
        plan
    }
}
