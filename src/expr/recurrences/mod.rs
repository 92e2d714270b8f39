//! Recurrences along an axis.

mod trace;
mod tridiagonal;

pub use tridiagonal::solve_tridiagonal;

use super::{Expr, Place, Position};
use crate::element::Element;
use crate::error::Result;
use crate::graph::NodeRef;
pub(super) use trace::Walk;

/// Walks along an axis of the inputs, and gives the states after each step.
///
/// The inputs are broadcast together. `step` gets the states so far and one slice of each input, all
/// without that axis, and gives the next states. The states begin as `starts`, which broadcast to a
/// slice's shape. Each result has the inputs' shape. To walk backwards, flip the inputs and the results.
///
/// `step` is called once, to learn its formula, and can use other arrays. If all its work on the
/// states and the slices is elementwise, the walk is one kernel with a thread for each line, whatever
/// the length. A step with any other work, such as a `roll` or a `matmul` of a state, is repeated in
/// the expression for each index, up to 2²⁰ operations in all.
///
/// It fails if there are no inputs, if the axis is out of range, or if the shapes do not broadcast.
///
/// ```
/// use ndcuda::prelude::*;
///
/// let x = DeviceArray::from_slice(&Devices::all()?[0], [2, 3], &[2.0_f32, 4.0, 0.0, 8.0, 0.0, 1.0])?;
/// let [smooth] = scan(1, [0.0_f32], [&x], |[before], [x]| [0.5 * (before + x)]);
/// assert_eq!(smooth.to_vec()?, [1.0, 2.5, 1.25, 4.0, 2.0, 1.5]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "lfilter", alias = "recurrence", alias = "accumulate")]
#[track_caller]
pub fn scan<'a, T: Element, U: Element, P: Place, const STATES: usize, const INPUTS: usize>(
    axis: impl Position,
    starts: [impl Into<Expr<'a, T, P>>; STATES],
    inputs: [impl Into<Expr<'a, U, P>>; INPUTS],
    step: impl FnOnce([Expr<'a, T, P>; STATES], [Expr<'a, U, P>; INPUTS]) -> [Expr<'a, T, P>; STATES],
) -> [Expr<'a, T, P>; STATES] {
    let step = |states: &[NodeRef], slices: &[NodeRef]| {
        let states = std::array::from_fn(|at| Expr::new(Ok(states[at].clone())));
        nodes(step(states, std::array::from_fn(|at| Expr::new(Ok(slices[at].clone())))))
    };
    let results = nodes(inputs).and_then(|inputs| {
        let walk = Walk::along("scan", axis.widened(), &inputs)?;
        walk.run_unflipped(&nodes(starts)?, &inputs, step)
    });
    // An error gets the caller's line here, as a closure does not know it.
    let (first, results) = match results {
        Ok(results) => (None, results),
        Err(error) => (Some(Expr::new(Err(error))), Vec::new()),
    };
    std::array::from_fn(|at| first.clone().unwrap_or_else(|| Expr::new(Ok(results[at].clone()))))
}

fn nodes<'a, T, P, const N: usize>(list: [impl Into<Expr<'a, T, P>>; N]) -> Result<Vec<NodeRef>> {
    list.into_iter().map(|x| x.into().node).collect()
}
