//! A search among a few terms as two reductions: the extreme, and the least index at which it stands.
//!
//! A search always has a kernel of its own. Reductions can be unrolled inside the kernel that reads them,
//! so the cheapest of four moves, or the nearest of eight centres, is found where it is used.

use smallvec::smallvec;

use super::builder::Builder;
use crate::element::{DType, Scalar};
use crate::graph::Operation;
use crate::graph::ops::{ArgReduce, Map, Reduce};
use crate::ir::{Binary, Fold, Unary};
use crate::plan::items::{Id, Items, MAX_COMPONENTS, What};

/// The search that an item is, if one thread could hold its terms.
fn short_search(items: &Items, id: Id) -> Option<ArgReduce> {
    let &Operation::ArgReduce(search) = items[id].operation()? else { return None };
    let terms = search.axes.count(&items[items[id].args[0]].shape);
    (2..=MAX_COMPONENTS).contains(&terms).then_some(search)
}

/// Whether any of the `live` items is such a search.
pub(super) fn any(items: &Items, live: &[bool]) -> bool {
    (0..live.len()).any(|id| live[id] && short_search(items, id).is_some())
}

/// The `live` items with each such search rewritten, and the new number of each.
pub(super) fn as_reductions(old: &Builder, live: &[bool]) -> (Builder, Vec<Id>) {
    let (items, mut new, mut ids) = (&old.items, old.emptied(), vec![Id::MAX; live.len()]);
    for id in (0..live.len()).filter(|&id| live[id]) {
        // A search's later result is the extreme itself.
        let is_later = matches!(items[id].operation(), Some(Operation::LaterResult(_)));
        let first = if is_later { items[id].args[0] } else { id };
        let Some(ArgReduce { extreme, axes }) = short_search(items, first) else {
            ids[id] = new.carry_over(old, id, items[id].args.iter().map(|&arg| ids[arg]).collect());
            continue;
        };
        let [x, index] = [0, 1].map(|at| ids[items[first].args[at]]);
        let reduce = |new: &mut Builder, fold, x| {
            new.apply(Operation::Reduce(Reduce { fold, axes }), smallvec![x])
        };
        let map = |new: &mut Builder, map, args: &[Id]| new.apply(Operation::Map(map), args.into());
        ids[id] = reduce(&mut new, extreme.fold(), x);
        if is_later {
            continue;
        }
        let mut is_extreme = map(&mut new, Map::Binary(Binary::Eq), &[x, ids[id]]);
        if new.items[x].dtype.is_float() {
            let is_nan = map(&mut new, Map::Unary(Unary::IsNan), &[x]);
            is_extreme = map(&mut new, Map::Binary(Binary::Or), &[is_extreme, is_nan]);
        }
        // Indices along one short axis fit 32 bits, with which a GPU has half the work.
        let is_small = matches!(&new.items[new.items.under_view(index)], own if own.what == What::Iota && own.len() <= MAX_COMPONENTS);
        let none = if is_small { Scalar::new(i32::MAX) } else { Scalar::new(i64::MAX) };
        let (index, none) = (map(&mut new, Map::Cast(none.dtype), &[index]), new.constant(none));
        let candidates = map(&mut new, Map::Select, &[is_extreme, index, none]);
        let least = reduce(&mut new, Fold::Min, candidates);
        ids[id] = map(&mut new, Map::Cast(DType::I64), &[least]);
    }
    (new, ids)
}

#[cfg(test)]
mod tests {
    use crate::ir::Tuning;
    use crate::prelude::*;

    #[test]
    fn a_short_search_is_done_where_it_is_used() {
        let device = Device::host().unwrap().tuned(|own| Tuning { memory_rate: 50, ..own });
        let columns = [[2.0, 1.0, 1.0], [0.0, f32::NAN, f32::NAN], [0.0, -0.0, 3.0], [5.0; 3]];
        let x = DeviceArray::from_fn(&device, [3, 4000], |at| columns[at[1] % 4][at[0]]).unwrap();
        let both = x.argmin(0) * 10 + x.argmax(0);
        let plan = both.explain().unwrap();
        assert!(plan.starts_with("1 step") && !plan.contains("search"), "{plan}");
        assert_eq!(both.to_vec().unwrap(), [10, 11, 2, 0].repeat(1000));
    }
}
