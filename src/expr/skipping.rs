//! Reductions that skip NaN.

use super::axes::AxisList;
use super::formula::{Formula, apply, constant, real};
use super::operand::receivers;
use super::operand::sealed::Receiver;
use super::quantiles::{Fraction, Nan, quantile};
use super::reductions::{How, positions, reduce};
use super::shaping::remove_axes;
use super::{Expr, Place, Position, ReduceAxes, example, running};
use crate::element::{DType, Float, Real};
use crate::error::Result;
use crate::graph::{Node, NodeRef};
use crate::ir::{Extreme, Fold, Indexing, Unary};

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

    /// [`argmin`](crate::Reductions::argmin) among those that are there. It fails over nothing,
    /// and if all are missing, so the call that runs it waits to check that.
    #[doc = example!([3] [4.0, f64::NAN, 3.0]: x.nanargmin(0) => [2])]
    #[track_caller]
    fn nanargmin(self, axes: impl ReduceAxes) -> Expr<'a, i64, P>
    where
        T: Real,
    {
        self.into().then(|x| position(Formula("nanargmin"), Extreme::Min, &x, axes.reduced_axes()))
    }

    /// Like [`nanargmin`](Self::nanargmin), for the greatest value. It fails as that does.
    #[doc = example!([3] [f64::NAN, 4.0, 3.0]: x.nanargmax(0) => [1])]
    #[track_caller]
    fn nanargmax(self, axes: impl ReduceAxes) -> Expr<'a, i64, P>
    where
        T: Real,
    {
        self.into().then(|x| position(Formula("nanargmax"), Extreme::Max, &x, axes.reduced_axes()))
    }

    /// The [`median`](crate::Sorting::median) of those that are there, or NaN if none is. It fails
    /// for a bad axis.
    #[doc = example!([4] [9.0, f64::NAN, 1.0, 2.0]: x.nanmedian(0) => [2.0])]
    #[track_caller]
    fn nanmedian(self, axes: impl ReduceAxes) -> Expr<'a, T, P>
    where
        T: Real,
    {
        let how = (Fraction::Half, Nan::IsSkipped);
        self.into().then(|x| quantile("nanmedian", x, axes.reduced_axes(), how, T::DTYPE))
    }

    /// Likewise for [`quantile`](crate::Sorting::quantile). It fails unless `q` is from 0 to 1.
    #[doc = example!([3] [4.0, f64::NAN, 0.0]: x.nanquantile(0, 0.75) => [3.0])]
    #[doc(alias = "nanpercentile")]
    #[track_caller]
    fn nanquantile(self, axes: impl ReduceAxes, q: f64) -> Expr<'a, T, P>
    where
        T: Real,
    {
        let how = (Fraction::Of(q), Nan::IsSkipped);
        self.into().then(|x| quantile("nanquantile", x, axes.reduced_axes(), how, T::DTYPE))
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
    let best = replacing(f.0, How::Bound(extreme.fold()), worst(extreme), x, over.clone())?;
    let is_missing = reduce(f.0, How::Truth(Fold::Min), apply(Unary::IsNan, x), over)?;
    f.select(&is_missing, &real(x.dtype, f64::NAN), &best)
}

/// The position of the first extreme element that is not NaN.
fn position(f: Formula, extreme: Extreme, x: &NodeRef, (axes, keep): Over) -> Result<NodeRef> {
    let (axes, purpose) = (axes.resolve(f.0, x.shape.len())?, Indexing::not_nan(extreme));
    let (positions, count) = positions(f.0, x, &axes)?;
    // A NaN counts as the worst value at a position past the end. It then loses even to an infinity
    // that is as bad, and wins only if all are NaN, which the check of the position reports.
    let positions = f.select(&apply(Unary::IsNan, x), &constant(count as i64), &positions)?;
    let found = Node::arg_reduce(extreme, filled(f, x, worst(extreme))?, positions, &axes);
    let found = Node::checked_index(f.0, found, count, purpose)?;
    if keep { Ok(found) } else { remove_axes(f.0, found, &axes) }
}

fn worst(extreme: Extreme) -> f64 {
    if extreme == Extreme::Min { f64::INFINITY } else { f64::NEG_INFINITY }
}
