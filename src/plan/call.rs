//! Running nodes on one device: flatten them, find the plan, and hand it to the executor.

use std::cell::Cell;
use std::sync::Arc;
use std::{iter, slice};

use smallvec::SmallVec;

use super::cache::{self, Bound, BoundPlan, Planned};
use super::explain::Explained;
use super::phases;
use super::placement::Placement;
use super::slices::without_offsets;
use crate::array::View;
use crate::element::Scalar;
use crate::error::{Error, Result};
use crate::graph::{Bindings, Flattener, Goal, Graph, Kind, Node, NodeRef};
use crate::id::Site;
use crate::ir::{Address, Elements};
use crate::runtime::{Allocation, Device, RunInputs};

pub(crate) type NewArrays = SmallVec<[View; 1]>;

/// What a thread keeps from one call to the next.
#[derive(Default)]
pub(crate) struct Workspace {
    pub flattener: Flattener,
    pub bound: Bound,
}

thread_local! {
    /// Empty while in use, so a call from within a call starts afresh.
    static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

#[inline]
pub(crate) fn with_workspace<R>(work: impl FnOnce(&mut Workspace) -> R) -> R {
    // Both accesses fail only while the thread is ending.
    let mut workspace = WORKSPACE.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let result = work(&mut workspace);
    let _ = WORKSPACE.try_with(|place| place.set(Some(workspace)));
    result
}

/// A new contiguous array in device memory for each root. It runs `on` a device, or else where
/// the operands live.
#[inline]
pub(crate) fn eval(roots: &[NodeRef], on: Option<&Device>, site: Site) -> Result<NewArrays> {
    let mut results = NewArrays::new();
    run(roots, &[], on, false, site, &mut results)?;
    Ok(results)
}

/// The value of `root` as a contiguous view, which may be of an existing array.
pub(crate) fn contiguous(root: &NodeRef, on: Option<&Device>, site: Site) -> Result<View> {
    match &root.kind {
        Kind::Array(view)
            if view.layout.is_contiguous()
                && on.is_none_or(|device| device.reaches(&view.memory)) =>
        {
            Ok(View::clone(view))
        }
        _ => Ok(eval(slice::from_ref(root), on, site)?.swap_remove(0)),
    }
}

/// The same for a value that is only downloaded. The view must not become an array's.
pub(crate) fn for_download(root: &NodeRef, site: Site) -> Result<View> {
    if let Some(view) = root.elements().filter(|view| view.layout.is_contiguous()) {
        return Ok(view.clone());
    }
    let mut results = NewArrays::new();
    run(slice::from_ref(root), &[], None, true, site, &mut results)?;
    Ok(results.swap_remove(0))
}

/// `Evaluate::assign` on one device. Each destination is an array.
pub(crate) fn assign(destinations: &[NodeRef], values: &[NodeRef], site: Site) -> Result<()> {
    if destinations.iter().any(|node| node.elements().is_none()) {
        return Err(Error::invalid(site.op, "the destination is not a view of an array"));
    }
    run(values, destinations, None, false, site, &mut NewArrays::new())
}

/// The plan for evaluating `root`, as text.
pub(crate) fn explain(root: &NodeRef, site: Site) -> Result<String> {
    let (on, narrowed) =
        (&Placement::current(None), without_offsets(site.op, slice::from_ref(root)));
    let root = narrowed.as_ref().map_or(root, |roots| &roots[0]);
    let (planned, device) = planned((root, None), on, site)?;
    Ok(describe(&planned, device))
}

/// A plan for one device, as text.
pub(crate) fn describe(planned: &Planned, device: &Device) -> String {
    let (plan, devices) = (&*planned.plan, slice::from_ref(device));
    Explained { plan, steps: plan.steps.iter().collect(), devices, device: 0 }.to_string()
}

/// The most memory that the temporaries of assigning `value` to `destination` take at once.
/// Nothing runs, and the assignment will find its plan in the cache.
pub(crate) fn peak_bytes(destination: &View, value: &NodeRef, site: Site) -> Result<usize> {
    let (destination, on) = (Node::array(destination.clone()), Placement::current(None));
    let narrowed = without_offsets(site.op, slice::from_ref(value));
    let value = narrowed.as_ref().map_or(value, |roots| &roots[0]);
    Ok(planned((value, Some(&destination)), &on, site)?.0.plan.peak_bytes())
}

/// Each root, with its destination if there are any.
#[inline]
pub(crate) fn goals<'g>(
    roots: &'g [NodeRef],
    destinations: &'g [NodeRef],
) -> impl Iterator<Item = Goal<'g>> + Clone {
    roots.iter().enumerate().map(|(at, root)| (root, destinations.get(at)))
}

/// The plan for one goal, and the device that would run it.
fn planned<'g>(
    goal: Goal<'g>,
    on: &'g Placement,
    site: Site,
) -> Result<(Arc<Planned>, &'g Device)> {
    let mut flattener = Flattener::default();
    let device = flatten(&mut flattener, &mut Bindings::default(), iter::once(goal), on, site)?;
    Ok((planned_for(&flattener.graph, site)?, device))
}

/// The plan for a graph on one device.
pub(crate) fn planned_for(graph: &Graph, site: Site) -> Result<Arc<Planned>> {
    cache::shared(graph, || make(graph, site))
}

fn make(graph: &Graph, site: Site) -> Result<Planned> {
    let ways = graph.fastest_ways(graph.tuning, &|way| Ok(planned_for(way, site)?.plan.clone()));
    let plan =
        Arc::new(phases::plan(&graph.with_ways(&ways)).map_err(|error| error.into_error(site))?);
    Ok(Planned { graph: Arc::new(graph.clone()), plan, outputs: Default::default(), lasts: true })
}

fn run(
    roots: &[NodeRef],
    destinations: &[NodeRef],
    on: Option<&Device>,
    for_download: bool,
    site: Site,
    results: &mut NewArrays,
) -> Result<()> {
    let _call = site.enter();
    let (on, mut unsettled) = (&Placement::current(on), Unsettled::default());
    let narrowed = without_offsets(site.op, roots);
    let roots = narrowed.as_deref().unwrap_or(roots);
    loop {
        let has_run = with_workspace(|workspace| {
            let mut bindings = Bindings::default();
            let (at, device) =
                workspace.find(goals(roots, destinations), &mut bindings, on, site)?;
            let Bindings { arrays, parameters, .. } = &bindings;
            let graph = &workspace.bound.known[at].planned.graph;
            if unsettled.finds(arrays.iter().copied(), |array| graph.writes(array)) {
                return Ok(false);
            }
            let inputs = RunInputs { arrays, parameters, for_download, team: None, site };
            // SAFETY: the plan is for this device and for the goals' graph, and `find` has checked
            // that the device reaches the arrays.
            unsafe { start(&mut workspace.bound, at, device, inputs, results) }.map(|()| true)
        })?;
        if has_run {
            return Ok(());
        }
        unsettled.settle(site)?;
    }
}

/// Runs the bound plan at a position.
///
/// # Safety
///
/// The plan is bound to the device, which reaches the arrays. The inputs are those of a call with the
/// plan's graph.
#[inline(always)]
unsafe fn start(
    bound: &mut Bound,
    at: usize,
    device: &Device,
    inputs: RunInputs,
    results: &mut NewArrays,
) -> Result<()> {
    let (devices, site) = (slice::from_ref(device), inputs.site);
    let result = |memory, elements: &Elements| results.push(View::of(memory, elements));
    let (at, check) = bound.skip_checks(at, devices, &inputs, |graph| make(graph, site))?;
    // SAFETY: the caller's promise. A plan for one device has no peers.
    unsafe { bound.take_turn(at).executable.start(devices, inputs, result)? };
    check.into_iter().for_each(|check| bound.passed(check));
    Ok(())
}

/// Finds the plan of a call that a scope records, and shows it with its position among this thread's
/// bound ones, its device and its bindings. Nothing runs.
pub(crate) fn find<R>(
    roots: &[NodeRef],
    destinations: &[NodeRef],
    on: Option<&Device>,
    site: Site,
    see: impl FnOnce(&Arc<Planned>, usize, &Device, &Bindings) -> R,
) -> Result<R> {
    let (on, narrowed) = (&Placement::current(on), without_offsets(site.op, roots));
    let roots = narrowed.as_deref().unwrap_or(roots);
    with_workspace(|workspace| {
        let mut bindings = Bindings::default();
        let (at, device) = workspace.find(goals(roots, destinations), &mut bindings, on, site)?;
        Ok(see(&workspace.bound.take_turn(at).planned, at, device, &bindings))
    })
}

/// Runs a plan that is known, and gives its new arrays. `last` is as for [`Bound::position`].
///
/// # Safety
///
/// The plan is for a device like this one, which reaches the arrays. Those and the constants are the
/// bindings of a call with the plan's graph.
pub(crate) unsafe fn run_planned(
    planned: &Arc<Planned>,
    last: &Cell<usize>,
    device: &Device,
    (arrays, parameters): (&[(&Arc<Allocation>, Address)], &[&Scalar]),
    site: Site,
) -> Result<NewArrays> {
    let (_call, mut results) = (site.enter(), NewArrays::new());
    let inputs = RunInputs { arrays, parameters, for_download: false, team: None, site };
    with_workspace(|Workspace { bound, .. }| {
        let make = || make(&planned.graph, site);
        let at = bound.position(planned, last, slice::from_ref(device), make)?;
        // SAFETY: the caller's promise.
        unsafe { start(bound, at, device, inputs, &mut results) }
    })?;
    Ok(results)
}

/// The plan that this thread has run last.
pub(crate) fn last_run() -> Option<Arc<Planned>> {
    with_workspace(|workspace| workspace.bound.last().cloned())
}

/// The arrays that a call has to [settle](View::settle) before it runs. That can run other calls, which
/// need the workspace and can move the arrays, so the call is then found a second time.
#[derive(Default)]
pub(crate) struct Unsettled {
    /// Each with whether the call writes it.
    arrays: Vec<(Arc<Allocation>, bool)>,
    is_done: bool,
}

impl Unsettled {
    /// Says whether any of a call's arrays may need it, given the addresses that it has taken from them
    /// and which it writes.
    #[inline(always)]
    pub fn finds<'a>(
        &mut self,
        arrays: impl Iterator<Item = (&'a Arc<Allocation>, Address)> + Clone,
        writes: impl Fn(usize) -> bool,
    ) -> bool {
        let is_ready = |(memory, address): (&Arc<Allocation>, Address)| {
            memory.marks.is_settled() && !Allocation::is_nowhere(address)
        };
        if self.is_done || arrays.clone().all(is_ready) {
            return false;
        }
        self.arrays.extend(arrays.enumerate().map(|(at, array)| (array.0.clone(), writes(at))));
        true
    }

    #[cold]
    pub fn settle(&mut self, site: Site) -> Result<()> {
        self.is_done = true;
        self.arrays.drain(..).try_for_each(|(memory, write)| memory.marks.settle(write, site.op))
    }
}

impl Workspace {
    /// As [`Bound::recognise`]. Debug builds check that flattening would have found the same.
    #[inline]
    pub fn recognise<'g>(
        &mut self,
        goals: impl Iterator<Item = Goal<'g>> + Clone,
        bindings: &mut Bindings<'g>,
        wanted: impl Fn(&BoundPlan, &Bindings<'g>) -> bool,
    ) -> Option<usize> {
        let at = self.bound.recognise(goals.clone(), bindings, wanted)?;
        // Another thread can give an array its block between the two.
        if cfg!(debug_assertions) && !bindings.arrays.iter().any(|x| Allocation::is_nowhere(x.1)) {
            let (mut flattened, known) =
                (Bindings::default(), &*self.bound.known[at].planned.graph);
            self.flattener.flatten(goals, &mut flattened);
            let graph = &mut self.flattener.graph;
            (graph.tuning, graph.sharded) = (known.tuning, known.sharded.clone());
            assert_eq!(graph, known);
            assert!(flattened == *bindings, "a pattern bound other arrays or constants");
        }
        Some(at)
    }

    /// Makes the bindings, and gives the position of the goals' bound plan and its device.
    #[inline]
    fn find<'g>(
        &mut self,
        goals: impl Iterator<Item = Goal<'g>> + Clone,
        bindings: &mut Bindings<'g>,
        on: &'g Placement,
        site: Site,
    ) -> Result<(usize, &'g Device)> {
        let found = Cell::new(None);
        let is_there = |plan: &BoundPlan, bindings: &Bindings<'g>| {
            found.set(home(bindings, on));
            found.get().is_some_and(|device| device.serial() == plan.device)
        };
        if let Some(at) = self.recognise(goals.clone(), bindings, is_there) {
            let device = checked(found.get(), bindings, site)?;
            return device.tuning().map(|_| (at, device));
        }
        let device = flatten(&mut self.flattener, bindings, goals.clone(), on, site)?;
        let graph = &self.flattener.graph;
        let at = self.bound.look_up(graph, slice::from_ref(device), || make(graph, site))?;
        self.bound.learn(at, goals);
        Ok((at, device))
    }
}

/// Makes the graph and the bindings, and gives the device.
fn flatten<'g>(
    flattener: &mut Flattener,
    bindings: &mut Bindings<'g>,
    goals: impl Iterator<Item = Goal<'g>> + Clone,
    on: &'g Placement,
    site: Site,
) -> Result<&'g Device> {
    flattener.flatten(goals.clone(), bindings);
    // If another thread has given an array its block meanwhile, its views seem to lie far apart.
    while bindings.arrays.iter().any(|x| Allocation::is_nowhere(x.1) && !x.0.has_no_block()) {
        *bindings = Bindings::default();
        flattener.flatten(goals.clone(), bindings);
    }
    let device = checked(home(bindings, on), bindings, site)?;
    flattener.graph.tuning = device.tuning()?;
    Ok(device)
}

/// The device for a call. One that reads no array goes by the array that its indices were made for.
#[inline(always)]
fn home<'g>(bindings: &Bindings<'g>, on: &'g Placement) -> Option<&'g Device> {
    match bindings.near.first().and_then(|near| near.elements()) {
        Some(near) if bindings.arrays.is_empty() => on.device(iter::once(&*near.memory)),
        _ => on.device(bindings.arrays.iter().map(|array| &**array.0)),
    }
}

/// A call's [`home`], if it has one that reaches all the arrays.
#[inline(always)]
fn checked<'g>(home: Option<&'g Device>, bindings: &Bindings, site: Site) -> Result<&'g Device> {
    if !bindings.sharded.is_empty() {
        return Err(Error::invalid(site.op, "a sharded array cannot be used on one device"));
    }
    let device = home.ok_or_else(|| {
        Error::invalid(site.op, "the expression reads no array, so it has no device; use `eval_on`")
    })?;
    bindings.arrays.iter().try_for_each(|array| device.check_reach(array.0, site.op))?;
    Ok(device)
}
