//! Writing to arrays and to parts of them.

use std::marker::PhantomData;
use std::{fmt, iter, slice};

use super::filters::interpolate;
use super::selection::with_axis_first;
use super::{AxisIndex, AxisIterMut, Expr, Pad, Place, Position, Slice, example, shaping};
use crate::array::{Array, Single, View};
use crate::element::{self, Element, Float, Integer, Number};
use crate::error::Result;
use crate::graph::ops::{self, Combine};
use crate::graph::{Args, Node, NodeRef};
use crate::id::Site;
use crate::plan::Placement;

/// Part of an array, borrowed for writing. It can be read like an array, and sent to a thread.
///
/// ```
/// use ndcuda::prelude::*;
///
/// let mut x = DeviceArray::<i32>::new(&Devices::all()?[0], [2, 3])?;
/// std::thread::scope(|scope| {
///     for (mut row, value) in x.axis_iter_mut(0)?.zip(1..) {
///         scope.spawn(move || row.fill(value).unwrap());
///     }
///     Ok::<(), Error>(())
/// })?;
/// x.slice_mut(s![.., 1..])?.update(|part| part * 10)?;
/// assert_eq!(x.to_vec()?, [1, 10, 10, 2, 20, 20]);
/// # Ok::<(), Error>(())
/// ```
///
/// Nothing else can use the array while a part of it is borrowed:
///
/// ```compile_fail,E0502
/// # use ndcuda::prelude::*;
/// # let mut x = DeviceArray::<i32>::new(&Devices::all()?[0], [4])?;
/// x.slice_mut(s![1..])?.assign(x.slice(s![..-1]))?;
/// # Ok::<(), Error>(())
/// ```
pub struct ViewMut<'a, T, P = Single> {
    /// A leaf, or a view of one that names no element twice.
    pub(super) node: NodeRef,
    marker: PhantomData<(&'a mut (), T, P)>,
}

impl<T, P> ViewMut<'_, T, P> {
    pub(crate) fn new(node: NodeRef) -> Self {
        Self { node, marker: PhantomData }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.node.shape
    }

    fn node_mut(&mut self) -> NodeRef {
        self.node.clone()
    }
}

impl<T: Element> ViewMut<'_, T> {
    /// Overwrites the view with as many values, which are in row-major order.
    ///
    /// It fails for another number of values.
    #[doc = example!(
        "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
        "x.index_axis_mut(1, 0)?.copy_from_slice(&[7, 8])?;"
        "assert_eq!(x.to_vec()?, [7, 2, 8, 4]);"
    )]
    #[track_caller]
    pub fn copy_from_slice(&mut self, values: &[T]) -> Result<()> {
        let (to, bytes) = (self.elements("copy_from_slice")?, element::as_bytes(values));
        let (site, placement) = (Site::here("copy_from_slice"), Placement::current(None));
        let device = placement.device(iter::once(&*to.memory)).unwrap_or(to.device());
        let values = View::from_bytes(device, to.dtype, to.shape(), bytes, site)?;
        assign::<Single>(&self.node, Ok(Node::array(values)), site)
    }
}

macro_rules! writing_methods {
    () => {
        /// Overwrites every element with `value`, which is broadcast to this shape. The work runs
        /// where [`eval`](Expr::eval)'s would, with the destination as the first operand, and the
        /// call waits no more than that does.
        ///
        /// It fails, and writes nothing, as [`eval`](Expr::eval) does and if `value` does not
        /// broadcast.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "x.assign(DeviceArray::from_slice(device, [2], &[7, 8])?)?;"
            "assert_eq!(x.to_vec()?, [7, 8, 7, 8]);"
        )]
        #[track_caller]
        pub fn assign<'v>(&mut self, value: impl Into<Expr<'v, T, P>>) -> Result<()> {
            assign::<P>(&self.node_mut(), value.into().node, Site::here("assign"))
        }

        /// Overwrites every element with an expression of the old ones.
        ///
        /// It acts as if the old elements had been copied first, but needs a temporary only if
        /// some element is read at another index than its own. A whole array then takes that
        /// memory over, and nothing is copied. The closure's argument names the
        /// array and is no snapshot: a clone that outlives the call shows the new elements.
        ///
        /// It fails as [`assign`](Self::assign) does.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "x.update(|x| x.t() * 10)?;"
            "assert_eq!(x.to_vec()?, [10, 30, 20, 40]);"
        )]
        #[track_caller]
        pub fn update<'v, V: Into<Expr<'v, T, P>>>(
            &'v mut self,
            new: impl FnOnce(Expr<'v, T, P>) -> V,
        ) -> Result<()> {
            let destination = self.node_mut();
            let value = new(Expr::new(Ok(destination.clone()))).into();
            assign::<P>(&destination, value.node, Site::here("update"))
        }

        /// Overwrites a part with an expression of all the old elements: NumPy's `u[1:-1] = f(u)`.
        ///
        /// It acts as [`update`](Self::update) does, and also fails where
        /// [`slice_mut`](Self::slice_mut) would.
        #[doc = example!(
            "let mut u = DeviceArray::from_slice(device, [4], &[1_i32, 2, 4, 8])?;"
            "u.update_slice(s![1..-1], |u| u.slice(s![..-2]) + u.slice(s![2..]))?;"
            "assert_eq!(u.to_vec()?, [1, 5, 10, 8]);"
        )]
        #[track_caller]
        pub fn update_slice<'v, V: Into<Expr<'v, T, P>>>(
            &'v mut self,
            slices: impl AsRef<[Slice]>,
            new: impl FnOnce(Expr<'v, T, P>) -> V,
        ) -> Result<()> {
            let (whole, site) = (self.node_mut(), Site::here("update_slice"));
            let part = shaping::slice(site.op, whole.clone(), slices.as_ref())?;
            assign::<P>(&part, new(Expr::new(Ok(whole))).into().node, site)
        }

        /// Sets every element to `value`. It fails only if the device does.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "x.fill(7)?;"
            "assert_eq!(x.to_vec()?, [7; 4]);"
        )]
        #[track_caller]
        pub fn fill(&mut self, value: T) -> Result<()> {
            assign::<P>(&self.node_mut(), Expr::<T, P>::from(value).node, Site::here("fill"))
        }

        /// Adds `values` to the elements that [`gather`](crate::Views::gather) would pick, as
        /// often as each is picked: NumPy's `add.at`.
        ///
        /// If an index is out of range, nothing is written. A GPU adds in no fixed order, so the
        /// last bits of a float that is picked more than once can differ from run to run.
        ///
        /// It also fails as `gather` does, and if `values` does not broadcast to the shape of that.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "let i = DeviceArray::from_slice(device, [3], &[1, 0, 1])?;"
            "x.add_at([&i, &i], 10)?;"
            "assert_eq!(x.to_vec()?, [11, 2, 3, 24]);"
        )]
        #[doc(alias = "scatter_add")]
        #[track_caller]
        pub fn add_at<'v, I: Integer>(
            &mut self,
            indices: impl IntoIterator<Item: Into<Expr<'v, I, P>>>,
            values: impl Into<Expr<'v, T, P>>,
        ) -> Result<()>
        where
            T: Number,
        {
            let indices = indices.into_iter().map(|index| index.into().node).collect();
            scatter::<P>(Combine::Add, &self.node_mut(), indices, values.into().node, Site::here("add_at"))
        }

        /// Adds `values` to the slices that [`take`](crate::Selection::take) would pick, as often as each
        /// is picked: NumPy's `add.at(x, (slice(None), i), values)` for axis 1.
        ///
        /// It acts and fails as [`add_at`](Self::add_at) does, and also fails for a bad axis.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "x.add_at_axis(1, [1, 0, 1], [10, 20, 30])?;"
            "assert_eq!(x.to_vec()?, [21, 42, 23, 44]);"
        )]
        #[doc(alias = "index_add")]
        #[track_caller]
        pub fn add_at_axis<'v, I: Integer>(
            &mut self,
            axis: impl Position,
            indices: impl Into<Expr<'v, I, P>>,
            values: impl Into<Expr<'v, T, P>>,
        ) -> Result<()>
        where
            T: Number,
        {
            let (along, site) = ((self.node_mut(), axis.widened()), Site::here("add_at_axis"));
            scatter_along::<P>(Combine::Add, along, indices.into().node?, values.into().node?, site)
        }

        /// Writes `values` to the elements that [`gather`](crate::Views::gather) would pick: NumPy's
        /// `x[i, j] = values`. An element that is picked more than once gets any one of its values.
        ///
        /// It fails, and writes nothing, where [`add_at`](Self::add_at) does.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "x.assign_at([[0, 1], [1, 0]], [7, 8])?;"
            "assert_eq!(x.to_vec()?, [1, 7, 8, 4]);"
        )]
        #[doc(alias = "scatter", alias = "put", alias = "put_along_axis", alias = "index_put")]
        #[track_caller]
        pub fn assign_at<'v, I: Integer>(
            &mut self,
            indices: impl IntoIterator<Item: Into<Expr<'v, I, P>>>,
            values: impl Into<Expr<'v, T, P>>,
        ) -> Result<()> {
            let indices = indices.into_iter().map(|index| index.into().node).collect();
            let site = Site::here("assign_at");
            scatter::<P>(Combine::Replace, &self.node_mut(), indices, values.into().node, site)
        }

        /// Writes `values` to the slices that [`take`](crate::Selection::take) would pick: NumPy's
        /// `x[:, i] = values` for axis 1.
        ///
        /// It acts and fails as [`assign_at`](Self::assign_at) does, and also fails for a bad axis.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "x.assign_at_axis(1, [-1], 0)?;"
            "assert_eq!(x.to_vec()?, [1, 0, 3, 0]);"
        )]
        #[doc(alias = "index_copy")]
        #[track_caller]
        pub fn assign_at_axis<'v, I: Integer>(
            &mut self,
            axis: impl Position,
            indices: impl Into<Expr<'v, I, P>>,
            values: impl Into<Expr<'v, T, P>>,
        ) -> Result<()> {
            let (along, site) = ((self.node_mut(), axis.widened()), Site::here("assign_at_axis"));
            scatter_along::<P>(Combine::Replace, along, indices.into().node?, values.into().node?, site)
        }

        /// Shares each of `values` out among the elements that
        /// [`interpolate`](crate::Filters::interpolate) would read for it, with the same weights:
        /// cloud-in-cell deposition. With [`Pad::Constant`], what falls outside is dropped.
        ///
        /// A coordinate for which `interpolate` gives NaN adds NaN to some element. Sums have no fixed
        /// order, as in [`add_at`](Self::add_at). It fails, and writes nothing, where `interpolate`
        /// would, and if `values` does not broadcast to the shape of that result.
        #[doc = example!(
                            "let mut x = DeviceArray::<f32>::new(device, [3])?;"
                            "let at = DeviceArray::from_slice(device, [2], &[0.25, 2.5])?;"
                            "x.add_interpolated([&at], 4.0, Pad::Wrap)?;"
                            "assert_eq!(x.to_vec()?, [5.0, 1.0, 2.0]);"
                        )]
        #[track_caller]
        pub fn add_interpolated<'v>(
            &mut self,
            coordinates: impl IntoIterator<Item: Into<Expr<'v, T::Real, P>>>,
            values: impl Into<Expr<'v, T, P>>,
            mode: Pad<T>,
        ) -> Result<()>
        where
            T: Float,
        {
            let (to, site) = (self.node_mut(), Site::here("add_interpolated"));
            let at: Result<Args> = coordinates.into_iter().map(|at| at.into().node).collect();
            let (indices, shares) =
                interpolate::shares(site.op, &to, &at?, values.into().node?, mode.border())?;
            scatter::<P>(Combine::Add, &to, Ok(indices), Ok(shares), site)
        }

        /// All the elements, for writing.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "x.view_mut().fill(7)?;"
            "assert_eq!(x.to_vec()?, [7; 4]);"
        )]
        pub fn view_mut(&mut self) -> ViewMut<'_, T, P> {
            ViewMut::new(self.node_mut())
        }

        /// A range or an index of each axis, for writing; see [`s!`](crate::s).
        ///
        /// It fails at once where [`slice`](crate::Views::slice) would.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "x.slice_mut(s![.., 1..])?.fill(0)?;"
            "assert_eq!(x.to_vec()?, [1, 0, 3, 0]);"
        )]
        pub fn slice_mut(&mut self, slices: impl AsRef<[Slice]>) -> Result<ViewMut<'_, T, P>> {
            shaping::slice("slice_mut", self.node_mut(), slices.as_ref()).map(ViewMut::new)
        }

        /// The elements at one index of `axis`, without that axis, for writing.
        ///
        /// It fails if the axis or the index is out of range.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "x.index_axis_mut(0, -1)?.fill(0)?;"
            "assert_eq!(x.to_vec()?, [1, 2, 0, 0]);"
        )]
        pub fn index_axis_mut(
            &mut self,
            axis: impl Position,
            index: impl AxisIndex,
        ) -> Result<ViewMut<'_, T, P>> {
            index.pick("index_axis_mut", self.node_mut(), axis.widened()).map(ViewMut::new)
        }

        /// [`index_axis_mut`](Self::index_axis_mut) for every index of `axis`. The views are
        /// disjoint, so they can go to different threads.
        ///
        /// It fails if the axis is out of range.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "x.axis_iter_mut(0)?.try_for_each(|mut row| row.update(|row| row.flip(0)))?;"
            "assert_eq!(x.to_vec()?, [2, 1, 4, 3]);"
        )]
        pub fn axis_iter_mut(&mut self, axis: impl Position) -> Result<AxisIterMut<'_, T, P>> {
            AxisIterMut::new("axis_iter_mut", self.node_mut(), axis.widened(), None)
        }

        /// Consecutive ranges of `size` indices of `axis`; the last can be shorter. The views are
        /// disjoint, so they can go to different threads.
        ///
        /// It fails if the axis is out of range, or `size` is 0.
        #[doc = example!(
            "let mut x = DeviceArray::from_slice(device, [2, 2], &[1_i32, 2, 3, 4])?;"
            "x.axis_chunks_iter_mut(1, 1)?.zip(7..).try_for_each(|(mut part, n)| part.fill(n))?;"
            "assert_eq!(x.to_vec()?, [7, 8, 7, 8]);"
        )]
        pub fn axis_chunks_iter_mut(
            &mut self,
            axis: impl Position,
            size: usize,
        ) -> Result<AxisIterMut<'_, T, P>> {
            AxisIterMut::new("axis_chunks_iter_mut", self.node_mut(), axis.widened(), Some(size))
        }
    };
}

impl<T: Element, P: Place> Array<T, P> {
    writing_methods!();
}

impl<T: Element, P: Place> ViewMut<'_, T, P> {
    writing_methods!();
}

/// Shows the type and shape, and reads no element.
impl<T, P> fmt::Debug for ViewMut<'_, T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("ViewMut<{}>", self.node.dtype);
        f.debug_struct(&name).field("shape", &self.shape()).finish()
    }
}

fn assign<P: Place>(destination: &NodeRef, value: Result<NodeRef>, site: Site) -> Result<()> {
    let value = Node::broadcast(site.op, value?, &destination.shape)?;
    P::assign(slice::from_ref(destination), &[value], site)
}

fn scatter<P: Place>(
    how: Combine,
    destination: &NodeRef,
    indices: Result<Args>,
    values: Result<NodeRef>,
    site: Site,
) -> Result<()> {
    let (indices, shape) = ops::index_arrays(site.op, &destination.shape, indices?)?;
    let values = Node::broadcast(site.op, values?, &shape)?;
    P::scatter(destination, Node::scatter(how, destination.clone(), indices, values), site)
}

/// A scatter with one index array, for an axis of the destination.
fn scatter_along<P: Place>(
    how: Combine,
    along: (NodeRef, i128),
    index: NodeRef,
    values: NodeRef,
    site: Site,
) -> Result<()> {
    let [to, values] = with_axis_first(site.op, along, &index, values)?;
    scatter::<P>(how, &to, Ok(Args::from_iter([index])), Ok(values), site)
}
