//! One call on sharded arrays: find its plan, and run it in step with the other processes.

use std::sync::Arc;

use super::operands::{Operands, global, make, planned_for, with_reaches};
use crate::array::Shards;
use crate::element::Scalar;
use crate::error::{Error, Result};
use crate::expr::Evaluated;
use crate::graph::{Aim, Bindings, Goal, Graph, NodeRef, ShardedCall};
use crate::id::Site;
use crate::plan::{self, BoundPlan, Planned, Unsettled, Workspace, shard};
use crate::runtime::{Devices, Team};

/// What a call is asked to do.
pub(crate) struct Call<'a> {
    pub roots: &'a [NodeRef],
    /// What the roots overwrite. Without any, `aim` says what becomes of them.
    pub destinations: &'a [NodeRef],
    pub aim: Aim,
    /// The devices to run on, if they are not simply those of the arrays.
    pub on: Option<&'a Devices>,
    pub site: Site,
}

/// A call whose graph is known.
pub(crate) struct Prepared<'w, 'a> {
    call: &'w Call<'a>,
    workspace: &'w mut Workspace,
    /// The position of its bound plan, if a pattern has recognised it. Otherwise its graph is in
    /// the workspace's flattener.
    recognised: Option<usize>,
    bindings: Bindings<'a>,
    operands: Operands<'a>,
}

impl<'a> Call<'a> {
    /// A call that gives a new array for each root.
    pub fn new(roots: &'a [NodeRef], site: Site) -> Self {
        Self { roots, destinations: &[], aim: Aim::Eval, on: None, site }
    }

    /// Starts a collective call, in which `work` runs this one.
    pub fn with_team<R>(&self, work: impl FnOnce(&Team, Prepared) -> Result<R>) -> Result<R> {
        let (mut unsettled, mut work) = (Unsettled::default(), Some(work));
        loop {
            let done = self.prepare(|prepared| {
                let (operands, graph) = (&prepared.operands, prepared.graph());
                let parts = operands.parts().map(|(part, address)| (&part.memory, address));
                let writes = |part: usize| graph.writes(part / operands.devices.len());
                let is_ready = !unsettled.finds(parts, writes);
                let (devices, summary) = (operands.devices, operands.summary(graph));
                let Some(work) = work.take_if(|_| is_ready) else { return Ok(None) };
                Team::run(devices, self.site, &summary, |team| work(team, prepared)).map(Some)
            })?;
            match done {
                Some(done) => return Ok(done),
                None => unsettled.settle(self.site)?,
            }
        }
    }

    /// Finds the plan of a call that a scope records, and shows it with its position among this thread's
    /// bound ones, its arrays and its constants. Nothing runs, and it is not collective.
    pub fn find<R>(
        &self,
        see: impl FnOnce(&Arc<Planned>, usize, &Operands, &[&Scalar]) -> Result<R>,
    ) -> Result<R> {
        self.prepare(|mut prepared| {
            let at = prepared.bind()?;
            let planned = &prepared.workspace.bound.take_turn(at).planned;
            see(planned, at, &prepared.operands, &prepared.bindings.parameters)
        })
    }

    pub fn run(&self) -> Result<Evaluated<Arc<Shards>>> {
        self.with_team(|team, prepared| prepared.run(team))
    }

    /// The plan as text, for indices that can be anywhere. It is not collective.
    pub fn explain(&self) -> Result<String> {
        self.prepare(|prepared| {
            let (graph, devices) =
                (with_reaches(prepared.graph(), Vec::new()), prepared.operands.devices);
            prepared.operands.check(self.site)?;
            let planned = planned_for(&graph, devices, self.site)?;
            Ok(shard::explain(&planned.plan, &planned.outputs.stages, devices))
        })
    }

    /// Recognises the call, or else flattens it, and hands it to `work`.
    pub fn prepare<R>(&self, work: impl FnOnce(Prepared) -> Result<R>) -> Result<R> {
        match plan::without_offsets(self.site.op, self.roots) {
            Some(roots) => {
                Call { roots: &roots, aim: self.aim.clone(), ..*self }.prepare_roots(work)
            }
            None => self.prepare_roots(work),
        }
    }

    /// The same, for the roots as they are.
    fn prepare_roots<R>(&self, work: impl FnOnce(Prepared) -> Result<R>) -> Result<R> {
        plan::with_workspace(|workspace| {
            let mut bindings = Bindings::default();
            // A pattern has its views as the graph has them, so a call that matches has no offsets.
            let is_same = |plan: &BoundPlan, bindings: &Bindings<'a>| {
                let own = self.operands(bindings).map(|operands| self.describe(&operands));
                own.is_ok_and(|own| plan.planned.graph.sharded.as_deref() == Some(&own))
            };
            let recognised = workspace.recognise(self.goals(), &mut bindings, is_same);
            if recognised.is_none() {
                workspace.flattener.flatten(self.goals(), &mut bindings);
            }
            let mut operands = self.operands(&bindings)?;
            if recognised.is_none() {
                let (graph, mut call) = (&mut workspace.flattener.graph, self.describe(&operands));
                operands.offsets = shard::take_offsets(graph, &mut call);
                call.parts = operands.facts();
                graph.sharded = Some(Box::new(call));
            }
            work(Prepared { call: self, workspace, recognised, bindings, operands })
        })
    }

    fn goals(&self) -> impl Iterator<Item = Goal<'a>> + Clone + use<'a> {
        plan::goals(self.roots, self.destinations)
    }

    fn operands(&self, bindings: &Bindings<'a>) -> Result<Operands<'a>> {
        if !bindings.arrays.is_empty() {
            let reason = "an array on one device meets a sharded one; `replicate` it first";
            return Err(Error::invalid(self.site.op, reason));
        }
        let mut arrays = bindings.sharded.clone();
        for array in bindings.near.iter().filter_map(|near| near.shards()) {
            if !arrays.iter().any(|known| Arc::ptr_eq(known, array)) {
                arrays.push(array);
            }
        }
        let mut lists = arrays.iter().map(|array| &array.devices);
        let weighted = lists.clone().find(|devices| devices.is_weighted());
        let devices = self.on.or(weighted).or(lists.next()).ok_or_else(|| {
            Error::invalid(self.site.op, "the expression reads no array, so has no devices")
        })?;
        Ok(Operands { arrays, offsets: Vec::new(), devices })
    }

    /// All that the plan depends on, beyond the nodes.
    fn describe(&self, operands: &Operands) -> ShardedCall {
        let Operands { arrays, devices, .. } = operands;
        let destinations = self.destinations.iter().filter_map(|node| {
            let array = node.first_array()?.shards()?;
            let number = arrays.iter().position(|known| Arc::ptr_eq(known, array))?;
            Some((number, node.as_view().cloned()))
        });
        ShardedCall {
            arrays: arrays.iter().map(|array| global(array)).collect(),
            aim: match self.destinations {
                [] => self.aim.clone(),
                _ => Aim::Assign(destinations.collect()),
            },
            count: devices.global_len(),
            places: devices.places(),
            rank_starts: devices.ranks().map_or(Vec::new(), |ranks| ranks.starts().to_vec()),
            weights: devices.weights(),
            devices: devices.iter().map(|x| (x.serial(), x.allows_direct_copies())).collect(),
            parts: operands.facts(),
            reaches: None,
        }
    }
}

impl Prepared<'_, '_> {
    /// Queues the call's work, and gives its new arrays.
    pub fn run(mut self, team: &Team) -> Result<Evaluated<Arc<Shards>>> {
        let at = self.bind()?;
        // What other processes fetch has to be in device memory.
        let for_download = self.call.aim == Aim::Read && team.devices.ranks().is_none();
        let (bound, parameters) = (&mut self.workspace.bound, &self.bindings.parameters);
        // SAFETY: the plan is that of this call's graph, and `bind` has checked the arrays.
        unsafe { self.operands.start(bound, at, parameters, for_download, team) }
    }

    /// Checks the arrays, and gives the position of the call's bound plan.
    fn bind(&mut self) -> Result<usize> {
        let (devices, site) = (self.operands.devices, self.call.site);
        self.operands.check(site)?;
        let Workspace { flattener, bound } = self.workspace;
        if let Some(at) = self.recognised {
            return Ok(at);
        }
        let at =
            bound.look_up(&flattener.graph, devices, || make(&flattener.graph, devices, site))?;
        bound.learn(at, self.call.goals());
        Ok(at)
    }

    fn graph(&self) -> &Graph {
        let Workspace { flattener, bound } = &*self.workspace;
        self.recognised.map_or(&flattener.graph, |at| &bound.known[at].planned.graph)
    }
}
