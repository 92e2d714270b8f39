//! Linear interpolation, and its adjoint.

use super::super::axes::check_axis;
use super::super::between::between;
use super::super::formula::{Formula, apply, constant, real};
use super::super::selection::{check_lines, gather_lines};
use super::super::sorting::rotated;
use super::{product_without_zeros, too_wide};
use crate::element::{DType, Scalar};
use crate::error::{Error, Result};
use crate::graph::ops::Border;
use crate::graph::{Args, Node, NodeRef};
use crate::ir::{Edge, Unary};
use crate::layout::{self, Dims};

/// Each point has two neighbours on each axis, so the work doubles with each.
const MAX_AXES: usize = 8;

/// Where some points lie along one axis.
pub(super) struct Bracket {
    /// The index at or before each point, which can lie outside the axis.
    below: NodeRef,
    /// How far past that the point is, from 0 to 1. It is NaN for a point that is nowhere.
    pub fraction: NodeRef,
    len: usize,
    border: Border,
}

/// An index near each point, which can lie outside the axis, and the element that stands there.
pub(super) struct Neighbour {
    pub index: NodeRef,
    pub element: NodeRef,
}

impl Bracket {
    pub fn new(f: Formula, at: &NodeRef, len: usize, border: Border) -> Result<Self> {
        Self::with_margin(f, at, len, 0, border)
    }

    /// For an axis of `len` elements, of which `margin` lie before coordinate 0.
    pub fn with_margin(
        f: Formula,
        at: &NodeRef,
        len: usize,
        margin: usize,
        border: Border,
    ) -> Result<Self> {
        let clipped =
            |low: f64, high: f64| f.min(&f.max(at, &real(at.dtype, low))?, &real(at.dtype, high));
        // Beyond these nothing changes, so an infinity has a value too. The room to spare is for a
        // length that the type cannot hold.
        let far = 2.0 * len as f64;
        let (at, reach) = match border {
            Border::Constant(_) | Border::Edge(Edge::Clamp) => {
                (clipped(-1.0 - margin as f64, far)?, far)
            }
            Border::Edge(_) => (at.clone(), f64::INFINITY),
        };
        let below = apply(Unary::Floor, &at);
        let dtype = if reach < f64::from(1 << 30) { DType::I32 } else { DType::I64 };
        let (fraction, below) = (f.sub(&at, &below)?, f.cast(&below, dtype)?);
        let below = if margin == 0 { below } else { f.add(&below, &whole(dtype, margin as i64))? };
        Ok(Self { below, fraction, len, border })
    }

    /// The neighbour that is `by` past the index at or before each point.
    pub fn neighbour(&self, f: Formula, by: i64) -> Result<Neighbour> {
        let index = match by {
            0 => self.below.clone(),
            _ => f.add(&self.below, &whole(self.below.dtype, by))?,
        };
        Ok(Neighbour { element: element(f, &index, self.len, self.border)?, index })
    }

    /// `value`, with `outside` wherever a constant border, and no element, stands at `index`.
    fn masked(
        &self,
        f: Formula,
        (index, element): (&NodeRef, &NodeRef),
        value: NodeRef,
        outside: impl FnOnce(Scalar) -> Scalar,
        trailing: usize,
    ) -> Result<NodeRef> {
        let Border::Constant(border) = self.border else { return Ok(value) };
        let is_inside = widened(f, &f.equal(index, element)?, trailing)?;
        f.select(&is_inside, &value, &Node::scalar(outside(border)))
    }
}

/// The element that stands at an index of an axis that goes on past its ends, in a form that is
/// known to be in range.
pub(super) fn element(f: Formula, index: &NodeRef, len: usize, border: Border) -> Result<NodeRef> {
    let whole = |value: i64| whole(index.dtype, value);
    let mirrored = |period: i64, about: i64| {
        let index = f.rem(index, &whole(period))?;
        f.min(&index, &f.sub(&whole(about), &index)?)
    };
    let len = len as i64;
    let index = match border {
        Border::Edge(Edge::Wrap) => return f.rem(index, &whole(len)),
        Border::Edge(Edge::Reflect) => mirrored(2 * len - 2, 2 * len - 2)?,
        Border::Edge(Edge::Symmetric) => mirrored(2 * len, 2 * len - 1)?,
        Border::Edge(Edge::Clamp) | Border::Constant(_) => index.clone(),
    };
    f.min(&f.max(&index, &whole(0))?, &whole(len - 1))
}

/// A constant of the type of some indices.
pub(super) fn whole(dtype: DType, value: i64) -> NodeRef {
    if dtype == DType::I32 { constant(value as i32) } else { constant(value) }
}

/// With `count` more axes at its end.
fn widened(f: Formula, x: &NodeRef, count: usize) -> Result<NodeRef> {
    f.insert_axes(x, x.shape.len(), count)
}

/// The shape that the coordinates for an array of this shape have together.
pub(super) fn points(op: &'static str, shape: &[usize], coordinates: &[NodeRef]) -> Result<Dims> {
    let count = coordinates.len();
    if count == 0 || count > shape.len() {
        let reason = format!("{count} coordinate arrays do not suit shape {shape:?}");
        return Err(Error::invalid(op, reason));
    }
    if count > MAX_AXES {
        return Err(too_wide(op, format_args!("interpolating along {count} axes"), MAX_AXES));
    }
    let mut shapes = coordinates.iter().map(|at| &at.shape);
    shapes.try_fold(Dims::new(), |all, shape| layout::broadcast_shapes(op, &all, shape))
}

pub(super) fn read(
    f: Formula,
    x: NodeRef,
    coordinates: &[NodeRef],
    border: Border,
) -> Result<NodeRef> {
    points(f.0, &x.shape, coordinates)?;
    let mut axes = Vec::new();
    for (at, &len) in coordinates.iter().zip(&x.shape) {
        let bracket = Bracket::new(f, at, len, border)?;
        let neighbours = vec![bracket.neighbour(f, 0)?, bracket.neighbour(f, 1)?];
        axes.push((bracket, neighbours));
    }
    blend(f, &x, &axes, &|ends, fraction| between(f, [&ends[0], &ends[1]], fraction))
}

/// Interpolates along an axis, at the same coordinates in each line.
pub(super) fn axis(x: NodeRef, axis: i128, at: NodeRef, border: Border) -> Result<NodeRef> {
    let (f, added) = (Formula("interpolate_axis"), at.shape.len());
    let axis = check_axis(f.0, axis, x.shape.len())?;
    let values = read(f, rotated(f.0, x, 0..axis + 1, axis)?, &[at], border)?;
    rotated(f.0, values, 0..axis + added, added)
}

/// Interpolates each line along an axis, at the coordinates in the same line of `at`.
pub(super) fn lines(x: NodeRef, axis: i128, at: NodeRef, border: Border) -> Result<NodeRef> {
    let f = Formula("interpolate_along_axis");
    let axis = check_axis(f.0, axis, x.shape.len())?;
    let bracket = Bracket::new(f, &at, x.shape[axis], border)?;
    let [below, above] = [0, 1].map(|by| {
        let Neighbour { index, element } = bracket.neighbour(f, by)?;
        check_lines(f.0, &x, axis, &element)?;
        let value = gather_lines(f.0, &x, axis, &element)?;
        bracket.masked(f, (&index, &element), value, |v| v, 0)
    });
    between(f, [&below?, &above?], &bracket.fraction)
}

/// Gives the value at some points from the values at their neighbours on one axis, and their fractions.
type Mix<'a> = &'a dyn Fn(&[NodeRef], &NodeRef) -> Result<NodeRef>;

/// The values at some points, given their neighbours on each leading axis. The last is mixed first.
pub(super) fn blend(
    f: Formula,
    x: &NodeRef,
    axes: &[(Bracket, Vec<Neighbour>)],
    mix: Mix,
) -> Result<NodeRef> {
    blend_after(f, x, axes, mix, Args::new())
}

/// The same, at the elements that are `chosen` on the first axes.
fn blend_after(
    f: Formula,
    x: &NodeRef,
    axes: &[(Bracket, Vec<Neighbour>)],
    mix: Mix,
    chosen: Args,
) -> Result<NodeRef> {
    let Some((bracket, neighbours)) = axes.get(chosen.len()) else {
        return Node::gather(f.0, x.clone(), chosen);
    };
    let trailing = x.shape.len() - axes.len();
    let value = |Neighbour { index, element }: &Neighbour| {
        let value =
            blend_after(f, x, axes, mix, chosen.iter().chain([element]).cloned().collect())?;
        bracket.masked(f, (index, element), value, |v| v, trailing)
    };
    let values = neighbours.iter().map(value).collect::<Result<Args>>()?;
    mix(&values, &widened(f, &bracket.fraction, trailing)?)
}

/// The indices and the values of the one `add_at` that shares `values` out among the neighbours of
/// some points. After the points' axes they have one of length 2 for each coordinate.
pub(in crate::expr) fn shares(
    op: &'static str,
    target: &NodeRef,
    coordinates: &[NodeRef],
    values: NodeRef,
    border: Border,
) -> Result<(Args, NodeRef)> {
    let (f, count) = (Formula(op), coordinates.len());
    let points = points(op, &target.shape, coordinates)?;
    let rest = &target.shape[count..];
    let values = Node::broadcast(op, values, &[&points[..], rest].concat())?;
    let (mut indices, mut values) = (Args::new(), f.insert_axes(&values, points.len(), count)?);
    let mut masks = Vec::new();
    for (axis, at) in coordinates.iter().enumerate() {
        let bracket = Bracket::new(f, &widened(f, at, count)?, target.shape[axis], border)?;
        let side = widened(f, &Node::iota(op, 2, Some(target))?, count - 1 - axis)?;
        let index = f.add(&bracket.below, &f.cast(&side, bracket.below.dtype)?)?;
        let near = f.sub(&real(at.dtype, 1.0), &bracket.fraction)?;
        let weight = f.select(&f.cast(&side, DType::Bool)?, &bracket.fraction, &near)?;
        values = product_without_zeros(f, &values, &widened(f, &weight, rest.len())?)?;
        indices.push(element(f, &index, target.shape[axis], border)?);
        masks.push((bracket, index));
    }
    for ((bracket, index), element) in masks.iter().zip(&indices) {
        let nothing = |border: Scalar| Scalar::zero(border.dtype);
        values = bracket.masked(f, (index, element), values, nothing, rest.len())?;
    }
    Ok((indices, values))
}
