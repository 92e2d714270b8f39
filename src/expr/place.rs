//! Where expressions run: on one device, or over several.

use std::mem::MaybeUninit;
use std::slice;

use smallvec::SmallVec;

use super::beside::Beside;
use super::rows::{assign_rows, has_rows};
use crate::array::{Array, Holds, Single, View, transfer};
use crate::error::Result;
use crate::graph::{Node, NodeRef};
use crate::id::Site;
use crate::{plan, scope};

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

    /// Writes `scattered`, which is a scatter into `destination`. If an index is out of range nothing
    /// is written.
    fn scatter(destination: &NodeRef, scattered: NodeRef, site: Site) -> Result<()> {
        Self::assign(slice::from_ref(destination), &[scattered], site)
    }

    /// Evaluates `root` into as many bytes of host memory, in row-major order.
    fn download(root: &NodeRef, out: &mut [MaybeUninit<u8>], site: Site) -> Result<()>;
}

impl<T, P: Place> Array<T, P> {
    /// The node that reads or writes the whole array.
    #[inline]
    pub(super) fn node(&self) -> NodeRef {
        self.leaf.get_or_init(|| P::leaf(&self.data)).clone()
    }

    /// The same for a write. The borrow shows that no other thread is using the array, so a write of
    /// all of it may swap its block.
    #[inline]
    pub(crate) fn node_mut(&mut self) -> NodeRef {
        let node = self.node();
        for part in node.parts() {
            // SAFETY: the borrow is exclusive, and no other array has any of the allocation.
            unsafe { part.memory.forget_users() };
        }
        node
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
        scope::eval(roots, None, site)
    }

    fn assign(destinations: &[NodeRef], values: &[NodeRef], site: Site) -> Result<()> {
        if has_rows(destinations) {
            return assign_rows::<Self>(destinations, values, site);
        }
        scope::assign(destinations, values, site)
    }

    fn scatter(destination: &NodeRef, scattered: NodeRef, site: Site) -> Result<()> {
        // A GPU adds to a small integer by rewriting the 4-byte word around it. That is atomic on
        // the GPU itself, but could undo what the host or another GPU writes to the next part of
        // the array meanwhile. Such sums are therefore made in a copy, which is then stored.
        let shares_words = |to: &View| {
            let is_aligned = to.address().is_multiple_of(4) && to.bytes().is_multiple_of(4);
            to.dtype.size() < 4
                && to.memory.kind().is_host_visible()
                && !(is_aligned && to.layout.is_contiguous())
        };
        let mut sums = [scattered];
        if destination.elements().is_some_and(shares_words) {
            sums = [Self::leaf(&Self::eval(&sums, site)?[0])];
        }
        Self::assign(slice::from_ref(destination), &sums, site)
    }

    fn download(root: &NodeRef, out: &mut [MaybeUninit<u8>], site: Site) -> Result<()> {
        transfer::download(&plan::for_download(root, site)?, out, site)
    }
}
