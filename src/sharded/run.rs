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
use crate::runtime::{Allocation, Executable, Queue, Reserve, RunInputs};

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

#[derive(Clone)]
pub(super) struct Runner<'a> {
    pub team: &'a Team<'a>,
    pub program: &'a ShardedProgram,
    flat: &'a Flat<'a>,
    /// The buffers that are live, but for the caller's.
    memory: Vec<Option<Arc<Allocation>>>,
    /// The buffers that have been opened and not closed.
    pub open: Vec<BufferId>,
}

/// What a job's graph leaves out.
struct JobInputs<'a> {
    arrays: SmallVec<[(&'a Allocation, Address); 16]>,
    parameters: SmallVec<[&'a Scalar; 16]>,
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
    let memory = vec![None; program.buffers.len()];
    let mut runner = Runner { team, program, flat, memory, open: Vec::new() };
    let outcome = runner.run(&mut bound.stages);
    drop(runner);
    let _ = BOUND.try_with(|all| {
        let (known, bytes) = &mut *all.borrow_mut();
        if *bytes + bound.bytes > BOUND_BYTES {
            (*known, *bytes) = Default::default();
        }
        *bytes += bound.bytes;
        known.insert(Arc::as_ptr(&bound.program).addr(), bound);
    });
    outcome
}

impl BoundProgram {
    fn new(program: &Arc<ShardedProgram>, team: &Team) -> Result<Self> {
        let bind = |job: &LocalJob| shard::bind(&job.graph, &team.devices[job.slot], team.site);
        let stages = program.stages.iter().map(|stage| stage.jobs.iter().map(bind).collect());
        let mut stages: Vec<Vec<Executable>> = stages.collect::<Result<_>>()?;
        for (slot, device) in team.devices.iter().enumerate() {
            let jobs = program.stages.iter().flat_map(|stage| &stage.jobs);
            let own = jobs.zip(stages.iter_mut().flatten()).filter(|(job, _)| job.slot == slot);
            Executable::load_together(own.map(|(_, executable)| executable), device, team.site.op)?;
        }
        Ok(Self { program: program.clone(), stages, bytes: 2 * program.footprint() })
    }
}

impl Runner<'_> {
    fn run(&mut self, executables: &mut [Vec<Executable>]) -> Result<Outcome> {
        let (program, team) = (self.program, self.team);
        let (writing, end) = (program.commit..program.stages.len(), program.commit);
        self.stages(0..end, executables, None)?;
        let mut reaches = self.read()?;
        if !reaches.is_empty() {
            if let Some(ranks) = team.devices.ranks() {
                team.agree("reaches", 0)?;
                ranks.maximum(&mut reaches);
            }
            return Ok(Outcome::Reaches(reaches));
        }
        // One stage gets all its memory before any of its jobs writes. Several need a reserve.
        let reserve = (writing.len() > 1).then(Reserve::default);
        if let Some(reserve) = &reserve {
            let mut rehearsal = self.clone();
            rehearsal.open.clear();
            rehearsal.stages(writing.clone(), executables, Some(reserve))?;
            reserve.end_rehearsal();
        }
        self.stages(writing, executables, reserve.as_ref())?;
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

    fn stages(
        &mut self,
        range: Range<usize>,
        executables: &mut [Vec<Executable>],
        reserve: Option<&Reserve>,
    ) -> Result<()> {
        let queues = !reserve.is_some_and(Reserve::is_rehearsing);
        for at in range {
            let stage = &self.program.stages[at];
            for &buffer in &stage.allocate {
                let own = self.program.buffers[buffer];
                self.memory[buffer] = Some(self.allocate(own.slot, own.bytes, reserve)?);
            }
            if queues {
                self.order_stores(stage)?;
            }
            self.jobs(stage, &mut executables[at], queues && at == self.program.commit, reserve)?;
            if stage.exchanges {
                self.copies(stage, reserve)?;
            }
            if queues {
                // Such a block can then be reused at once, so a loop that runs ahead allocates no more.
                self.claim(&stage.settle)?;
            }
            stage.release.iter().for_each(|&buffer| self.memory[buffer] = None);
        }
        Ok(())
    }

    /// If the stage `commits`, no job writes until those of all processes have their memory.
    fn jobs(
        &mut self,
        stage: &ShardStage,
        executables: &mut [Executable],
        commits: bool,
        reserve: Option<&Reserve>,
    ) -> Result<()> {
        let (devices, site, mut results) = (self.team.devices, self.team.site, Vec::new());
        let inputs = Vec::from_iter(stage.jobs.iter().map(|job| self.inputs(job)));
        let mut started = Vec::new();
        for ((job, executable), own) in stage.jobs.iter().zip(executables).zip(&inputs) {
            let (arrays, parameters) = (&own.arrays[..], &own.parameters[..]);
            let inputs = RunInputs {
                arrays,
                parameters,
                for_download: job.is_read,
                peers_are_open: true,
                reserve,
                site,
            };
            // SAFETY: the executable is for this device and the job's graph, whose inputs lie within
            // the program's buffers. Those are this device's, or are open ones that its kernels can
            // store into, and no other job touches the same elements before they are closed.
            let run = unsafe { executable.start(&devices[job.slot], inputs) }?;
            match commits {
                true => started.push(run),
                false => run.finish(|memory, _| results.push(memory))?,
            }
        }
        if commits {
            self.team.agree("write", 0)?;
        }
        started.into_iter().try_for_each(|run| run.finish(|memory, _| results.push(memory)))?;
        drop(inputs);
        let made = stage.jobs.iter().flat_map(|job| &job.results);
        made.zip(results).for_each(|(&buffer, memory)| self.memory[buffer] = Some(memory));
        if !reserve.is_some_and(Reserve::is_rehearsing) {
            stage.received.iter().for_each(|&(slot, bytes)| devices[slot].count_received(bytes));
        }
        Ok(())
    }

    fn inputs<'a>(&'a self, job: &'a LocalJob) -> JobInputs<'a> {
        let array = |&buffer: &BufferId| {
            let (block, start) = self.block(buffer);
            let (device, owner) = (&self.team.devices[job.slot], block.device());
            debug_assert!(
                owner == device || (device.is_known_to_store_with(owner) && block.takes_stores()),
                "a job on {device} names memory of {owner}, which is out of its reach"
            );
            (&**block, start - start % ALIGNMENT as Address)
        };
        let parameter = |parameter: &'a JobParameter| match parameter {
            JobParameter::Given(number) => self.flat.parameters[*number],
            JobParameter::Fixed(value) => value,
        };
        JobInputs {
            arrays: job.arrays.iter().map(array).collect(),
            parameters: job.parameters.iter().map(parameter).collect(),
        }
    }

    fn copies(&self, stage: &ShardStage, reserve: Option<&Reserve>) -> Result<()> {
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
        self.team.exchange(sent, received, reserve)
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

    fn allocate(
        &self,
        slot: usize,
        bytes: usize,
        reserve: Option<&Reserve>,
    ) -> Result<Arc<Allocation>> {
        let (device, need) = (&self.team.devices[slot], (AllocKind::Device, bytes));
        Reserve::allocate(reserve, device, need, Queue::Compute, self.team.site)
    }

    /// A buffer's allocation, and its own address.
    pub fn block(&self, buffer: BufferId) -> (&Arc<Allocation>, Address) {
        let own = self.program.buffers[buffer];
        if let BufferOrigin::Array(array) = own.origin {
            let (part, address) = self.flat.part(array, own.slot);
            return (&part.memory, address);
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
}
