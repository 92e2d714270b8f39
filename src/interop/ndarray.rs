//! To and from the `ndarray` crate's arrays.

use std::borrow::Cow;
use std::ops::Range;

use ndarray::{
    ArrayBase, ArrayD, ArrayRef, ArrayViewD, ArrayViewMutD, AxisDescription, Data, DataMut,
    Dimension, IxDyn, RawArrayViewMut, ShapeError, Slice,
};

use crate::array::{Array, DeviceArray, View, transfer};
use crate::element::{self, Element};
use crate::error::{Error, Result};
use crate::expr::{Expr, Place, run};
use crate::graph::NodeRef;
use crate::id::Site;
use crate::layout;
use crate::runtime::Device;
use crate::streaming::ends::{PipelineSink, check_region, sealed};
use crate::streaming::{BoxError, ChunkSink, ChunkSource};

impl<T: Element> DeviceArray<T> {
    /// A copy of an `ndarray` array or view, with any strides, in the memory of `device`. It fails
    /// as [`new`](Self::new) does.
    ///
    /// ```
    /// use ndcuda::prelude::*;
    ///
    /// let host = ndarray::array![[1, 2], [3, 4]];
    /// let x = DeviceArray::from_ndarray(&Devices::all()?[0], &host.t())?;
    /// assert_eq!(x.to_vec()?, [1, 3, 2, 4]);
    /// assert_eq!(x.to_ndarray()?, host.t().into_dyn());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn from_ndarray(device: &Device, array: &ArrayRef<T, impl Dimension>) -> Result<Self> {
        let site = Site::here("from_ndarray");
        let values = row_major(array, site)?;
        View::from_bytes(device, T::DTYPE, array.shape(), element::as_bytes(&values), site)
            .map(Self::from_data)
    }

    /// [`host_slice`](Self::host_slice) with the array's shape: a unified or pinned array in place.
    /// It fails as that does.
    #[doc = crate::expr::example!(
        "assert_eq!(DeviceArray::<u8>::new_pinned(device, [2, 3])?.host_view()?[[1, 2]], 0);"
    )]
    pub fn host_view(&self) -> Result<ArrayViewD<'_, T>> {
        let op = "host_view";
        ArrayViewD::from_shape(self.shape(), self.host_slice_for(op)?).map_err(refused(op))
    }

    /// The same for writing. It fails for an array in device memory.
    #[doc = crate::expr::example!(
        "let mut x = DeviceArray::<u8>::new_pinned(device, [2, 2])?;"
        "x.host_view_mut()?[[1, 0]] = 7;"
        "assert_eq!(x.to_vec()?, [0, 0, 7, 0]);"
    )]
    pub fn host_view_mut(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        let (op, shape) = ("host_view_mut", self.data.layout.shape.clone());
        ArrayViewMutD::from_shape(&shape[..], self.host_slice_mut_for(op)?).map_err(refused(op))
    }
}

impl<T: Element, P: Place> Array<T, P> {
    /// A copy on the host, in standard layout. It fails as [`to_vec`](Self::to_vec) does.
    #[doc = crate::expr::example!(
        "let x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
        "assert_eq!(x.to_ndarray()?, ndarray::array![1, 2].into_dyn());"
    )]
    #[track_caller]
    pub fn to_ndarray(&self) -> Result<ArrayD<T>> {
        download::<T, P>(&P::leaf(&self.data), Site::here("to_ndarray"))
    }
}

impl<T: Element, P: Place> Expr<'_, T, P> {
    /// Evaluates the expression into an array on the host, in standard layout. It fails as
    /// [`to_vec`](Self::to_vec) does.
    #[doc = crate::expr::example!(
        "let x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
        "assert_eq!(x.flip(0).to_ndarray()?, ndarray::array![2, 1].into_dyn());"
    )]
    #[track_caller]
    pub fn to_ndarray(&self) -> Result<ArrayD<T>> {
        download::<T, P>(self.root()?, Site::here("to_ndarray"))
    }
}

impl<T: Element, S: Data<Elem = T> + Sync, D: Dimension> ChunkSource<T> for ArrayBase<S, D> {
    fn shape(&self) -> &[usize] {
        self.shape()
    }

    fn read_region(&self, region: &[Range<usize>], out: &mut [T]) -> Result<(), BoxError> {
        let shape = check_region("read_region", self.shape(), region, out.len())?.shape;
        let part = self.slice_each_axis(range_in(region));
        ArrayViewMutD::from_shape(&shape[..], out)?.assign(&part);
        Ok(())
    }
}

impl<T: Element, S: DataMut<Elem = T>, D: Dimension> sealed::IntoChunkSink<T>
    for &mut ArrayBase<S, D>
{
    fn into_sink<'a>(self) -> PipelineSink<'a, T>
    where
        Self: 'a,
    {
        PipelineSink::Staged(Box::new(ArraySink(self.raw_view_mut().into_dyn())))
    }
}

/// An array that a stream has borrowed for writing. Its threads write their chunks at once.
struct ArraySink<T>(RawArrayViewMut<T, IxDyn>);

// SAFETY: threads only write elements, which are `Send`, and no two of them write the same one.
unsafe impl<T: Element> Sync for ArraySink<T> {}

impl<T: Element> ChunkSink<T> for ArraySink<T> {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn write_region(&self, region: &[Range<usize>], values: &[T]) -> Result<(), BoxError> {
        let mut part = self.0.clone();
        part.slice_each_axis_inplace(range_in(region));
        // SAFETY: the `PipelineSink` that holds this has the array's mutable borrow. Only `map_chunks` can
        // call this, and it writes each index of its axis once.
        let mut part = unsafe { part.deref_into_view_mut() };
        let values = ArrayViewD::from_shape(part.raw_dim(), values)?;
        part.assign(&values);
        Ok(())
    }
}

fn range_in(region: &[Range<usize>]) -> impl Fn(AxisDescription) -> Slice {
    |described| region[described.axis.index()].clone().into()
}

fn download<T: Element, P: Place>(node: &NodeRef, site: Site) -> Result<ArrayD<T>> {
    let values = run::download::<T, P>(node, site)?;
    ArrayD::from_shape_vec(&node.shape[..], values).map_err(refused(site.op))
}

/// The elements in row-major order, copied only if they do not lie so.
fn row_major<T: Element>(array: &ArrayRef<T, impl Dimension>, site: Site) -> Result<Cow<'_, [T]>> {
    layout::check_shape(site.op, array.shape(), T::DTYPE)?;
    if let Some(values) = array.as_slice() {
        return Ok(Cow::Borrowed(values));
    }
    // A broadcast view can stand for more than the machine holds.
    let mut values = transfer::reserved_vec(array.len(), site.op)?;
    array.iter().for_each(|&value| values.push(value));
    Ok(Cow::Owned(values))
}

fn refused(op: &'static str) -> impl Fn(ShapeError) -> Error {
    move |error| Error::invalid(op, format!("ndarray refuses the shape: {error}"))
}
