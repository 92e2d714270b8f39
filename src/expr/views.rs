//! The methods that rearrange elements.

use super::operand::receivers;
use super::operand::sealed::Receiver;
use super::{
    Axes, AxisIndex, Expr, Pad, Place, Position, Slice, example, join, overlap, rearrange, shaping,
    vectors,
};
use crate::element::{Element, Integer, Number};
use crate::error::Result;
use crate::graph::{Args, Node};

/// Views and other rearrangements of arrays and expressions.
///
/// A view costs no kernel and no copy: whatever reads it reads the original. Everywhere, negative
/// axes and indices count from the end.
///
/// A method fails, in the call that runs its expression, for an axis that is out of range or named
/// twice, and for a result of more than [`MAX_RANK`](crate::MAX_RANK) axes or 2⁶⁰ bytes.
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
    #[doc = example!([3] [1, 2, 3]: x.view().eval()? => [1, 2, 3])]
    #[track_caller]
    fn view(self) -> Expr<'a, T, P> {
        self.into()
    }

    /// A range or an index of each axis; see [`s!`](crate::s).
    ///
    /// It fails unless there is one entry for each axis, for a position outside its axis, and for a
    /// step of 0.
    #[doc = example!(
        "let x = DeviceArray::from_slice(device, [2, 2], &[1, 2, 3, 4])?;"
        "assert_eq!(x.slice(s![-1, ..;-1]).to_vec()?, [4, 3]);"
    )]
    #[track_caller]
    fn slice(self, slices: impl AsRef<[Slice]>) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::slice("slice", x, slices.as_ref()))
    }

    /// A range of one axis, and all of the others. The range means what it does in [`s!`](crate::s), and
    /// `Slice::from(1..).step_by(2)` is one with a step.
    ///
    /// It fails if the axis is out of range, or for a position outside it.
    #[doc = example!([2, 2] [1, 2, 3, 4]: x.slice_axis(-1, 1..) => [2, 4])]
    #[track_caller]
    fn slice_axis(self, axis: impl Position, range: impl Into<Slice>) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::slice_axis(x, axis.widened(), range.into()))
    }

    /// The axes in reverse order.
    #[doc = example!([2, 2] [1, 2, 3, 4]: x.t() => [1, 3, 2, 4])]
    #[doc(alias = "transpose")]
    #[track_caller]
    fn t(self) -> Expr<'a, T, P> {
        self.into().then(shaping::transpose)
    }

    /// The axes in another order: axis `i` of the result is axis `order[i]`.
    ///
    /// It fails unless `order` names each axis once.
    #[doc = example!([2, 2] [1, 2, 3, 4]: x.permuted_axes([1, 0]) => [1, 3, 2, 4])]
    #[track_caller]
    fn permuted_axes(self, order: impl Axes) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::permute(x, &order.axis_list()))
    }

    /// The same elements, in row-major order, in another shape. Where strides cannot express that,
    /// as when the axes of a transpose are merged, it costs a copy.
    ///
    /// It fails if `shape` has another number of elements.
    #[doc = example!([4] [1, 2, 3, 4]: x.reshape([2, 2]).t() => [1, 3, 2, 4])]
    #[track_caller]
    fn reshape(self, shape: impl AsRef<[usize]>) -> Expr<'a, T, P> {
        self.into().then(|x| Node::reshape("reshape", x, shape.as_ref()))
    }

    /// Like [`reshape`](Self::reshape), where one length can be -1, for whatever is left.
    ///
    /// It fails if no length, or any length, would fit there, and for other negative ones.
    #[doc = example!([4] [1, 2, 3, 4]: x.reshape_infer([-1, 2]).t() => [1, 3, 2, 4])]
    #[track_caller]
    fn reshape_infer<I: Position>(self, shape: impl AsRef<[I]>) -> Expr<'a, T, P> {
        let shape = Vec::from_iter(shape.as_ref().iter().map(|len| len.widened()));
        self.into().then(|x| rearrange::reshape_inferring(x, &shape))
    }

    /// All the elements along one axis, in row-major order.
    #[doc = example!([2, 2] [1, 2, 3, 4]: x.ravel().roll(0, 1) => [4, 1, 2, 3])]
    #[doc(alias = "flatten")]
    #[track_caller]
    fn ravel(self) -> Expr<'a, T, P> {
        self.into().then(|x| Node::reshape("ravel", x.clone(), &[x.len()]))
    }

    /// Moves axes to new positions, and keeps the order of the others. It fails if `from` and `to`
    /// differ in number.
    #[doc = example!([2, 1, 2] [1, 2, 3, 4]: x.moveaxis(0, -1) => [1, 3, 2, 4])]
    #[track_caller]
    fn moveaxis(self, from: impl Axes, to: impl Axes) -> Expr<'a, T, P> {
        self.into().then(|x| rearrange::move_axes(x, &from.axis_list(), &to.axis_list()))
    }

    /// Swaps the last two axes. It fails if there are fewer.
    #[doc = example!([1, 2, 2] [1, 2, 3, 4]: x.matrix_transpose() => [1, 3, 2, 4])]
    #[doc(alias = "mT")]
    #[track_caller]
    fn matrix_transpose(self) -> Expr<'a, T, P> {
        self.into().then(rearrange::matrix_transpose)
    }

    /// The matrices in the last two axes, with zeros above a diagonal: 0 is the main one, and
    /// positive ones lie above it. It fails if there are fewer than two axes.
    #[doc = example!([2, 2] [1, 2, 3, 4]: x.tril(0) => [1, 0, 3, 4])]
    #[track_caller]
    fn tril(self, diagonal: impl Position) -> Expr<'a, T, P> {
        self.into().then(|x| rearrange::triangle(x, diagonal.widened(), true))
    }

    /// Like [`tril`](Self::tril), with zeros below the diagonal. It fails as that does.
    #[doc = example!([2, 2] [1, 2, 3, 4]: x.triu(1) => [0, 2, 0, 0])]
    #[track_caller]
    fn triu(self, diagonal: impl Position) -> Expr<'a, T, P> {
        self.into().then(|x| rearrange::triangle(x, diagonal.widened(), false))
    }

    /// A diagonal of the matrices in the last two axes, numbered as for [`tril`](Self::tril), along a last
    /// axis that takes their place. It is empty if it lies outside them. It fails for fewer than two axes.
    #[doc = example!([2, 3] [1, 2, 3, 4, 5, 6]: x.diagonal(0) => [1, 5], x.diagonal(2) => [3])]
    #[doc(alias = "diag")]
    #[track_caller]
    fn diagonal(self, diagonal: impl Position) -> Expr<'a, T, P> {
        self.into().then(|x| vectors::diagonal("diagonal", x, diagonal.widened()))
    }

    /// Copies of the whole, end to end, `counts` times along the last axes. More counts than axes
    /// add axes in front. It fails if the result is past the limits.
    #[doc = example!([2] [1, 2]: x.tile([3]) => [1, 2, 1, 2, 1, 2])]
    #[track_caller]
    fn tile(self, counts: impl AsRef<[usize]>) -> Expr<'a, T, P> {
        self.into().then(|x| rearrange::tile(x, counts.as_ref()))
    }

    /// Each element `count` times in a row along `axis`. It fails for a bad axis, or a result past
    /// the limits.
    #[doc = example!([2] [1, 2]: x.repeat(0, 3) => [1, 1, 1, 2, 2, 2])]
    #[track_caller]
    fn repeat(self, axis: impl Position, count: usize) -> Expr<'a, T, P> {
        self.into().then(|x| rearrange::repeat(x, axis.widened(), count))
    }

    /// Like [`repeat`](Self::repeat), with a count for each index of `axis`.
    ///
    /// The shape depends on the counts, so this waits for them, and fails at once: also if they are
    /// not a vector of that axis's length, or one is negative.
    #[doc = example!([3] [2, 0, 1]: x.repeat_each(0, &x)? => [2, 2, 1])]
    #[track_caller]
    fn repeat_each<I: Integer>(
        self,
        axis: impl Position,
        counts: impl Into<Expr<'a, I, P>>,
    ) -> Result<Expr<'a, T, P>> {
        let (x, counts) = (self.into().node?, counts.into().node?);
        rearrange::repeat_each::<P>(x, axis.widened(), counts).map(|x| Expr::new(Ok(x)))
    }

    /// [`index_axis`](Self::index_axis) for each index of `axis`: the inverse of
    /// [`stack`](crate::stack). It fails at once, also for more than 2²⁰ parts.
    #[doc = example!([2, 2] [1, 2, 3, 4]: x.unstack(1)?[0] => [1, 3])]
    #[doc(alias = "axis_iter")]
    fn unstack(self, axis: impl Position) -> Result<Vec<Expr<'a, T, P>>> {
        let parts = rearrange::unstack(self.into().node?, axis.widened())?;
        Ok(parts.into_iter().map(|part| Expr::new(Ok(part))).collect())
    }

    /// Repeats the elements to fill `shape`, by NumPy's rules.
    ///
    /// It fails if `shape` has fewer axes, or changes a length other than 1.
    #[doc = example!([2] [1, 2]: x.broadcast([2, 2]) => [1, 2, 1, 2])]
    #[track_caller]
    fn broadcast(self, shape: impl AsRef<[usize]>) -> Expr<'a, T, P> {
        self.into().then(|x| Node::broadcast("broadcast", x, shape.as_ref()))
    }

    /// The elements at one index of `axis`, without that axis.
    ///
    /// It fails if the index is out of range.
    #[doc = example!([2, 2] [1, 2, 3, 4]: x.index_axis(1, -1) => [2, 4])]
    #[track_caller]
    fn index_axis(self, axis: impl Position, index: impl AxisIndex) -> Expr<'a, T, P> {
        self.into().then(|x| index.pick("index_axis", x, axis.widened()))
    }

    /// A new axis of length 1, which is `axis` of the result. It fails for a bad axis.
    #[doc = example!([2] [1, 2]: x.insert_axis(1).broadcast([2, 2]) => [1, 1, 2, 2])]
    #[doc(alias = "expand_dims", alias = "unsqueeze")]
    #[track_caller]
    fn insert_axis(self, axis: impl Position) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::insert_axis("insert_axis", x, axis.widened()))
    }

    /// Removes axes of length 1: those listed, or with `..` all that there are.
    ///
    /// It fails if a listed axis has another length.
    #[doc = example!([1, 2] [1, 2]: x.squeeze(..).flip(0) => [2, 1])]
    #[track_caller]
    fn squeeze(self, axes: impl Axes) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::squeeze(x, &axes.axis_list()))
    }

    /// Reverses the elements along `axes`. It fails for a bad axis.
    #[doc = example!([2, 2] [1, 2, 3, 4]: x.flip(0) => [3, 4, 1, 2])]
    #[track_caller]
    fn flip(self, axes: impl Axes) -> Expr<'a, T, P> {
        self.into().then(|x| {
            let axes = axes.axis_list().resolve("flip", x.shape.len())?;
            Node::flip("flip", x, &axes)
        })
    }

    /// Windows of `size` elements along `axis`, which start `step` apart.
    ///
    /// `axis` then counts the windows, and a new last axis runs through each. It fails if either
    /// number is 0, or no window fits.
    #[doc = example!([4] [1, 2, 3, 4]: x.windows(0, 2, 1) => [1, 2, 2, 3, 3, 4])]
    #[doc(alias = "sliding_window_view", alias = "unfold")]
    #[track_caller]
    fn windows(self, axis: impl Position, size: usize, step: usize) -> Expr<'a, T, P> {
        self.into().then(|x| shaping::windows(x, axis.widened(), size, step))
    }

    /// The sum of windows that start `step` apart, which is the adjoint of [`windows`](Self::windows).
    ///
    /// `axis` counts the windows, and the last axis runs through each. The result lacks the last axis, and
    /// a negative `axis` counts from the end of the result. It fails for a bad axis, if `step` is 0, or if
    /// there is no window or they are empty.
    #[doc = example!([3, 2] [1, 2, 3, 4, 5, 6]: x.overlap_add(0, 1) => [1, 5, 9, 6])]
    #[doc(alias = "fold", alias = "col2im", alias = "istft")]
    #[track_caller]
    fn overlap_add(self, axis: impl Position, step: usize) -> Expr<'a, T, P>
    where
        T: Number,
    {
        self.into().then(|x| overlap::overlap_add(x, axis.widened(), step))
    }

    /// Moves the elements `shift` places up `axis`. Those that leave one end enter at the other. It
    /// fails for a bad axis.
    #[doc = example!([4] [1, 2, 3, 4]: x.roll(0, 1) => [4, 1, 2, 3])]
    #[track_caller]
    fn roll(self, axis: impl Position, shift: impl Position) -> Expr<'a, T, P> {
        self.into().then(|x| join::roll(x, axis.widened(), shift.widened()))
    }

    /// Adds elements around the edges. `widths` has the numbers before and after for each axis.
    ///
    /// It fails if it has not, and if a mode other than `Constant` is to extend an empty axis.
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
    ///
    /// It also fails if there are no index arrays or more than axes. To mix arrays, expressions
    /// and integer types in the list, use [`indices!`](crate::indices).
    #[doc = example!(
        "let x = DeviceArray::from_slice(device, [2, 2], &[1, 2, 3, 4])?;"
        "let i = DeviceArray::from_slice(device, [2], &[0, -1])?;"
        "assert_eq!(x.gather([&i, &i]).to_vec()?, [1, 4]);"
        "assert_eq!(x.gather(exprs![&i, &i + 1]).to_vec()?, [2, 3]);"
    )]
    #[track_caller]
    fn gather<I: Integer>(
        self,
        indices: impl IntoIterator<Item: Into<Expr<'a, I, P>>>,
    ) -> Expr<'a, T, P> {
        let indices: Result<Args> = indices.into_iter().map(|index| index.into().node).collect();
        self.into().then(|x| Node::gather("gather", x, indices?))
    }

    /// The indices 0, 1, 2, … along `axis`, with length 1 on the other axes. They take no memory,
    /// and no element is read. It fails for a bad axis.
    #[doc = example!([2, 2] [1, 2, 3, 4]: x.indices(0).broadcast([2, 2]) => [0, 0, 1, 1])]
    #[doc(alias = "iota", alias = "meshgrid")]
    #[track_caller]
    fn indices(self, axis: impl Position) -> Expr<'a, i64, P> {
        self.into().then(|x| shaping::indices(&x, axis.widened()))
    }
}

receivers!(Views where T: Element);
