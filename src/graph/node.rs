//! The nodes that expressions are made of. Each file in `ops` adds the constructors of its family.
//!
//! Constructors that return a `Result` check the user's shapes; axes and element types are the
//! caller's to check.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Operation, Signature, spares};
use crate::array::{Shards, View};
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::layout::{self, Dims};

pub type NodeRef = Arc<Node>;
pub(crate) type Args = SmallVec<[NodeRef; 2]>;

/// One step of a computation. Its shape has passed [`layout::check_shape`].
pub struct Node {
    pub(crate) dtype: DType,
    pub(crate) shape: Dims,
    pub(crate) kind: Kind,
    pub(crate) args: Args,
    /// The steps down to a node that is, or holds, the leftmost array under this one, which says
    /// where its work runs by default. Few nodes hold it, as that costs two atomic operations.
    steps_to_array: u8,
    pub(super) held_array: Option<NodeRef>,
    /// Whether it, or any node under it, is a [far](super::ops::is_far) slice of an expression.
    pub(crate) has_far_slice: bool,
}

// With its counts, a node is then within the sizes that glibc allocates fastest.
const _: () = assert!(size_of::<Node>() <= 104);

#[derive(Clone)]
pub(crate) enum Kind {
    /// Elements in memory.
    Array(Box<View>),
    /// A whole sharded array.
    Sharded(Arc<Shards>),
    /// A 0-d constant.
    Scalar(Scalar),
    /// The `i64` values 0, 1, 2, … along one axis.
    Iota,
    Operation(Operation),
}

/// The most steps down to a node that is, or holds, the first array.
const MOST_STEPS: u8 = 16;
const NO_ARRAY: u8 = u8::MAX;

impl Node {
    /// A node with an operation's first result. Its shape is not checked against the limits.
    #[inline]
    pub(crate) fn apply(operation: Operation, args: Args) -> NodeRef {
        let types: SmallVec<[Signature; 3]> = args.iter().map(|arg| arg.signature()).collect();
        let (dtype, shape) = operation.family().result(&types, 0);
        drop(types);
        Self::with_result(operation, args, dtype, shape)
    }

    /// The same, if the result is within the limits of size.
    pub(crate) fn checked(op: &'static str, operation: Operation, args: Args) -> Result<NodeRef> {
        let node = Self::apply(operation, args);
        layout::check_shape(op, &node.shape, node.dtype).map(|()| node)
    }

    /// The same, where the result is already known.
    #[inline(always)]
    pub(super) fn with_result(
        operation: Operation,
        args: Args,
        dtype: DType,
        shape: Dims,
    ) -> NodeRef {
        let first = args.iter().find(|arg| arg.steps_to_array != NO_ARRAY);
        let (steps_to_array, held_array) = match first {
            Some(arg) if arg.steps_to_array == MOST_STEPS => (0, arg.first_array().cloned()),
            Some(arg) => (arg.steps_to_array + 1, None),
            None => (NO_ARRAY, None),
        };
        let has_far_slice = args.iter().any(|arg| arg.has_far_slice)
            || matches!(&operation, Operation::View(map) if map.is_far_slice(&args[0]));
        let kind = Kind::Operation(operation);
        spares::place(|| Self {
            dtype,
            shape,
            kind,
            args,
            steps_to_array,
            held_array,
            has_far_slice,
        })
    }

    #[inline(always)]
    fn leaf(
        dtype: DType,
        shape: Dims,
        kind: Kind,
        steps_to_array: u8,
        held_array: Option<NodeRef>,
    ) -> NodeRef {
        let (args, has_far_slice) = (Args::new(), false);
        spares::place(|| Self {
            dtype,
            shape,
            kind,
            args,
            steps_to_array,
            held_array,
            has_far_slice,
        })
    }

    #[inline]
    pub(crate) fn array(view: View) -> NodeRef {
        let (dtype, shape) = (view.dtype, layout::copied(view.shape()));
        Self::leaf(dtype, shape, Kind::Array(Box::new(view)), 0, None)
    }

    pub(crate) fn sharded(shards: Arc<Shards>) -> NodeRef {
        let (dtype, shape) = (shards.dtype, layout::copied(&shards.shape));
        Self::leaf(dtype, shape, Kind::Sharded(shards), 0, None)
    }

    #[inline]
    pub(crate) fn scalar(value: Scalar) -> NodeRef {
        Self::leaf(value.dtype, Dims::new(), Kind::Scalar(value), NO_ARRAY, None)
    }

    /// If a call reads no array, its work runs where the first array under `near` lives.
    pub(crate) fn iota(op: &'static str, len: usize, near: Option<&NodeRef>) -> Result<NodeRef> {
        layout::check_shape(op, &[len], DType::I64)?;
        let near = near.and_then(Self::first_array).cloned();
        let steps = if near.is_some() { 0 } else { NO_ARRAY };
        Ok(Self::leaf(DType::I64, smallvec![len], Kind::Iota, steps, near))
    }

    /// A node that stands for any value of this type and shape, for building a graph whose nodes
    /// are then looked at but not run. Unlike a constant's, its values are not known.
    pub(crate) fn placeholder(dtype: DType, shape: Dims) -> NodeRef {
        Self::with_result(Operation::Map(super::ops::Map::Cast(dtype)), Args::new(), dtype, shape)
    }

    pub(crate) fn len(&self) -> usize {
        layout::count(&self.shape)
    }

    #[inline]
    pub(crate) fn signature(&self) -> Signature<'_> {
        Signature { dtype: self.dtype, shape: &self.shape }
    }

    #[inline]
    pub(crate) fn operation(&self) -> Option<&Operation> {
        match &self.kind {
            Kind::Operation(operation) => Some(operation),
            Kind::Array(_) | Kind::Sharded(_) | Kind::Scalar(_) | Kind::Iota => None,
        }
    }

    /// The elements, if the node is an array on one device.
    #[inline]
    pub(crate) fn elements(&self) -> Option<&View> {
        if let Kind::Array(view) = &self.kind { Some(view) } else { None }
    }

    /// The array, if the node is a whole sharded one.
    #[inline]
    pub(crate) fn shards(&self) -> Option<&Arc<Shards>> {
        if let Kind::Sharded(shards) = &self.kind { Some(shards) } else { None }
    }

    /// The memory of an array: its elements, or this process's shards. Other nodes have none.
    #[inline]
    pub(crate) fn parts(&self) -> &[View] {
        match &self.kind {
            Kind::Array(view) => std::slice::from_ref(view),
            Kind::Sharded(shards) => &shards.parts,
            _ => &[],
        }
    }

    /// The leftmost array that the node reads, or that its indices were made for.
    pub(crate) fn first_array(self: &Arc<Self>) -> Option<&NodeRef> {
        let mut node = self;
        while node.steps_to_array != 0 {
            let mut args = node.args.iter().filter(|_| node.steps_to_array != NO_ARRAY);
            node = args.find(|arg| arg.steps_to_array != NO_ARRAY)?;
        }
        Some(node.held_array.as_ref().unwrap_or(node))
    }
}

/// The arguments of an operation on one value.
#[inline]
pub(super) fn only(arg: NodeRef) -> Args {
    let mut args = Args::new();
    args.push(arg);
    args
}

impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        if !self.args.is_empty() {
            spares::release(&mut self.args);
        }
    }
}
