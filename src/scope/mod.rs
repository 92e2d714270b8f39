//! Scopes, in which calls are recorded and then run together. `merge` has the glossary.
//!
//! 1. A call finds the plan that it would have by itself, as outside a scope, and `record` adds it to
//!    the scope's `log`. A new array gets an allocation with no block. Each allocation that the call
//!    names gets a [mark](crate::runtime::Allocation::marks).
//! 2. The log is *flushed* when the scope ends, when it is long, and when any thread settles an
//!    allocation that it has marked. That thread does the flush, under the scope's lock.
//! 3. `merge` turns the calls into pieces, which `cache` keeps for the next equal log. An array that
//!    only the log still has is not held, and gets no block unless a later piece reads it.
//! 4. `run` runs the pieces. If one fails it has written nothing, so the calls that are left run one by
//!    one, up to the one that is at fault. The arrays that later calls would have made are *lost*: any
//!    use of one is an error.
//!
//! A *sealed* scope never runs its calls, and whatever would flush it fails. `stealing` keeps other
//! rayon tasks out of a scope.

mod cache;
mod constants;
mod log;
mod merge;
mod open;
mod record;
mod repeat;
mod run;
mod stealing;

pub(crate) use log::{Home, Log};
use open::Scope;
pub(crate) use record::{assign, eval, is_recording, sharded, sharded_zeros};
pub(crate) use repeat::Body;

use crate::error::Result;
use crate::id::Site;

/// Plans the calls that `body` makes as one computation, and gives its result.
///
/// The calls are the ordinary ones, and have the same effect. But an array that is made and dropped
/// inside needs no memory, a value goes from one call to the next in registers, and small calls share a
/// launch. Calls stay apart where the cost model finds that faster. Floats can round differently, as they
/// do when two calls are rewritten as one expression.
///
/// ```
/// use ndcuda::prelude::*;
///
/// let mut u = DeviceArray::from_slice(&Devices::all()?[0], [3], &[1.0_f64, 2.0, 3.0])?;
/// let total = ndcuda::fuse(|| {
///     let doubled = (&u * 2.0).eval()?;
///     u.update(|u| u + &doubled)?;
///     u.sum(..).eval()
/// })?;
/// assert_eq!(total.item()?, 18.0);
/// # Ok::<(), Error>(())
/// ```
///
/// The calls are queued when `body` ends, even by an error or a panic, or sooner if something needs their
/// values: a download, a copy, a kernel of yours, an export, or another thread. A scope inside another
/// is part of it. Under MPI queueing them is collective, so all ranks must need values at the same points.
///
/// # Errors
///
/// A call still fails at once for a bad shape or device. A bad index, a singular matrix or a lack of
/// memory shows only when the calls are queued. `fuse` then fails with that error, which names the call's
/// line, and so does any later call in the scope. The calls before it have taken effect, and it has not.
/// Nor have the later ones, except that after a lack of memory some may have that do not depend on it.
/// Using an array that was never made is an error. Otherwise `fuse` fails if `body` does.
#[doc(alias = "jit")]
#[track_caller]
pub fn fuse<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    Scope::fuse(Site::here("fuse"), body)
}

/// Says what the calls that `body` makes would do, without running or compiling any.
///
/// The text has the plan of each call as [`Expr::explain`](crate::Expr::explain) gives it, under the
/// call's line. Calls inside a [`fuse`] are shown as that would merge them. It is meant for people, and
/// its wording can change.
///
/// ```
/// use ndcuda::prelude::*;
///
/// let mut u = DeviceArray::full(&Devices::all()?[0], [1024], 1.0_f32)?;
/// let plan = ndcuda::explain(|| u.update(|u| u * 2.0))?;
/// assert!(plan.starts_with("update at") && plan.contains("moving 8.0 KiB"));
/// assert_eq!(u.max(..).item()?, 1.0);
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
///
/// It fails if `body` does, and if that needs values or writes an array in a way that has no plan, as a
/// download, a copy or a kernel of yours does. Arrays that `body` evaluates get no values, and using one
/// afterwards is an error.
#[track_caller]
pub fn explain<R>(body: impl FnOnce() -> Result<R>) -> Result<String> {
    let refusal = "`explain` runs nothing, so its closure can only evaluate and assign expressions";
    let (result, mut log) = Scope::capture(Site::here("explain"), refusal, body)?;
    log.lose_as("`explain` only described the call that makes it".into());
    let text = log.explain();
    // Until here, the arrays in the closure's result were held.
    drop(result);
    text
}

/// Records the calls of `body` without running any. If it needs them to run, it is told the `refusal`.
pub(crate) fn capture<R>(
    site: Site,
    refusal: &'static str,
    body: impl FnOnce() -> Result<R>,
) -> Result<(R, Log)> {
    Scope::capture(site, refusal, body)
}
