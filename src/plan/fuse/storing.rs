//! Asking the cost model whether to store an item, or to compute it again for each use.

use std::ops::Range;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::choice::Choice;
use super::groups::{GroupDraft, GroupKind};
use super::uses::Use;
use crate::element::DType;
use crate::graph::Operation;
use crate::graph::ops::{Effort, Map};
use crate::ir::{Binary, USUAL_PRODUCT_SIDE, Workload};
use crate::layout::{self, AxisSet};
use crate::plan::cost::{
    GATHER_BYTES, is_much_memory, is_staged, loaded_bytes, time, transforming,
};
use crate::plan::items::{Id, Items, What};

/// An item that takes more items than this to compute is never computed twice. That keeps the time
/// to plan and to compile in proportion to the graph.
const MAX_ITEMS: usize = 64;
/// A kernel that stages a product has few threads, and they all wait for each branch of a function. So a
/// division or a longer function takes this many times as long there as elsewhere.
const STAGED_FUNCTION: f64 = 48.0;

/// Code takes time to compile and to fetch, however few elements it runs for. To stand for that, this
/// many items in a kernel are charged as much as one launch.
const ITEMS_FOR_LAUNCH: f64 = 64.0;

/// What it takes to compute one element of an item, from values that are in memory.
#[derive(Default)]
struct Recipe {
    arithmetic: Workload,
    /// Whether the arithmetic has a division, a root or a longer function. Such code has branches for
    /// special values, and the compiler neither moves it out of a loop nor fits it in few registers.
    has_function: bool,
    /// How many operations and loads its code has.
    code: f64,
    loads: f64,
    /// The bytes of those loads, most of which a cache can serve.
    loaded_bytes: f64,
    /// The bytes that the loads bring in from memory, if every element is computed.
    memory_bytes: f64,
}

/// The arithmetic of one element of an item, apart from that of its arguments.
pub(super) fn arithmetic(items: &Items, id: Id) -> Workload {
    let (item, none) = (&items[id], Workload::default());
    let operand = || items[item.args[0]].dtype;
    match (item.operation(), items.effort(id)) {
        (Some(&Operation::Map(Map::Unary(op))), _) => Workload::of_unary(op, operand()),
        (Some(&Operation::Map(Map::Binary(op))), _) => {
            Workload::of_binary(op, operand(), item.dtype)
        }
        (_, Some(Effort::Fused(cost))) => none.computing(DType::F32, cost as f64),
        _ => match items.pass(id) {
            Some((axis, line)) => transforming(none, line, 1.0 / item.shape[axis] as f64),
            None => none.computing(item.dtype, items.terms(id).unwrap_or(0) as f64),
        },
    }
}

/// Whether a group's kernel is a product of matrices that stages its factors.
fn stages(items: &Items, draft: &GroupDraft) -> bool {
    draft.group.members.first().is_some_and(|&first| is_staged(items, first))
}

/// How often a kernel computes or loads an item for a use. A thread takes a patch of elements, and needs
/// an item that is the same for all of them only once. The patch lies along the last axis, or along the
/// lines of a pass, and in a reduction it can also lie along the reduced axes.
pub(super) fn evaluations(items: &Items, id: Id, used: &Use, draft: &GroupDraft) -> f64 {
    let (rank, reduced) = (draft.domain.len(), draft.group.reduced.unwrap_or(AxisSet::NONE));
    // A product of matrices computes a factor once for each tile of the axis that the factor lacks.
    if stages(items, draft) {
        let lacks =
            |&axis: &usize| !used.point.iter().any(|term| draft.atoms.may_follow(term, axis));
        let shared = (0..rank).filter(lacks).map(|axis| draft.domain[axis].min(USUAL_PRODUCT_SIDE));
        return used.count / shared.max().unwrap_or(1) as f64;
    }
    let last = draft.transforms.along.map_or(rank.saturating_sub(1), |along| along.0);
    let mut atoms = used.point.iter().flat_map(|term| &term.parts).map(|part| part.0);
    let is_shared = atoms.all(|atom| atom < rank && atom != last && !reduced.has(atom));
    // In a reduction of broadcast operands, as over all pairs of points, a thread takes a patch of
    // results too, along any axis that is long enough.
    let axes = used.plain_axes(&draft.atoms, &items[id].shape).filter(|_| !reduced.is_empty());
    let is_long =
        |axis: usize| !reduced.has(axis) && draft.domain[axis] >= 2 * items.tuning.patch as usize;
    let is_shared = is_shared
        || axes.is_some_and(|axes| (0..rank).any(|axis| !axes.has(axis) && is_long(axis)));
    let patch = f64::from(items.tuning.patch) * 4.0 / loaded_bytes(items[id].dtype);
    if is_shared { used.count / patch } else { used.count }
}

/// If a use is of a concatenation and [computes all its parts](Use::interleaves), how many those are.
fn picked_parts(items: &Items, id: Id, used: &Use, draft: &GroupDraft) -> Option<f64> {
    let Operation::Concat(concat) = items[id].operation()? else { return None };
    used.interleaves(&draft.atoms, concat.axis).then(|| items[id].args.len() as f64)
}

impl Recipe {
    /// The recipe of an item, or `None` if that has more than `MAX_ITEMS` items.
    fn of(items: &Items, choices: &[Choice], id: Id) -> Option<Self> {
        let (mut recipe, len) = (Self::default(), items[id].len() as f64);
        // For each of the caller's arrays: its number, its views' bytes, and the span of those views.
        let mut arrays = SmallVec::<[(usize, f64, Range<isize>); 4]>::new();
        // Each entry has an item, how many terms of unrolled reductions repeat it, and whether it is
        // read at other indices than its reader's, and so has to be loaded again.
        let (mut seen, mut stack) = (FxHashSet::default(), vec![(id, 1.0, false)]);
        while let Some((next, copies, is_moved)) = stack.pop() {
            let (item, is_new) = (&items[next], seen.insert(next));
            if seen.len().max(item.args.len()) > MAX_ITEMS {
                return None;
            }
            // A smaller item is broadcast. If that makes it slow, it will be stored itself.
            let weight = (item.len() as f64 / len).min(copies);
            let bytes = if is_new { weight * item.dtype.size() as f64 } else { 0.0 };
            if let What::Input(elements) = &item.what {
                let span = elements.span();
                match arrays.iter_mut().find(|array| array.0 == elements.buffer) {
                    Some((_, total, all)) => {
                        *total += bytes;
                        *all = all.start.min(span.start)..all.end.max(span.end);
                    }
                    None => arrays.push((elements.buffer, bytes, span)),
                }
            } else if next != id && choices[next].is_in_memory(items, next) {
                recipe.memory_bytes += bytes;
            } else {
                if is_new {
                    recipe.arithmetic = recipe.arithmetic + arithmetic(items, next) * weight;
                    recipe.code += if item.is_computed() { copies } else { 0.0 };
                    recipe.has_function |= matches!(items.effort(next),
                        Some(Effort::Fused(cost)) if cost >= Binary::Div.cost(DType::F32));
                    let copies = copies * items.terms(next).unwrap_or(1) as f64;
                    let moves = matches!(
                        item.operation(),
                        Some(Operation::View(_) | Operation::Extend(_) | Operation::Gather(_))
                    );
                    stack.extend(item.args.iter().map(|&arg| (arg, copies, moves)));
                }
                continue;
            }
            if is_new || is_moved {
                (recipe.loads, recipe.code) = (recipe.loads + copies, recipe.code + copies);
                recipe.loaded_bytes += copies * loaded_bytes(item.dtype);
            }
        }
        let arrays = arrays.iter().map(|(_, bytes, span)| bytes.min(span.len() as f64 / len));
        recipe.memory_bytes += arrays.sum::<f64>();
        Some(recipe)
    }

    /// The recipe of an item that is stored.
    fn load(dtype: DType) -> Self {
        let (loaded_bytes, memory_bytes) = (loaded_bytes(dtype), dtype.size() as f64);
        Self { code: 1.0, loads: 1.0, loaded_bytes, memory_bytes, ..Self::default() }
    }

    /// The work on the chip for one element. `is_indirect` says whether its index is from data.
    fn on_chip(&self, is_indirect: bool) -> Workload {
        let access_bytes = if is_indirect { self.loads * GATHER_BYTES } else { self.loaded_bytes };
        Workload { access_bytes, ..self.arithmetic }
    }

    /// What a kernel has to do for its uses of item `id`. It brings each element's
    /// operands in from memory once, however often it reads them.
    fn work<'a>(
        &self,
        draft: &GroupDraft,
        uses: impl Iterator<Item = &'a Use>,
        (items, id): (&Items, Id),
    ) -> Workload {
        let (mut work, mut count) = (Workload::default(), 0.0);
        let slowness =
            if self.has_function && stages(items, draft) { STAGED_FUNCTION } else { 1.0 };
        for used in uses {
            let times = slowness * evaluations(items, id, used, draft);
            let each = match picked_parts(items, id, used, draft) {
                // Its loads make no packs, and each has an address of its own to work out.
                Some(parts) => (Workload {
                    access_bytes: self.loads * GATHER_BYTES,
                    ..self.arithmetic * parts
                })
                .computing(DType::I32, Binary::Div.cost(DType::I32) as f64),
                None => self.on_chip(used.is_indirect),
            };
            work = work + each * times;
            // A use among the terms of an unrolled reduction has its code once for each term.
            let copies = (used.count / layout::count(&draft.domain) as f64).max(1.0);
            work.launches += copies * self.code / ITEMS_FOR_LAUNCH;
            count += used.count;
        }
        work + Workload::through_memory(count.min(items[id].len() as f64) * self.memory_bytes)
    }
}

/// Whether computing an element of an item takes at least as long as two loads of it would. A roll of
/// such an item is better done by the store, which leaves all its loads aligned.
pub(super) fn takes_two_loads(items: &Items, choices: &[Choice], id: Id) -> bool {
    let time = |recipe: Recipe| time(&recipe.on_chip(false), &items.tuning);
    Recipe::of(items, choices, id).is_none_or(|recipe| {
        recipe.loads > 1.0 || time(recipe) >= 2.0 * time(Recipe::load(DType::F32))
    })
}

/// Whether an item would better be computed once and held in a tile's shared memory than computed at each
/// of the neighbours that a kernel reads. If no tile takes it after all, the plan loses to another spelling.
fn is_faster_held(items: &Items, id: Id, recipe: &Recipe, uses: &[Use]) -> bool {
    let is_near = |used: &&Use| !used.is_indirect && used.count < 2.0 * items[id].len() as f64;
    let in_group =
        |used: &Use| uses.iter().filter(is_near).filter(|x| x.group == used.group).count();
    let count = uses.iter().map(in_group).max().unwrap_or(0) as f64;
    let time = |recipe: &Recipe| time(&recipe.on_chip(false), &items.tuning);
    (count - 1.0) * time(recipe) > (count + 1.0) * time(&Recipe::load(items[id].dtype))
}

/// Whether the kernels that use an item, and the one that would store it, take less time in all if it
/// is stored than if each use computes it.
///
/// Storing normally takes one more kernel, and each reader then loads the item. But `writer` can give
/// a reader that would compute and store the item itself, and so need not load it.
pub(super) fn is_faster_stored(
    items: &Items,
    choices: &[Choice],
    id: Id,
    uses: &[Use],
    drafts: &[GroupDraft],
    writer: impl FnOnce() -> Option<usize>,
) -> bool {
    let (item, len) = (&items[id], items[id].len() as f64);
    let is_once = uses.iter().map(|used| used.count).sum::<f64>().round() <= len;
    let is_dear = |used: &Use| {
        used.is_indirect || picked_parts(items, id, used, &drafts[used.group]).is_some()
    };
    if is_once && !uses.iter().any(is_dear) {
        return false;
    }
    let Some(recipe) = Recipe::of(items, choices, id) else { return true };
    // The compiler moves plain arithmetic on scalars out of a kernel's loops.
    if item.len() == 1 && !recipe.has_function {
        return false;
    }
    if items.holds_neighbours && is_faster_held(items, id, &recipe, uses) {
        return true;
    }
    // An item can be far larger than its operands, as the differences of all pairs of points are.
    let is_large = is_much_memory(item.bytes(), &items.tuning);
    if is_large && 2.0 * recipe.memory_bytes < item.dtype.size() as f64 {
        return false;
    }
    let (load, writer) = (Recipe::load(item.dtype), writer());
    let time = |work: Workload| time(&work, &items.tuning);
    let computing = Workload {
        launches: recipe.code / ITEMS_FOR_LAUNCH,
        ..(recipe.on_chip(false) + Workload::through_memory(recipe.memory_bytes)) * len
    };
    let writing = Workload::through_memory(item.bytes() as f64);

    let is_broadcast = uses.iter().all(|used| {
        used.count > len && used.plain_axes(&drafts[used.group].atoms, &item.shape).is_some()
    });
    let mut groups: SmallVec<[usize; 4]> = uses.iter().map(|used| used.group).collect();
    groups.sort_unstable();
    groups.dedup();
    let (mut again, mut stored) = (0.0, 0.0);
    for group in groups {
        let (draft, own) = (&drafts[group], uses.iter().filter(|used| used.group == group));
        // What the kernel does in any case can hide a part of the item's time.
        let known = match draft.kind {
            // But a function of a broadcast item can slow a whole kernel by far more than the launch
            // that is at stake, so none of its time counts as hidden.
            _ if is_broadcast && recipe.has_function => Workload::default(),
            // The kernel that feeds a library writes its value whether or not that counts as stored.
            GroupKind::Library => Workload::through_memory(
                own.clone().map(|used| used.count).sum::<f64>().min(len) * item.dtype.size() as f64,
            ),
            GroupKind::Open | GroupKind::Closed => draft.work,
        };
        again += time(known + recipe.work(draft, own.clone(), (items, id)));
        stored += time(match (writer == Some(group), draft.kind) {
            (true, GroupKind::Library) => known + computing,
            (true, _) => known + computing + writing,
            (false, _) => known + load.work(draft, own, (items, id)),
        });
    }
    if writer.is_none() {
        stored += time(computing + writing + Workload { launches: 1.0, ..Workload::default() });
    }
    stored < again
}
