//! Fourier transforms and their options.

use super::axes::AxisList;
use super::cosine::Wave;
use super::formula::apply;
use super::operand::receivers;
use super::operand::sealed::Receiver;
use super::{Axes, Expr, Place, Position, cosine, example, frequencies};
use crate::element::{Complex, Element, Float, Real, Scalar};
use crate::error::{Error, Result};
use crate::graph::ops::{Border, Factor, Transform};
use crate::graph::{Node, NodeRef};
use crate::ir::{Direction, Form, Unary};
use crate::layout::{self, Dims};
use crate::plan::shard::is_whole_along;

/// Which transforms are scaled, where `n` is the product of the transformed lengths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// Inverse transforms, by `1/n`.
    #[default]
    Backward,
    /// Both directions, by `1/√n`, which keeps the sum of squares.
    Ortho,
    /// Forward transforms, by `1/n`.
    Forward,
}

impl Norm {
    /// The factor on a transform of `count` elements.
    pub(super) fn scale(self, direction: Direction, count: f64) -> f64 {
        match (self, direction) {
            (Self::Ortho, _) => count.sqrt().recip(),
            (Self::Forward, Direction::Forward) | (Self::Backward, Direction::Inverse) => {
                count.recip()
            }
            _ => 1.0,
        }
    }
}

/// The axes and options of a transform. Bare [`Axes`] stand for one with the default options.
///
/// ```
/// use ndcuda::prelude::*;
///
/// let x = DeviceArray::full(&Devices::all()?[0], [3, 5], 1.0_f32)?;
/// let options = Fft::over([0, 1]).norm(Norm::Ortho).lengths([4, 8]);
/// assert_eq!(x.rfft(options).eval()?.shape(), [4, 5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Fft {
    axes: AxisList,
    pub(super) norm: Norm,
    lengths: Option<Dims>,
}

impl Fft {
    /// A transform over these axes.
    pub fn over(axes: impl Axes) -> Self {
        Self { axes: axes.axis_list(), norm: Norm::default(), lengths: None }
    }

    /// Sets the scaling.
    pub fn norm(self, norm: Norm) -> Self {
        Self { norm, ..self }
    }

    /// Sets the signal's length on each transformed axis, in their order: NumPy's `n` and `s`.
    /// The input is cropped, or padded with zeros, at its end.
    pub fn lengths(self, lengths: impl AsRef<[usize]>) -> Self {
        Self { lengths: Some(Dims::from_slice(lengths.as_ref())), ..self }
    }

    /// The axes of an array of this shape, and the signal's length on each.
    pub(super) fn resolve(
        self,
        op: &'static str,
        form: Form,
        shape: &[usize],
    ) -> Result<(Dims, Dims)> {
        let axes = self.axes.resolve(op, shape.len())?;
        signal_lengths(op, form, shape, &axes, self.lengths).map(|lengths| (axes, lengths))
    }

    /// With the scaling that the other direction would have.
    fn reversed(self) -> Self {
        let norm = match self.norm {
            Norm::Backward => Norm::Forward,
            Norm::Ortho => Norm::Ortho,
            Norm::Forward => Norm::Backward,
        };
        self.norm(norm)
    }
}

/// The least length from `len` up whose prime factors are 2, 3, 5 and 7, which transform fastest.
///
/// Those are CuPy's values; SciPy also allows 11. It gives `len` itself for 0, and where no such
/// length fits in a `usize`.
///
/// ```
/// assert_eq!([1000, 1001, 1009].map(ndcuda::next_fast_len), [1000, 1008, 1024]);
/// ```
pub fn next_fast_len(len: usize) -> usize {
    let multiples = |first: usize, prime: usize| {
        std::iter::successors(Some(first), move |&last| {
            last.checked_mul(prime).filter(|_| last < len)
        })
    };
    let odd = multiples(1, 7).flat_map(|n| multiples(n, 5)).flat_map(|n| multiples(n, 3));
    let doubled = |odd: usize| odd.checked_mul(len.div_ceil(odd).checked_next_power_of_two()?);
    odd.filter_map(doubled).min().filter(|_| len > 0).unwrap_or(len)
}

impl<A: Axes> From<A> for Fft {
    fn from(axes: A) -> Self {
        Self::over(axes)
    }
}

impl From<&Fft> for Fft {
    fn from(options: &Fft) -> Self {
        options.clone()
    }
}

/// Fourier transforms and their helpers, with the values of `numpy.fft`.
///
/// A transform takes [`Axes`] or an [`Fft`]. The axes can come in any order and have any length
/// but 0. The input is never changed.
///
/// A method fails, in the call that runs its expression, for an axis that is out of range or named
/// twice. A transform also fails for a length of 0, and for [`lengths`](Fft::lengths) that are not
/// one for each axis.
///
/// ```
/// use ndcuda::prelude::*;
///
/// // A low-pass filter.
/// let x = DeviceArray::from_slice(&Devices::all()?[0], [4], &[3.0_f64, 1.0, 3.0, 1.0])?;
/// let spectrum = x.rfft(0);
/// let low = spectrum.rfftfreq(0, 4, 1.0).less(0.3).cast::<f64>();
/// assert_eq!((spectrum * low).irfft(0, 4).to_vec()?, [2.0; 4]);
/// # Ok::<(), Error>(())
/// ```
pub trait Fourier<'a, T: Element, P: Place>: Into<Expr<'a, T, P>> + Receiver {
    /// The forward transform of real or complex values. It fails for a bad axis, or a length of 0.
    #[doc = example!([4] [3.0_f64, 1.0, 3.0, 1.0]: x.fft(0).re() => [8.0, 0.0, 4.0, 0.0])]
    #[doc(alias = "fft2", alias = "fftn")]
    #[track_caller]
    fn fft(self, over: impl Into<Fft>) -> Expr<'a, Complex<T::Real>, P>
    where
        T: Float,
    {
        self.into().then(|x| transform("fft", Form::Full(Direction::Forward), x, over.into()))
    }

    /// The inverse of [`fft`](Self::fft). It fails as `fft` does.
    #[doc = example!([4] [3.0_f64, 1.0, 3.0, 1.0]: x.ifft(0).re() => [2.0, 0.0, 1.0, 0.0])]
    #[doc(alias = "ifft2", alias = "ifftn")]
    #[track_caller]
    fn ifft(self, over: impl Into<Fft>) -> Expr<'a, Complex<T::Real>, P>
    where
        T: Float,
    {
        self.into().then(|x| transform("ifft", Form::Full(Direction::Inverse), x, over.into()))
    }

    /// The forward transform of real values. Of the last listed axis it keeps the `n / 2 + 1`
    /// bins from zero up, as the others are their conjugates.
    ///
    /// It also fails if no axis is listed.
    #[doc = example!([4] [3.0_f64, 1.0, 3.0, 1.0]: x.rfft(0).re() => [8.0, 0.0, 4.0])]
    #[doc(alias = "rfft2", alias = "rfftn")]
    #[track_caller]
    fn rfft(self, over: impl Into<Fft>) -> Expr<'a, Complex<T>, P>
    where
        T: Real,
    {
        self.into().then(|x| transform("rfft", Form::ToHalf, x, over.into()))
    }

    /// The inverse of [`rfft`](Self::rfft), giving `len` values along the last listed axis.
    ///
    /// That axis is first cropped or padded to `len / 2 + 1` bins. Once the other axes are
    /// transformed, the imaginary parts of its zero and Nyquist bins are ignored.
    ///
    /// It also fails if no axis is listed, or if `len` is not the last of the given lengths.
    #[doc = example!([3] [8.0_f64, 0.0, 4.0]: x.irfft(0, 4) => [3.0, 1.0, 3.0, 1.0])]
    #[doc(alias = "irfft2", alias = "irfftn")]
    #[track_caller]
    fn irfft(self, over: impl Into<Fft>, len: usize) -> Expr<'a, T::Real, P>
    where
        T: Float,
    {
        self.into().then(|x| transform("irfft", Form::FromHalf { len }, x, over.into()))
    }

    /// The real spectrum, of `len` bins, of a signal that is its own conjugate mirror image and of
    /// which `self` is the first half. Axes and lengths are as in [`irfft`](Self::irfft). It fails
    /// as `irfft` does.
    #[doc = example!([3] [1.0_f64, 2.0, 3.0]: x.hfft(0, 4) => [8.0, -2.0, 0.0, -2.0])]
    #[doc(alias = "hfft2", alias = "hfftn")]
    #[track_caller]
    fn hfft(self, over: impl Into<Fft>, len: usize) -> Expr<'a, T::Real, P>
    where
        T: Float,
    {
        let (form, options) = (Form::FromHalf { len }, over.into().reversed());
        self.into().then(|x| transform("hfft", form, apply(Unary::Conj, &x), options))
    }

    /// The inverse of [`hfft`](Self::hfft). It fails as `rfft` does.
    #[doc = example!([4] [8.0_f64, -2.0, 0.0, -2.0]: x.ihfft(0).re() => [1.0, 2.0, 3.0])]
    #[doc(alias = "ihfft2", alias = "ihfftn")]
    #[track_caller]
    fn ihfft(self, over: impl Into<Fft>) -> Expr<'a, Complex<T>, P>
    where
        T: Real,
    {
        let options = over.into().reversed();
        self.into().then(|x| Ok(apply(Unary::Conj, &transform("ihfft", Form::ToHalf, x, options)?)))
    }

    /// The cosine transform of type `kind`, with the values of `scipy.fft.dctn`. Type 2 is the usual
    /// one, and with [`Norm::Ortho`] each is orthogonal.
    ///
    /// It also fails for a type that is not from 1 to 4, and for type 1 of a length of 1.
    #[doc = example!([3] [1.0_f64, 1.0, 1.0]: x.dct(2, 0).round() => [6.0, 0.0, 0.0])]
    #[doc(alias = "dctn")]
    #[track_caller]
    fn dct(self, kind: usize, over: impl Into<Fft>) -> Expr<'a, T, P>
    where
        T: Float,
    {
        let how = (Wave::Cosine, Direction::Forward);
        self.into().then(|x| cosine::transform("dct", how, kind, x, over.into()))
    }

    /// The inverse of [`dct`](Self::dct) of the same type. It fails as that does.
    #[doc = example!([3] [6.0_f64, 0.0, 0.0]: x.idct(2, 0).round() => [1.0, 1.0, 1.0])]
    #[doc(alias = "idctn")]
    #[track_caller]
    fn idct(self, kind: usize, over: impl Into<Fft>) -> Expr<'a, T, P>
    where
        T: Float,
    {
        let how = (Wave::Cosine, Direction::Inverse);
        self.into().then(|x| cosine::transform("idct", how, kind, x, over.into()))
    }

    /// The sine transform of type `kind`, with the values of `scipy.fft.dstn`. It also fails for a
    /// type that is not from 1 to 4.
    #[doc = example!([3] [1.0_f64, 0.0, -1.0]: x.dst(1, 0).round() => [0.0, 4.0, 0.0])]
    #[doc(alias = "dstn")]
    #[track_caller]
    fn dst(self, kind: usize, over: impl Into<Fft>) -> Expr<'a, T, P>
    where
        T: Float,
    {
        let how = (Wave::Sine, Direction::Forward);
        self.into().then(|x| cosine::transform("dst", how, kind, x, over.into()))
    }

    /// The inverse of [`dst`](Self::dst) of the same type. It fails as that does.
    #[doc = example!([3] [0.0_f64, 4.0, 0.0]: x.idst(1, 0).round() => [1.0, 0.0, -1.0])]
    #[doc(alias = "idstn")]
    #[track_caller]
    fn idst(self, kind: usize, over: impl Into<Fft>) -> Expr<'a, T, P>
    where
        T: Float,
    {
        let how = (Wave::Sine, Direction::Inverse);
        self.into().then(|x| cosine::transform("idst", how, kind, x, over.into()))
    }

    /// The frequency of each bin along `axis`, for samples `spacing` apart, with length 1 on the
    /// other axes. They take no memory, and no element is read.
    ///
    /// It fails for a spacing that is 0 or not finite.
    #[doc = example!([4] [3.0_f64, 1.0, 3.0, 1.0]: x.fftfreq(0, 0.25) => [0.0, 1.0, -2.0, -1.0])]
    #[track_caller]
    fn fftfreq(self, axis: impl Position, spacing: f64) -> Expr<'a, T::Real, P>
    where
        T: Float,
    {
        self.into().then(|x| frequencies::along(&x, axis.widened(), None, spacing))
    }

    /// Likewise for the `len / 2 + 1` bins that [`rfft`](Self::rfft) makes of `len` samples.
    ///
    /// It also fails if `len` is 0.
    #[doc = example!([4] [3.0_f64, 1.0, 3.0, 1.0]: x.rfftfreq(0, 4, 0.25) => [0.0, 1.0, 2.0])]
    #[track_caller]
    fn rfftfreq(self, axis: impl Position, len: usize, spacing: f64) -> Expr<'a, T::Real, P>
    where
        T: Float,
    {
        self.into().then(|x| frequencies::along(&x, axis.widened(), Some(len), spacing))
    }

    /// Moves the zero frequency to the middle of each of `axes`. It fails for a bad axis.
    #[doc = example!([3] [0, 1, -1]: x.fftshift(0) => [-1, 0, 1])]
    #[track_caller]
    fn fftshift(self, axes: impl Axes) -> Expr<'a, T, P> {
        self.into().then(|x| shift("fftshift", x, &axes.axis_list(), 1))
    }

    /// The inverse of [`fftshift`](Self::fftshift). It fails for a bad axis.
    #[doc = example!([3] [-1, 0, 1]: x.ifftshift(0) => [0, 1, -1])]
    #[track_caller]
    fn ifftshift(self, axes: impl Axes) -> Expr<'a, T, P> {
        self.into().then(|x| shift("ifftshift", x, &axes.axis_list(), -1))
    }
}

receivers!(Fourier where T: Element);

pub(super) fn transform(
    op: &'static str,
    form: Form,
    mut x: NodeRef,
    options: Fft,
) -> Result<NodeRef> {
    let norm = options.norm;
    let (axes, mut lengths) = options.resolve(op, form, &x.shape)?;
    let complex = x.dtype.complex();
    if axes.is_empty() {
        return match form {
            Form::Full(_) => Node::cast(op, x, complex),
            _ => Err(Error::invalid(op, format!("no axis of shape {:?} is named", x.shape))),
        };
    }
    let count: f64 = lengths.iter().map(|&len| len as f64).product();
    let scale = norm.scale(form.direction(), count);
    if let Form::FromHalf { len } = form {
        lengths[axes.len() - 1] = len / 2 + 1;
        x = Node::cast(op, x, complex)?;
    }
    if axes.iter().zip(&lengths).any(|(&axis, &len)| len != x.shape[axis]) {
        x = resized(op, x, &axes, &lengths)?;
    }
    Node::fft(op, x, Transform { form, axes, scale: Factor::new(scale) })
}

pub(super) fn resized(
    op: &'static str,
    mut x: NodeRef,
    axes: &[usize],
    lengths: &[usize],
) -> Result<NodeRef> {
    // Cropping comes first, as a view of an array is free and a view of a padded one is not.
    for (&axis, &len) in axes.iter().zip(lengths) {
        if len < x.shape[axis] {
            x = Node::narrow(op, x, axis, 0..len)?;
        }
    }
    for (&axis, &len) in axes.iter().zip(lengths) {
        if len > x.shape[axis] {
            let (width, zeros) = (len - x.shape[axis], Border::Constant(Scalar::zero(x.dtype)));
            x = Node::pad(op, x, axis, (0, width), zeros)?;
        }
    }
    Ok(x)
}

/// The signal's length on each of `axes`.
fn signal_lengths(
    op: &'static str,
    form: Form,
    shape: &[usize],
    axes: &[usize],
    given: Option<Dims>,
) -> Result<Dims> {
    let explicit = given.is_some();
    let mut lengths = given.unwrap_or_else(|| layout::listed(axes.iter().map(|&axis| shape[axis])));
    if lengths.len() != axes.len() {
        return Err(Error::invalid(op, format!("lengths {lengths:?} do not suit axes {axes:?}")));
    }
    if let (Form::FromHalf { len }, Some(last)) = (form, lengths.last_mut()) {
        if explicit && *last != len {
            let reason = format!("the length {len} conflicts with the last of {lengths:?}");
            return Err(Error::invalid(op, reason));
        }
        *last = len;
    }
    if lengths.contains(&0) {
        let reason = format!("lengths {lengths:?} on axes {axes:?} of shape {shape:?} include 0");
        return Err(Error::invalid(op, reason));
    }
    Ok(lengths)
}

fn shift(op: &'static str, x: NodeRef, axes: &AxisList, sign: i128) -> Result<NodeRef> {
    Ok(axes.resolve(op, x.shape.len())?.into_iter().fold(x, |x, axis| {
        let half = (x.shape[axis] / 2) as i128;
        Node::roll(x, axis, sign * half, is_whole_along)
    }))
}
