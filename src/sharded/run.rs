//! Runs a program's stages in turn.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Team;
use super::exchange::Message;
use super::flatten::Flat;
use crate::array::{Shards, View, transfer};
use crate::element::{DType, Scalar};
use crate::error::{Error, Result};
use crate::expr::Evaluated;
use crate::id::AllocKind;
use crate::ir::{ALIGNMENT, Address, BufferId, Elements, Indexing};
use crate::layout::Layout;
use crate::plan::shard::{
    self, BufferOrigin, JobParameter, LocalJob, ReadingSubject, ShardStage, ShardedProgram,
};
use crate::runtime::{Allocation, Device, Executable, Queue, RunInputs};

/// About the most memory of the programs that one thread keeps bound. Past it they all go.
const BOUND_BYTES: usize = 16 << 20;

pub(super) enum Outcome {
    Arrays(Evaluated<Arc<Shards>>),
    /// One for each of the program's probes: the largest on any device.
    Reaches(Vec<u64>),
}

/// A program, with an executable for each job of each stage.
struct BoundProgram {
    program: Arc<ShardedProgram>,
    stages: Vec<Vec<Executable>>,
    bytes: usize,
}

thread_local! {
    /// By the program's address, with the sum of their sizes. One that is running is taken out.
    static BOUND: RefCell<(FxHashMap<usize, BoundProgram>, usize)> = RefCell::default();
}

struct Runner<'a> {
    team: &'a Team<'a>,
    program: &'a ShardedProgram,
    flat: &'a Flat<'a>,
    /// The buffers that are live, but for the caller's.
    memory: Vec<Option<Arc<Allocation>>>,
    /// For each slot, a block that its jobs name in place of open buffers. Writes to one block
    /// follow each other, and those of several devices to an open buffer must not.
    stand_ins: Vec<Option<Arc<Allocation>>>,
    /// The buffers that have been opened and not closed.
    open: Vec<BufferId>,
}

pub(super) fn run(team: &Team, program: &Arc<ShardedProgram>, flat: &Flat) -> Result<Outcome> {
    let address = Arc::as_ptr(program).addr();
    // Both accesses fail only while the thread is ending.
    let known = BOUND.try_with(|bound| {
        let (known, bytes) = &mut *bound.borrow_mut();
        known.remove(&address).inspect(|own| *bytes -= own.bytes)
    });
    let mut bound = match known.ok().flatten() {
        Some(bound) => bound,
        None => BoundProgram::new(program, team)?,
    };
    let (memory, stand_ins) = (vec![None; program.buffers.len()], vec![None; team.devices.len()]);
    let mut runner =
        Runner { team, program: &bound.program, flat, memory, stand_ins, open: Vec::new() };
    let outcome = runner.run(&mut bound.stages);
    // After a failure, whoever uses such a buffer next must still wait for the stores into it.
    let closed = runner.for_each_owner(&runner.open, Device::follow_all_uses);
    drop(runner);
    let _ = BOUND.try_with(|all| {
        let (known, bytes) = &mut *all.borrow_mut();
        if *bytes + bound.bytes > BOUND_BYTES {
            (*known, *bytes) = Default::default();
        }
        *bytes += bound.bytes;
        known.insert(address, bound);
    });
    outcome.and_then(|outcome| closed.map(|()| outcome))
}

impl BoundProgram {
    fn new(program: &Arc<ShardedProgram>, team: &Team) -> Result<Self> {
        let bind = |job: &LocalJob| shard::bind(&job.graph, &team.devices[job.slot], team.site);
        let stages = program.stages.iter().map(|stage| stage.jobs.iter().map(bind).collect());
        let (stages, bytes) = (stages.collect::<Result<_>>()?, 2 * program.footprint());
        Ok(Self { program: program.clone(), stages, bytes })
    }
}

type Blocks<'a> = smallvec::IntoIter<[&'a Allocation; 8]>;

impl Runner<'_> {
    fn run(&mut self, executables: &mut [Vec<Executable>]) -> Result<Outcome> {
        let (program, team) = (self.program, self.team);
        let mut stages = program.stages.iter().zip(executables);
        for (stage, executables) in stages.by_ref().take(program.commit) {
            self.stage(stage, executables)?;
        }
        let mut reaches = self.read()?;
        if !reaches.is_empty() {
            if let Some(ranks) = team.devices.ranks() {
                team.agree("reaches", 0)?;
                ranks.maximum(&mut reaches);
            }
            return Ok(Outcome::Reaches(reaches));
        }
        if program.commit < program.stages.len() {
            team.agree("write", 0)?;
        }
        for (stage, executables) in stages {
            self.stage(stage, executables)?;
        }
        let arrays = program.results.iter().map(|(array, parts)| {
            let part = |Elements { buffer, dtype, layout }: &Elements| View {
                memory: self.block(*buffer).0.clone(),
                dtype: *dtype,
                layout: layout.clone(),
            };
            team.array(&array.shape, &array.spread, parts.iter().map(part).collect())
        });
        Ok(Outcome::Arrays(arrays.collect()))
    }

    fn stage(&mut self, stage: &ShardStage, executables: &mut [Executable]) -> Result<()> {
        for &buffer in &stage.allocate {
            let own = self.program.buffers[buffer];
            self.memory[buffer] = Some(self.allocate(own.slot, own.bytes)?);
        }
        self.open.extend(&stage.open);
        self.for_each_owner(&stage.open, Device::open_to_stores)?;
        for (job, executable) in stage.jobs.iter().zip(executables) {
            self.job(job, executable)?;
        }
        self.for_each_owner(&stage.close, Device::follow_all_uses)?;
        self.open.retain(|buffer| !stage.close.contains(buffer));
        if stage.exchanges {
            let (mut sent, mut received) = (Vec::new(), Vec::new());
            for copy in &stage.copies {
                let message = |end: &(BufferId, Range<usize>)| Message {
                    from: copy.from,
                    to: copy.to,
                    view: self.bytes(end.0, end.1.clone()),
                };
                sent.extend(copy.source.as_ref().map(message));
                received.extend(copy.target.as_ref().map(message));
            }
            self.team.exchange(sent, received)?;
        }
        // Such a block can then be reused at once, so a loop that runs ahead allocates no more.
        self.for_each_owner(&stage.settle, Device::follow_all_uses)?;
        stage.release.iter().for_each(|&buffer| self.memory[buffer] = None);
        Ok(())
    }

    fn job(&mut self, job: &LocalJob, executable: &mut Executable) -> Result<()> {
        let (device, site) = (&self.team.devices[job.slot], self.team.site);
        if self.stand_ins[job.slot].is_none() && job.arrays.iter().any(|array| array.1) {
            self.stand_ins[job.slot] = Some(self.allocate(job.slot, 1)?);
        }
        let (mut arrays, mut open) = (SmallVec::<[_; 16]>::new(), SmallVec::<[_; 8]>::new());
        for &(buffer, is_open) in &job.arrays {
            let (block, start) = self.block(buffer);
            open.extend(is_open.then_some(&**block));
            let named = self.stand_ins[job.slot].as_ref().filter(|_| is_open).unwrap_or(block);
            arrays.push((&**named, start - start % ALIGNMENT as Address));
        }
        let parameters = job.parameters.iter().map(|parameter| match parameter {
            JobParameter::Given(number) => self.flat.parameters[*number],
            JobParameter::Fixed(value) => value,
        });
        let parameters: SmallVec<[&Scalar; 16]> = parameters.collect();
        let mut results = SmallVec::<[_; 4]>::new();
        device.storing_into(open.iter().copied(), site, || {
            let inputs =
                RunInputs { arrays: &arrays, parameters: &parameters, for_download: false, site };
            // SAFETY: the executable is for this device and the job's graph, whose inputs lie within
            // the program's buffers. Those are this device's, or are open ones that its kernels can
            // store into, and no other job touches the same elements before they are closed.
            unsafe { executable.start(device, inputs) }?.finish(|memory, _| results.push(memory))
        })?;
        drop((arrays, open));
        job.stored.iter().for_each(|&(slot, bytes)| self.team.devices[slot].count_received(bytes));
        job.results.iter().zip(results).for_each(|(&at, memory)| self.memory[at] = Some(memory));
        Ok(())
    }

    /// Waits for the program's figures. It refuses a bad index, and gives the probes' reaches.
    fn read(&self) -> Result<Vec<u64>> {
        let (site, mut reaches) = (self.team.site, vec![0; self.program.probes.len()]);
        for reading in &self.program.readings {
            let (memory, layout) = (
                self.block(reading.buffer).0.clone(),
                Layout::contiguous(&[reading.subjects.len()]),
            );
            let figures =
                transfer::download_vec::<i64>(&View { memory, dtype: DType::I64, layout }, site)?;
            for (figure, subject) in figures.into_iter().zip(&reading.subjects) {
                match *subject {
                    ReadingSubject::Reach(at) => {
                        reaches[at] = reaches[at].max(figure.max(0) as u64)
                    }
                    ReadingSubject::Index { len, unsigned, purpose } => {
                        let index = if unsigned { (figure as u64).into() } else { figure.into() };
                        if !(-(len as i128)..len as i128).contains(&index) {
                            let op = if purpose == Indexing::Gather { "gather" } else { site.op };
                            return Err(Error::index(op, index, len));
                        }
                    }
                }
            }
        }
        Ok(reaches)
    }

    fn allocate(&self, slot: usize, bytes: usize) -> Result<Arc<Allocation>> {
        self.team.devices[slot].allocate(AllocKind::Device, bytes, Queue::Compute, self.team.site)
    }

    /// A buffer's allocation, and its own address.
    fn block(&self, buffer: BufferId) -> (&Arc<Allocation>, Address) {
        let own = self.program.buffers[buffer];
        if let BufferOrigin::Array(array) = own.origin {
            let part = &self.flat.arrays[array].parts[own.slot];
            return (&part.memory, part.address());
        }
        let memory = self.memory[buffer].as_ref().expect("a buffer outlives its uses");
        (memory, memory.address())
    }

    fn bytes(&self, buffer: BufferId, range: Range<usize>) -> View {
        let (memory, start) = self.block(buffer);
        let offset = (start - memory.address()) as isize + range.start as isize;
        let layout = Layout { offset, ..Layout::contiguous(&[range.len()]) };
        View { memory: memory.clone(), dtype: DType::U8, layout }
    }

    /// Calls `order` for each run of buffers that one device owns.
    fn for_each_owner<'a>(
        &'a self,
        buffers: &[BufferId],
        order: impl Fn(&Device, Blocks<'a>, crate::id::Site) -> Result<()>,
    ) -> Result<()> {
        let slot = |buffer: &BufferId| self.program.buffers[*buffer].slot;
        buffers.chunk_by(|one, next| slot(one) == slot(next)).try_for_each(|own| {
            let blocks: SmallVec<_> = own.iter().map(|&buffer| &**self.block(buffer).0).collect();
            order(&self.team.devices[slot(&own[0])], blocks.into_iter(), self.team.site)
        })
    }
}
