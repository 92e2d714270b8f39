//! The first phase: from a graph to items, by rewrites that always pay.
//!
//! - Work on values that only repeat along an axis is done once, and its result is broadcast. So
//!   nothing is ever stored at a broadcast size: `(w.broadcast(big) * 2.0).fft(-1)` transforms `w`.
//! - Indices become positions, which are items that can be shared and checked.
//! - Work on no elements goes, and nested concatenations become one.
//! - A sum of products goes to the library or stays a product and a sum, whichever is faster.
//! - A transform becomes a pass for each axis.
//! - A view of one part of a concatenation becomes a view of that part.
//! - Each root gets an item of its own, which is computed into its destination. One that pads and
//!   slices only shift becomes a roll.
//!
//! Other rewrites pay only sometimes, so a [`Spelling`] says where to make them: short axes are split into
//! components, a sum of exponentials no longer waits for their maximum, wide filters become loops, the
//! work around a recurrence joins its step, and transforms take another [`Route`].

mod builder;
mod components;
mod compositions;
mod contractions;
mod exponentials;
mod operations;
mod outlets;
mod parts;
mod searches;
mod shifts;
mod short_axes;
mod solves;
mod step;
mod transforms;
mod walks;

use builder::{Builder, Route};
use components::Splitter;
use outlets::elements;
use short_axes::SplitAxes;
use walks::Walks;

use super::items::{Id, Ids, Item, Items, What};
use crate::element::DType;
use crate::graph::{Graph, NodeId, Operation, Source};
use crate::ir::MAX_VALUES;
use crate::layout;

/// One way to write a graph. The default is the way in which the caller wrote it.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Spelling {
    /// The axes that are split into components. The list is empty if there are none.
    split: SplitAxes,
    /// Whether sums of shifted [`exponentials`] find a shift of their own.
    rescales: bool,
    /// As [`Items::loops_windows`].
    loops_windows: bool,
    /// As [`Items::holds_neighbours`].
    holds_neighbours: bool,
    /// Whether the work around recurrences and running sums joins their [`walks`].
    joins_walks: bool,
    /// Whether short [`searches`] become reductions.
    unrolls_searches: bool,
    /// Whether generated kernels compute the thin [`contractions`] that the library alone does faster.
    generates: bool,
    route: Route,
}

impl Spelling {
    /// The spelling that has the rewrites of both.
    pub fn and(&self, other: &Self) -> Self {
        let mut split =
            if self.split.is_empty() { other.split.clone() } else { self.split.clone() };
        split.iter_mut().zip(&other.split).for_each(|(own, &other)| *own = own.or(other));
        let loops_windows = self.loops_windows || other.loops_windows;
        let holds_neighbours = self.holds_neighbours || other.holds_neighbours;
        let unrolls_searches = self.unrolls_searches || other.unrolls_searches;
        let joins_walks = self.joins_walks || other.joins_walks;
        let (rescales, generates) =
            (self.rescales || other.rescales, self.generates || other.generates);
        let route = if other.route == Route::Usual { self.route } else { other.route };
        // The split axes are those of the items of the usual route.
        if route != Route::Usual {
            split.clear();
        }
        Self {
            split,
            unrolls_searches,
            rescales,
            loops_windows,
            holds_neighbours,
            joins_walks,
            generates,
            route,
        }
    }
}

/// The other spellings of a graph that may be faster.
pub(super) fn offers(graph: &Graph) -> Vec<Spelling> {
    let (builder, ids) = as_written(graph, Route::Usual);
    let (items, none) = (&builder.items, Spelling::default);
    let live = live(graph, items, &ids);
    let splits =
        short_axes::offers(items, &live).into_iter().map(|split| Spelling { split, ..none() });
    let rescales = exponentials::any(items, &live).then(|| Spelling { rescales: true, ..none() });
    // A sum with more terms than a kernel has values is a loop in any spelling.
    let can_unroll = |id: Id| items.terms(id).is_some_and(|terms| terms < MAX_VALUES);
    let loops_windows = graph.tuning.gains_by_tiles()
        && (0..live.len()).any(|id| live[id] && can_unroll(id) && items.is_wide_filter(id));
    let holds_neighbours = graph.tuning.gains_by_tiles() && items.has_neighbours(&live);
    let joins_walks = Walks::find(items, roots(graph, &ids)).any(items);
    let generates = (0..live.len()).any(|id| live[id] && contractions::thin(items, id).is_some());
    generates
        .then(|| Spelling { generates, ..none() })
        .into_iter()
        .chain(splits)
        .chain(rescales)
        .chain(searches::any(items, &live).then(|| Spelling { unrolls_searches: true, ..none() }))
        .chain(joins_walks.then(|| Spelling { joins_walks, ..none() }))
        .chain(loops_windows.then(|| Spelling { loops_windows, ..none() }))
        .chain(holds_neighbours.then(|| Spelling { holds_neighbours, ..none() }))
        .chain(builder.other_routes.iter().map(|&route| Spelling { route, ..none() }))
        .collect()
}

/// Makes the items of a graph. The roots that are `indirect` are computed into temporaries, and copied
/// to their destinations from there.
pub(super) fn expand(graph: &Graph, spelling: &Spelling, indirect: &[bool]) -> Items {
    let (mut builder, mut ids) = as_written(graph, spelling.route);
    if !spelling.split.is_empty() && short_axes::fits(&builder.items, &spelling.split) {
        let live = live(graph, &builder.items, &ids);
        let mut splitter = Splitter::new(&builder, &live, &spelling.split);
        // From here on only the roots matter, and the nodes that they are views of.
        let mut new = vec![Id::MAX; ids.len()];
        for root in graph.roots.iter().map(|root| root.node as usize) {
            let under = graph.args_of(&graph.nodes[root]).first().map(|&arg| arg as usize);
            let under = under.filter(|&arg| builder.pass_axes.contains_key(&ids[arg]));
            for node in under.into_iter().filter(|&node| live[ids[node]]).chain([root]) {
                new[node] = splitter.whole(ids[node]);
            }
        }
        (builder, ids) = (splitter.new, new);
    }
    let renumbered = |(new, moved): (Builder, Vec<Id>), ids: &[Id]| {
        (new, Vec::from_iter(ids.iter().map(|&id| moved.get(id).copied().unwrap_or(Id::MAX))))
    };
    if spelling.generates {
        (builder, ids) =
            renumbered(contractions::generated(&builder, &live(graph, &builder.items, &ids)), &ids);
    }
    if spelling.rescales {
        (builder, ids) =
            renumbered(exponentials::rescaled(&builder, &live(graph, &builder.items, &ids)), &ids);
    }
    if spelling.unrolls_searches {
        let live = live(graph, &builder.items, &ids);
        (builder, ids) = renumbered(searches::as_reductions(&builder, &live), &ids);
    }
    if spelling.joins_walks {
        (builder, ids) =
            renumbered(Walks::find(&builder.items, roots(graph, &ids)).joined(&builder), &ids);
    }

    builder.add_outlets(graph, &ids, indirect);
    let span = |item: &Item| match &item.what {
        What::Input(elements) => item.bytes().max(elements.span().len()),
        _ => item.bytes(),
    };
    let slack = layout::MAX_SIZE / builder.items.list.iter().map(span).fold(1, usize::max);
    Items {
        arrays: graph.arrays.len(),
        slack,
        loops_windows: spelling.loops_windows,
        holds_neighbours: spelling.holds_neighbours,
        ..builder.items
    }
}

/// Whether each item is needed by a root or a check. `ids` has the item of each node.
fn live(graph: &Graph, items: &Items, ids: &[Id]) -> Vec<bool> {
    items.readers_from(roots(graph, ids)).into_iter().map(|readers| readers > 0).collect()
}

fn roots(graph: &Graph, ids: &[Id]) -> impl Iterator<Item = Id> + Clone {
    graph.roots.iter().map(|root| ids[root.node as usize])
}

/// The items of a graph's nodes, and which item each node has become.
fn as_written(graph: &Graph, route: Route) -> (Builder, Vec<Id>) {
    let mut builder = Builder::default();
    (builder.items.tuning, builder.route) = (graph.tuning, route);
    let mut readers = vec![0_u32; graph.nodes.len()];
    graph.roots.iter().for_each(|root| readers[root.node as usize] += 1);
    graph.args.iter().for_each(|&arg| readers[arg as usize] += 1);
    let nested = nested_concats(graph, &readers);
    let mut ids: Vec<Id> = Vec::with_capacity(graph.nodes.len());
    for (node, &is_nested) in graph.nodes.iter().zip(&nested) {
        let id = match &node.source {
            Source::Input(input) => builder.input(elements(&graph.inputs[*input])),
            &Source::Parameter(number, dtype) => builder.leaf(What::Parameter(number), dtype, &[]),
            &Source::Iota(len) => builder.leaf(What::Iota, DType::I64, &[len]),
            Source::Operation(_) if is_nested => Id::MAX,
            Source::Operation(operation) => {
                let mut args = Ids::new();
                let mut stack: Vec<NodeId> = graph.args_of(node).iter().rev().copied().collect();
                while let Some(arg) = stack.pop().map(|arg| arg as usize) {
                    match nested[arg] {
                        true => stack.extend(graph.args_of(&graph.nodes[arg]).iter().rev()),
                        false => args.push(ids[arg]),
                    }
                }
                let rewritten = match operation {
                    Operation::View(map) if readers[graph.args_of(node)[0] as usize] == 1 => {
                        builder.view_of_pass(args[0], map)
                    }
                    _ => None,
                };
                rewritten.unwrap_or_else(|| builder.operation(operation, args))
            }
        };
        ids.push(id);
    }
    (builder, ids)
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
