//! Computing the nodes that get memory of their own, and letting go of that memory.

use std::mem::take;

use smallvec::{SmallVec, smallvec};

use super::Planner;
use super::jobs::{Job, Jobs, Sink, Source};
use super::schedule::{Id, Stored};
use crate::array::View;
use crate::element::{DType, Scalar};
use crate::error::{Error, Result};
use crate::expr::graph::Kind;
use crate::id::AllocKind;
use crate::ir::Fold;
use crate::layout::{Dims, IndexMap, Layout};

/// How far ahead a reduction looks for others that can share its pass, and how many may.
const LOOKAHEAD: usize = 256;
const MAX_SHARING: usize = 8;

impl Planner<'_> {
    pub(super) fn run_steps(&mut self) -> Result<()> {
        for id in 0..self.entries.len() {
            let entry = &self.entries[id];
            if entry.cut && entry.value.is_none() && entry.readers > 0 {
                self.compute(id)?;
            }
        }
        Ok(())
    }

    /// Puts a node's value in memory. Every cut node that it reads has been computed.
    pub(super) fn compute(&mut self, id: Id) -> Result<()> {
        let node = self.entries[id].node;
        let stored = match &node.kind {
            Kind::Sharded(_) => {
                return Err(Error::invalid(
                    self.site.op,
                    "a sharded array cannot be used on one device",
                ));
            }
            _ if node.len() == 0 => Stored {
                view: self.temporary(node.dtype, &node.shape)?,
                scale: 1.0,
                temporary: true,
            },
            _ if self.entries[id].filter => self.filter(id)?,
            Kind::Reduce(_) | Kind::ArgReduce(_) => return self.reduce(id),
            Kind::Fft(transform) => return self.transform(id, transform),
            Kind::Gather => self.gather(id)?,
            Kind::Matmul => self.matmul(id)?,
            Kind::Reshape => self.reshape(id)?,
            &Kind::Cumsum { axis } => {
                let stored = self.output(id)?;
                let map = axes_last(&node.shape, |other| other == axis);
                let source = Source::Node(self.entries[id].args[0]);
                let job = Job::store(source, stored.view.mapped(&map));
                self.run_jobs(smallvec![Job {
                    map: Some(Box::new(map)),
                    sink: Sink::Scan,
                    inner: 1,
                    ..job
                }])?;
                stored
            }
            _ => {
                let stored = self.output(id)?;
                self.run_jobs(smallvec![Job::store(Source::Node(id), stored.view.clone())])?;
                stored
            }
        };
        self.store(id, stored);
        Ok(())
    }

    fn reshape(&mut self, id: Id) -> Result<Stored> {
        let (shape, arg) = (&self.entries[id].node.shape, self.entries[id].args[0]);
        if let Some(stored) = self.resolve(arg)
            && let Some(layout) = stored.view.layout.reshaped(shape)
        {
            return Ok(Stored { view: stored.view.with_layout(layout), ..stored });
        }
        let view = self.copy_of(arg)?;
        Ok(Stored {
            view: view.with_layout(Layout::contiguous(shape)),
            scale: 1.0,
            temporary: true,
        })
    }

    /// Runs a reduction, and in the same kernel any other reductions and results that can start
    /// now and walk the same shape.
    fn reduce(&mut self, id: Id) -> Result<()> {
        let node = self.entries[id].node;
        let domain = &node.args[0].shape;
        if domain.contains(&0) {
            let stored = self.output(id)?;
            let identity = Scalar::new(matches!(node.kind, Kind::Reduce(Fold::Prod)));
            self.run_jobs(smallvec![Job::store(Source::Constant(identity), stored.view.clone())])?;
            self.store(id, stored);
            return Ok(());
        }
        let is_reduced = |axis: usize| node.shape[axis] != domain[axis];
        let map = axes_last(domain, is_reduced);
        let inner = (0..domain.len()).filter(|&axis| is_reduced(axis)).count();
        let spread = IndexMap::broadcast(&node.shape, domain).map(|spread| map.then(&spread));

        let (mut jobs, mut done) = (Jobs::new(), SmallVec::<[(Id, Stored); 2]>::new());
        let nearby = id..self.entries.len().min(id + LOOKAHEAD);
        let roots = self.roots.iter().copied().filter(|root| !nearby.contains(root));
        for other in nearby.clone().chain(roots) {
            let entry = &self.entries[other];
            let waiting = entry.value.is_none() && entry.readers > 0 && entry.after <= id;
            if !waiting || done.len() == MAX_SHARING || done.iter().any(|(done, _)| *done == other)
            {
                continue;
            }
            let alike = || entry.node.shape == node.shape && entry.node.args[0].shape == *domain;
            let (source, sink) = match entry.node.kind {
                Kind::Reduce(fold) if alike() => (entry.args[0], Sink::Reduce(fold)),
                Kind::ArgReduce(extreme) if alike() => {
                    (entry.args[0], Sink::ArgReduce(extreme, entry.args[1]))
                }
                Kind::Map(_) if entry.node.shape == *domain && self.can_ride(other) => {
                    (other, Sink::Store)
                }
                _ => continue,
            };
            let stored = self.output(other)?;
            let to =
                stored.view.mapped(spread.as_ref().filter(|_| sink != Sink::Store).unwrap_or(&map));
            let map = Some(Box::new(map.clone()));
            jobs.push(Job { map, sink, inner, ..Job::store(Source::Node(source), to) });
            done.push((other, stored));
        }
        self.run_jobs(jobs)?;
        done.into_iter().for_each(|(id, stored)| self.store(id, stored));
        Ok(())
    }

    /// Whether storing a root now costs no copy later.
    fn can_ride(&self, id: Id) -> bool {
        self.roots.contains(&id)
            && !self.entries[id].filter
            && (self.destinations.is_empty() || self.free_target(id).is_some())
    }

    /// Records a node's value, after which its arguments have one reader less.
    pub(super) fn store(&mut self, id: Id, stored: Stored) {
        self.release_args(id);
        if self.entries[id].readers > 0 {
            self.entries[id].value = Some(Box::new(stored));
        }
    }

    /// Drops the temporaries that only this node was still to read. A second call does nothing.
    pub(super) fn release_args(&mut self, id: Id) {
        let mut unread = SmallVec::<[Id; 32]>::from_slice(&take(&mut self.entries[id].args));
        while let Some(id) = unread.pop() {
            let entry = &mut self.entries[id];
            entry.readers -= 1;
            if entry.readers == 0 {
                entry.value = None;
                take(&mut entry.args).iter().for_each(|&arg| unread.push(arg));
            }
        }
    }

    /// A node's value, if it is already in memory or is a view of what is.
    pub(super) fn resolve(&self, id: Id) -> Option<Stored> {
        let entry = &self.entries[id];
        match (&entry.value, &entry.node.kind) {
            (Some(stored), _) => Some(Stored::clone(stored)),
            (_, Kind::View(map)) => self
                .resolve(entry.args[0])
                .map(|stored| Stored { view: stored.view.mapped(map), ..stored }),
            _ => {
                Some(Stored { view: entry.node.elements()?.clone(), scale: 1.0, temporary: false })
            }
        }
    }

    /// A node's value in a contiguous temporary of its own.
    pub(super) fn copy_of(&mut self, id: Id) -> Result<View> {
        let node = self.entries[id].node;
        let view = self.temporary(node.dtype, &node.shape)?;
        self.run_jobs(smallvec![Job::store(Source::Node(id), view.clone())]).map(|()| view)
    }

    pub(super) fn temporary(&self, dtype: DType, shape: &[usize]) -> Result<View> {
        let view = View::uninit(self.device, AllocKind::Device, dtype, shape, self.site)?;
        self.recorder.allocated(&view);
        Ok(view)
    }

    /// Memory for a node's value: its destination if that is free, else a temporary.
    pub(super) fn output(&self, id: Id) -> Result<Stored> {
        let node = self.entries[id].node;
        Ok(match self.free_target(id) {
            Some(view) => Stored { view: view.clone(), scale: 1.0, temporary: false },
            None => Stored {
                view: self.temporary(node.dtype, &node.shape)?,
                scale: 1.0,
                temporary: true,
            },
        })
    }

    /// A node's destination, if it has one whose old contents nothing will read any more.
    pub(super) fn free_target(&self, id: Id) -> Option<&View> {
        let view = &self.entries[id].target.as_ref()?.view;
        (!self.is_needed(view)).then_some(view)
    }

    /// Whether some node is still to read from the allocation of `view`.
    pub(super) fn is_needed(&self, view: &View) -> bool {
        let unread = self.entries.iter().filter(|entry| entry.readers > 0);
        let mut held = unread.filter_map(|entry| match &entry.value {
            Some(stored) => Some(&stored.view),
            None => entry.node.elements(),
        });
        held.any(|held| held.shares_memory(view))
    }

    /// The node under any views that only add or remove axes of length 1, or split axes.
    pub(super) fn under_reshapes(&self, mut id: Id) -> Id {
        while let Kind::View(map) = &self.entries[id].node.kind {
            let source = &self.entries[id].node.args[0];
            let layout = Layout::contiguous(&source.shape).mapped(map);
            if layout.len() != source.len() || !layout.is_contiguous() {
                break;
            }
            id = self.entries[id].args[0];
        }
        id
    }
}

/// The permutation that moves the chosen axes to the end.
fn axes_last(shape: &[usize], chosen: impl Fn(usize) -> bool) -> IndexMap {
    let mut order: Dims = (0..shape.len()).collect();
    order.sort_by_key(|&axis| chosen(axis));
    IndexMap::permute(shape, order.iter().copied())
}
