//! Summing exponentials in the same pass that finds the maximum by which they are shifted.
//!
//! In a softmax, `sum(exp(x - max(x)))` has to wait for the maximum, so `x` is read twice. But
//! [`Fold::SumExp`] needs no shift in advance. It gives a `top` of its own, and `sum(exp(x - top))`.
//! That sum times `exp(top - max(x))` is the one that was asked for (Milakov and Gimelshein, 2018).

use smallvec::smallvec;

use super::builder::Builder;
use crate::element::{Class, Scalar};
use crate::graph::Operation;
use crate::graph::ops::{Map, Reduce};
use crate::ir::{Binary, Fold, Unary};
use crate::layout::AxisSet;
use crate::plan::items::{Id, Items};

/// How many items deep in a shift its reduction is looked for.
const MAX_DEPTH: usize = 6;

/// If an item is `sum(exp(x - shift))` and the shift comes from a reduction over the same axes, this gives
/// `x`, the shift and those axes.
fn shifted_sum(items: &Items, id: Id) -> Option<(Id, Id, AxisSet)> {
    let &Operation::Reduce(Reduce { fold: Fold::Sum, axes }) = items[id].operation()? else {
        return None;
    };
    let args_of = |id: Id, map: Map| {
        (items[id].operation() == Some(&Operation::Map(map))).then(|| &items[id].args[..])
    };
    let difference = args_of(items[id].args[0], Map::Unary(Unary::Exp))?[0];
    let &[x, shift] = args_of(difference, Map::Binary(Binary::Sub))? else { return None };
    let (terms, shifts) = (&items[difference], &items[shift]);
    let is_one_shift = shifts.shape.len() <= terms.shape.len()
        && axes
            .iter()
            .filter_map(|axis| (axis + shifts.shape.len()).checked_sub(terms.shape.len()))
            .all(|axis| shifts.shape[axis] == 1);
    (terms.dtype.class() == Class::Real && items[x].shape == terms.shape && is_one_shift)
        .then_some((x, shift, axes))
        .filter(|_| is_reduced(items, shift, (&terms.shape, axes), MAX_DEPTH))
}

/// Whether an item is made from a reduction over some axes of a shape.
fn is_reduced(items: &Items, id: Id, of: (&[usize], AxisSet), depth: usize) -> bool {
    match items[id].operation() {
        Some(Operation::Reduce(reduce)) => (&items[items[id].args[0]].shape[..], reduce.axes) == of,
        Some(Operation::Map(_) | Operation::View(_) | Operation::Reshape(_)) if depth > 0 => {
            items[id].args.iter().any(|&arg| is_reduced(items, arg, of, depth - 1))
        }
        _ => false,
    }
}

/// Whether any of the `live` items is such a sum.
pub(super) fn any(items: &Items, live: &[bool]) -> bool {
    (0..live.len()).any(|id| live[id] && shifted_sum(items, id).is_some())
}

/// The `live` items with each such sum rewritten, and the new number of each.
pub(super) fn rescaled(old: &Builder, live: &[bool]) -> (Builder, Vec<Id>) {
    let (mut new, mut ids) = (old.emptied(), vec![Id::MAX; live.len()]);
    for id in (0..live.len()).filter(|&id| live[id]) {
        let Some((x, shift, axes)) = shifted_sum(&old.items, id) else {
            ids[id] =
                new.carry_over(old, id, old.items[id].args.iter().map(|&arg| ids[arg]).collect());
            continue;
        };
        let unary =
            |new: &mut Builder, op, x| new.apply(Operation::Map(Map::Unary(op)), smallvec![x]);
        let binary = |new: &mut Builder, op, x, y| {
            new.apply(Operation::Map(Map::Binary(op)), smallvec![x, y])
        };
        let one = new.constant(Scalar::one(old.items[id].dtype));
        let terms = binary(&mut new, Binary::Complex, ids[x], one);
        let total =
            new.apply(Operation::Reduce(Reduce { fold: Fold::SumExp, axes }), smallvec![terms]);
        let [top, sum] = [Unary::Re, Unary::Im].map(|part| unary(&mut new, part, total));
        let excess = binary(&mut new, Binary::Sub, top, ids[shift]);
        let factor = unary(&mut new, Unary::Exp, excess);
        ids[id] = binary(&mut new, Binary::Mul, sum, factor);
    }
    (new, ids)
}

#[cfg(test)]
mod tests {
    use crate::ir::Tuning;
    use crate::plan::tests::passes::{array, plan_for};
    use crate::prelude::*;

    #[test]
    fn a_softmax_reads_its_input_at_most_twice_along_any_axis() {
        let reads = |x: Expr<f32>| {
            let steps = plan_for(&[&x], Tuning::h100()).steps;
            steps.iter().filter(|step| step.estimate.workload.memory_bytes > 1e7).count()
        };
        for (shape, axis, most) in [
            ([1, 4096, 4096], 2, 1),
            ([1, 4, 1 << 22], 2, 2),
            ([1, 4096, 4096], 1, 2),
            ([16, 256, 4096], 1, 1),
            ([700, 128, 128], 0, 1),
        ] {
            assert!(reads(array(&shape).softmax(axis)) <= most, "{shape:?} along {axis}");
            assert_eq!(reads(array(&shape).logsumexp(axis)), 1, "{shape:?} along {axis}");
        }
    }

    /// Rows that rise, fall and have special values, against sums in `f64`.
    fn check(device: &Device, len: usize) {
        let element = |row: usize, at: usize| match (row, at as f32 / len as f32) {
            (0, part) => 60.0 * part,
            (1, part) => 1e4 - 200.0 * part,
            (2, _) => f32::NEG_INFINITY,
            (3..6, _) if at == len / 3 => [f32::INFINITY, f32::NAN, -3.0][row - 3],
            (5, _) => f32::NEG_INFINITY,
            (_, part) => 9.0 * (1e3 * part).sin(),
        };
        let values = Vec::from_iter((0..7 * len).map(|at| element(at / len, at % len)));
        let rows = DeviceArray::from_slice(device, [7, len], &values).unwrap();
        for (x, axis) in [(rows.view(), 1), (rows.t().eval().unwrap().into(), 0)] {
            let total = (&x - x.max(Keep(axis))).exp().sum(axis);
            assert!(total.explain().unwrap().contains("sum_exp"), "{}", total.explain().unwrap());
            let found = [total, x.logsumexp(axis)].map(|x| x.to_vec().unwrap());
            for (row, values) in values.chunks(len).enumerate() {
                let top = f64::from(values.iter().copied().fold(f32::NEG_INFINITY, f32::max));
                let total: f64 = values.iter().map(|&x| (f64::from(x) - top).exp()).sum();
                let log = if top.is_infinite() { top } else { total.ln() + top };
                for (found, expected) in [(found[0][row], total), (found[1][row], log)] {
                    let found = f64::from(found);
                    let is_same = found == expected || (found.is_nan() && expected.is_nan());
                    let is_near = (found - expected).abs() <= 5e-7 * expected.abs();
                    assert!(is_same || is_near, "row {row}, axis {axis}: {found} for {expected}");
                }
            }
        }
    }

    #[test]
    fn sums_of_exponentials_keep_their_digits_and_special_values() {
        check(
            &Device::host().unwrap().tuned(|own| Tuning {
                memory_rate: 100,
                cache_bytes: 1024,
                ..own
            }),
            5001,
        );
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn sums_of_exponentials_do_so_on_a_gpu() {
        check(&Devices::open("cuda:0").unwrap()[0], 1_500_001);
    }
}
