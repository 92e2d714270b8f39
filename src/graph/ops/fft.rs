//! Fourier transforms.

use std::sync::Arc;

use super::{Effort, Family, Operation, Signature};
use crate::element::DType;
use crate::error::Result;
use crate::graph::node::only;
use crate::graph::{Node, NodeRef};
use crate::ir::Form;
use crate::layout::{self, AxisSet, Dims};

/// A Fourier transform of a float argument that is already padded or cropped. For a `Full` one it
/// can be real.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Transform {
    pub form: Form,
    /// Distinct, none of length 0, and at least one. A real transform halves the last of them.
    pub axes: Dims,
    /// What the unscaled transform is multiplied by.
    pub scale: Factor,
}

/// An `f64` that is compared by its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Factor(u64);

impl Factor {
    pub const ONE: Self = Self::new(1.0);

    pub const fn new(value: f64) -> Self {
        Self(value.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl Family for Transform {
    fn result(&self, args: &[Signature], _: usize) -> (DType, Dims) {
        let (mut shape, mut dtype) = (layout::copied(args[0].shape), args[0].dtype.complex());
        let halved = &mut shape[self.axes[self.axes.len() - 1]];
        match self.form {
            Form::Full(_) => {}
            Form::ToHalf => *halved = *halved / 2 + 1,
            Form::FromHalf { len } => (*halved, dtype) = (len, dtype.real()),
        }
        (dtype, shape)
    }

    fn effort(&self, _: &[Signature]) -> Effort {
        Effort::Pass
    }

    fn batch_axes(&self, args: &[Signature]) -> AxisSet {
        AxisSet::of(args[0].shape.len(), |axis| !self.axes.contains(&axis))
    }
}

impl Node {
    pub(crate) fn fft(op: &'static str, x: NodeRef, transform: Transform) -> Result<NodeRef> {
        let (dtype, shape) = transform.result(&[x.signature()], 0);
        layout::check_shape(op, &shape, dtype)?;
        Ok(Self::with_result(Operation::Fft(Arc::new(transform)), only(x), dtype, shape))
    }
}
