//! Arrays, their storage and transfers.

mod device_array;
mod host_access;
mod shards;
mod staging;
mod strided;
pub(crate) mod transfer;
mod view;

use std::marker::PhantomData;
use std::sync::OnceLock;

pub(crate) use device_array::check_len;
pub(crate) use shards::{Region, Sharding, Shards};
pub(crate) use view::View;

/// An n-dimensional array in row-major order. Use it as [`DeviceArray`] or [`ShardedArray`].
///
/// 1. Its memory knows its owner and its kind, and keeps the owner alive.
/// 2. It can be shared with, sent to and dropped on any thread. A drop makes no driver call and
///    never waits; the memory is reused or freed only after all work that uses it.
/// 3. Work on it is ordered automatically, across threads, streams and devices.
/// 4. Safe code never sees memory that was not written for this array.
pub struct Array<T, P: Holds = Single> {
    pub(crate) data: P::Data,
    /// Made on first use, so that a loop's expressions do not each make it again.
    pub(crate) leaf: OnceLock<P::Leaf>,
    element: PhantomData<T>,
}

/// An array with one owner, in device, unified or host-pinned memory.
///
/// ```
/// use ndcuda::prelude::*;
///
/// let device = &Devices::all()?[0];
/// let x = DeviceArray::from_slice(device, [2, 2], &[1.0_f32, 2.0, 3.0, 4.0])?;
/// let shared = x.to_kind(AllocKind::Unified)?;
/// assert_eq!(shared.host_slice()?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), Error>(())
/// ```
pub type DeviceArray<T> = Array<T, Single>;

/// One array that is split over several devices, or replicated on each.
pub type ShardedArray<T> = Array<T, Sharded>;

/// The [`Place`](crate::Place) of arrays and expressions on one device.
#[derive(Clone, Copy, Debug)]
pub enum Single {}

/// The [`Place`](crate::Place) of arrays and expressions over several devices.
#[derive(Clone, Copy, Debug)]
pub enum Sharded {}

/// What an array in some place is made of. It cannot be named outside the crate.
pub trait Holds: 'static {
    type Data: Send + Sync;
    /// What stands for an array in an expression.
    type Leaf: Send + Sync;

    fn shape(data: &Self::Data) -> &[usize];
}

impl<T, P: Holds> Array<T, P> {
    /// The elements of `data` must have the type `T`.
    pub(crate) fn from_data(data: P::Data) -> Self {
        Self { data, leaf: OnceLock::new(), element: PhantomData }
    }

    /// The length of each axis.
    #[doc = crate::expr::example!(
        "let x = DeviceArray::<u8>::new(device, [2, 3])?;"
        "assert_eq!((x.shape(), x.ndim(), x.len(), x.is_empty()), (&[2, 3][..], 2, 6, false));"
    )]
    pub fn shape(&self) -> &[usize] {
        P::shape(&self.data)
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements. An array with no axes has one.
    pub fn len(&self) -> usize {
        crate::layout::count(self.shape())
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
