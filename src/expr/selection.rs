//! The methods that pick elements by index or by mask, and that count them.

use std::ops::RangeInclusive;

use smallvec::smallvec;

use super::axes::check_axis;
use super::operand::receivers;
use super::operand::sealed::Receiver;
use super::shaping::indices;
use super::sorting::rotated;
use super::{Expr, Place, Position, compaction, counting, example};
use crate::array::Array;
use crate::element::sealed::Typed;
use crate::element::{Element, Integer, Ordered};
use crate::error::{Error, Result};
use crate::graph::{Args, Node, NodeRef};
use crate::id::Site;
use crate::ir::Indexing;

/// Picking elements by index or by mask, and counting them.
///
/// The shapes of [`nonzero`](Self::nonzero), [`extract`](Self::extract) and
/// [`unique`](Self::unique) depend on the values, so those run at once, wait for the device, and
/// give arrays. The other methods build expressions.
pub trait Selection<'a, T: Element, P: Place>: Into<Expr<'a, T, P>> + Receiver {
    /// The slices at some indices of `axis`. The axes of `indices` take its place in the result.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// let device = &Devices::all()?[0];
    /// let x = DeviceArray::from_slice(device, [2, 3], &[1, 2, 3, 4, 5, 6])?;
    /// let columns = DeviceArray::from_slice(device, [2], &[-1, 0])?;
    /// assert_eq!(x.take(1, &columns).to_vec()?, [3, 1, 6, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidAxis`] if there is no such axis. An index outside it is an
    /// [`Error::IndexOutOfRange`] from the call that runs the expression.
    #[doc(alias = "index_select")]
    #[track_caller]
    fn take<I: Integer>(
        self,
        axis: impl Position,
        indices: impl Into<Expr<'a, I, P>>,
    ) -> Expr<'a, T, P> {
        self.into().then(|x| take(x, axis.widened(), indices.into().node?))
    }

    /// From each line along `axis`, the elements at the indices in the same line of `indices`. The
    /// other axes broadcast.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// let x = DeviceArray::from_slice(&Devices::all()?[0], [2, 2], &[7, 3, 4, 5])?;
    /// assert_eq!(x.take_along_axis(1, x.argmax(Keep(1))).to_vec()?, [7, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`take`](Self::take), and [`Error::ShapeMismatch`] unless both have as many axes,
    /// and the others broadcast.
    #[track_caller]
    fn take_along_axis<I: Integer>(
        self,
        axis: impl Position,
        indices: impl Into<Expr<'a, I, P>>,
    ) -> Expr<'a, T, P> {
        self.into().then(|x| take_along_axis(x, axis.widened(), indices.into().node?))
    }

    /// The indices of the elements that are true or not zero, in row-major order: a vector for each
    /// axis, as [`gather`](crate::Views::gather) takes them.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// let x = DeviceArray::from_slice(&Devices::all()?[0], [2, 2], &[0, 7, 8, 0])?;
    /// let at = x.nonzero()?;
    /// assert_eq!((at[0].to_vec()?, at[1].to_vec()?), (vec![0, 1], vec![1, 0]));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`eval`](Expr::eval).
    #[doc(alias = "argwhere")]
    #[track_caller]
    fn nonzero(self) -> Result<Vec<Array<i64, P>>> {
        let found = compaction::nonzero::<P>(self.into().node?, Site::here("nonzero"))?;
        Ok(found.into_iter().map(Array::from_data).collect())
    }

    /// A vector of the elements where `mask` is true, in row-major order: NumPy's `x[mask].ravel()`.
    /// A mask with fewer axes is for the first ones, so a vector picks rows of a matrix.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// let x = DeviceArray::from_slice(&Devices::all()?[0], [2, 2], &[5, -1, -2, 3])?;
    /// assert_eq!(x.extract(x.greater(0))?.to_vec()?, [5, 3]);
    /// assert_eq!(x.extract(x.min(1).less(-1))?.to_vec()?, [-2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ShapeMismatch`] unless the mask has the lengths of the first axes of `self`, or has
    /// as many axes and broadcasts to its shape; and those of [`eval`](Expr::eval).
    #[doc(alias = "masked_select", alias = "compress")]
    #[track_caller]
    fn extract(self, mask: impl Into<Expr<'a, bool, P>>) -> Result<Array<T, P>> {
        let (x, mask) = (self.into().node?, mask.into().node?);
        compaction::extract::<P>(x, mask, Site::here("extract")).map(Array::from_data)
    }

    /// A vector of the different elements, sorted. All NaNs count as one, which comes last.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// let x = DeviceArray::from_slice(&Devices::all()?[0], [2, 2], &[5, 1, 5, 3])?;
    /// assert_eq!(x.unique()?.to_vec()?, [1, 3, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`eval`](Expr::eval).
    #[doc(alias = "unique_values")]
    #[track_caller]
    fn unique(self) -> Result<Array<T, P>>
    where
        T: Ordered,
    {
        compaction::unique::<P>(self.into().node?, Site::here("unique")).map(Array::from_data)
    }

    /// [`unique`](Self::unique), and how often each of its elements occurs. It fails as that does.
    #[doc = example!([4] [5, 1, 5, 3]: x.unique_counts()?.0 => [1, 3, 5], x.unique_counts()?.1 => [1, 1, 2])]
    #[track_caller]
    fn unique_counts(self) -> Result<(Array<T, P>, Array<i64, P>)>
    where
        T: Ordered,
    {
        let site = Site::here("unique_counts");
        let [values, counts] = compaction::unique_counts::<P>(self.into().node?, site)?;
        Ok((Array::from_data(values), Array::from_data(counts)))
    }

    /// How many of all the elements lie in each of `bins` equal parts of a range, with NumPy's edges.
    ///
    /// A bin includes its left edge, and the last one its right edge too. NaN and values outside the
    /// range are not counted. A range of one value is widened by 0.5 on each side.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// let x = DeviceArray::from_slice(&Devices::all()?[0], [4], &[0.0_f32, 1.0, 2.0, 7.0])?;
    /// assert_eq!(x.histogram(2, 0.0..=2.0).to_vec()?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if there are no bins, if the range falls or is not finite, or if
    /// the bins are too narrow for the element type to tell their edges apart.
    #[track_caller]
    fn histogram(self, bins: usize, range: RangeInclusive<f64>) -> Expr<'a, i64, P>
    where
        T: Ordered,
    {
        self.into().then(|x| counting::histogram(x, bins, range, T::Mean::DTYPE))
    }

    /// How often each of the numbers from 0 to `bins - 1` occurs among all the elements.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// let x = DeviceArray::from_slice(&Devices::all()?[0], [4], &[2, 0, 2, 2])?;
    /// assert_eq!(x.bincount(4).to_vec()?, [1, 0, 3, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// An element that is negative, or `bins` or more, is an [`Error::IndexOutOfRange`] from the call
    /// that runs the expression.
    #[track_caller]
    fn bincount(self, bins: usize) -> Expr<'a, i64, P>
    where
        T: Integer,
    {
        self.into().then(|x| counting::bincount(x, bins, None))
    }

    /// For each of the numbers from 0 to `bins - 1`, the sum of the weights where it occurs. As in
    /// NumPy, floats are added in double precision. On a GPU their order can vary from run to run.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// let device = &Devices::all()?[0];
    /// let x = DeviceArray::from_slice(device, [3], &[1, 0, 1])?;
    /// let weights = DeviceArray::from_slice(device, [3], &[0.5, 4.0, 2.0])?;
    /// assert_eq!(x.bincount_weighted(2, &weights).to_vec()?, [4.0, 2.5]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`bincount`](Self::bincount), and [`Error::ShapeMismatch`] unless the weights
    /// broadcast to the shape of `self`.
    #[track_caller]
    fn bincount_weighted<W: Element>(
        self,
        bins: usize,
        weights: impl Into<Expr<'a, W, P>>,
    ) -> Expr<'a, W::Sum, P>
    where
        T: Integer,
    {
        self.into()
            .then(|x| counting::bincount(x, bins, Some((weights.into().node?, W::Sum::DTYPE))))
    }
}

receivers!(Selection where T: Element);

pub(super) fn take(x: NodeRef, axis: i128, index: NodeRef) -> Result<NodeRef> {
    let (op, added) = ("take", index.shape.len());
    let axis = check_axis(op, axis, x.shape.len())?;
    let index = Node::checked_index(op, index, x.shape[axis], Indexing::Take)?;
    let picked = Node::gather(op, rotated(op, x, 0..axis + 1, axis)?, smallvec![index])?;
    rotated(op, picked, 0..axis + added, added)
}

/// The destination and the values of an `add_at` whose one index array is for `axis`. That axis comes
/// first in the one, and the axes of `index` in the other.
pub(super) fn with_axis_first(
    op: &'static str,
    (to, axis): (NodeRef, i128),
    index: &NodeRef,
    values: NodeRef,
) -> Result<[NodeRef; 2]> {
    let axis = check_axis(op, axis, to.shape.len())?;
    let taken = [&to.shape[..axis], &index.shape, &to.shape[axis + 1..]].concat();
    let values = Node::broadcast(op, values, &taken)?;
    Ok([
        rotated(op, to, 0..axis + 1, axis)?,
        rotated(op, values, 0..axis + index.shape.len(), axis)?,
    ])
}

fn take_along_axis(x: NodeRef, axis: i128, index: NodeRef) -> Result<NodeRef> {
    let op = "take_along_axis";
    let axis = check_axis(op, axis, x.shape.len())?;
    check_lines(op, &x, axis, &index)?;
    let index = Node::checked_index(op, index, x.shape[axis], Indexing::TakeAlongAxis)?;
    gather_lines(op, &x, axis, &index)
}

/// Fails unless `index` has a line for each line of `x` along an axis.
pub(super) fn check_lines(op: &'static str, x: &Node, axis: usize, index: &Node) -> Result<()> {
    let suits = |(at, (&len, &own)): (usize, (&usize, &usize))| {
        at == axis || len == own || len == 1 || own == 1
    };
    if index.shape.len() != x.shape.len()
        || !x.shape.iter().zip(&index.shape).enumerate().all(suits)
    {
        let why = format!("they need as many axes, and all but axis {axis} must broadcast");
        return Err(Error::misfit(op, &x.shape, &index.shape, &why));
    }
    Ok(())
}

/// From each line along an axis, the elements at the indices in the same line of `index`.
pub(super) fn gather_lines(
    op: &'static str,
    x: &NodeRef,
    axis: usize,
    index: &NodeRef,
) -> Result<NodeRef> {
    let along = |at: usize| if at == axis { Ok(index.clone()) } else { indices(x, at as i128) };
    Node::gather(op, x.clone(), (0..x.shape.len()).map(along).collect::<Result<Args>>()?)
}
