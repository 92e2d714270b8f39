//! Reductions that skip NaN.

use super::axes::AxisList;
use super::formula::{Formula, apply, constant, real};
use super::operand::receivers;
use super::operand::sealed::Receiver;
use super::quantiles::{self, Fraction};
use super::rearrange::permuted;
use super::reductions::{How, reduce};
use super::{Expr, Place, Position, ReduceAxes, example, running};
use crate::element::{DType, Float, Real};
use crate::error::Result;
use crate::graph::NodeRef;
use crate::ir::{Extreme, Fold, Unary};
use crate::layout::Dims;

/// [`Reductions`](crate::Reductions) that treat NaN as missing. A complex number is missing if either
/// part is NaN.
///
/// Each fails if an axis is out of range or named twice.
pub trait NanReductions<'a, T: Float, P: Place>: Into<Expr<'a, T, P>> + Receiver {
    /// The sum, or 0 if all are missing. It fails for a bad axis.
    #[doc = example!([3] [1.0, f64::NAN, 3.0]: x.nansum(0) => [4.0])]
    #[track_caller]
    fn nansum(self, axes: impl ReduceAxes) -> Expr<'a, T, P> {
        let how = How::Total(Fold::Sum, T::DTYPE);
        self.into().then(|x| replacing("nansum", how, 0.0, &x, axes.reduced_axes()))
    }

    /// The product, or 1 if all are missing. It fails for a bad axis.
    #[doc = example!([3] [2.0, f64::NAN, 3.0]: x.nanprod(0) => [6.0])]
    #[track_caller]
    fn nanprod(self, axes: impl ReduceAxes) -> Expr<'a, T, P> {
        let how = How::Total(Fold::Prod, T::DTYPE);
        self.into().then(|x| replacing("nanprod", how, 1.0, &x, axes.reduced_axes()))
    }

    /// The mean, or NaN if all are missing. It fails for a bad axis.
    #[doc = example!([3] [1.0, f64::NAN, 3.0]: x.nanmean(0) => [2.0])]
    #[track_caller]
    fn nanmean(self, axes: impl ReduceAxes) -> Expr<'a, T, P> {
        self.into().then(|x| mean(Formula("nanmean"), &x, axes.reduced_axes()))
    }

    /// The variance, or NaN if all are missing. It fails for a bad axis.
    #[doc = example!([3] [1.0, f64::NAN, 5.0]: x.nanvar(0) => [4.0])]
    #[track_caller]
    fn nanvar(self, axes: impl ReduceAxes) -> Expr<'a, T::Real, P> {
        self.nanvar_ddof(axes, 0)
    }

    /// The variance with the divisor `n - ddof`, or NaN unless that is above 0. It fails for a bad
    /// axis.
    #[doc = example!([3] [1.0, f64::NAN, 5.0]: x.nanvar_ddof(0, 1) => [8.0])]
    #[track_caller]
    fn nanvar_ddof(self, axes: impl ReduceAxes, ddof: usize) -> Expr<'a, T::Real, P> {
        self.into().then(|x| variance(Formula("nanvar"), &x, axes.reduced_axes(), ddof))
    }

    /// The square root of [`nanvar`](Self::nanvar). It fails for a bad axis.
    #[doc = example!([3] [1.0, f64::NAN, 5.0]: x.nanstd(0) => [2.0])]
    #[track_caller]
    fn nanstd(self, axes: impl ReduceAxes) -> Expr<'a, T::Real, P> {
        self.nanstd_ddof(axes, 0)
    }

    /// The square root of [`nanvar_ddof`](Self::nanvar_ddof). It fails for a bad axis.
    #[doc = example!([4] [1.0, f64::NAN, 3.0, 5.0]: x.nanstd_ddof(0, 1) => [2.0])]
    #[track_caller]
    fn nanstd_ddof(self, axes: impl ReduceAxes, ddof: usize) -> Expr<'a, T::Real, P> {
        let root = |x| {
            Ok(apply(Unary::Sqrt, &variance(Formula("nanstd"), &x, axes.reduced_axes(), ddof)?))
        };
        self.into().then(root)
    }

    /// The least value, or NaN if all are missing. It fails over nothing.
    #[doc = example!([3] [4.0, f64::NAN, 3.0]: x.nanmin(0) => [3.0])]
    #[track_caller]
    fn nanmin(self, axes: impl ReduceAxes) -> Expr<'a, T, P>
    where
        T: Real,
    {
        self.into().then(|x| bound(Formula("nanmin"), Extreme::Min, &x, axes.reduced_axes()))
    }

    /// The greatest value, or NaN if all are missing. It fails over nothing.
    #[doc = example!([3] [4.0, f64::NAN, 3.0]: x.nanmax(0) => [4.0])]
    #[track_caller]
    fn nanmax(self, axes: impl ReduceAxes) -> Expr<'a, T, P>
    where
        T: Real,
    {
        self.into().then(|x| bound(Formula("nanmax"), Extreme::Max, &x, axes.reduced_axes()))
    }

    /// [`argmin`](crate::Reductions::argmin) with NaN as infinity, so 0 if all are missing. It fails
    /// over nothing.
    #[doc = example!([3] [4.0, f64::NAN, 3.0]: x.nanargmin(0) => [2])]
    #[track_caller]
    fn nanargmin(self, axes: impl ReduceAxes) -> Expr<'a, i64, P>
    where
        T: Real,
    {
        let (how, worst) = (How::Index(Extreme::Min), f64::INFINITY);
        self.into().then(|x| replacing("nanargmin", how, worst, &x, axes.reduced_axes()))
    }

    /// Like [`nanargmin`](Self::nanargmin), for the greatest value. It fails as that does.
    #[doc = example!([3] [f64::NAN, 4.0, 3.0]: x.nanargmax(0) => [1])]
    #[track_caller]
    fn nanargmax(self, axes: impl ReduceAxes) -> Expr<'a, i64, P>
    where
        T: Real,
    {
        let (how, worst) = (How::Index(Extreme::Max), f64::NEG_INFINITY);
        self.into().then(|x| replacing("nanargmax", how, worst, &x, axes.reduced_axes()))
    }

    /// The [`median`](crate::Sorting::median) of those that are there, or NaN if none is. It fails
    /// for a bad axis.
    #[doc = example!([4] [9.0, f64::NAN, 1.0, 2.0]: x.nanmedian(0) => [2.0])]
    #[track_caller]
    fn nanmedian(self, axes: impl ReduceAxes) -> Expr<'a, T, P>
    where
        T: Real,
    {
        self.into().then(|x| quantile(Formula("nanmedian"), &x, axes.reduced_axes(), 0.5))
    }

    /// Likewise for [`quantile`](crate::Sorting::quantile). It fails unless `q` is from 0 to 1.
    #[doc = example!([3] [4.0, f64::NAN, 0.0]: x.nanquantile(0, 0.75) => [3.0])]
    #[doc(alias = "nanpercentile")]
    #[track_caller]
    fn nanquantile(self, axes: impl ReduceAxes, q: f64) -> Expr<'a, T, P>
    where
        T: Real,
    {
        self.into().then(|x| quantile(Formula("nanquantile"), &x, axes.reduced_axes(), q))
    }

    /// The running sum along one axis, with NaN as 0. It fails for a bad axis.
    #[doc = example!([3] [1.0, f64::NAN, 3.0]: x.nancumsum(0) => [1.0, 1.0, 4.0])]
    #[track_caller]
    fn nancumsum(self, axis: impl Position) -> Expr<'a, T, P> {
        let f = Formula("nancumsum");
        self.into().then(|x| running::cumsum(f.0, filled(f, &x, 0.0)?, axis.widened(), T::DTYPE))
    }

    /// The running product along one axis, with NaN as 1. It fails for a bad axis.
    #[doc = example!([3] [2.0, f64::NAN, 3.0]: x.nancumprod(0) => [2.0, 2.0, 6.0])]
    #[track_caller]
    fn nancumprod(self, axis: impl Position) -> Expr<'a, T, P> {
        let f = Formula("nancumprod");
        self.into().then(|x| running::cumprod(f.0, filled(f, &x, 1.0)?, axis.widened(), T::DTYPE))
    }
}

receivers!(NanReductions where T: Float);

/// The axes, and whether to keep them.
type Over = (AxisList, bool);

fn filled(f: Formula, x: &NodeRef, value: f64) -> Result<NodeRef> {
    f.select(&apply(Unary::IsNan, x), &f.cast(&real(x.dtype, value), x.dtype)?, x)
}

fn replacing(op: &'static str, how: How, value: f64, x: &NodeRef, over: Over) -> Result<NodeRef> {
    reduce(op, how, filled(Formula(op), x, value)?, over)
}

fn count(f: Formula, x: &NodeRef, over: Over) -> Result<NodeRef> {
    let is_there = apply(Unary::Not, &apply(Unary::IsNan, x));
    reduce(f.0, How::Total(Fold::Sum, DType::I64), is_there, over)
}

fn mean(f: Formula, x: &NodeRef, over: Over) -> Result<NodeRef> {
    let total = replacing(f.0, How::Total(Fold::Sum, x.dtype), 0.0, x, over.clone())?;
    f.div(&total, &f.cast(&count(f, x, over)?, x.dtype.real())?)
}

fn variance(f: Formula, x: &NodeRef, over: Over, ddof: usize) -> Result<NodeRef> {
    let dtype = x.dtype.real();
    let squares = apply(Unary::NormSqr, &f.sub(x, &mean(f, x, (over.0.clone(), true))?)?);
    let squares = f.select(&apply(Unary::IsNan, x), &real(dtype, 0.0), &squares)?;
    let total = reduce(f.0, How::Total(Fold::Sum, dtype), squares, over.clone())?;
    let (count, ddof) = (count(f, x, over)?, constant(i64::try_from(ddof).unwrap_or(i64::MAX)));
    let variance = f.div(&total, &f.cast(&f.sub(&count, &ddof)?, dtype)?)?;
    f.select(&f.less(&ddof, &count)?, &variance, &real(dtype, f64::NAN))
}

fn bound(f: Formula, extreme: Extreme, x: &NodeRef, over: Over) -> Result<NodeRef> {
    let worst = if extreme == Extreme::Min { f64::INFINITY } else { f64::NEG_INFINITY };
    let best = replacing(f.0, How::Bound(extreme.fold()), worst, x, over.clone())?;
    let is_missing = reduce(f.0, How::Truth(Fold::Min), apply(Unary::IsNan, x), over)?;
    f.select(&is_missing, &real(x.dtype, f64::NAN), &best)
}

fn quantile(f: Formula, x: &NodeRef, over: Over, q: f64) -> Result<NodeRef> {
    // This checks the arguments, has the result's shape, and is the answer over nothing.
    let plain = quantiles::quantile(f.0, x.clone(), over.clone(), Fraction::Of(q), x.dtype)?;
    if x.len() == 0 {
        return Ok(plain);
    }
    let axes = over.0.resolve(f.0, x.shape.len())?;
    let mut order: Dims = (0..x.shape.len()).filter(|axis| !axes.contains(axis)).collect();
    let (last, len) = (order.len() as i128, x.len() / plain.len());
    let shape: Dims = order.iter().map(|&axis| x.shape[axis]).chain([len]).collect();
    order.extend(axes);
    let rows = f.reshape(&permuted(f.0, x.clone(), &order)?, &shape)?;

    // Each row wants another rank. With the right number of its NaNs made least, and the others
    // greatest, that element has the rank that it would have in a row without any.
    let rank = ((q * (len - 1) as f64) as usize).min(len - 1);
    let count = count(f, &rows, (AxisList::These([last][..].into()), true))?;
    let position = f.mul(&f.cast(&f.sub(&count, &constant(1_i64))?, DType::F64)?, &constant(q))?;
    let below = f.cast(&apply(Unary::Floor, &position), DType::I64)?;
    // Rounding must not ask for more NaNs than there are.
    let below = f.max(&below, &f.sub(&count, &constant((len - rank) as i64))?)?;
    let counter = if i32::try_from(len).is_ok() { DType::I32 } else { DType::I64 };
    let made_least = f.cast(&f.sub(&constant(rank as i64), &below)?, counter)?;
    let is_missing = apply(Unary::IsNan, &rows);
    let is_greatest =
        f.less(&made_least, &running::cumsum(f.0, is_missing.clone(), last, counter)?)?;
    let [greatest, least] = [f64::INFINITY, f64::NEG_INFINITY].map(|end| real(x.dtype, end));
    let rows = f.select(&is_missing, &f.select(&is_greatest, &greatest, &least)?, &rows)?;

    let [low, high] = quantiles::ranked(f.0, rows, &[last as usize], rank)?;
    let weight = f.cast(&f.sub(&position, &f.cast(&below, DType::F64)?)?, x.dtype)?;
    let high = f.select(&f.less(&real(x.dtype, 0.0), &weight)?, &high, &low)?;
    let between = f.add(&low, &f.mul(&f.sub(&high, &low)?, &weight)?)?;
    let found = f.select(&f.equal(&low, &high)?, &low, &between)?;
    let is_empty = f.equal(&count, &constant(0_i64))?;
    f.reshape(&f.select(&is_empty, &real(x.dtype, f64::NAN), &found)?, &plain.shape)
}
