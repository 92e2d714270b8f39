//! The planner: runs a graph on one device.
//!
//! `schedule` lists the nodes and decides which get memory of their own; all others are fused into
//! the kernels that use them. `steps`, `fft`, `indexing` and `matmul` compute those nodes, in
//! order. `jobs` groups elementwise work into kernels, which `lower` writes. `filter` puts a
//! transform, its inverse and the work around them in one kernel. `replay` spares all this for a
//! graph that has been planned before.

mod fft;
mod filter;
mod indexing;
mod jobs;
mod lower;
mod matmul;
mod replay;
mod schedule;
mod small_map;
mod steps;

use jobs::{Job, Jobs, Source};
use lower::Launch;
use replay::Recorder;
use schedule::{Entries, Id, Stored, Target};
use smallvec::SmallVec;

use super::Evaluated;
use super::graph::{Args, Kind, NodeRef};
use crate::array::View;
use crate::error::{Error, Result};
use crate::id::{AllocKind, Site};
use crate::runtime::Device;

/// What the planner is asked to do.
struct Call<'g> {
    roots: &'g [NodeRef],
    /// The arrays that are written, or none if the roots go to new ones.
    destinations: &'g [&'g View],
    on: Option<&'g Device>,
    site: Site,
}

struct Planner<'g> {
    device: &'g Device,
    site: Site,
    entries: Entries<'g>,
    roots: SmallVec<[Id; 4]>,
    destinations: &'g [&'g View],
    recorder: Recorder<'g>,
}

/// A new contiguous array in device memory for each root. It runs `on` a device, or else where
/// the operands live.
pub(crate) fn eval(roots: &[NodeRef], on: Option<&Device>, site: Site) -> Result<Evaluated<View>> {
    replay::run(&Call { roots, destinations: &[], on, site }, |planner| {
        planner.run_steps()?;
        planner.finish_new()
    })
}

/// The value of `root` as a contiguous view, which may be of an existing array.
pub(crate) fn contiguous(root: &NodeRef, on: Option<&Device>, site: Site) -> Result<View> {
    match &root.kind {
        Kind::Array(view)
            if view.layout.is_contiguous()
                && on.is_none_or(|device| device.reaches(&view.memory)) =>
        {
            Ok(view.clone())
        }
        _ => Ok(eval(std::slice::from_ref(root), on, site)?.swap_remove(0)),
    }
}

/// `Evaluate::assign` on one device. Each destination is an array.
pub(crate) fn assign(destinations: &[NodeRef], values: &[NodeRef], site: Site) -> Result<()> {
    let views = destinations.iter().map(|node| destination(node, site));
    let views: SmallVec<[&View; 4]> = views.collect::<Result<_>>()?;
    let call = Call { roots: values, destinations: &views, on: None, site };
    let done = replay::run(&call, |planner| {
        planner.offer_targets();
        planner.run_steps()?;
        planner.finish_into().map(|()| Evaluated::new())
    });
    done.map(drop)
}

/// `Evaluate::add_at` on one device.
pub(crate) fn add_at(
    target: &NodeRef,
    mut indices: Args,
    values: NodeRef,
    site: Site,
) -> Result<()> {
    let view = destination(target, site)?;
    indices.push(values);
    let destinations = &[view];
    let mut planner = Planner::new(&Call { roots: &indices, destinations, on: None, site })?;
    planner.run_steps()?;
    planner.scatter(view)
}

fn destination(node: &NodeRef, site: Site) -> Result<&View> {
    node.elements()
        .ok_or_else(|| Error::invalid(site.op, "the destination is not a view of an array"))
}

/// Where work runs unless it is told: where the first of its destinations and operands that is in
/// device memory lives, else on the first one's owner.
fn home<'v>(mut views: impl Iterator<Item = &'v View> + Clone) -> Option<&'v Device> {
    let fixed = views.clone().find(|view| view.memory.kind() == AllocKind::Device);
    fixed.or_else(|| views.next()).map(View::device)
}

impl<'g> Planner<'g> {
    fn new(&Call { roots, destinations, on, site }: &Call<'g>) -> Result<Self> {
        let (mut entries, roots) = schedule::list(roots);
        let operands = entries.iter().filter_map(|entry| entry.node.elements());
        let views = destinations.iter().copied().chain(operands);
        let nearby = || {
            entries.iter().find_map(|entry| match &entry.node.kind {
                Kind::Iota { near: Some(near) } => destination(near, site).ok(),
                _ => None,
            })
        };
        let device = on
            .or_else(|| home(views.clone()))
            .or_else(|| nearby().map(View::device))
            .ok_or_else(|| {
                Error::invalid(
                    site.op,
                    "the expression reads no array, so it has no device; use `eval_on`",
                )
            })?;
        views.clone().try_for_each(|view| device.check_reach(&view.memory, site.op))?;
        filter::mark(&mut entries, |signal, len| device.fuses_transforms(signal, len));
        Ok(Self { device, site, entries, roots, destinations, recorder: Recorder::default() })
    }

    fn launch(&self, launch: &mut Launch) -> Result<()> {
        let prepared = launch.run(self.device, self.site)?;
        prepared.into_iter().for_each(|prepared| self.recorder.launched(launch, prepared));
        Ok(())
    }

    /// Lets transforms, reductions and the like write straight into the destinations.
    fn offer_targets(&mut self) {
        // An index out of range must leave every destination as it was.
        if self.entries.iter().all(|entry| !entry.cut)
            || self.entries.iter().any(|entry| matches!(entry.node.kind, Kind::Gather))
        {
            return;
        }
        for (root, view) in self.roots.clone().into_iter().zip(self.destinations) {
            let id = self.under_reshapes(root);
            let node = self.entries[id].node;
            if let Some(layout) = view.layout.reshaped(&node.shape)
                && view.memory.kind() != AllocKind::HostPinned
            {
                let is_read = self.is_needed(view);
                let target = Target { view: view.with_layout(layout), is_read };
                self.entries[id].target.get_or_insert(Box::new(target));
            }
        }
    }

    /// Gives each root new memory, unless it already fills a temporary.
    fn finish_new(&mut self) -> Result<Evaluated<View>> {
        let mut results: Evaluated<View> = Evaluated::new();
        let mut jobs = Jobs::new();
        for place in 0..self.roots.len() {
            let id = self.roots[place];
            let taken = |view: &View| results.iter().any(|other| other.shares_memory(view));
            let view = match self
                .resolve(id)
                .filter(|stored| stored.fills_temporary() && !taken(&stored.view))
            {
                Some(Stored { view, scale: 1.0, .. }) => view,
                // No other root can be reading it, so it is scaled where it lies.
                Some(stored) if self.roots.len() == 1 => {
                    jobs.push(Job::store(Source::Node(id), stored.view.clone()));
                    stored.view
                }
                _ => {
                    let view =
                        self.temporary(self.entries[id].node.dtype, &self.entries[id].node.shape)?;
                    jobs.push(Job::store(Source::Node(id), view.clone()));
                    view
                }
            };
            results.push(view);
        }
        self.run_jobs(jobs).map(|()| results)
    }

    /// Writes each root to its destination: in place if no kernel would read what another index
    /// or kernel has written, else through temporaries.
    fn finish_into(&mut self) -> Result<()> {
        let (destinations, mut jobs) = (self.destinations, Jobs::new());
        for (&id, &to) in self.roots.iter().zip(destinations) {
            if !self
                .resolve(id)
                .is_some_and(|stored| stored.scale == 1.0 && stored.view.is_same(to))
            {
                jobs.push(Job::store(Source::Node(id), to.clone()));
            }
        }
        let mut launches = self.compile_jobs(jobs)?;
        if launches.iter().all(|launch| launch.can_overwrite(destinations)) {
            return launches.iter_mut().try_for_each(|launch| self.launch(launch));
        }
        drop(launches);
        let copies = self.finish_new()?.into_iter().zip(destinations);
        self.run_jobs(
            copies.map(|(value, &to)| Job::store(Source::stored(value), to.clone())).collect(),
        )
    }
}
