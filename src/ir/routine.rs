//! Routines: operations on whole trailing axes, which each backend implements by hand.
//!
//! All arguments and results of a routine have the same leading *batch* axes, followed by as many
//! *core* axes as [`Routine::core_axes`] says. Each index of the batch is a problem of its own.

use smallvec::{SmallVec, smallvec};

use super::{Elements, MatrixRoutine};
use crate::element::DType;
use crate::layout::{self, Dims};
use crate::shared_sort::SharedSort;

/// Those that order elements take integers and real floats. To them NaN is greater than any number,
/// and the two zeros are equal. *Places* are `i64` indices in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Routine {
    /// Sorts rows, stably.
    Sort,
    /// The places that the elements of sorted rows come from.
    Argsort,
    /// Sorts rows stably, the greatest first, and gives the values and their places. A second
    /// argument, of `i64`, stands in for the places.
    SortDown,
    /// The element that would be at some rank if these last axes were sorted as one row, and the
    /// next one, or the same again if there is none. They lie along the last axis of the result.
    /// Unless it skips NaN, both are NaN if any element is.
    ///
    /// A second argument, of `i64`, has a rank for each row; one out of range means the last.
    /// Without it the rank is `(len - 1) / 2`.
    Select { axes: usize, skips_nan: bool },
    /// The values and places of the first `count` that `SortDown` would give, in some order that
    /// keeps equal ones in theirs.
    Largest { count: usize },
    /// The first `count` places where a mask is true, or the elements of a second argument there.
    /// If a row has fewer, the rest of its result is undefined.
    Compact { count: usize },
    #[cfg_attr(not(feature = "linalg"), allow(dead_code))]
    Matrix(MatrixRoutine),
}

/// The type and shape of each result.
pub(crate) type RoutineResults = SmallVec<[(DType, Dims); 3]>;

impl Routine {
    /// A GPU sorts a row of up to this length inside one block, and a longer one by its digits.
    pub const SHORT_ROW: usize = 4096;

    pub fn name(self) -> &'static str {
        match self {
            Self::Sort | Self::SortDown => "sort",
            Self::Argsort => "argsort",
            Self::Select { .. } | Self::Largest { .. } => "selection",
            Self::Compact { .. } => "compaction",
            Self::Matrix(routine) => routine.name(),
        }
    }

    pub fn core_axes(self) -> usize {
        match self {
            Self::Select { axes, .. } => axes,
            Self::Matrix(_) => 2,
            Self::Sort
            | Self::Argsort
            | Self::SortDown
            | Self::Largest { .. }
            | Self::Compact { .. } => 1,
        }
    }

    /// Whether its first argument can have any strides. All others are in row-major order, with no gaps.
    pub fn takes_strides(self) -> bool {
        matches!(self, Self::Select { .. })
    }

    /// Whether it can refuse its input. It then has the call's `IndexFault` to say so in.
    pub fn can_fail(self) -> bool {
        matches!(self, Self::Matrix(routine) if routine.can_fail())
    }

    pub fn results(self, args: &[(DType, &[usize])]) -> RoutineResults {
        let (dtype, shape) = args[0];
        let (batch, core) = shape.split_at(shape.len() - self.core_axes());
        let with = |core: &[usize]| batch.iter().chain(core).copied().collect::<Dims>();
        match self {
            Self::Sort => smallvec![(dtype, with(core))],
            Self::Argsort => smallvec![(DType::I64, with(core))],
            Self::SortDown => smallvec![(dtype, with(core)), (DType::I64, with(core))],
            Self::Select { axes, .. } => {
                let pair = layout::listed((1..=axes).map(|axis| if axis == axes { 2 } else { 1 }));
                smallvec![(dtype, with(&pair))]
            }
            Self::Largest { count } => {
                smallvec![(dtype, with(&[count])), (DType::I64, with(&[count]))]
            }
            Self::Compact { count } => {
                smallvec![(args.get(1).map_or(DType::I64, |values| values.0), with(&[count]))]
            }
            Self::Matrix(routine) => {
                routine.results(args).iter().map(|(dtype, sides)| (*dtype, with(sides))).collect()
            }
        }
    }
}

/// One run of a routine, on arguments and results that are not empty.
///
/// It comes with an address for each argument, each result and, if it can fail, the `IndexFault`.
/// Those are of the elements at index zero. No result overlaps anything else.
#[derive(Debug)]
pub(crate) struct RoutineCall {
    pub routine: Routine,
    /// What lies at each address. The results have no gaps, and are in row-major order.
    pub operands: Vec<Elements>,
}

/// The length and stride of some axes, the innermost first. There is at least one.
pub(crate) type StridedAxes = SmallVec<[(usize, isize); 4]>;

impl RoutineCall {
    /// Whether a GPU needs cuSOLVER or cuBLAS for it. Any other routine is a fixed list of launches,
    /// which runs like a kernel and can join a launch graph.
    pub fn calls_library(&self) -> bool {
        match self.routine {
            Routine::Matrix(MatrixRoutine::Svd) => true,
            Routine::Matrix(routine) => {
                let (sides, columns) = (self.shape(0).1, self.shape(routine.first_result()).1[1]);
                let fits_block = routine.fits_block(sides[0], columns, self.operands[0].dtype);
                sides[0] != sides[1] || (sides[0] > MatrixRoutine::SMALL_SIDE && !fits_block)
            }
            _ => false,
        }
    }

    /// The batch axes and the core axes of an operand.
    pub fn shape(&self, operand: usize) -> (&[usize], &[usize]) {
        let shape = self.operands[operand].shape();
        shape.split_at(shape.len() - self.routine.core_axes())
    }

    /// The batch axes and the core axes of the first argument, merged where they can be. The core
    /// axes are in the order of memory, as that of the elements means nothing to a selection.
    pub fn strided_axes(&self) -> [StridedAxes; 2] {
        let layout = &self.operands[0].layout;
        let axes = layout.shape.iter().copied().zip(layout.strides.iter().copied());
        let mut axes: StridedAxes = axes.rev().collect();
        let (core, batch) = axes.split_at_mut(self.routine.core_axes());
        core.order_by_key(|(_, stride)| stride.unsigned_abs());
        [batch, core].map(|axes| {
            let mut merged = StridedAxes::new();
            for &(len, stride) in axes.iter().filter(|axis| axis.0 > 1) {
                match merged.last_mut() {
                    Some(inner) if inner.1 * inner.0 as isize == stride => inner.0 *= len,
                    _ => merged.push((len, stride)),
                }
            }
            if merged.is_empty() { smallvec![(1, 0)] } else { merged }
        })
    }
}
