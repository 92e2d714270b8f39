//! The methods that rearrange elements.

use super::operand::receivers;
use super::operand::sealed::Receiver;
use super::{Axes, Expr, Pad, Place, Position, Slice, join, shaping};
use crate::element::{Element, Integer};
use crate::error::Result;
use crate::graph::{Args, Node};

/// Views and other rearrangements of arrays and expressions.
///
/// A view costs no kernel and no copy: whatever reads it reads the original. Everywhere, negative
/// axes and indices count from the end.
///
/// ```
/// use ndcuda::prelude::*;
///
/// let x = DeviceArray::from_slice(&Devices::all()?[0], [2, 3], &[1_i32, 2, 3, 4, 5, 6])?;
/// assert_eq!(x.t().index_axis(0, -1).to_vec()?, [3, 6]);
/// assert_eq!(x.flip(1).reshape([6]).roll(0, 1).to_vec()?, [4, 3, 2, 1, 6, 5]);
/// assert_eq!(x.windows(-1, 2, 1).sum(-1).to_vec()?, [3, 5, 9, 11]);
/// # Ok::<(), Error>(())
/// ```
pub trait Views<'a, T: Element, P: Place>: Into<Expr<'a, T, P>> + Receiver {
    /// All the elements, as an expression. Evaluating it makes a copy.
    #[track_caller]
    fn view(self) -> Expr<'a, T, P> {
        self.into()
    }

    /// A range or an index of each axis; see [`s!`](crate::s).
    #[track_caller]
    fn slice(self, slices: impl AsRef<[Slice]>) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::slice("slice", x, slices.as_ref()))
    }

    /// The axes in reverse order.
    #[doc(alias = "transpose")]
    #[track_caller]
    fn t(self) -> Expr<'a, T, P> {
        self.into().then(shaping::transpose)
    }

    /// The axes in another order: axis `i` of the result is axis `order[i]`.
    #[track_caller]
    fn permuted_axes(self, order: impl Axes) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::permute(x, &order.axis_list()))
    }

    /// The same elements, in row-major order, in another shape. Where strides cannot express that,
    /// as when the axes of a transpose are merged, it costs a copy.
    #[track_caller]
    fn reshape(self, shape: impl AsRef<[usize]>) -> Expr<'a, T, P> {
        self.into().then(|x| Node::reshape("reshape", x, shape.as_ref()))
    }

    /// Repeats the elements to fill `shape`, by NumPy's rules.
    #[track_caller]
    fn broadcast(self, shape: impl AsRef<[usize]>) -> Expr<'a, T, P> {
        self.into().then(|x| Node::broadcast("broadcast", x, shape.as_ref()))
    }

    /// The elements at one index of `axis`, without that axis.
    #[track_caller]
    fn index_axis(self, axis: impl Position, index: impl Position) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::index_axis("index_axis", x, axis.widened(), index.widened()))
    }

    /// A new axis of length 1, which is `axis` of the result.
    #[doc(alias = "expand_dims", alias = "unsqueeze")]
    #[track_caller]
    fn insert_axis(self, axis: impl Position) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::insert_axis("insert_axis", x, axis.widened()))
    }

    /// Removes axes of length 1: those listed, or with `..` all that there are.
    #[track_caller]
    fn squeeze(self, axes: impl Axes) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::squeeze(x, &axes.axis_list()))
    }

    /// Reverses the elements along `axes`.
    #[track_caller]
    fn flip(self, axes: impl Axes) -> Expr<'a, T, P> {
        self.into().then(|x| {
            let axes = axes.axis_list().resolve("flip", x.shape.len())?;
            Node::flip("flip", x, &axes)
        })
    }

    /// Windows of `size` elements along `axis`, which start `step` apart.
    ///
    /// `axis` then counts the windows, and a new last axis runs through each. Neither number may
    /// be 0, and at least one window must fit.
    #[doc(alias = "sliding_window_view", alias = "unfold")]
    #[track_caller]
    fn windows(self, axis: impl Position, size: usize, step: usize) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::windows(x, axis.widened(), size, step))
    }

    /// Moves the elements `shift` places up `axis`. Those that leave one end enter at the other.
    #[track_caller]
    fn roll(self, axis: impl Position, shift: impl Position) -> Expr<'a, T, P> {
        self.into().then(|x| join::roll(x, axis.widened(), shift.widened()))
    }

    /// Adds elements around the edges. `widths` has the numbers before and after for each axis.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// let x = DeviceArray::from_slice(&Devices::all()?[0], [3], &[1, 2, 3])?;
    /// assert_eq!(x.pad([(1, 2)], Pad::Constant(0)).to_vec()?, [0, 1, 2, 3, 0, 0]);
    /// assert_eq!(x.pad([(1, 2)], Pad::Reflect).to_vec()?, [2, 1, 2, 3, 2, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    fn pad(self, widths: impl AsRef<[(usize, usize)]>, mode: Pad<T>) -> Expr<'a, T, P> {
        self.into().then(|x| join::pad(x, widths.as_ref(), mode.border()))
    }

    /// Picks elements by index arrays, one for each leading axis: NumPy's `x[i, j]`.
    ///
    /// The index arrays broadcast together, and the result has their shape followed by the other
    /// axes. An index out of range is an error from the call that runs the expression, unless the
    /// result is empty, and so reads no index.
    #[doc(alias = "take")]
    #[track_caller]
    fn gather<I: Integer>(
        self,
        indices: impl IntoIterator<Item: Into<Expr<'a, I, P>>>,
    ) -> Expr<'a, T, P> {
        let indices: Result<Args> = indices.into_iter().map(|index| index.into().node).collect();
        self.into().then(|x| Node::gather("gather", x, indices?))
    }

    /// The indices 0, 1, 2, … along `axis`, with length 1 on the other axes. They take no memory,
    /// and no element is read.
    #[doc(alias = "iota", alias = "meshgrid")]
    #[track_caller]
    fn indices(self, axis: impl Position) -> Expr<'a, i64, P> {
        self.into().then(|x| shaping::indices(&x, axis.widened()))
    }
}

receivers!(Views where T: Element);
