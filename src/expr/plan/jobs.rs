//! Elementwise work, and its grouping into as few kernels as will hold it.

use smallvec::SmallVec;

use super::Planner;
use super::lower::{Launch, Lowering, Stall};
use super::schedule::{Id, Stored};
use crate::array::View;
use crate::element::{DType, Scalar};
use crate::error::{Error, Result};
use crate::expr::graph::Kind;
use crate::ir::{Binary, Extreme, Fold, Op, Output, Unary, Value};
use crate::layout::{Dims, IndexMap};

/// A job is cut into at most this many pieces to avoid storing a concatenation: enough for a
/// periodic stencil in three dimensions.
const MAX_PIECES: usize = 27;
/// The most jobs that are tried in one kernel.
const MAX_GROUP: usize = 16;

pub(super) type Jobs = SmallVec<[Job; 1]>;
type Launches = SmallVec<[Launch; 1]>;

/// One output of a kernel.
#[derive(Clone)]
pub(super) struct Job {
    pub source: Source,
    /// From the kernel's indices to the source's, unless they are the same.
    pub map: Option<Box<IndexMap>>,
    /// It has the kernel's shape. A stored value is cast to its type.
    pub to: View,
    pub sink: Sink,
    /// How many of the kernel's last axes are reduced or scanned.
    pub inner: usize,
    pub scale: f64,
    /// An axis of the source, and the length of the real signal that it is the spectrum of. The
    /// bins that such a spectrum has no imaginary part in lose theirs.
    pub real_bins: Option<(usize, usize)>,
    /// How many pieces it may yet be cut into.
    pub pieces: usize,
}

#[derive(Clone)]
pub(super) enum Source {
    Node(Id),
    Stored(Box<Stored>),
    Constant(Scalar),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sink {
    Store,
    Reduce(Fold),
    /// With the node that has the indices.
    ArgReduce(Extreme, Id),
    Scan,
}

impl Source {
    pub fn stored(view: View) -> Self {
        Self::Stored(Box::new(Stored { view, scale: 1.0, temporary: false }))
    }
}

impl Job {
    pub fn store(source: Source, to: View) -> Self {
        Self {
            source,
            map: None,
            to,
            sink: Sink::Store,
            inner: 0,
            scale: 1.0,
            real_bins: None,
            pieces: MAX_PIECES,
        }
    }

    fn shares_kernel(&self, other: &Self) -> bool {
        let scans = self.sink == Sink::Scan || other.sink == Sink::Scan;
        self.to.shape() == other.to.shape() && self.inner == other.inner && !scans
    }

    /// The parts of the job between some positions on an axis.
    fn split(&self, axis: usize, cuts: &[usize]) -> impl Iterator<Item = Self> {
        let shape = self.to.shape();
        let ends: Dims = cuts.iter().copied().chain([shape[axis]]).collect();
        let pieces = (self.pieces / ends.len()).max(1);
        ends.into_iter().scan(0, move |start, end| {
            let part = IndexMap::identity(shape).narrow(axis, std::mem::replace(start, end)..end);
            let map = self.map.as_ref().map_or_else(|| part.clone(), |map| part.then(map));
            Some(Self {
                to: self.to.mapped(&part),
                map: Some(Box::new(map)),
                pieces,
                source: self.source.clone(),
                ..*self
            })
        })
    }

    fn lower(&self, lowering: &mut Lowering) -> Result<(), Stall> {
        let map =
            self.map.as_deref().map_or(Lowering::IDENTITY, |map| lowering.intern(map.clone()));
        let mut value = match &self.source {
            Source::Node(id) => lowering.value(*id, map)?,
            Source::Stored(stored) => lowering.load(&stored.view, stored.scale, map)?,
            Source::Constant(scalar) => lowering.scalar(*scalar)?,
        };
        // This comes first, as scaling would spread an undefined imaginary part to the real one.
        if let Some((axis, len)) = self.real_bins {
            value = without_unreal_bins(lowering, value, map, axis, len)?;
        }
        value = lowering.scaled(value, self.scale)?;
        if self.sink == Sink::Store && lowering.dtype(value) != self.to.dtype {
            value = lowering.push(Op::Cast(value), self.to.dtype)?;
        }
        let to = lowering.target(&self.to)?;
        let output = match self.sink {
            Sink::Store => Output::Store { value, to },
            Sink::Reduce(fold) => Output::Reduce { fold, value, to },
            Sink::ArgReduce(extreme, id) => {
                Output::ArgReduce { extreme, value, index: lowering.value(id, map)?, to }
            }
            Sink::Scan => Output::Scan { value, to },
        };
        lowering.output(output);
        Ok(())
    }
}

fn without_unreal_bins(
    lowering: &mut Lowering,
    value: Value,
    map: usize,
    axis: usize,
    len: usize,
) -> Result<Value, Stall> {
    let bin = lowering.index_along(axis, map)?;
    // An odd length has no Nyquist bin, so it looks for the zero bin twice.
    let nyquist = if len.is_multiple_of(2) { len / 2 } else { 0 };
    let [zero, nyquist] = [0, nyquist as i64].map(|at| {
        let at = lowering.scalar(Scalar::new(at))?;
        lowering.binary(Binary::Eq, bin, at)
    });
    let is_real = lowering.push(Op::Binary(Binary::Or, zero?, nyquist?), DType::Bool)?;
    let (real, dtype) = (lowering.unary(Unary::Re, value)?, lowering.dtype(value));
    let real = lowering.push(Op::Cast(real), dtype)?;
    lowering.push(Op::Select(is_real, real, value), dtype)
}

impl Planner<'_> {
    pub(super) fn run_jobs(&mut self, jobs: Jobs) -> Result<()> {
        self.compile_jobs(jobs)?.iter_mut().try_for_each(|launch| self.launch(launch))
    }

    /// The kernels for some jobs. Nodes that do not fit in them are computed on the way, but none
    /// of the jobs' own outputs is written.
    pub(super) fn compile_jobs(&mut self, mut jobs: Jobs) -> Result<Launches> {
        jobs.retain(|job| job.to.layout.len() > 0);
        let mut launches = Launches::new();
        let mut most = MAX_GROUP;
        while let Some(last) = jobs.last() {
            let nearby = (0..jobs.len()).rev().take(4 * MAX_PIECES);
            let sharing = nearby.filter(|&at| at + 1 == jobs.len() || jobs[at].shares_kernel(last));
            let group: SmallVec<[usize; 4]> = sharing.take(most).collect();
            let mut lowering = Lowering::new(&self.entries, last.to.shape(), last.inner);
            let lowered = group
                .iter()
                .rev()
                .try_for_each(|&at| jobs[at].lower(&mut lowering).map_err(|stall| (at, stall)));
            match lowered {
                Ok(()) => {
                    launches.push(lowering.finish());
                    group.iter().for_each(|&at| drop(jobs.remove(at)));
                    most = MAX_GROUP;
                }
                Err((_, Stall::Full(_))) if group.len() > 1 => most = group.len() / 2,
                Err((at, Stall::Straddles(concat, Some((axis, cuts)))))
                    if self.can_split(&jobs[at], concat, &cuts) =>
                {
                    drop(lowering);
                    let job = jobs.remove(at);
                    jobs.insert_many(at, job.split(axis, &cuts));
                }
                Err((_, stall)) => {
                    drop(lowering);
                    self.clear(stall)?;
                }
            }
        }
        Ok(launches)
    }

    fn can_split(&self, job: &Job, concat: Id, cuts: &[usize]) -> bool {
        // Storing a concatenation is itself a job, which has to split however many parts it has.
        let is_whole = matches!(job.source, Source::Node(id) if id == concat) && job.map.is_none();
        job.sink == Sink::Store && job.inner == 0 && (is_whole || cuts.len() < job.pieces)
    }

    /// One kernel that `emit` writes. It is asked again after each node that has to be stored.
    pub(super) fn compile(
        &mut self,
        shape: &[usize],
        emit: impl Fn(&mut Lowering) -> Result<(), Stall>,
    ) -> Result<Launch> {
        loop {
            let mut lowering = Lowering::new(&self.entries, shape, 0);
            match emit(&mut lowering) {
                Ok(()) => return Ok(lowering.finish()),
                Err(stall) => {
                    drop(lowering);
                    self.clear(stall)?;
                }
            }
        }
    }

    /// Computes the node that stopped a kernel from being written.
    fn clear(&mut self, stall: Stall) -> Result<()> {
        let id = match stall {
            Stall::Full(Some(id)) | Stall::Straddles(id, _) | Stall::Missing(id) => id,
            Stall::Full(None) => {
                let reason =
                    "one step has too many operands for arrays with this many axes".to_owned();
                return Err(Error::TooLarge { op: self.site.op, reason });
            }
        };
        if !matches!(self.entries[id].node.kind, Kind::Map(_) | Kind::Concat { .. }) {
            return self.compute(id);
        }
        // Not into its destination, which the kernels written so far may read.
        let view = self.copy_of(id)?;
        self.store(id, Stored { view, scale: 1.0, temporary: true });
        Ok(())
    }
}
