//! Arrays whose elements follow a rule.

use super::formula::constant;
use super::run::eval_on;
use super::{example, frequencies, shaping};
use crate::array::{DeviceArray, View, transfer};
use crate::element::{self, DType, Element, Number, Ordered, Real, Scalar};
use crate::error::{Error, Result};
use crate::graph::{Node, NodeRef};
use crate::id::Site;
use crate::ir::Binary;
use crate::layout::{self, Dims};
use crate::runtime::Device;

impl<T: Element> DeviceArray<T> {
    /// An array with `value` in every element.
    ///
    /// It fails if the array does not fit in memory.
    #[doc = example!(
        "let x = DeviceArray::full(device, [2], 7)?;"
        "assert_eq!(x.to_vec()?, [7, 7]);"
    )]
    #[doc(alias = "from_elem", alias = "ones")]
    #[track_caller]
    pub fn full(device: &Device, shape: impl AsRef<[usize]>, value: T) -> Result<Self> {
        let site = Site::here("full");
        let value = Node::scalar(Scalar::new(value));
        eval_on(&Node::broadcast(site.op, value, shape.as_ref())?, device, site)
    }

    /// The identity matrix with `n` rows.
    ///
    /// It fails if the array does not fit in memory.
    #[doc = example!(
        "let x = DeviceArray::<i32>::eye(device, 2)?;"
        "assert_eq!(x.to_vec()?, [1, 0, 0, 1]);"
    )]
    #[track_caller]
    pub fn eye(device: &Device, n: usize) -> Result<Self> {
        eval_on(&eye(n, T::DTYPE)?, device, Site::here("eye"))
    }

    /// Calls `element` on this thread with each index, in row-major order, and uploads the values.
    /// It fails if they do not fit in the host's memory or the device's.
    ///
    /// ```
    /// use ndcuda::prelude::*;
    ///
    /// let x = DeviceArray::from_fn(&Devices::all()?[0], [2, 2], |at| (10 * at[0] + at[1]) as u8)?;
    /// assert_eq!(x.to_vec()?, [0, 1, 10, 11]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "from_shape_fn")]
    #[track_caller]
    pub fn from_fn(
        device: &Device,
        shape: impl AsRef<[usize]>,
        mut element: impl FnMut(&[usize]) -> T,
    ) -> Result<Self> {
        let (shape, site) = (shape.as_ref(), Site::here("from_fn"));
        layout::check_shape(site.op, shape, T::DTYPE)?;
        let len = layout::count(shape);
        let mut values = transfer::reserved_vec(len, site.op)?;
        let mut index = Dims::from_elem(0, shape.len());
        for _ in 0..len {
            values.push(element(&index));
            layout::advance(&mut index, shape);
        }
        View::from_bytes(device, T::DTYPE, shape, element::as_bytes(&values), site)
            .map(Self::from_data)
    }
}

impl<T: Number + Ordered> DeviceArray<T> {
    /// The values from `start`, `step` apart, that come before `stop`.
    ///
    /// With floats, rounding decides whether a value next to `stop` is included, as in NumPy;
    /// [`linspace`](Self::linspace) has no such doubt.
    ///
    /// It fails for a step of 0, for a number that is not finite, and if the array does not fit in
    /// memory.
    #[doc = example!(
        "let x = DeviceArray::arange(device, 5, 0, -2)?;"
        "assert_eq!(x.to_vec()?, [5, 3, 1]);"
    )]
    #[doc(alias = "range")]
    #[track_caller]
    pub fn arange(device: &Device, start: T, stop: T, step: T) -> Result<Self> {
        let [start, stop, step] = [start, stop, step].map(Scalar::new);
        eval_on(&arange(start, stop, step)?, device, Site::here("arange"))
    }
}

impl<T: Real> DeviceArray<T> {
    /// `len` evenly spaced values, of which the first is exactly `start` and the last `stop`.
    ///
    /// It fails if the distance between them is not finite, or the array does not fit in memory.
    #[doc = example!(
        "let x = DeviceArray::linspace(device, 0.0, 1.0, 3)?;"
        "assert_eq!(x.to_vec()?, [0.0, 0.5, 1.0]);"
    )]
    #[track_caller]
    pub fn linspace(device: &Device, start: T, stop: T, len: usize) -> Result<Self> {
        let (ends, site) = ([start, stop].map(Scalar::new), Site::here("linspace"));
        eval_on(&linspace(site.op, ends, len, len.max(2) - 1)?, device, site)
    }

    /// Like [`linspace`](Self::linspace), but ending one step before `stop`, as a periodic grid
    /// does: NumPy's `endpoint=False`. It fails as `linspace` does.
    #[doc = example!(
        "let x = DeviceArray::linspace_exclusive(device, 0.0, 1.0, 4)?;"
        "assert_eq!(x.to_vec()?, [0.0, 0.25, 0.5, 0.75]);"
    )]
    #[track_caller]
    pub fn linspace_exclusive(device: &Device, start: T, stop: T, len: usize) -> Result<Self> {
        let (ends, site) = ([start, stop].map(Scalar::new), Site::here("linspace_exclusive"));
        eval_on(&linspace(site.op, ends, len, len.max(1))?, device, site)
    }

    /// The frequency of each bin of the [`fft`](crate::Fourier::fft) of `len` samples, `spacing`
    /// apart. [`Fourier::fftfreq`](crate::Fourier::fftfreq) gives them without an array.
    ///
    /// It fails for a spacing that is 0 or not finite.
    #[doc = example!(
        "let x = DeviceArray::<f32>::fftfreq(device, 4, 0.25)?;"
        "assert_eq!(x.to_vec()?, [0.0, 1.0, -2.0, -1.0]);"
    )]
    #[track_caller]
    pub fn fftfreq(device: &Device, len: usize, spacing: f64) -> Result<Self> {
        let site = Site::here("fftfreq");
        eval_on(&frequencies::line(site.op, T::DTYPE, len, false, spacing, None)?, device, site)
    }

    /// Likewise for the `len / 2 + 1` bins of the [`rfft`](crate::Fourier::rfft).
    ///
    /// It also fails if `len` is 0.
    #[doc = example!(
        "let x = DeviceArray::<f32>::rfftfreq(device, 4, 0.25)?;"
        "assert_eq!(x.to_vec()?, [0.0, 1.0, 2.0]);"
    )]
    #[track_caller]
    pub fn rfftfreq(device: &Device, len: usize, spacing: f64) -> Result<Self> {
        let site = Site::here("rfftfreq");
        eval_on(&frequencies::line(site.op, T::DTYPE, len, true, spacing, None)?, device, site)
    }
}

fn eye(n: usize, dtype: DType) -> Result<NodeRef> {
    let op = "eye";
    let columns = Node::iota(op, n, None)?;
    let rows = shaping::along(op, columns.clone(), 0, 2)?;
    Node::cast(op, Node::binary(op, Binary::Eq, rows, columns)?, dtype)
}

/// `start + index * step`, in the type of `start` and `step`.
fn ramp(op: &'static str, index: NodeRef, start: NodeRef, step: NodeRef) -> Result<NodeRef> {
    let offset = Node::binary(op, Binary::Mul, Node::cast(op, index, step.dtype)?, step)?;
    Node::binary(op, Binary::Add, offset, start)
}

fn arange(start: Scalar, stop: Scalar, step: Scalar) -> Result<NodeRef> {
    let (op, dtype) = ("arange", start.dtype);
    let endless = |range| Error::invalid(op, format!("there is no sequence {range}"));
    if dtype.is_float() {
        let [start, stop, step] = [start, stop, step].map(float);
        if step == 0.0 || ![start, stop, step].iter().all(|value| value.is_finite()) {
            return Err(endless(format!("from {start} to {stop} in steps of {step}")));
        }
        // NumPy counts in the type's own precision, in which 1 / 0.01 is 100 and not a little more.
        let narrow = f64::from((stop as f32 - start as f32) / step as f32);
        let is_narrow = dtype == DType::F32
            && narrow.is_normal()
            && narrow < f64::from(1 << f32::MANTISSA_DIGITS);
        let steps = if is_narrow { narrow } else { (stop - start) / step };
        let index = Node::iota(op, steps.ceil() as usize, None)?;
        return Node::cast(op, ramp(op, index, constant(start), constant(step))?, dtype);
    }
    let [from, to, by] = [start, stop, step].map(integer);
    if by == 0 {
        return Err(endless(format!("from {from} to {to} in steps of 0")));
    }
    let len = ((to - from + by - by.signum()) / by).max(0);
    let index = Node::iota(op, usize::try_from(len).unwrap_or(usize::MAX), None)?;
    ramp(op, index, Node::scalar(start), Node::scalar(step))
}

/// `last` is the index that would have the second of `ends`.
fn linspace(op: &'static str, ends: [Scalar; 2], len: usize, last: usize) -> Result<NodeRef> {
    let (dtype, [start, stop]) = (ends[0].dtype, ends.map(float));
    if !(stop - start).is_finite() {
        let reason = format!("the distance from {start:?} to {stop:?} is not finite");
        return Err(Error::invalid(op, reason));
    }
    let index = Node::iota(op, len, None)?;
    let values = ramp(op, index.clone(), constant(start), constant((stop - start) / last as f64))?;
    let at_end = Node::binary(op, Binary::Eq, index, constant(last as i64))?;
    Node::cast(op, Node::select(op, at_end, constant(stop), values)?, dtype)
}

fn float(value: Scalar) -> f64 {
    value.to_real().expect("the type is a real one")
}

pub(super) fn integer(value: Scalar) -> i128 {
    value.to_integer().expect("the type is an integer one")
}
