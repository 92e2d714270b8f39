//! Adding items, so that equal ones are merged and views of views become one view.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use crate::element::{DType, Scalar};
use crate::graph::Operation;
use crate::graph::ops::{Concat, Map};
use crate::ir::Elements;
use crate::layout::{self, AxisSet, Dims, IndexMap};
use crate::plan::items::{Id, Ids, Item, Items, What};

/// How the transforms of a graph are done. Each route that differs is planned, and the fastest is kept.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Route {
    /// A line that a block can transform is a pass, and any other goes to the library.
    #[default]
    Usual,
    /// A transform goes to the library if a pass of it would use only a part of each sector of memory.
    Library,
    /// A line is [composed](super::compositions) if no block can transform it, or a sector of such columns.
    /// So is a long line that would leave most multiprocessors idle.
    Composed,
}

#[derive(Default)]
pub(super) struct Builder {
    pub items: Items,
    known: FxHashMap<Item, Id>,
    /// The passes that are not the last of their transform, and so are read only by the next one.
    pub inner_passes: FxHashSet<Id>,
    /// The axis of each pass, under that pass and under every item that follows it.
    pub pass_axes: FxHashMap<Id, usize>,
    /// How the transforms are done, and the other routes that would change any of them.
    pub route: Route,
    pub other_routes: Vec<Route>,
    /// For each item that is a [composed](super::compositions) line: its axis, and the matrix that it is.
    pub matrices: FxHashMap<Id, (usize, Id)>,
    /// The [starts](Items::starts) of the concatenations that have been viewed.
    starts: FxHashMap<Id, Vec<usize>>,
}

impl Builder {
    /// A builder for the same device, with no items yet.
    pub(super) fn emptied(&self) -> Self {
        Self { items: Items { tuning: self.items.tuning, ..Items::default() }, ..Self::default() }
    }

    /// Adds an item of another builder, with new arguments that have the values of its old ones.
    pub(super) fn carry_over(&mut self, old: &Self, id: Id, args: Ids) -> Id {
        if let Some(map) = old.items[id].as_view() {
            return self.view(args[0], map);
        }
        let new = self.add(Item { args, ..old.items[id].clone() });
        if old.items.library_transforms.contains(&id) {
            self.items.library_transforms.insert(new);
        }
        new
    }

    /// Adds an item, or gives an equal one that is already there.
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

    /// If a new item is a pass, or follows one, records that pass's axis for it.
    fn note_pass(&mut self, id: Id) {
        let (items, item) = (&self.items, &self.items[id]);
        let followed = item.args.iter().filter(|&&arg| items.follows(id, arg));
        let inherited = followed.filter_map(|arg| self.pass_axes.get(arg)).next_back().copied();
        if let Some(axis) = items.pass(id).map(|pass| pass.0).or(inherited) {
            self.pass_axes.insert(id, axis);
        }
    }

    pub(super) fn leaf(&mut self, what: What, dtype: DType, shape: &[usize]) -> Id {
        self.add(Item { what, dtype, shape: layout::copied(shape), args: Ids::new() })
    }

    pub(super) fn constant(&mut self, value: Scalar) -> Id {
        self.leaf(What::Constant(value), value.dtype, &[])
    }

    pub(super) fn input(&mut self, elements: Elements) -> Id {
        let (dtype, shape) = (elements.dtype, layout::copied(elements.shape()));
        self.leaf(What::Input(elements), dtype, &shape)
    }

    /// A copy of an item. It is never merged with an equal one, so it can have an outlet to itself.
    pub(super) fn copy(&mut self, id: Id) -> Id {
        let Item { dtype, ref shape, .. } = self.items[id];
        let what = What::Operation(Operation::Map(Map::Cast(dtype)));
        self.items.list.push(Item { what, dtype, shape: shape.clone(), args: smallvec![id] });
        self.items.list.len() - 1
    }

    pub(super) fn view(&mut self, id: Id, map: &IndexMap) -> Id {
        let (mut map, mut source) = (map.then(&IndexMap::identity(&self.items[id].shape)), id);
        loop {
            let item = &self.items[source];
            if let What::Input(elements) = &item.what {
                return self.input(elements.mapped(&map));
            } else if let Some(inner) = item.as_view() {
                (map, source) = (map.then(inner), item.args[0]);
            } else if let Some(part) = self.only_part(source, &mut map) {
                source = part;
            } else {
                break;
            }
        }
        if map.shape == self.items[source].shape && map.only_reshapes(&map.shape) {
            return source;
        }
        let (dtype, shape) = (self.items[id].dtype, map.shape.clone());
        let what = What::Operation(Operation::View(Arc::new(map)));
        self.add(Item { what, dtype, shape, args: smallvec![source] })
    }

    /// If a view reaches only one part of a concatenation, gives that part and makes the map refer to it.
    fn only_part(&mut self, id: Id, map: &mut IndexMap) -> Option<Id> {
        let (items, item) = (&self.items, &self.items[id]);
        let &Operation::Concat(Concat { axis }) = item.operation()? else { return None };
        let starts = self.starts.entry(id).or_insert_with(|| items.starts(id, axis));
        let reach = Some(map.reach(axis)).filter(|_| layout::count(&map.shape) > 0)?;
        let part = starts.partition_point(|&start| start as isize <= reach.start) - 1;
        (reach.end <= starts[part + 1] as isize).then(|| {
            map.origin[axis] -= starts[part] as isize;
            item.args[part]
        })
    }

    pub(super) fn broadcast(&mut self, id: Id, shape: &[usize]) -> Id {
        let map = IndexMap::broadcast(&self.items[id].shape, shape);
        self.view(id, &map.expect("the item was narrowed from this shape"))
    }

    /// The view of an item that has only index 0 of some axes.
    pub(super) fn narrowed(&mut self, id: Id, axes: AxisSet) -> Id {
        let map = IndexMap::identity(&self.items[id].shape);
        self.view(id, &axes.iter().fold(map, |map, axis| map.narrow(axis, 0..1)))
    }

    pub(super) fn filled(&mut self, value: Scalar, dtype: DType, shape: &[usize]) -> Id {
        let value = self.constant(value);
        let value = self.apply(Operation::Map(Map::Cast(dtype)), smallvec![value]);
        self.broadcast(value, shape)
    }

    /// Adds an operation as it is. If all its arguments are broadcast along some of its batch axes, it
    /// is done for index 0 of those, and its result is broadcast.
    pub(super) fn apply(&mut self, operation: Operation, mut args: Ids) -> Id {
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
}
