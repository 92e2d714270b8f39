//! Filters and interpolation.

mod boxes;
mod correlate;
mod derivatives;
mod gaussian;
pub(super) mod interpolate;
mod median;
mod splines;

use super::formula::Formula;
use super::operand::sealed::Receiver;
use super::operand::{node, receivers};
use super::{Axes, Expr, Operand, Pad, Place, Position, Promote, example};
use crate::element::{Element, Float, Ordered, Real};
use crate::error::{Error, Result};
use crate::graph::ops::Border;
use crate::graph::{Args, Node, NodeRef};
use crate::ir::{Binary, Fold};
use crate::layout::{Dims, IndexMap};
use correlate::{Method, Orientation};

/// The most elements that a window can span along one axis.
const MAX_WIDTH: usize = 1 << 28;

/// Filters and interpolation, with the values of `scipy.ndimage`.
///
/// A filter keeps its input's shape, and reads past the edges as its [`Pad`] says. The middle of a
/// window of `n` elements is the one at `n / 2`.
///
/// | [`Pad`] | `scipy.ndimage`'s mode |
/// |---|---|
/// | `Constant(v)` | `"grid-constant"`, with `cval=v` |
/// | `Edge` | `"nearest"` |
/// | `Wrap` | `"grid-wrap"` |
/// | `Reflect` | `"mirror"` |
/// | `Symmetric` | `"reflect"`, its default |
///
/// # Errors
///
/// Like any method that builds an [`Expr`], these keep their errors for the call that runs it. An
/// axis that is out of range, or named twice, is one.
pub trait Filters<'a, T: Element, P: Place>: Into<Expr<'a, T, P>> + Receiver {
    /// The sum of each window times `weights`, which have one axis for each of `axes`. Complex
    /// weights are conjugated, and integers wrap.
    ///
    /// A NaN or an infinity reaches only the windows that hold it. With one axis, every weight
    /// counts, as in SciPy's `correlate1d`. With several, an element whose weight is zero is left
    /// out, as in its `correlate`. The time grows with the number of weights; for hundreds of them
    /// [`fft_correlate`](Self::fft_correlate) is faster.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// # let device = &Devices::all()?[0];
    /// let x = DeviceArray::from_slice(device, [4], &[1, 4, 9, 16])?;
    /// let slope = DeviceArray::from_slice(device, [3], &[-1, 0, 1])?;
    /// assert_eq!(x.correlate(0, &slope, Pad::Edge).to_vec()?, [3, 8, 12, 7]);
    /// assert_eq!(x.convolve(0, &slope, Pad::Edge).to_vec()?, [-3, -8, -12, -7]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the weights are empty, have another number of axes, or are more than 2²⁸ along one.
    #[doc(alias = "correlate1d")]
    #[track_caller]
    fn correlate<W: Operand<'a, P>>(
        self,
        axes: impl Axes,
        weights: W,
        mode: Pad<T>,
    ) -> Expr<'a, <T as Promote<W::Elem>>::Output, P>
    where
        T: Promote<W::Elem>,
    {
        let (axes, weights, border) = (axes.axis_list(), node(weights), mode.border());
        let how = (Orientation::Correlate, Method::Sums);
        self.into().then(|x| correlate::filter(how, x, &axes, weights?, border))
    }

    /// Like [`correlate`](Self::correlate), with the weights reversed and not conjugated. It fails
    /// as that does.
    #[doc = example!([3] [0, 1, 2]: x.convolve(0, &x, Pad::Constant(0)) => [0, 1, 4])]
    #[doc(alias = "convolve1d")]
    #[track_caller]
    fn convolve<W: Operand<'a, P>>(
        self,
        axes: impl Axes,
        weights: W,
        mode: Pad<T>,
    ) -> Expr<'a, <T as Promote<W::Elem>>::Output, P>
    where
        T: Promote<W::Elem>,
    {
        let (axes, weights, border) = (axes.axis_list(), node(weights), mode.border());
        let how = (Orientation::Convolve, Method::Sums);
        self.into().then(|x| correlate::filter(how, x, &axes, weights?, border))
    }

    /// [`correlate`](Self::correlate) with weights that lie `dilation` elements apart, as in an à trous
    /// wavelet transform. The elements between them are not read. It fails as that does, and if
    /// `dilation` is 0.
    #[doc = example!([5] [1, 2, 4, 8, 16]: x.correlate_dilated(0, [-1, 0, 1], 2, Pad::Edge) => [3, 7, 15, 14, 12])]
    #[track_caller]
    fn correlate_dilated<W: Operand<'a, P>>(
        self,
        axes: impl Axes,
        weights: W,
        dilation: usize,
        mode: Pad<T>,
    ) -> Expr<'a, <T as Promote<W::Elem>>::Output, P>
    where
        T: Promote<W::Elem>,
    {
        let how = (Orientation::Correlate, Method::Dilated(dilation));
        self.into()
            .then(|x| correlate::filter(how, x, &axes.axis_list(), node(weights)?, mode.border()))
    }

    /// Likewise for [`convolve`](Self::convolve). It fails as that does, and if `dilation` is 0.
    #[doc = example!([5] [1, 2, 4, 8, 16]: x.convolve_dilated(0, [1, 0, -1], 2, Pad::Edge) => [3, 7, 15, 14, 12])]
    #[track_caller]
    fn convolve_dilated<W: Operand<'a, P>>(
        self,
        axes: impl Axes,
        weights: W,
        dilation: usize,
        mode: Pad<T>,
    ) -> Expr<'a, <T as Promote<W::Elem>>::Output, P>
    where
        T: Promote<W::Elem>,
    {
        let how = (Orientation::Convolve, Method::Dilated(dilation));
        self.into()
            .then(|x| correlate::filter(how, x, &axes.axis_list(), node(weights)?, mode.border()))
    }

    /// [`correlate`](Self::correlate) by FFT, in a time that hardly depends on the number of
    /// weights. It fails as that does.
    ///
    /// Its errors are relative to the largest values along `axes`, so a bright sample spoils faint
    /// ones far away. A NaN or an infinity spoils them all.
    #[doc = example!([3] [0.0_f32, 1.0, 2.0]: x.fft_correlate(0, &x, Pad::Edge).round() => [2.0, 5.0, 6.0])]
    #[track_caller]
    fn fft_correlate<W: Operand<'a, P>>(
        self,
        axes: impl Axes,
        weights: W,
        mode: Pad<T>,
    ) -> Expr<'a, <T as Promote<W::Elem>>::Output, P>
    where
        T: Float + Promote<W::Elem>,
    {
        let (axes, weights, border) = (axes.axis_list(), node(weights), mode.border());
        let how = (Orientation::Correlate, Method::Transforms);
        self.into().then(|x| correlate::filter(how, x, &axes, weights?, border))
    }

    /// Likewise for [`convolve`](Self::convolve), and it fails as that does. With odd widths and
    /// zeros outside, it is `scipy.signal.fftconvolve` in the mode `"same"`.
    #[doc = example!([3] [1.0_f32, 2.0, 3.0]: x.fft_convolve(0, &x, Pad::Constant(0.0)).round() => [4.0, 10.0, 12.0])]
    #[doc(alias = "fftconvolve")]
    #[track_caller]
    fn fft_convolve<W: Operand<'a, P>>(
        self,
        axes: impl Axes,
        weights: W,
        mode: Pad<T>,
    ) -> Expr<'a, <T as Promote<W::Elem>>::Output, P>
    where
        T: Float + Promote<W::Elem>,
    {
        let (axes, weights, border) = (axes.axis_list(), node(weights), mode.border());
        let how = (Orientation::Convolve, Method::Transforms);
        self.into().then(|x| correlate::filter(how, x, &axes, weights?, border))
    }

    /// Blurs along each of `axes` with a Gaussian whose standard deviation is `sigma` elements, cut
    /// off at four times that. For another `sigma` on each axis, call it once for each.
    ///
    /// A NaN reaches only the windows that hold it. Nearby values of `sigma` share their kernels.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// let x = DeviceArray::from_slice(&Devices::all()?[0], [5], &[0.0_f32, 0.0, 9.0, 0.0, 0.0])?;
    /// let blurred = x.gaussian_filter(.., 0.8, Pad::Symmetric);
    /// assert_eq!(blurred.round().to_vec()?, [0.0, 2.0, 4.0, 2.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `sigma` is negative, NaN or more than 65,536.
    #[doc(alias = "gaussian_filter1d", alias = "blur")]
    #[track_caller]
    fn gaussian_filter(self, axes: impl Axes, sigma: f64, mode: Pad<T>) -> Expr<'a, T, P>
    where
        T: Float,
    {
        self.into().then(|x| gaussian::filter(x, &axes.axis_list(), sigma, mode.border()))
    }

    /// A derivative of [`gaussian_filter`](Self::gaussian_filter), with an order for each of `axes`. An
    /// order of 0 only blurs, so `[0, 1]` gives the slope along the rows of a blurred image.
    #[doc = example!([5] [0.0_f32, 2.0, 4.0, 6.0, 8.0]:
        x.gaussian_derivative(0, 0.6, [1], Pad::Edge).round() => [1.0, 2.0, 2.0, 2.0, 1.0])]
    ///
    /// # Errors
    ///
    /// If the orders are not one for each axis, or one is more than 32; or unless `sigma` is more than
    /// 0 and at most 2,000.
    #[doc(alias = "gaussian_laplace", alias = "gaussian_gradient_magnitude")]
    #[track_caller]
    fn gaussian_derivative(
        self,
        axes: impl Axes,
        sigma: f64,
        orders: impl AsRef<[usize]>,
        mode: Pad<T>,
    ) -> Expr<'a, T, P>
    where
        T: Float,
    {
        let bell = (sigma, orders.as_ref());
        self.into().then(|x| derivatives::filter(x, &axes.axis_list(), bell, mode.border()))
    }

    /// The mean of each window of `size` elements along each of `axes`. A NaN reaches only the windows
    /// that hold it. It fails if `size` is 0, or more than 2²⁸.
    #[doc = example!([4] [3.0_f32, 0.0, 6.0, 9.0]: x.uniform_filter(0, 3, Pad::Edge) => [2.0, 3.0, 5.0, 8.0])]
    #[doc(alias = "box_filter")]
    #[track_caller]
    fn uniform_filter(self, axes: impl Axes, size: usize, mode: Pad<T>) -> Expr<'a, T, P>
    where
        T: Float,
    {
        let how = ("uniform_filter", Fold::Sum);
        self.into().then(|x| boxes::filter(how, x, &axes.axis_list(), size, mode.border()))
    }

    /// The least of each window of `size` elements along each of `axes`, or NaN if it holds one. On a
    /// mask it is an erosion. It fails if `size` is 0, or more than 2²⁸.
    #[doc = example!([4] [3, 0, 6, 9]: x.minimum_filter(0, 3, Pad::Edge) => [0, 0, 0, 6])]
    #[doc(alias = "erosion")]
    #[track_caller]
    fn minimum_filter(self, axes: impl Axes, size: usize, mode: Pad<T>) -> Expr<'a, T, P>
    where
        T: Ordered,
    {
        let how = ("minimum_filter", Fold::Min);
        self.into().then(|x| boxes::filter(how, x, &axes.axis_list(), size, mode.border()))
    }

    /// Like [`minimum_filter`](Self::minimum_filter), for the greatest. On a mask it is a dilation. It
    /// fails as that does.
    #[doc = example!([4] [3, 0, 6, 9]: x.maximum_filter(0, 3, Pad::Edge) => [3, 6, 9, 9])]
    #[doc(alias = "dilation")]
    #[track_caller]
    fn maximum_filter(self, axes: impl Axes, size: usize, mode: Pad<T>) -> Expr<'a, T, P>
    where
        T: Ordered,
    {
        let how = ("maximum_filter", Fold::Max);
        self.into().then(|x| boxes::filter(how, x, &axes.axis_list(), size, mode.border()))
    }

    /// The median of each window of `size` elements along each of `axes`. Of an even number it is
    /// the greater of the middle two, and of a window with a NaN it is NaN.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// let x = DeviceArray::from_slice(&Devices::all()?[0], [5], &[7_u16, 8, 4095, 9, 6])?;
    /// assert_eq!(x.median_filter(0, 3, Pad::Edge).to_vec()?, [7, 8, 9, 9, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `size` is 0, or a window has more than 65,536 elements.
    #[doc(alias = "medfilt")]
    #[track_caller]
    fn median_filter(self, axes: impl Axes, size: usize, mode: Pad<T>) -> Expr<'a, T, P>
    where
        T: Ordered,
    {
        self.into().then(|x| median::filter(x, &axes.axis_list(), size, mode.border()))
    }

    /// Linear interpolation at fractional indices, with an array of them for each leading axis:
    /// `map_coordinates` of order 1. Its adjoint is [`add_interpolated`](crate::Array::add_interpolated).
    ///
    /// Shapes are as in [`gather`](crate::Views::gather), but no coordinate is out of range, and
    /// negative ones lie before the start. NaN gives NaN, as does an infinity in a mode that repeats.
    /// A point that lies on an element, or between equal ones, has exactly that value.
    ///
    /// ```
    /// # use ndcuda::prelude::*;
    /// # let device = &Devices::all()?[0];
    /// let x = DeviceArray::from_slice(device, [3], &[10.0_f32, 20.0, 40.0])?;
    /// let at = DeviceArray::from_slice(device, [3], &[-0.5_f32, 0.25, 2.0])?;
    /// assert_eq!(x.interpolate([&at], Pad::Constant(0.0)).to_vec()?, [5.0, 12.5, 40.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If there are no coordinate arrays, more than the axes or more than 8; if they do not
    /// broadcast together; or if one is for an empty axis.
    #[doc(alias = "map_coordinates", alias = "grid_sample")]
    #[track_caller]
    fn interpolate(
        self,
        coordinates: impl IntoIterator<Item: Into<Expr<'a, T::Real, P>>>,
        mode: Pad<T>,
    ) -> Expr<'a, T, P>
    where
        T: Float,
    {
        let at: Result<Args> = coordinates.into_iter().map(|at| at.into().node).collect();
        self.into().then(|x| interpolate::read(Formula("interpolate"), x, &at?, mode.border()))
    }

    /// Like [`interpolate`](Self::interpolate), along one axis, where all lines have the same coordinates.
    /// As in [`take`](crate::Selection::take), the axes of `at` take that one's place in the result. It
    /// fails if there is no such axis, or if it is empty.
    #[doc = example!([2, 2] [0.0_f32, 4.0, 8.0, 6.0]: x.interpolate_axis(1, [0.25, 1.0], Pad::Edge) => [1.0, 4.0, 7.5, 6.0])]
    #[doc(alias = "interp1d", alias = "resample")]
    #[track_caller]
    fn interpolate_axis(
        self,
        axis: impl Position,
        at: impl Into<Expr<'a, T::Real, P>>,
        mode: Pad<T>,
    ) -> Expr<'a, T, P>
    where
        T: Float,
    {
        self.into().then(|x| interpolate::axis(x, axis.widened(), at.into().node?, mode.border()))
    }

    /// Like [`interpolate_axis`](Self::interpolate_axis), where each line has its own coordinates: those
    /// in the same line of `at`. As in [`take_along_axis`](crate::Selection::take_along_axis), it also
    /// fails unless both have as many axes, and the others broadcast.
    #[doc = example!([2, 2] [0.0_f32, 4.0, 8.0, 6.0]: x.interpolate_along_axis(1, x.min(Keep(1)) / 12.0, Pad::Edge) => [0.0, 7.0])]
    #[track_caller]
    fn interpolate_along_axis(
        self,
        axis: impl Position,
        at: impl Into<Expr<'a, T::Real, P>>,
        mode: Pad<T>,
    ) -> Expr<'a, T, P>
    where
        T: Float,
    {
        self.into().then(|x| interpolate::lines(x, axis.widened(), at.into().node?, mode.border()))
    }

    /// Like [`interpolate`](Self::interpolate), with the nearest element: `map_coordinates` of order 0.
    /// Halves are rounded up. It takes any element type, such as labels. Where `interpolate` gives NaN,
    /// this gives NaN [cast](crate::Maths::cast) to that type. It fails as `interpolate` does.
    #[doc = example!([3] [10, 20, 40]: x.interpolate_nearest([[-3.0, 0.5, 1.4]], Pad::Edge) => [10, 20, 20])]
    #[track_caller]
    fn interpolate_nearest<C: Real>(
        self,
        coordinates: impl IntoIterator<Item: Into<Expr<'a, C, P>>>,
        mode: Pad<T>,
    ) -> Expr<'a, T, P> {
        let at: Result<Args> = coordinates.into_iter().map(|at| at.into().node).collect();
        self.into().then(|x| splines::nearest(x, &at?, mode.border()))
    }

    /// Like [`interpolate`](Self::interpolate), with the cubic spline through the elements:
    /// `map_coordinates` of order 3, its default.
    ///
    /// The whole array is first filtered along each interpolated axis, so take all points in one call.
    /// A NaN or an infinity spoils the points within 15 elements of it in `f32`, and 30 in `f64`. It
    /// fails as `interpolate` does, and for more than 4 coordinate arrays.
    #[doc = example!([4] [0.0_f64, 1.0, 0.0, -1.0]: x.interpolate_cubic([0.5], Pad::Wrap) => about 0.6875)]
    #[doc(alias = "spline")]
    #[track_caller]
    fn interpolate_cubic(
        self,
        coordinates: impl IntoIterator<Item: Into<Expr<'a, T::Real, P>>>,
        mode: Pad<T>,
    ) -> Expr<'a, T, P>
    where
        T: Float,
    {
        let at: Result<Args> = coordinates.into_iter().map(|at| at.into().node).collect();
        self.into().then(|x| splines::cubic(x, &at?, mode.border()))
    }
}

receivers!(Filters where T: Element);

/// The elements that a filter reads for each one that it gives.
struct Window {
    axes: Dims,
    /// How many it reads along each of `axes`, which is not 0.
    widths: Dims,
    /// How far apart they lie. For neighbours it is 1.
    gap: usize,
}

impl Window {
    fn along(axis: usize, width: usize, gap: usize) -> Self {
        Self { axes: [axis][..].into(), widths: [width][..].into(), gap }
    }

    fn len(&self) -> usize {
        self.widths.iter().fold(1, |len, &width| len.saturating_mul(width))
    }

    /// Each axis, with the number of elements from the first that is read along it to the last.
    fn sides(&self) -> impl Iterator<Item = (usize, usize)> {
        let span = |width: &usize| (width - 1).saturating_mul(self.gap).saturating_add(1);
        self.axes.iter().copied().zip(self.widths.iter().map(span))
    }

    /// `x` with all that its windows read. `before` gives how much of a width lies before the middle.
    fn padded(
        &self,
        f: Formula,
        x: NodeRef,
        border: Border,
        before: impl Fn(usize) -> usize,
    ) -> Result<NodeRef> {
        self.sides().try_fold(x, |x, (axis, width)| {
            f.pad(&x, axis, (before(width), width - 1 - before(width)), border)
        })
    }

    /// Every window of `padded`, along new last axes.
    fn view(&self, op: &'static str, padded: NodeRef) -> Result<NodeRef> {
        self.sides().zip(&self.widths).try_fold(padded, |x, ((axis, span), &width)| {
            let (last, spans) = (x.shape.len(), super::shaping::slide(op, x, axis, span, 1)?);
            let map = IndexMap::identity(&spans.shape).stride(last, 0, width, self.gap as isize);
            Node::view(op, spans, map)
        })
    }
}

/// `x * weights` for floats, but 0 where a weight is, even if `x` is NaN or infinite there.
fn product_without_zeros(f: Formula, x: &NodeRef, weights: &NodeRef) -> Result<NodeRef> {
    let dtype = Binary::Mul.result(x.dtype, weights.dtype);
    Node::binary(f.0, Binary::Weigh, f.cast(x, dtype)?, f.cast(weights, dtype)?)
}

fn too_wide(op: &'static str, what: impl std::fmt::Display, most: usize) -> Error {
    Error::too_large(op, format!("{what} is more than the limit of {most}"))
}
