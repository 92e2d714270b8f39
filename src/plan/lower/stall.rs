//! Why a kernel could not be built as it was asked for.

use crate::error::Error;
use crate::id::Site;
use crate::ir::{Line, LineSide};
use crate::layout::Dims;
use crate::plan::items::Id;
use crate::plan::terms::Shift;

/// What has to change before a kernel is built again.
pub(super) enum Stall {
    /// The kernel is past a limit of size. If there is an item, storing it would make the kernel smaller.
    Full(Option<Id>),
    /// The kernel reads an item that it cannot compute, and that has to be stored first.
    Missing(Id),
    /// The kernel is better cut along this axis, at these indices, where a concatenation's parts meet.
    Split(usize, Dims),
    /// The kernel reads a transform, which it can compute if it is built as a pass along these lines.
    Pass(LinePlacement),
    /// The kernel was built as a pass, but has no transform, as that has been stored since.
    NoPass,
}

pub(super) type Built<T = ()> = Result<T, Stall>;

/// How an output lies along the lines of a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LinePlacement {
    /// The output's axis that runs along the lines.
    pub axis: usize,
    pub line: Line,
    pub side: LineSide,
    /// How far an element's index on the line is ahead of its index in the output, as after a crop.
    pub shift: Shift,
}

impl LinePlacement {
    /// The shape of the kernel for an output of this shape.
    pub fn kernel_shape(&self, shape: &[usize]) -> Dims {
        let outer = shape.iter().enumerate().filter(|(axis, _)| *axis != self.axis);
        outer.map(|(_, &len)| len).chain([self.line.len]).collect()
    }

    /// The output's axis that an outer axis of the kernel is.
    pub fn output_axis(&self, outer: usize) -> usize {
        outer + usize::from(outer >= self.axis)
    }
}

/// One operation has more operands than any kernel takes, so storing items cannot help.
#[derive(Debug)]
pub(crate) struct TooManyOperands;

impl TooManyOperands {
    pub(crate) fn into_error(self, site: Site) -> Error {
        Error::too_large(site.op, "one step has too many operands for arrays with this many axes")
    }
}
