//! From drafts of stages to a flat graph for each job.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::builder::{Builder, Draft, Leaf, Write};
use super::call::ShardedOutputs;
use super::link::Stages;
use super::nodes::{Key, Order, key};
use super::program::{BufferOrigin, LocalJob, ReadbackKind, ShardBuffer, ShardStage};
use super::roots::Results;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::graph::{Args, Graph, Input, Kind, NodeId, NodeRef, PartFacts, Root, Source};
use crate::id::AllocKind;
use crate::ir::{BufferId, Elements, IndexRange, Step, Task, Touch};
use crate::layout::IndexMap;
use crate::shared_sort::SharedSort;

/// The constants that sharding has chosen, which are numbered after the caller's.
struct Constants {
    first: usize,
    list: Vec<Scalar>,
    numbers: FxHashMap<Scalar, usize>,
}

impl Constants {
    fn number(&mut self, value: Scalar) -> usize {
        *self.numbers.entry(value).or_insert_with(|| {
            self.list.push(value);
            self.first + self.list.len() - 1
        })
    }
}

/// Where a node lies, from the stage after this one on.
type Kept = FxHashMap<Key, (usize, Elements)>;

impl Builder<'_> {
    pub fn assemble(mut self, mut results: Results) -> Result<(Stages, ShardedOutputs)> {
        if self.probes.is_empty() {
            self.serve_requests()?;
        } else {
            (self.stages, self.commit, results) = Default::default();
            self.readbacks.retain(|readback| matches!(readback.kind, ReadbackKind::Reach(_)));
        }
        let mut outputs = ShardedOutputs::default();
        let (mut checks, mut parts) = (Vec::new(), Vec::new());
        for (array, own) in results {
            outputs.arrays.push((array, own.len()));
            parts.extend(own);
        }
        for (elements, kinds) in self.joined_readbacks() {
            let (mut ranges, mut probes) = (Vec::new(), Vec::new());
            for kind in kinds {
                match kind {
                    ReadbackKind::Reach(probe) => probes.push(probe),
                    ReadbackKind::Index { len, unsigned, purpose } => {
                        ranges.push(IndexRange { len, unsigned, purpose })
                    }
                }
            }
            // A call with probes reads nothing else.
            if probes.is_empty() {
                let device = self.buffers[elements.buffer].1.slot;
                let touches = smallvec![Touch::read(elements, false)];
                checks
                    .push(Step { device, ..Step::new(Task::CheckIndices(ranges.into()), touches) });
            } else {
                outputs.readbacks.push(probes);
                parts.push(elements);
            }
        }
        let given = self.graph.nodes.iter();
        let first = given.filter(|node| matches!(node.source, Source::Parameter(..))).count();
        let mut constants = Constants { first, list: Vec::new(), numbers: FxHashMap::default() };
        self.stages.entry((0, 0)).or_default();
        let drafts = std::mem::take(&mut self.stages);
        let commit = self.commit.map(|commit| drafts.range(..commit).count());
        let mut stages = Vec::new();
        // For each slot, its writes with their stages.
        let mut writes = Vec::from_iter(self.call.places.clone().map(|_| Vec::new()));
        for draft in drafts.into_values() {
            for write in draft.writes {
                writes[write.place - self.call.places.start].push((stages.len(), write));
            }
            let Draft { exchanges, is_chunk, copies, held, .. } = draft;
            stages.push(ShardStage { exchanges, is_chunk, copies, held, jobs: Vec::new() });
        }
        for (place, mut writes) in self.call.places.clone().zip(writes) {
            let kept = self.keep_shared(place, &mut writes);
            for writes in writes.chunk_by(|one, next| one.0 == next.0) {
                // A graph has destinations or new results, and never both.
                if !writes.iter().all(|write| self.is_made(&write.1.to)) {
                    for (_, Write { to, .. }) in writes {
                        if self.is_made(to) {
                            self.buffers[to.buffer].1.origin = BufferOrigin::Allocated;
                        }
                    }
                }
                stages[writes[0].0].jobs.push(self.job(writes, &kept, &mut constants));
            }
        }
        let buffers = self.buffers.iter().map(|buffer| buffer.1).collect();
        let (results, constants) = (parts, constants.list);
        outputs.probes = self.probes;
        Ok((Stages { buffers, stages, commit, checks, results, constants }, outputs))
    }

    /// Joins the readbacks of each device and level, so that the host reads them at once.
    fn joined_readbacks(&mut self) -> Vec<(Elements, Vec<ReadbackKind>)> {
        let mut groups = BTreeMap::<_, (Args, Vec<ReadbackKind>)>::new();
        for readback in std::mem::take(&mut self.readbacks) {
            let group = groups.entry((readback.level, readback.place)).or_default();
            group.0.push(readback.node);
            group.1.push(readback.kind);
        }
        let joined = groups.into_iter().map(|((level, place), (nodes, kinds))| {
            // A kernel can store one readback straight in host memory, but only as a new result.
            if let [only] = &nodes[..] {
                return (self.make(level, place, only.clone()), kinds);
            }
            let all = self.buffer(place, BufferOrigin::Allocated, DType::I64, &[nodes.len()]);
            for (at, node) in nodes.into_iter().enumerate() {
                let own = all.mapped(&IndexMap::identity(all.shape()).narrow(0, at..at + 1));
                self.write((level, 0), place, node, own);
            }
            (all, kinds)
        });
        joined.collect()
    }

    /// Adds the writes of what a device keeps between stages.
    fn keep_shared(&mut self, place: usize, writes: &mut Vec<(usize, Write)>) -> Kept {
        let own = self.buffers.iter().filter(|buffer| buffer.0 == place);
        let largest = own.map(|buffer| buffer.1.bytes).max().unwrap_or(0);
        let roots = Vec::from_iter(writes.iter().map(|(stage, write)| (*stage, &write.node)));
        let chosen = self.worth_keeping(&roots, largest);
        let made = writes.iter().filter(|(_, write)| self.is_made(&write.to));
        let made: FxHashMap<_, _> =
            made.map(|(stage, write)| ((*stage, key(&write.node)), write.to.clone())).collect();
        let mut kept = Kept::default();
        for (stage, node) in chosen {
            let name = key(&node);
            let to = made.get(&(stage, name)).cloned().unwrap_or_else(|| {
                let to = self.buffer(place, BufferOrigin::Made, node.dtype, &node.shape);
                writes.push((stage, Write { place, node, to: to.clone() }));
                to
            });
            kept.insert(name, (stage, to));
        }
        writes.order_by_key(|write| write.0);
        kept
    }

    fn is_made(&self, elements: &Elements) -> bool {
        self.buffers[elements.buffer].1.origin == BufferOrigin::Made
    }

    /// The writes are one device's in one stage.
    fn job(&self, writes: &[(usize, Write)], kept: &Kept, constants: &mut Constants) -> LocalJob {
        let (stage, place) = (writes[0].0, writes[0].1.place);
        let slot = place - self.call.places.start;
        let earlier = |node: &NodeRef| kept.get(&key(node)).filter(|kept| kept.0 < stage);
        let mut order = Order::default();
        writes.iter().for_each(|write| _ = order.add(&write.1.node, |x| earlier(x).is_some()));

        let graph = Graph { tuning: self.links.tunings[slot], ..Graph::default() };
        let (parameters, arrays, results, stored) = Default::default();
        let mut job = LocalJob { slot, graph, parameters, arrays, results, stored };
        let (mut numbers, mut parameters) = (FxHashMap::default(), FxHashMap::default());
        let mut ids: Vec<NodeId> = Vec::with_capacity(order.nodes.len());
        for node in &order.nodes {
            let mut args = &node.args[..0];
            let leaf = earlier(node).map(|kept| Leaf::Memory(kept.1.clone()));
            let source = match (leaf.as_ref().or(self.leaves.get(&key(node))), &node.kind) {
                (Some(Leaf::Memory(elements)), _) => {
                    assert_eq!(
                        self.buffers[elements.buffer].0, place,
                        "a job reads its own memory"
                    );
                    Source::Input(self.input(&mut job, &mut numbers, elements))
                }
                (Some(&Leaf::Parameter(number)), _) => Source::Parameter(number, node.dtype),
                (_, &Kind::Scalar(value)) => Source::Parameter(constants.number(value), node.dtype),
                (_, Kind::Iota) => Source::Iota(node.len()),
                (_, Kind::Operation(operation)) => {
                    args = &node.args;
                    Source::Operation(operation.clone())
                }
                (_, Kind::Array(_) | Kind::Sharded(_)) => unreachable!("a program has no arrays"),
            };
            let args = args.iter().map(|arg| ids[order.position(arg)]);
            let id = match source {
                // Each job numbers its own, so that jobs which differ only in those share a plan.
                Source::Parameter(number, dtype) => {
                    *parameters.entry(number).or_insert_with(|| {
                        job.parameters.push(number);
                        job.graph.push(Source::Parameter(job.parameters.len() - 1, dtype), args)
                    })
                }
                _ => job.graph.push(source, args),
            };
            ids.push(id);
        }
        for (_, Write { node, to, .. }) in writes {
            let destination = (!self.is_made(to)).then(|| self.input(&mut job, &mut numbers, to));
            job.results.extend(destination.is_none().then_some(to.buffer));
            let ShardBuffer { slot: owner, bytes, .. } = self.buffers[to.buffer].1;
            let is_swappable = owner == slot
                && to.bytes() == bytes
                && to.layout.is_contiguous()
                && self.part_facts(to.buffer).is_some_and(|part| part.is_swappable);
            job.graph.roots.push(Root {
                node: ids[order.position(node)],
                destination,
                is_swappable,
            });
            let remote = destination.filter(|_| owner != slot).map(|to| job.graph.inputs[to].array);
            job.graph.remote.extend(remote);
            job.stored.extend((owner != slot).then_some((to.buffer, to.bytes())));
        }
        job
    }

    /// What is known of a buffer that is this process's part of one of the call's arrays.
    fn part_facts(&self, buffer: BufferId) -> Option<PartFacts> {
        let ShardBuffer { slot, origin, .. } = self.buffers[buffer].1;
        let BufferOrigin::Array(array) = origin else { return None };
        Some(self.call.parts[array * self.call.places.len() + slot])
    }

    /// Adds an input to a job's graph. `numbers` has those of the graph's arrays.
    fn input(
        &self,
        job: &mut LocalJob,
        numbers: &mut FxHashMap<BufferId, usize>,
        elements: &Elements,
    ) -> usize {
        let (mut layout, mut kind) = (elements.layout.clone(), AllocKind::Device);
        if let Some(part) = self.part_facts(elements.buffer) {
            layout.offset += (part.misalignment / elements.dtype.size()) as isize;
            kind = part.kind;
        }
        let array = *numbers.entry(elements.buffer).or_insert_with(|| {
            job.arrays.push(elements.buffer);
            job.graph.arrays.push(kind);
            job.arrays.len() - 1
        });
        job.graph.inputs.push(Input { array, dtype: elements.dtype, layout });
        job.graph.inputs.len() - 1
    }
}
