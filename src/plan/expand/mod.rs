//! The first pass: from a graph to items, by rewrites that always pay.
//!
//! - Work on values that only repeat along an axis is done once, and its result is broadcast. So
//!   nothing is ever stored at a broadcast size: `(w.broadcast(big) * 2.0).fft(-1)` transforms `w`.
//! - Indices become positions, which are items that can be shared and checked.
//! - Work on no elements goes, and nested concatenations become one.
//! - A transform becomes a pass for each axis, which `transforms` sees to.
//! - Each root gets an item of its own, which is computed into its destination.

mod parts;
mod solves;
mod transforms;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::items::{Id, Ids, Item, Items, Outlet, What};
use crate::element::{DType, Scalar};
use crate::graph::ops::{Concat, Knowledge, Map, Reduce};
use crate::graph::{Graph, Input, NodeId, Operation, Source};
use crate::id::AllocKind;
use crate::ir::{Elements, Fold, Indexing, MatrixRoutine, Routine};
use crate::layout::{self, AxisSet, Dims, IndexMap, Layout};

#[derive(Default)]
struct Builder {
    items: Items,
    known: FxHashMap<Item, Id>,
    /// The passes that are not the last of their transform, which only the next one reads.
    inner_passes: FxHashSet<Id>,
    /// For passes, and the items that follow one, the pass's axis.
    pass_axes: FxHashMap<Id, usize>,
}

/// The roots that are `indirect` are computed into temporaries, and copied from there.
pub(super) fn expand(graph: &Graph, indirect: &[bool]) -> Items {
    let mut builder = Builder::default();
    builder.items.tuning = graph.tuning;
    let mut readers = vec![0_u32; graph.nodes.len()];
    graph.roots.iter().for_each(|root| readers[root.node as usize] += 1);
    graph.args.iter().for_each(|&arg| readers[arg as usize] += 1);
    let nested = nested_concats(graph, &readers);
    let mut ids: Vec<Id> = Vec::with_capacity(graph.nodes.len());
    let mut is_only_root = vec![false; graph.nodes.len()];
    for root in graph.roots.iter().map(|root| root.node as usize) {
        is_only_root[root] = readers[root] == 1;
    }
    for (number, (node, &is_nested)) in graph.nodes.iter().zip(&nested).enumerate() {
        let id = match &node.source {
            Source::Input(input) => builder.input(elements(&graph.inputs[*input])),
            &Source::Parameter(number, dtype) => builder.leaf(What::Parameter(number), dtype, &[]),
            &Source::Iota(len) => builder.leaf(What::Iota, DType::I64, &[len]),
            Source::Operation(_) if is_nested => Id::MAX,
            Source::Operation(Operation::View(map))
                if readers[graph.args_of(node)[0] as usize] == 1 =>
            {
                builder.only_view(ids[graph.args_of(node)[0] as usize], map)
            }
            Source::Operation(Operation::Fft(transform)) if is_only_root[number] => {
                builder.root_transform(transform, ids[graph.args_of(node)[0] as usize])
            }
            Source::Operation(operation) => {
                let mut args = Ids::new();
                let mut stack: Vec<NodeId> = graph.args_of(node).iter().rev().copied().collect();
                while let Some(arg) = stack.pop().map(|arg| arg as usize) {
                    match nested[arg] {
                        true => stack.extend(graph.args_of(&graph.nodes[arg]).iter().rev()),
                        false => args.push(ids[arg]),
                    }
                }
                builder.operation(operation, args)
            }
        };
        ids.push(id);
    }

    let mut claimed = FxHashSet::default();
    let parts = builder.parts_of_passes(graph, &ids, indirect);
    for ((root, &indirect), part) in graph.roots.iter().zip(indirect).zip(parts) {
        let destination = root.destination.map(|input| elements(&graph.inputs[input]));
        let pinned =
            destination.as_ref().is_some_and(|to| graph.arrays[to.buffer] == AllocKind::HostPinned);
        let id = ids[root.node as usize];
        let Item { dtype, shape, what, .. } = builder.items[id].clone();
        let unchanged =
            matches!((&what, &destination), (What::Input(x), Some(to)) if x.is_same(to));
        let (whole, part) = part.unzip();
        let item = (layout::count(&shape) > 0 && !unchanged).then(|| {
            if let Some(whole) = whole {
                return whole;
            }
            let layout = destination
                .as_ref()
                .map_or_else(|| Layout::contiguous(&shape), |to| to.layout.clone());
            let core = builder.under_reshapes(id, &layout);
            // Passes over pinned memory are slow, so it gets only the last, unless that is all.
            let adds = matches!(builder.items[core].operation(), Some(Operation::AddAt(_)));
            if indirect {
                let held =
                    if builder.items[core].is_computed() { core } else { builder.copy(core) };
                builder.copy(held)
            } else if builder.items[core].is_computed() && (!pinned || adds) && claimed.insert(core)
            {
                core
            } else {
                builder.copy(id)
            }
        });
        builder.items.outlets.push(Outlet {
            item,
            part,
            destination,
            dtype,
            shape,
            last: indirect,
        });
    }
    // What a last copy reads must be in a temporary, and not in another root's destination.
    let held: Vec<_> = builder
        .items
        .outlets
        .iter()
        .filter(|outlet| outlet.last)
        .filter_map(|outlet| outlet.item)
        .collect();
    for at in 0..graph.roots.len() {
        if let Some(id) = builder.items.outlets[at].item
            && held.iter().any(|&copy| builder.items[copy].args[0] == id)
        {
            builder.items.outlets[at].item = Some(builder.copy(id));
        }
    }
    // Nor should anything have to read a value back from a peer.
    let readers = if graph.remote.is_empty() { Vec::new() } else { builder.items.readers() };
    for at in 0..graph.roots.len() {
        if let Outlet { item: Some(id), part: None, destination: Some(ref to), .. } =
            builder.items.outlets[at]
            && graph.remote.contains(&to.buffer)
            && readers[id] > 1
        {
            builder.items.outlets[at].item = Some(builder.copy(id));
        }
    }
    Items { arrays: graph.arrays.len(), ..builder.items }
}

fn elements(input: &Input) -> Elements {
    Elements { buffer: input.array, dtype: input.dtype, layout: input.layout.clone() }
}

/// Whether each node is a concatenation that only another along the same axis reads.
fn nested_concats(graph: &Graph, readers: &[u32]) -> Vec<bool> {
    let mut nested = vec![false; graph.nodes.len()];
    for node in &graph.nodes {
        if let Source::Operation(Operation::Concat(_)) = node.source {
            for arg in graph.args_of(node).iter().map(|&arg| arg as usize) {
                nested[arg] = readers[arg] == 1 && graph.nodes[arg].source == node.source;
            }
        }
    }
    nested
}

impl Builder {
    fn add(&mut self, mut item: Item) -> Id {
        if item.len() == 0 {
            (item.what, item.args) = (What::Constant(Scalar::zero(item.dtype)), Ids::new());
        }
        let list = &mut self.items.list;
        let count = list.len();
        let id = *self.known.entry(item).or_insert_with_key(|item| {
            if item.is_checked() {
                self.items.checks.push(list.len());
            }
            list.push(item.clone());
            count
        });
        if id == count {
            self.note_pass(id);
        }
        id
    }

    fn leaf(&mut self, what: What, dtype: DType, shape: &[usize]) -> Id {
        self.add(Item { what, dtype, shape: layout::copied(shape), args: Ids::new() })
    }

    fn input(&mut self, elements: Elements) -> Id {
        let (dtype, shape) = (elements.dtype, layout::copied(elements.shape()));
        self.leaf(What::Input(elements), dtype, &shape)
    }

    /// A copy that is not merged with any other.
    fn copy(&mut self, id: Id) -> Id {
        let Item { dtype, ref shape, .. } = self.items[id];
        let what = What::Operation(Operation::Map(Map::Cast(dtype)));
        self.items.list.push(Item { what, dtype, shape: shape.clone(), args: smallvec![id] });
        self.items.list.len() - 1
    }

    fn view(&mut self, id: Id, map: &IndexMap) -> Id {
        let item = &self.items[id];
        if let What::Input(elements) = &item.what {
            return self.input(elements.mapped(map));
        }
        let (map, source) = match item.as_view() {
            Some(inner) => (map.then(inner), item.args[0]),
            None => (map.then(&IndexMap::identity(&item.shape)), id),
        };
        if map.shape == self.items[source].shape && map.only_reshapes(&map.shape) {
            return source;
        }
        let (dtype, shape) = (item.dtype, map.shape.clone());
        let what = What::Operation(Operation::View(Arc::new(map)));
        self.add(Item { what, dtype, shape, args: smallvec![source] })
    }

    fn broadcast(&mut self, id: Id, shape: &[usize]) -> Id {
        let map = IndexMap::broadcast(&self.items[id].shape, shape);
        self.view(id, &map.expect("the item was narrowed from this shape"))
    }

    /// The first slice along some axes.
    fn narrowed(&mut self, id: Id, axes: AxisSet) -> Id {
        let map = IndexMap::identity(&self.items[id].shape);
        self.view(id, &axes.iter().fold(map, |map, axis| map.narrow(axis, 0..1)))
    }

    fn filled(&mut self, value: Scalar, dtype: DType, shape: &[usize]) -> Id {
        let value = self.leaf(What::Constant(value), value.dtype, &[]);
        let value = self.apply(Operation::Map(Map::Cast(dtype)), smallvec![value]);
        self.broadcast(value, shape)
    }

    fn operation(&mut self, operation: &Operation, mut args: Ids) -> Id {
        let (dtype, shape) = operation.family().result(&self.items.signatures(&args), 0);
        let from_nothing = self.items[args[0]].len() == 0;
        if layout::count(&shape) == 0 && !matches!(operation, Operation::AddAt(_)) {
            return self.leaf(What::Constant(Scalar::zero(dtype)), dtype, &shape);
        }
        match operation {
            Operation::View(map) => return self.view(args[0], map),
            Operation::Concat(Concat { .. }) => {
                args.retain(|part| self.items[*part].len() > 0);
                if let [part] = args[..] {
                    return part;
                }
            }
            Operation::Gather(gather) => self.positions(&mut args, gather.0, Indexing::Gather),
            Operation::AddAt(add_at) => {
                let values = args.remove(args.len() - 1);
                self.positions(&mut args, add_at.0, Indexing::Scatter);
                if self.items[values].len() == 0 {
                    return args[0];
                }
                args.push(values);
            }
            Operation::Reduce(Reduce { fold, axes }) => match fold.of_nothing() {
                Some(value) if from_nothing => return self.filled(value, dtype, &shape),
                _ if axes.count(&self.items[args[0]].shape) == 1 => return args[0],
                _ => {}
            },
            Operation::Fft(transform) => return self.transform(transform, args[0]),
            Operation::Matmul(_) if from_nothing => {
                return self.filled(Scalar::zero(dtype), dtype, &shape);
            }
            Operation::Matmul(_) => return self.matmul(operation, [args[0], args[1]], &shape),
            Operation::Routine(routine) if **routine == Routine::Matrix(MatrixRoutine::Solve) => {
                return self.solve(operation, args);
            }
            Operation::Map(_)
            | Operation::Reshape(_)
            | Operation::Extend(_)
            | Operation::ArgReduce(_)
            | Operation::Cumsum(_)
            | Operation::Routine(_)
            | Operation::LaterResult(_) => {}
        }
        let args = self.line_totals(operation, args);
        self.apply(operation.clone(), args)
    }

    /// Replaces the indices after a source by their positions.
    fn positions(&mut self, args: &mut Ids, knowledge: Knowledge, purpose: Indexing) {
        for axis in 0..args.len() - 1 {
            let (len, known) = (self.items[args[0]].shape[axis], knowledge.along(axis));
            let position = Operation::Map(Map::Position { len, known, purpose });
            args[axis + 1] = self.apply(position, smallvec![args[axis + 1]]);
        }
    }

    /// A product whose matrices repeat no row and no column.
    fn matmul(&mut self, operation: &Operation, mut args: [Id; 2], shape: &[usize]) -> Id {
        let (rows, columns) = (shape.len() - 2, shape.len() - 1);
        for (side, free, depth) in [(0, rows, columns), (1, columns, rows)] {
            let repeats = self.items[args[side]].repeats();
            args[side] =
                self.narrowed(args[side], repeats.and([free, depth].into_iter().collect()));
            if repeats.has(depth) {
                // Every term has the same factor from this side.
                let sum = Reduce { fold: Fold::Sum, axes: [free].into_iter().collect() };
                args[1 - side] = self.apply(Operation::Reduce(sum), smallvec![args[1 - side]]);
            }
        }
        let product = self.apply(operation.clone(), Ids::from_buf(args));
        self.broadcast(product, shape)
    }

    /// An operation, on one slice of each batch axis along which all its arguments repeat.
    fn apply(&mut self, operation: Operation, mut args: Ids) -> Id {
        let signatures = self.items.signatures(&args);
        let (dtype, shape) = operation.family().result(&signatures, 0);
        let batch = operation.family().batch_axes(&signatures);
        drop(signatures);
        // An argument's axis `axis` is the result's axis `axis + added`.
        let added = |item: &Item| shape.len().saturating_sub(item.shape.len());
        let is_repeated = |axis: usize| {
            args.iter().map(|&arg| &self.items[arg]).all(|arg| {
                axis.checked_sub(added(arg))
                    .is_none_or(|own| arg.shape[own] == 1 || arg.repeats().has(own))
            })
        };
        let repeated: AxisSet =
            batch.iter().filter(|&axis| shape[axis] > 1 && is_repeated(axis)).collect();
        if repeated.is_empty() || layout::count(&shape) == 0 {
            return self.add(Item { what: What::Operation(operation), dtype, shape, args });
        }
        for arg in &mut args {
            let item = &self.items[*arg];
            let own = AxisSet::of(item.shape.len(), |axis| repeated.has(axis + added(item)));
            *arg = self.narrowed(*arg, own);
        }
        let narrow: Dims = repeated.collapse(&shape);
        let slice = self.add(Item { what: What::Operation(operation), dtype, shape: narrow, args });
        self.broadcast(slice, &shape)
    }

    /// The item under the reshapes on top of `id`, as far as `layout` can be reshaped to match.
    fn under_reshapes(&self, mut id: Id, layout: &Layout) -> Id {
        loop {
            let item = &self.items[id];
            let Some(source) = item.args.first().map(|&arg| &self.items[arg]) else { return id };
            let reshapes = matches!(item.operation(), Some(Operation::Reshape(_)))
                || item.as_view().is_some_and(|map| map.only_reshapes(&source.shape));
            if !reshapes || layout.reshaped(&source.shape).is_none() {
                return id;
            }
            id = item.args[0];
        }
    }
}
