//! The typed API. Operators build nodes, and the calls that run them hand those to the planner.

mod axes;
mod axis_iter;
mod beside;
mod between;
mod compaction;
mod constructors;
mod conveniences;
mod cosine;
mod counting;
mod display;
mod example;
mod fft;
mod filters;
mod formula;
mod frequencies;
mod futures;
mod iterate;
mod join;
#[cfg(feature = "linalg")]
mod linalg;
mod lists;
mod literals;
mod maths;
mod multiply;
mod network;
mod on;
mod operand;
mod operators;
mod overlap;
mod parts;
mod place;
mod products;
mod quantiles;
mod random;
mod rearrange;
mod recurrences;
mod reductions;
mod rows;
pub(crate) mod run;
mod running;
mod selection;
mod shaping;
mod skipping;
mod slice;
mod softmax;
mod sorting;
mod tuples;
mod turn;
mod vectors;
mod view_mut;
mod views;

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

pub(crate) use axes::check_axis;
pub use axes::{Axes, Keep, Position, ReduceAxes};
pub use axis_iter::AxisIterMut;
pub use conveniences::expr_fn;
pub(crate) use example::example;
pub use fft::{Fft, Fourier, Norm, next_fast_len};
pub use filters::Filters;
pub use iterate::{Turns, iterate, iterate_while};
pub use join::{Pad, concatenate, stack};
#[cfg(feature = "linalg")]
pub use linalg::LinearAlgebra;
pub use maths::Maths;
pub use on::On;
pub use operand::{Alternative, Multiplicand, Operand, Promote};
pub use parts::ParAxisIterMut;
pub use place::Place;
pub(crate) use place::{Evaluate, Evaluated};
pub use products::{Products, einsum};
pub use random::Generator;
pub use rearrange::{broadcast_arrays, meshgrid};
pub use recurrences::{scan, solve_tridiagonal};
pub use reductions::Reductions;
pub(crate) use rows::{assign_rows, has_rows};
pub use selection::Selection;
pub use skipping::NanReductions;
#[cfg(feature = "npy")]
pub(crate) use slice::slice_map;
pub use slice::{NewAxis, Slice};
pub use sorting::Sorting;
pub use tuples::{AssignTuple, EvalTuple, IntoExprs};
pub use turn::{AxisIndex, Turn};
pub use view_mut::ViewMut;
pub use views::Views;

use crate::array::Single;
use crate::error::Result;
use crate::graph::NodeRef;

/// A computation that has not run yet.
///
/// It borrows its arrays for `'a`, or owns those that were moved into it. An error in building it
/// is kept, with the line that made it, and returned by the call that runs it.
///
/// Operators build expressions, and so do the methods of [`Views`], [`Maths`], [`Reductions`],
/// [`Fourier`], [`Filters`] and others, which arrays have too. Methods borrow, so an expression can
/// be used many times; within one evaluation it is computed once.
///
/// ```
/// use ndcuda::prelude::*;
///
/// let device = &Devices::all()?[0];
/// let x = DeviceArray::from_slice(device, [2, 2], &[1.0_f32, 2.0, 3.0, 4.0])?;
/// let skew = &x - x.t();
/// assert_eq!((2.0 * &skew).to_vec()?, [0.0, -2.0, 2.0, 0.0]);
/// assert_eq!(skew.square().sum(..).item()?, 2.0);
/// # Ok::<(), Error>(())
/// ```
///
/// An array cannot be written while an expression borrows it, except by the
/// [`update`](crate::Array::update) that lent the expression. That is the way to compute an array
/// from itself.
///
/// ```compile_fail,E0502
/// # use ndcuda::prelude::*;
/// # let mut y = DeviceArray::<f32>::new(&Devices::all()?[0], [2, 2])?;
/// y.assign(y.t())?;
/// # Ok::<(), Error>(())
/// ```
#[must_use = "an expression does nothing until it is evaluated or assigned"]
pub struct Expr<'a, T, P = Single> {
    /// A node whose elements have the type `T`.
    pub(crate) node: Result<NodeRef>,
    /// The borrow is here alone, so that it ends at the expression's last use, not at its drop.
    marker: PhantomData<(&'a (), T, P)>,
}

impl<'a, T, P> Expr<'a, T, P> {
    /// A new error gets the caller's line.
    #[track_caller]
    pub(crate) fn new(node: Result<NodeRef>) -> Self {
        let line = Location::caller();
        Self { node: node.map_err(|error| error.built_at(line)), marker: PhantomData }
    }

    /// One more step, whose elements must have the type `U`.
    #[track_caller]
    pub(crate) fn then<U>(self, step: impl FnOnce(NodeRef) -> Result<NodeRef>) -> Expr<'a, U, P> {
        Expr::new(self.node.and_then(step))
    }

    /// The shape of the result, or the error that building the expression met. Nothing runs.
    pub fn shape(&self) -> Result<&[usize]> {
        self.root().map(|node| &node.shape[..])
    }

    /// The number of axes of the result, or the error that building the expression met.
    #[doc = example!(
        "let x = DeviceArray::<f32>::new(device, [2, 3])?;"
        "assert_eq!((x.sum(0).ndim()?, x.sum(0).shape()?), (1, &[3][..]));"
        "assert!(x.sum(2).ndim().is_err());"
    )]
    pub fn ndim(&self) -> Result<usize> {
        self.shape().map(<[usize]>::len)
    }

    pub(crate) fn root(&self) -> Result<&NodeRef> {
        self.node.as_ref().map_err(Clone::clone)
    }
}

/// Shares the computation, and copies no element.
impl<T, P> Clone for Expr<'_, T, P> {
    fn clone(&self) -> Self {
        Self::new(self.node.clone())
    }
}

/// Shows the type and shape, or the error. Nothing runs.
impl<T, P> fmt::Debug for Expr<'_, T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.node {
            Ok(node) => {
                let name = format!("Expr<{}>", node.dtype);
                f.debug_struct(&name).field("shape", &node.shape).finish()
            }
            Err(error) => f.debug_struct("Expr").field("error", error).finish(),
        }
    }
}
