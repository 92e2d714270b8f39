//! Medians and quantiles: one by selection, or several from a sort.
//!
//! A quantile lies between the element of some *rank*, which is its index in the sorted row, and
//! the next one. The rank is a value like any other, so a new `q` needs no new plan or kernel, and
//! rows with different numbers of NaN can each have their own.

use smallvec::smallvec;

use super::axes::AxisList;
use super::between::{between, midpoint};
use super::formula::{Formula, apply, constant, real};
use super::literals::list;
use super::network;
use super::rearrange::permuted;
use super::shaping::remove_axes;
use super::sorting::{rotated, sortable, sorted};
use crate::element::{DType, Scalar};
use crate::error::{Error, Result};
use crate::graph::{Node, NodeRef};
use crate::ir::{Fold, Routine, Unary};
use crate::layout::{Dims, IndexMap};

/// Up to this many elements are ordered by minima and maxima, inside the kernel that wants them, which
/// is always faster than a selection's own step. It is a hard limit: a rank that is computed needs every
/// comparison, and those of many more elements would be past a kernel's [values](crate::ir::MAX_VALUES).
const NETWORK_LEN: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Fraction {
    /// The mean of the middle two, which can round differently from `Of(0.5)`.
    Half,
    Of(f64),
}

/// What a NaN among the elements does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nan {
    Spreads,
    IsSkipped,
}

/// NumPy's linear method, computed in the float type `dtype`.
pub(super) fn quantile(
    op: &'static str,
    x: NodeRef,
    (axes, keep): (AxisList, bool),
    (fraction, nan): (Fraction, Nan),
    dtype: DType,
) -> Result<NodeRef> {
    if let Fraction::Of(q) = fraction {
        check_fraction(op, q)?;
    }
    let (f, axes) = (Formula(op), axes.resolve(op, x.shape.len())?);
    let (rows, missing) = (Rows { f, x: &x, axes: &axes, nan }, real(dtype, f64::NAN));
    let kept = match (rows.len(), nan, fraction) {
        (0, ..) => f.add(&Node::zeros_near(op, dtype, &rows.collapsed(), &x)?, &missing)?,
        (len, Nan::Spreads, Fraction::Half) => {
            let [low, high] = rows.ranked(None, dtype)?;
            if len % 2 == 1 { low } else { midpoint(f, [&low, &high])? }
        }
        (len, Nan::Spreads, _) => rows.at(fraction, &constant((len - 1) as f64), dtype)?,
        (_, Nan::IsSkipped, _) => {
            let is_there = f.cast(&apply(Unary::Not, &apply(Unary::IsNan, &x)), DType::I64)?;
            let count = f.cast(&Node::reduce(Fold::Sum, is_there, &axes), DType::F64)?;
            let found = rows.at(fraction, &f.sub(&count, &constant(1.0))?, dtype)?;
            f.select(&f.equal(&count, &constant(0.0))?, &missing, &found)?
        }
    };
    if keep { Ok(kept) } else { remove_axes(op, kept, &axes) }
}

/// The same for each of some `fractions`, along a new first axis. NaN spreads.
pub(super) fn quantiles(
    x: NodeRef,
    (axes, keep): (AxisList, bool),
    fractions: &[f64],
    dtype: DType,
) -> Result<NodeRef> {
    let f @ Formula(op) = Formula("quantiles");
    fractions.iter().try_for_each(|&q| check_fraction(op, q))?;
    let qs = list(op, DType::F64, fractions.iter().map(|&q| Scalar::new(q)))?;
    let axes = axes.resolve(op, x.shape.len())?;
    let rows = Rows { f, x: &x, axes: &axes, nan: Nan::Spreads };
    let (len, missing) = (rows.len(), real(dtype, f64::NAN));
    let others = Dims::from_iter((0..x.shape.len()).filter(|axis| !axes.contains(axis)));
    let batch = Dims::from_iter(others.iter().map(|&axis| x.shape[axis]));
    let shape = [&qs.shape[..], &if keep { rows.collapsed() } else { batch.clone() }].concat();
    if len == 0 {
        return f.add(&Node::zeros_near(op, dtype, &shape, &x)?, &missing);
    }

    let lines = permuted(op, x.clone(), &[&others[..], &axes].concat())?;
    let lines = sorted(op, f.reshape(&lines, &[&batch[..], &[len]].concat())?, -1)?;
    let by_rank = rotated(op, lines, 0..batch.len() + 1, batch.len())?;
    let position = f.mul(&qs, &constant((len - 1) as f64))?;
    let below = apply(Unary::Floor, &position);
    let element = |by: i64| {
        let rank = f.add(&f.cast(&below, DType::I64)?, &constant(by))?;
        // With both bounds, the ranks are known to be in range, and are not checked.
        let rank = f.min(&f.max(&rank, &constant(0_i64))?, &constant(len as i64 - 1))?;
        f.cast(&Node::gather(op, by_rank.clone(), smallvec![rank])?, dtype)
    };
    let share = f.insert_axes(&f.cast(&f.sub(&position, &below)?, dtype)?, 1, batch.len())?;
    let found = between(f, [&element(0)?, &element(1)?], &share)?;
    // A NaN is sorted last.
    let greatest = f.cast(&f.narrow(&by_rank, 0, len - 1..len)?, dtype)?;
    f.reshape(&f.select(&apply(Unary::IsNan, &greatest), &missing, &found)?, &shape)
}

fn check_fraction(op: &'static str, q: f64) -> Result<()> {
    match (0.0..=1.0).contains(&q) {
        true => Ok(()),
        false => Err(Error::invalid(op, format!("q is {q}, which is not from 0 to 1"))),
    }
}

/// An array whose elements over some axes are taken as one row.
pub(super) struct Rows<'a> {
    pub f: Formula,
    pub x: &'a NodeRef,
    pub axes: &'a [usize],
    pub nan: Nan,
}

impl Rows<'_> {
    fn len(&self) -> usize {
        self.axes.iter().map(|&axis| self.x.shape[axis]).product()
    }

    /// The shape with one element for each row.
    fn collapsed(&self) -> Dims {
        let lens = self.x.shape.iter().enumerate();
        lens.map(|(axis, &len)| if self.axes.contains(&axis) { 1 } else { len }).collect()
    }

    /// The value at a fraction of the way from rank 0 to rank `last`, which is an `f64`.
    fn at(&self, fraction: Fraction, last: &NodeRef, dtype: DType) -> Result<NodeRef> {
        let (f, q) = (self.f, if let Fraction::Of(q) = fraction { q } else { 0.5 });
        let position = f.mul(last, &constant(q))?;
        let below = apply(Unary::Floor, &position);
        let [low, high] = self.ranked(Some(f.cast(&below, DType::I64)?), dtype)?;
        match fraction {
            Fraction::Half => {
                f.select(&f.equal(&position, &below)?, &low, &midpoint(f, [&low, &high])?)
            }
            Fraction::Of(_) => {
                between(f, [&low, &high], &f.cast(&f.sub(&position, &below)?, dtype)?)
            }
        }
    }

    /// The element of a rank in each row, and the next, or the same again if there is none. They
    /// are cast to `dtype`, and keep the row's axes with length 1. Rows must not be empty.
    ///
    /// Without a rank it is `(len - 1) / 2`, the middle one or the lesser of two. A NaN that is
    /// skipped ranks above every number. Overlapping windows are read where they lie.
    pub fn ranked(&self, rank: Option<NodeRef>, dtype: DType) -> Result<[NodeRef; 2]> {
        let [low, high] = match self.len() {
            ..=NETWORK_LEN => self.by_network(rank)?,
            _ => self.by_selection(rank)?,
        };
        Ok([self.f.cast(&low, dtype)?, self.f.cast(&high, dtype)?])
    }

    fn by_network(&self, rank: Option<NodeRef>) -> Result<[NodeRef; 2]> {
        let Self { f, x, axes, nan } = *self;
        let x = match nan {
            Nan::Spreads => x.clone(),
            Nan::IsSkipped => {
                f.select(&apply(Unary::IsNan, x), &real(x.dtype, f64::INFINITY), x)?
            }
        };
        let (mut sorted, len) = (network::elements(f, &x, axes)?, self.len());
        sorted.push(sorted[len - 1].clone());
        let pick = |values: &[NodeRef]| match &rank {
            Some(rank) => network::picked(f, values, rank),
            None => Ok(values[(len - 1) / 2].clone()),
        };
        Ok([pick(&sorted[..len])?, pick(&sorted[1..])?])
    }

    fn by_selection(&self, rank: Option<NodeRef>) -> Result<[NodeRef; 2]> {
        let Self { f: f @ Formula(op), x, axes, nan } = *self;
        let (shape, last) = (self.collapsed(), x.shape.len() - 1);
        let order = (0..=last).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied());
        let with_rows_last = |x: Result<NodeRef>| {
            let x = x?;
            let map = IndexMap::permute(&x.shape, order.clone());
            Node::view(op, x, map)
        };
        let ranks = rank.map(|rank| Node::broadcast(op, rank, &shape));
        let args = [sortable(op, x.clone())].into_iter().chain(ranks).map(with_rows_last);
        let select = Routine::Select { axes: axes.len(), skips_nan: nan == Nan::IsSkipped };
        let pair = Node::routine(op, select, args.collect::<Result<_>>()?)?.remove(0);
        let pick = |at: usize| f.reshape(&f.narrow(&pair, last, at..at + 1)?, &shape);
        Ok([pick(0)?, pick(1)?])
    }
}
