//! Histograms, as additions at computed indices. The work that makes the values fuses into them.

use std::ops::RangeInclusive;

use smallvec::smallvec;

use crate::element::{Class, DType, Scalar};
use crate::error::{Error, Result};
use crate::graph::ops::index_arrays;
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Indexing};
use crate::layout;

/// The sums of the weights at each of `bins` positions, or else the counts, as `i64`.
fn tally(
    op: &'static str,
    positions: NodeRef,
    bins: usize,
    weights: Option<NodeRef>,
) -> Result<NodeRef> {
    let dtype = weights.as_ref().map_or(DType::I64, |weights| weights.dtype);
    layout::check_shape(op, &[bins], dtype)?;
    // GPUs add 32 bits much faster than 64.
    let one = if u32::try_from(positions.len()).is_ok() {
        Scalar::new(1_u32)
    } else {
        Scalar::new(1_i64)
    };
    // A bin takes its terms one at a time, so in `f32` a million weights of 0.1 would be 1% off.
    let terms = match weights {
        Some(weights) if dtype.is_complex() => Node::cast(op, weights, DType::C64)?,
        Some(weights) if dtype.is_float() => Node::cast(op, weights, DType::F64)?,
        Some(weights) => weights,
        None => Node::scalar(one),
    };
    let terms = Node::broadcast(op, terms, &positions.shape)?;
    if positions.len() == 0 {
        return Node::zeros_near(op, dtype, &[bins], &positions);
    }
    let zeros = Node::broadcast(op, Node::scalar(Scalar::zero(terms.dtype)), &[bins])?;
    let (positions, _) = index_arrays(op, &[bins], smallvec![positions])?;
    Node::cast(op, Node::add_at(zeros, positions, terms), dtype)
}

/// The weights come with the type of their sums.
pub(super) fn bincount(
    x: NodeRef,
    bins: usize,
    weights: Option<(NodeRef, DType)>,
) -> Result<NodeRef> {
    let op = "bincount";
    let purpose =
        if x.dtype.class() == Class::Signed { Indexing::SignedBin } else { Indexing::Bin };
    let weights = weights.map(|(weights, dtype)| Node::cast(op, weights, dtype)).transpose()?;
    tally(op, Node::checked_index(op, x, bins, purpose)?, bins, weights)
}

/// `dtype` is the float type of the edges.
pub(super) fn histogram(
    x: NodeRef,
    bins: usize,
    range: RangeInclusive<f64>,
    dtype: DType,
) -> Result<NodeRef> {
    let op = "histogram";
    let (start, end) = (*range.start(), *range.end());
    let (first, last) = if start == end { (start - 0.5, end + 0.5) } else { (start, end) };
    let (epsilon, least, most) = match dtype {
        DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into(), f32::MAX.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE, f64::MAX),
    };
    let (width, size) = ((last - first) / bins as f64, first.abs().max(last.abs()));
    if bins == 0 {
        return Err(Error::invalid(op, "there are 0 bins"));
    } else if !(first <= last && size <= most && width.is_finite()) {
        return Err(Error::invalid(
            op,
            format!("the range {range:?} falls, or is not finite in {dtype}"),
        ));
    } else if width < (size * epsilon).max(least) {
        return Err(Error::invalid(
            op,
            format!("{bins} bins in {range:?} are too narrow for {dtype}"),
        ));
    }
    let binary = |how, x, y| Node::binary(op, how, x, y);
    let real = |dtype, value| Node::scalar(Scalar::real(dtype, value));

    // As in NumPy, the edges are found in `f64` and then rounded. The last is moved up by the least
    // step, so that every bin includes only its left edge.
    let numbers = Node::cast(op, Node::iota(op, bins + 1, Some(&x))?, DType::F64)?;
    let is_last = binary(Binary::Eq, numbers.clone(), real(DType::F64, bins as f64))?;
    let edges = binary(
        Binary::Add,
        binary(Binary::Mul, numbers, real(DType::F64, width))?,
        real(DType::F64, first),
    )?;
    let past = if dtype == DType::F32 { (last as f32).next_up().into() } else { last.next_up() };
    let edges = Node::select(op, is_last, real(dtype, past), Node::cast(op, edges, dtype)?)?;

    // Arithmetic finds the nearest edge, and a comparison with that edge the bin. Slots 0 and
    // `bins + 1` get what lies outside, and NaN.
    let x = Node::cast(op, x, dtype)?;
    let is_coarse = width > 16.0 * epsilon * size && size < most / 4.0;
    let rough = if is_coarse { dtype } else { DType::F64 };
    let distance = binary(Binary::Sub, Node::cast(op, x.clone(), rough)?, real(rough, first))?;
    let nearest = binary(
        Binary::Add,
        binary(Binary::Mul, distance, real(rough, 1.0 / width))?,
        real(rough, 0.5),
    )?;
    let nearest = binary(
        Binary::Min,
        binary(Binary::Max, nearest, real(rough, 0.0))?,
        real(rough, bins as f64),
    )?;
    let index = if bins < 1 << 30 { DType::I32 } else { DType::I64 };
    let nearest = Node::cast(op, nearest, index)?;
    let is_past = binary(Binary::Le, Node::gather(op, edges, smallvec![nearest.clone()])?, x)?;
    let slots = binary(Binary::Add, nearest, Node::cast(op, is_past, index)?)?;
    Node::narrow(op, tally(op, slots, bins + 2, None)?, 0, 1..bins + 1)
}
