//! Rearrangements that are several views, or a view and a mask.

use super::axes::{AxisList, check_axis};
use super::formula::{Formula, constant};
use super::run::download;
use super::{Expr, Maths, Place, Reductions, Sorting, example, selection, shaping, stack};
use crate::element::{DType, Element, Scalar};
use crate::error::{Error, Result};
use crate::graph::{Node, NodeRef};
use crate::id::Site;
use crate::layout::{self, Dims, IndexMap};

/// The most parts that `unstack` gives.
const MAX_PARTS: usize = 1 << 20;

/// Grids of coordinates: result `k` has vector `k` along axis `k`, and repeats along the others.
///
/// That is NumPy's `indexing="ij"`. They are views, and take no memory. Each fails if some argument
/// does not have exactly one axis.
#[doc = example!(
    "let x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
    "let [rows, columns] = ndcuda::meshgrid([&x, &x]);"
    "assert_eq!((rows * 10 + columns).to_vec()?, [11, 12, 21, 22]);"
)]
#[track_caller]
pub fn meshgrid<'a, T: Element, P: Place, const N: usize>(
    vectors: [impl Into<Expr<'a, T, P>>; N],
) -> [Expr<'a, T, P>; N] {
    each(vectors, grids)
}

/// Each argument, broadcast to the shape that they have together. They fail if there is none.
#[doc = example!(
    "let x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
    "let [row, column] = ndcuda::broadcast_arrays([x.view(), x.insert_axis(1)]);"
    "assert_eq!((row.to_vec()?, column.to_vec()?), (vec![1, 2, 1, 2], vec![1, 1, 2, 2]));"
)]
#[track_caller]
pub fn broadcast_arrays<'a, T: Element, P: Place, const N: usize>(
    operands: [impl Into<Expr<'a, T, P>>; N],
) -> [Expr<'a, T, P>; N] {
    each(operands, |nodes| together("broadcast_arrays", nodes))
}

#[track_caller]
fn each<'a, T: Element, P: Place, const N: usize>(
    operands: [impl Into<Expr<'a, T, P>>; N],
    change: fn(Vec<NodeRef>) -> Result<Vec<NodeRef>>,
) -> [Expr<'a, T, P>; N] {
    let line = std::panic::Location::caller();
    let nodes: Result<_> = operands.into_iter().map(|operand| operand.into().node).collect();
    let nodes = nodes.and_then(change).map_err(|error| error.built_at(line));
    std::array::from_fn(|at| {
        Expr::new(nodes.as_ref().map(|all| all[at].clone()).map_err(Clone::clone))
    })
}

fn grids(vectors: Vec<NodeRef>) -> Result<Vec<NodeRef>> {
    let (op, rank) = ("meshgrid", vectors.len());
    let lines = vectors.into_iter().enumerate().map(|(axis, vector)| match vector.shape.len() {
        1 => shaping::along(op, vector, axis, rank),
        _ => Err(Error::invalid(op, format!("shape {:?} is not that of a vector", vector.shape))),
    });
    together(op, lines.collect::<Result<_>>()?)
}

fn together(op: &'static str, nodes: Vec<NodeRef>) -> Result<Vec<NodeRef>> {
    let shape = nodes
        .iter()
        .try_fold(Dims::new(), |all, x| layout::broadcast_shapes(op, &all, &x.shape))?;
    nodes.into_iter().map(|x| Node::broadcast(op, x, &shape)).collect()
}

pub(super) fn reshape_inferring(x: NodeRef, given: &[i128]) -> Result<NodeRef> {
    let op = "reshape_infer";
    let refuse = |why: &str| {
        Err(Error::invalid(op, format!("shape {:?} cannot become {given:?}: {why}", x.shape)))
    };
    let mut unknown = (0..given.len()).filter(|&axis| given[axis] < 0);
    let mut shape: Dims = given.iter().map(|&len| usize::try_from(len).unwrap_or(1)).collect();
    if let Some(axis) = unknown.next() {
        if given[axis] != -1 || unknown.next().is_some() {
            return refuse("only one length can be negative, and that must be -1");
        }
        let known = shape.iter().fold(1_usize, |count, &len| count.saturating_mul(len));
        if known == 0 || !x.len().is_multiple_of(known) {
            return refuse("no one length fits in place of -1");
        }
        shape[axis] = x.len() / known;
    }
    Node::reshape(op, x, &shape)
}

pub(super) fn move_axes(x: NodeRef, from: &AxisList, to: &AxisList) -> Result<NodeRef> {
    let (op, rank) = ("moveaxis", x.shape.len());
    let (from, to) = (from.resolve(op, rank)?, to.resolve(op, rank)?);
    if from.len() != to.len() {
        return Err(Error::invalid(op, format!("axes {from:?} and {to:?} differ in number")));
    }
    let mut others = (0..rank).filter(|axis| !from.contains(axis));
    let source =
        |axis| to.iter().position(|&to| to == axis).map(|at| from[at]).or_else(|| others.next());
    let order: Dims = (0..rank).filter_map(source).collect();
    permuted(op, x, &order)
}

pub(super) fn permuted(op: &'static str, x: NodeRef, order: &[usize]) -> Result<NodeRef> {
    let map = IndexMap::permute(&x.shape, order.iter().copied());
    Node::view(op, x, map)
}

/// The axis along which the rows of the matrices in `x` lie. Their columns lie along the next.
fn row_axis(op: &'static str, x: &NodeRef) -> Result<usize> {
    let fewer = || Error::invalid(op, format!("shape {:?} has fewer than two axes", x.shape));
    x.shape.len().checked_sub(2).ok_or_else(fewer)
}

pub(super) fn matrix_transpose(x: NodeRef) -> Result<NodeRef> {
    let op = "matrix_transpose";
    let rows = row_axis(op, &x)?;
    permuted(op, x, &(0..rows).chain([rows + 1, rows]).collect::<Dims>())
}

pub(super) fn triangle(x: NodeRef, diagonal: i128, is_lower: bool) -> Result<NodeRef> {
    let f = Formula(if is_lower { "tril" } else { "triu" });
    let rows = row_axis(f.0, &x)?;
    let [row, column] = [rows, rows + 1].map(|axis| f.indices(&x, axis, x.shape[axis]));
    let own = f.sub(&column?, &row?)?;
    let last = constant(diagonal.min(i64::MAX.into()) as i64);
    let is_kept = if is_lower { f.less_equal(&own, &last) } else { f.less_equal(&last, &own) };
    f.select(&is_kept?, &x, &Node::scalar(Scalar::zero(x.dtype)))
}

pub(super) fn tile(x: NodeRef, counts: &[usize]) -> Result<NodeRef> {
    let f = Formula("tile");
    // This refuses too many axes before they are made.
    layout::check_shape(f.0, counts, x.dtype)?;
    let x = f.insert_axes(&x, 0, counts.len().saturating_sub(x.shape.len()))?;
    let axes = x.shape.len() - counts.len()..;
    axes.zip(counts).try_fold(x, |x, (axis, &count)| repeated(f, x, axis, axis, count))
}

pub(super) fn repeat(x: NodeRef, axis: i128, count: usize) -> Result<NodeRef> {
    let f = Formula("repeat");
    let axis = check_axis(f.0, axis, x.shape.len())?;
    repeated(f, x, axis, axis + 1, count)
}

#[track_caller]
pub(super) fn repeat_each<P: Place>(x: NodeRef, axis: i128, counts: NodeRef) -> Result<NodeRef> {
    let (op, site) = ("repeat_each", Site::here("repeat_each"));
    let own = check_axis(op, axis, x.shape.len())?;
    if counts.shape[..] != [x.shape[own]] {
        let why = format!("there must be one count for each index of axis {own}");
        return Err(Error::misfit(op, &x.shape, &counts.shape, &why));
    }
    if counts.len() == 0 {
        return Ok(x);
    }
    // A sum in `f64` cannot wrap round, and is exact for any length that fits in memory.
    let sizes = Expr::<f64, P>::new(Node::cast(op, counts.clone(), DType::F64));
    let both = download::<f64, P>(stack(0, [sizes.min(0), sizes.sum(0)]).root()?, site)?;
    if both[0] < 0.0 {
        return Err(Error::invalid(op, format!("a count is {}, which is negative", both[0])));
    }
    let places = Expr::<i64, P>::new(Node::iota(op, both[1] as usize, Some(&x)));
    let ends = Expr::<i64, P>::new(Node::cast(op, counts, DType::I64)).cumsum(0);
    let sources = ends.searchsorted_right(places).clip(0, x.shape[own] as i64 - 1);
    selection::take(x, axis, sources.node?)
}

/// `count` copies along a new axis, which is then merged with its neighbour `axis`.
fn repeated(f: Formula, x: NodeRef, axis: usize, new: usize, count: usize) -> Result<NodeRef> {
    if count == 1 {
        return Ok(x);
    }
    let (mut shape, mut map) = (x.shape.clone(), IndexMap::identity(&x.shape).insert(new));
    (map.shape[new], shape[axis]) = (count, shape[axis].saturating_mul(count));
    f.reshape(&Node::view(f.0, x, map)?, &shape)
}

pub(super) fn unstack(x: NodeRef, axis: i128) -> Result<Vec<NodeRef>> {
    let op = "unstack";
    let len = x.shape[check_axis(op, axis, x.shape.len())?];
    if len > MAX_PARTS {
        return Err(Error::too_large(
            op,
            format!("{len} parts are more than the limit of {MAX_PARTS}"),
        ));
    }
    (0..len).map(|index| shaping::index_axis(op, x.clone(), axis, index as i128)).collect()
}
