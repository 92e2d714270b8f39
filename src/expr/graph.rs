//! The lazy graph behind an expression, with no static types.
//!
//! The constructors work out shapes and types. Those that return a `Result` check the user's
//! shapes; axes and element types are the caller's to check.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::array::{Shards, View};
use crate::element::{DType, Scalar};
use crate::error::{Error, Result};
use crate::ir::{Binary, Direction, Extreme, Fold, Unary};
use crate::layout::{self, Dims, IndexMap};

pub type NodeRef = Arc<Node>;
pub(crate) type Args = SmallVec<[NodeRef; 2]>;

/// One step of a computation. Its shape has passed [`layout::check_shape`].
pub struct Node {
    pub(crate) dtype: DType,
    pub(crate) shape: Dims,
    pub(crate) kind: Kind,
    pub(crate) args: Args,
    /// The longest chain of arguments below it.
    height: u32,
}

/// Graphs up to this high are dropped by recursion, which is quicker than a loop.
const LOW: u32 = 64;

#[derive(Clone)]
pub(crate) enum Kind {
    /// Elements in memory.
    Array(View),
    /// A whole sharded array. The one-device planner sees only those that have a single shard.
    Sharded(Arc<Shards>),
    /// A 0-d constant.
    Scalar(Scalar),
    /// The `i64` values 0, 1, 2, … along one axis. If no array is read, work runs where the
    /// array `near` lives.
    Iota {
        near: Option<NodeRef>,
    },
    /// Elementwise work. The arguments are broadcast to the node's shape.
    Map(Map),
    View(IndexMap),
    /// A reshape that no `IndexMap` can express.
    Reshape,
    Concat {
        axis: usize,
    },
    /// The reduced axes are kept, with length 1: they are those where the shape differs from the
    /// argument's. Only `Sum` and `Prod` can be over an axis of length 0.
    Reduce(Fold),
    /// The same; the second argument, of the first one's shape, has the `i64` indices to report.
    ArgReduce(Extreme),
    Cumsum {
        axis: usize,
    },
    /// A source, then an `i64` or `u64` index array for each of its leading axes, all of one shape.
    Gather,
    Fft(Transform),
    /// `[batch.., m, k]` times `[batch.., k, n]`, with equal batch shapes.
    Matmul,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Map {
    Unary(Unary),
    Binary(Binary),
    Select,
    /// To the node's type.
    Cast,
}

/// A Fourier transform of a float argument that is already padded or cropped.
#[derive(Clone, Debug)]
pub(crate) struct Transform {
    pub form: Form,
    /// Distinct, none of length 0, and at least one. A real transform halves the last of them.
    pub axes: Dims,
    /// What the unscaled transform is multiplied by.
    pub scale: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    /// From real or complex to complex.
    Full(Direction),
    /// `rfft`, from real.
    ToHalf,
    /// `irfft`, from complex with `len / 2 + 1` bins, to `len` real values.
    FromHalf { len: usize },
}

impl Node {
    #[inline]
    pub(crate) fn new(dtype: DType, shape: Dims, kind: Kind, args: Args) -> NodeRef {
        let height = args.iter().map(|arg| arg.height.saturating_add(1)).max().unwrap_or(0);
        Arc::new(Self { dtype, shape, kind, args, height })
    }

    #[inline]
    fn checked(
        op: &'static str,
        dtype: DType,
        shape: Dims,
        kind: Kind,
        args: Args,
    ) -> Result<NodeRef> {
        layout::check_shape(op, &shape, dtype)?;
        Ok(Self::new(dtype, shape, kind, args))
    }

    pub(crate) fn len(&self) -> usize {
        layout::count(&self.shape)
    }

    /// The elements, if the node is an array that lies whole on one device.
    #[inline]
    pub(crate) fn elements(&self) -> Option<&View> {
        match &self.kind {
            Kind::Array(view) => Some(view),
            Kind::Sharded(shards) => shards.whole(),
            _ => None,
        }
    }

    pub(crate) fn array(view: View) -> NodeRef {
        Self::new(view.dtype, layout::copied(view.shape()), Kind::Array(view), Args::new())
    }

    pub(crate) fn scalar(value: Scalar) -> NodeRef {
        Self::new(value.dtype, Dims::new(), Kind::Scalar(value), Args::new())
    }

    /// `near` is any expression on the device, or devices, where this should run by default.
    pub(crate) fn iota(op: &'static str, len: usize, near: Option<&NodeRef>) -> Result<NodeRef> {
        let near = near.and_then(first_array);
        Self::checked(op, DType::I64, smallvec![len], Kind::Iota { near }, Args::new())
    }

    pub(crate) fn unary(op: Unary, x: NodeRef) -> NodeRef {
        Self::new(op.result(x.dtype), layout::copied(&x.shape), Kind::Map(Map::Unary(op)), only(x))
    }

    pub(crate) fn binary(
        name: &'static str,
        op: Binary,
        x: NodeRef,
        y: NodeRef,
    ) -> Result<NodeRef> {
        let shape = layout::broadcast_shapes(name, &x.shape, &y.shape)?;
        let dtype = op.result(x.dtype, y.dtype);
        Self::checked(name, dtype, shape, Kind::Map(Map::Binary(op)), Args::from_buf([x, y]))
    }

    pub(crate) fn select(
        op: &'static str,
        mask: NodeRef,
        x: NodeRef,
        y: NodeRef,
    ) -> Result<NodeRef> {
        let shape = layout::broadcast_shapes(op, &x.shape, &y.shape)?;
        let shape = layout::broadcast_shapes(op, &mask.shape, &shape)?;
        Self::checked(op, x.dtype, shape, Kind::Map(Map::Select), smallvec![mask, x, y])
    }

    pub(crate) fn cast(op: &'static str, x: NodeRef, dtype: DType) -> Result<NodeRef> {
        if x.dtype == dtype {
            return Ok(x);
        }
        Self::checked(op, dtype, layout::copied(&x.shape), Kind::Map(Map::Cast), only(x))
    }

    /// A view of an array is an array, and a view of a view is one view.
    pub(crate) fn view(op: &'static str, x: NodeRef, map: IndexMap) -> Result<NodeRef> {
        layout::check_shape(op, &map.shape, x.dtype)?;
        let (map, source) = match &x.kind {
            Kind::Array(view) => return Ok(Self::array(view.mapped(&map))),
            Kind::View(inner) => (map.then(inner), x.args[0].clone()),
            _ => (map, x),
        };
        Ok(Self::new(source.dtype, layout::copied(&map.shape), Kind::View(map), only(source)))
    }

    pub(crate) fn broadcast(op: &'static str, x: NodeRef, shape: &[usize]) -> Result<NodeRef> {
        if x.shape[..] == *shape {
            return Ok(x);
        }
        match IndexMap::broadcast(&x.shape, shape) {
            Some(map) => Self::view(op, x, map),
            None => Err(Error::shapes(op, &x.shape, shape)),
        }
    }

    pub(crate) fn reshape(op: &'static str, x: NodeRef, shape: &[usize]) -> Result<NodeRef> {
        layout::check_shape(op, shape, x.dtype)?;
        if layout::count(shape) != x.len() {
            return Err(Error::shapes(op, &x.shape, shape));
        }
        if x.shape[..] == *shape {
            return Ok(x);
        }
        if let Kind::Array(view) = &x.kind
            && let Some(layout) = view.layout.reshaped(shape)
        {
            return Ok(Self::array(view.with_layout(layout)));
        }
        match IndexMap::split(&x.shape, shape) {
            Some(map) => Self::view(op, x, map),
            None => Ok(Self::new(x.dtype, layout::copied(shape), Kind::Reshape, only(x))),
        }
    }

    /// `parts` is not empty, and the first one has `axis`.
    pub(crate) fn concat(op: &'static str, axis: usize, mut parts: Args) -> Result<NodeRef> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let mut shape = parts[0].shape.clone();
        for part in &parts[1..] {
            let differs = |other: usize| other != axis && part.shape[other] != shape[other];
            if part.shape.len() != shape.len() || (0..shape.len()).any(differs) {
                return Err(Error::shapes(op, &parts[0].shape, &part.shape));
            }
            shape[axis] = shape[axis].saturating_add(part.shape[axis]);
        }
        Self::checked(op, parts[0].dtype, shape, Kind::Concat { axis }, parts)
    }

    pub(crate) fn reduce(fold: Fold, x: NodeRef, axes: &[usize]) -> NodeRef {
        Self::new(x.dtype, kept(&x.shape, axes), Kind::Reduce(fold), only(x))
    }

    pub(crate) fn arg_reduce(
        extreme: Extreme,
        x: NodeRef,
        index: NodeRef,
        axes: &[usize],
    ) -> NodeRef {
        Self::new(DType::I64, kept(&x.shape, axes), Kind::ArgReduce(extreme), smallvec![x, index])
    }

    pub(crate) fn cumsum(x: NodeRef, axis: usize) -> NodeRef {
        Self::new(x.dtype, layout::copied(&x.shape), Kind::Cumsum { axis }, only(x))
    }

    pub(crate) fn gather(op: &'static str, source: NodeRef, indices: Args) -> Result<NodeRef> {
        let (mut args, shape) = index_arrays(op, &source.shape, indices)?;
        let dtype = source.dtype;
        args.insert(0, source);
        Self::checked(op, dtype, shape, Kind::Gather, args)
    }

    pub(crate) fn fft(op: &'static str, x: NodeRef, transform: Transform) -> Result<NodeRef> {
        let (mut shape, mut dtype) = (layout::copied(&x.shape), x.dtype.complex());
        match (transform.form, transform.axes.last()) {
            (Form::ToHalf, Some(&axis)) => shape[axis] = shape[axis] / 2 + 1,
            (Form::FromHalf { len }, Some(&axis)) => (shape[axis], dtype) = (len, dtype.real()),
            _ => {}
        }
        Self::checked(op, dtype, shape, Kind::Fft(transform), only(x))
    }

    pub(crate) fn matmul(op: &'static str, x: NodeRef, y: NodeRef) -> Result<NodeRef> {
        let mut shape = layout::copied(&x.shape);
        shape.pop();
        shape.extend(y.shape.last().copied());
        Self::checked(op, x.dtype, shape, Kind::Matmul, smallvec![x, y])
    }
}

/// Index arrays for the leading axes of `target`, widened to 64 bits and broadcast together, and
/// the shape of the elements that they pick.
pub(crate) fn index_arrays(
    op: &'static str,
    target: &[usize],
    indices: Args,
) -> Result<(Args, Dims)> {
    if indices.is_empty() || indices.len() > target.len() {
        let reason = format!("{} index arrays do not suit shape {target:?}", indices.len());
        return Err(Error::invalid(op, reason));
    }
    let mut shape = Dims::new();
    for index in &indices {
        shape = layout::broadcast_shapes(op, &shape, &index.shape)?;
    }
    let widened = indices.into_iter().map(|index| {
        let wide = if index.dtype == DType::U64 { DType::U64 } else { DType::I64 };
        Node::broadcast(op, Node::cast(op, index, wide)?, &shape)
    });
    let indices: Args = widened.collect::<Result<_>>()?;
    if target[..indices.len()].contains(&0) && layout::count(&shape) > 0 {
        return Err(Error::invalid(op, format!("no index is in range for shape {target:?}")));
    }
    shape.extend_from_slice(&target[indices.len()..]);
    Ok((indices, shape))
}

fn only(arg: NodeRef) -> Args {
    let mut args = Args::new();
    args.push(arg);
    args
}

fn kept(shape: &[usize], axes: &[usize]) -> Dims {
    shape
        .iter()
        .enumerate()
        .map(|(axis, &len)| if axes.contains(&axis) { 1 } else { len })
        .collect()
}

/// The leftmost array that an expression reads.
fn first_array(root: &NodeRef) -> Option<NodeRef> {
    let mut seen = rustc_hash::FxHashSet::default();
    let mut stack = vec![root];
    while let Some(node) = stack.pop() {
        match &node.kind {
            Kind::Array(_) | Kind::Sharded(_) => return Some(node.clone()),
            Kind::Iota { near: Some(near) } => return Some(near.clone()),
            _ if seen.insert(Arc::as_ptr(node)) => stack.extend(node.args.iter().rev()),
            _ => {}
        }
    }
    None
}

impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        if self.height > LOW {
            dismantle(&mut self.args);
        }
    }
}

/// Takes a graph apart in a loop, as recursion would overflow the stack on a deep one.
#[cold]
fn dismantle(args: &mut Args) {
    let mut stack: SmallVec<[NodeRef; 8]> = args.drain(..).collect();
    while let Some(node) = stack.pop() {
        if node.height > LOW
            && let Some(mut node) = Arc::into_inner(node)
        {
            stack.extend(node.args.drain(..));
        }
    }
}
