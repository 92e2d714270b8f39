//! Where expressions run: on one device, or over several.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::beside::Beside;
use crate::array::{Array, Holds, Single, View, transfer};
use crate::error::Result;
use crate::graph::{Args, Node, NodeRef};
use crate::id::Site;
use crate::plan;

/// Where an array lives: [`Single`] or [`Sharded`](crate::Sharded). Code that is generic over it
/// runs on one device or several.
pub trait Place: Evaluate + Beside {}

pub type Evaluated<D> = SmallVec<[D; 1]>;

/// How graphs run in some place. It cannot be named outside the crate.
///
/// A destination is a `leaf`, or a `Node::view` of one that names no element twice.
pub trait Evaluate: Holds<Leaf = NodeRef> {
    fn leaf(data: &Self::Data) -> NodeRef;

    /// A new array for each root, in one go.
    fn eval(roots: &[NodeRef], site: Site) -> Result<Evaluated<Self::Data>>;

    /// Writes each value to its destination, whose shape and type it has. Every read sees the old
    /// contents of every destination.
    fn assign(destinations: &[NodeRef], values: &[NodeRef], site: Site) -> Result<()>;

    /// NumPy's `add.at`. The indices come from `ops::index_arrays`, and `values` has the shape
    /// that it gave. If an index is out of range nothing is written.
    fn add_at(destination: &NodeRef, indices: Args, values: NodeRef, site: Site) -> Result<()>;

    /// Evaluates `root` into as many bytes of host memory, in row-major order.
    fn download(root: &NodeRef, out: &mut [MaybeUninit<u8>], site: Site) -> Result<()>;
}

impl<T, P: Place> Array<T, P> {
    /// The node that reads or writes the whole array.
    #[inline]
    pub(super) fn node(&self) -> NodeRef {
        self.leaf.get_or_init(|| P::leaf(&self.data)).clone()
    }
}

impl Place for Single {}

impl Holds for Single {
    /// Contiguous, and no other array has any of its allocation.
    type Data = View;
    type Leaf = NodeRef;

    fn shape(data: &View) -> &[usize] {
        data.shape()
    }
}

impl Evaluate for Single {
    fn leaf(data: &View) -> NodeRef {
        Node::array(data.clone())
    }

    #[inline]
    fn eval(roots: &[NodeRef], site: Site) -> Result<Evaluated<View>> {
        plan::eval(roots, None, site)
    }

    fn assign(destinations: &[NodeRef], values: &[NodeRef], site: Site) -> Result<()> {
        plan::assign(destinations, values, site)
    }

    fn add_at(destination: &NodeRef, indices: Args, values: NodeRef, site: Site) -> Result<()> {
        plan::add_at(destination, indices, values, site)
    }

    fn download(root: &NodeRef, out: &mut [MaybeUninit<u8>], site: Site) -> Result<()> {
        transfer::download(&plan::for_download(root, site)?, out, site)
    }
}
