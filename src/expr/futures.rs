//! Results for tasks that must not block.

use std::slice;

use super::{Expr, Place, example, run};
use crate::array::{Array, Region, View, transfer};
use crate::element::Element;
use crate::error::Result;
use crate::graph::{Kind, NodeRef};
use crate::id::{AllocKind, Site};
use crate::layout::{self, Dims};
use crate::runtime::Queue;

/// The most bytes that a future copies on its task's thread in one poll.
const PIECE: usize = 2 << 20;

impl<T: Element, P: Place> Array<T, P> {
    /// A future that is ready when the work that has been queued so far to write the array has run.
    /// Under MPI that is the work on this rank's shards.
    ///
    /// It needs no particular runtime, borrows nothing, and can be dropped at any time. It fails if
    /// the array's device faults, or one whose results the array is computed from.
    #[doc = example!(
        "# tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {"
        "let x = DeviceArray::full(device, [2], 7)?.to_kind(AllocKind::HostPinned)?;"
        "x.ready().await?;"
        "assert!(x.is_ready()?);"
        "assert_eq!(x.host_slice()?, [7, 7]); // This does not wait."
        "# Ok::<(), Error>(()) })?;"
    )]
    pub fn ready(&self) -> impl Future<Output = Result<()>> + Send + use<T, P> {
        let parts = parts(&self.node());
        let writes = Vec::from_iter(parts.iter().map(|(view, _)| view.memory.written("ready")));
        async move {
            for written in writes {
                written.await?;
            }
            Ok(())
        }
    }

    /// Whether [`ready`](Self::ready) would be at once. It fails as that does.
    pub fn is_ready(&self) -> Result<bool> {
        let parts = parts(&self.node());
        parts.iter().try_fold(true, |all, (view, _)| Ok(view.memory.is_written("is_ready")? && all))
    }

    /// [`Expr::item_async`] of the array.
    #[track_caller]
    pub fn item_async(&self) -> impl Future<Output = Result<T>> + Send + use<T, P> {
        Expr::<T, P>::from(self).item_async()
    }

    /// [`Expr::to_vec_async`] of the array.
    #[track_caller]
    pub fn to_vec_async(&self) -> impl Future<Output = Result<Vec<T>>> + Send + use<'_, T, P> {
        Expr::<T, P>::from(self).to_vec_async()
    }
}

impl<'a, T: Element, P: Place> Expr<'a, T, P> {
    /// [`item`](Self::item) as a future, which fails as that does.
    ///
    /// The work is queued by this call, as by [`eval`](Self::eval). The future borrows nothing, so a
    /// loop can go on to change the arrays while it is pending. Dropping it does not cancel the work.
    #[doc = example!(
        "# tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {"
        "let mut x = DeviceArray::full(device, [2], 7_i64)?;"
        "let sum = x.sum(..).item_async();"
        "x.fill(0)?;"
        "assert_eq!(sum.await?, 14);"
        "# Ok::<(), Error>(()) })?;"
    )]
    #[track_caller]
    pub fn item_async(&self) -> impl Future<Output = Result<T>> + Send + use<T, P> {
        let site = Site::here("item_async");
        let root = self.root().and_then(|root| run::only_element(root, site));
        let download =
            root.and_then(|root| Download::start::<P>(&evaluated::<P>(root, site)?, site));
        async move { Ok(download?.finish(site).await?[0]) }
    }

    /// [`to_vec`](Self::to_vec) as a future, which fails as that does.
    ///
    /// The work is queued by this call, as by [`eval`](Self::eval). The future then downloads 2 MiB
    /// at a time, and lets other tasks run in between. Dropping it does not cancel the work.
    ///
    /// Gathering shards from other MPI ranks is collective, so that happens, and blocks, in this call.
    #[doc = example!(
        "# tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {"
        "let x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
        "assert_eq!(x.flip(0).to_vec_async().await?, [2, 1]);"
        "# Ok::<(), Error>(()) })?;"
    )]
    #[track_caller]
    pub fn to_vec_async(&self) -> impl Future<Output = Result<Vec<T>>> + Send + use<'a, T, P> {
        let site = Site::here("to_vec_async");
        let download = self.root().and_then(|root| match &root.kind {
            Kind::Array(view) if view.layout.is_contiguous() => Download::start::<P>(root, site),
            Kind::Sharded(_) => Download::start::<P>(root, site),
            _ => Download::start::<P>(&evaluated::<P>(root, site)?, site),
        });
        async move { download?.finish(site).await }
    }
}

/// A new array with the value of `root`.
fn evaluated<P: Place>(root: &NodeRef, site: Site) -> Result<NodeRef> {
    Ok(P::leaf(&P::eval(slice::from_ref(root), site)?[0]))
}

/// This process's parts of an array, each with its region of the whole.
fn parts(array: &NodeRef) -> Vec<(View, Region)> {
    match &array.kind {
        Kind::Array(view) => {
            vec![(View::clone(view), view.shape().iter().map(|&len| 0..len).collect())]
        }
        Kind::Sharded(shards) => {
            shards.regions().map(|(view, region)| (view.clone(), region)).collect()
        }
        _ => unreachable!("the node is an array"),
    }
}

enum Download<T> {
    /// Contiguous parts that tile an array of this shape, which is split along `axis`.
    Pending {
        parts: Vec<(View, Region)>,
        shape: Dims,
        axis: Option<usize>,
    },
    Done(Vec<T>),
}

impl<T: Element> Download<T> {
    fn start<P: Place>(array: &NodeRef, site: Site) -> Result<Self> {
        let (mut parts, mut axis) = (parts(array), None);
        if let Kind::Sharded(shards) = &array.kind {
            axis = shards.sharding.axis();
            if shards.devices.ranks().is_some() {
                return run::download::<T, P>(array, site).map(Self::Done);
            }
        }
        if axis.is_none() {
            parts.truncate(1);
        }
        Ok(Self::Pending { parts, shape: array.shape.clone(), axis })
    }

    async fn finish(self, site: Site) -> Result<Vec<T>> {
        let (parts, shape, axis) = match self {
            Self::Pending { parts, shape, axis } => (parts, shape, axis),
            Self::Done(values) => return Ok(values),
        };
        let len = layout::count(&shape);
        let mut values = transfer::reserved_vec::<T>(len, site.op)?;
        let out = &mut values.spare_capacity_mut()[..len];
        for (view, region) in &parts {
            // The whole array has rows of `row` elements, and the part has `run` of each, from `first` on.
            let (row, run, first) = axis.map_or((len, len, 0), |axis| {
                let inner = layout::count(&shape[axis + 1..]);
                (shape[axis] * inner, region[axis].len() * inner, region[axis].start * inner)
            });
            let mut at = 0;
            let put = |mut piece: &[T]| {
                while let Some(next) = piece.split_off(..piece.len().min(run - at % run))
                    && !next.is_empty()
                {
                    let to = &mut out[at / run * row + first + at % run..];
                    to.iter_mut().zip(next).for_each(|(to, &value)| _ = to.write(value));
                    at += next.len();
                }
            };
            in_pieces(view, site, put).await?;
        }
        // SAFETY: the parts tile the array, and every element of each has been written to its place.
        unsafe { values.set_len(len) };
        Ok(values)
    }
}

/// Gives `put` the elements of a contiguous view in order, without ever waiting for its device.
async fn in_pieces<T: Element>(view: &View, site: Site, mut put: impl FnMut(&[T])) -> Result<()> {
    // A copy that was queued before its source is ready would hold up the thread's other downloads.
    view.memory.written(site.op).await?;
    let (device, bytes) = (view.device(), view.bytes());
    if bytes == 0 {
        return Ok(());
    }
    let (kind, room) = (AllocKind::HostPinned, [bytes.min(PIECE) / size_of::<T>()]);
    let buffer = View::uninit_for(device, Queue::Download, kind, T::DTYPE, &room, site)?;
    for start in (0..bytes).step_by(PIECE) {
        let len = PIECE.min(bytes - start);
        let (to, from) = (buffer.byte_range(0..len), view.byte_range(start..start + len));
        transfer::copy_on(device, Queue::Download, &to, &from, site)?;
        buffer.memory.written(site.op).await?;
        // SAFETY: the buffer is host memory that nothing else has, and the copy, which is over, has
        // filled this much of it with whole elements.
        put(unsafe { slice::from_raw_parts(buffer.address() as *const T, len / size_of::<T>()) });
    }
    Ok(())
}
