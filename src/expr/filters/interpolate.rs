//! Linear interpolation, and its adjoint.

use super::super::between::between;
use super::super::formula::{Formula, apply, constant, real};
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
struct Bracket {
    /// The index at or before each point, which can lie outside the axis.
    below: NodeRef,
    /// How far past that the point is, from 0 to 1. It is NaN for a point that is nowhere.
    fraction: NodeRef,
    border: Border,
}

impl Bracket {
    fn new(f: Formula, at: &NodeRef, len: usize, border: Border) -> Result<Self> {
        let clipped =
            |low: f64, high: f64| f.min(&f.max(at, &real(at.dtype, low))?, &real(at.dtype, high));
        // Beyond these nothing changes, so an infinity has a value too. The room to spare is for a
        // length that the type cannot hold.
        let far = 2.0 * len as f64;
        let (at, reach) = match border {
            Border::Constant(_) | Border::Edge(Edge::Clamp) => (clipped(-1.0, far)?, far),
            Border::Edge(_) => (at.clone(), f64::INFINITY),
        };
        let below = apply(Unary::Floor, &at);
        let dtype = if reach < f64::from(1 << 30) { DType::I32 } else { DType::I64 };
        let (fraction, below) = (f.sub(&at, &below)?, f.cast(&below, dtype)?);
        Ok(Self { below, fraction, border })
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
    let whole = |value: i64| match index.dtype {
        DType::I32 => constant(value as i32),
        _ => constant(value),
    };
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

/// With `count` more axes at its end.
fn widened(f: Formula, x: &NodeRef, count: usize) -> Result<NodeRef> {
    f.insert_axes(x, x.shape.len(), count)
}

/// The shape that the coordinates for an array of this shape have together.
fn points(op: &'static str, shape: &[usize], coordinates: &[NodeRef]) -> Result<Dims> {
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

pub(super) fn read(x: NodeRef, coordinates: &[NodeRef], border: Border) -> Result<NodeRef> {
    let f = Formula("interpolate");
    points(f.0, &x.shape, coordinates)?;
    let mut axes = Vec::new();
    for (at, &len) in coordinates.iter().zip(&x.shape) {
        let bracket = Bracket::new(f, at, len, border)?;
        let one = Node::scalar(Scalar::one(bracket.below.dtype));
        let indices = [bracket.below.clone(), f.add(&bracket.below, &one)?];
        let elements =
            [element(f, &indices[0], len, border)?, element(f, &indices[1], len, border)?];
        axes.push(Neighbours { bracket, indices, elements });
    }
    blend(f, &x, &axes, Args::new())
}

struct Neighbours {
    bracket: Bracket,
    indices: [NodeRef; 2],
    elements: [NodeRef; 2],
}

/// The value at the elements that are `chosen` on the first axes, between neighbours on the rest.
fn blend(f: Formula, x: &NodeRef, axes: &[Neighbours], chosen: Args) -> Result<NodeRef> {
    let Some(Neighbours { bracket, indices, elements }) = axes.get(chosen.len()) else {
        return Node::gather(f.0, x.clone(), chosen);
    };
    let trailing = x.shape.len() - axes.len();
    let end = |side: usize| {
        let value = blend(f, x, axes, chosen.iter().chain([&elements[side]]).cloned().collect())?;
        bracket.masked(f, (&indices[side], &elements[side]), value, |v| v, trailing)
    };
    between(f, [&end(0)?, &end(1)?], &widened(f, &bracket.fraction, trailing)?)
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
