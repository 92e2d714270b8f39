//! Kernels with Fourier transforms.
//!
//! Such a kernel has one inner axis, and a *line* is all of that axis at one outer index. A *pass*
//! reads each line from memory once, takes it through some transforms with the elementwise work
//! around them, and writes it once. For example, a 2-D transform of an image is one pass whose lines
//! are the rows, and one whose lines are the columns.

use std::ops::Range;

use super::{Direction, Form, Value};
use crate::element::DType;

/// In a chain of passes, one block takes a whole plane if that has at most this many bytes.
pub(crate) const SMALL_PLANE: usize = 64 << 10;

/// What all the transforms of a pass have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    /// The type of the signal. If it is real, the transforms are to and from half a spectrum.
    pub dtype: DType,
    /// The length of the signal.
    pub len: usize,
}

/// Forward transforms go from the signal to the spectrum, and inverse ones back. On a GPU, the thread
/// that has an index of one side need not have that index of the other. So a stage works on one side,
/// and cannot combine the result of a forward transform with that of an inverse one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LineSide {
    Signal,
    Spectrum,
}

/// The indices of a line at which a stage works. It reads no operand at any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LinePart {
    pub side: LineSide,
    /// A position in the kernel's [`crops`](super::Kernel::crops), or `None` for the whole line. The
    /// bounds are not here, so that `x.fft(0).slice(s![..k])` is one program for every `k`.
    pub crop: Option<usize>,
}

/// The part of a program that is one pass. It shares no value, operand or output with any other pass.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pass {
    pub line: Line,
    pub values: Range<Value>,
    /// For each of its outputs, the position in the program and the part of the line that it takes.
    pub outputs: Vec<(usize, LinePart)>,
    /// The part of the line that each `Op::Folded` reduces.
    pub folds: Vec<(Value, LinePart)>,
}

impl Line {
    /// The lines of a transform whose spectrum has the type `complex`, and whose argument has `len`
    /// elements along the transformed axis.
    pub fn of(form: Form, complex: DType, len: usize) -> Self {
        match form {
            Form::Full(_) => Self { dtype: complex, len },
            Form::ToHalf => Self { dtype: complex.real(), len },
            Form::FromHalf { len } => Self { dtype: complex.real(), len },
        }
    }

    pub fn is_real(self) -> bool {
        !self.dtype.is_complex()
    }

    /// Whether two neighbouring samples make one complex point, as they do in a real signal of even length.
    pub fn is_paired(self) -> bool {
        self.is_real() && self.len.is_multiple_of(2)
    }

    /// How many complex points are transformed.
    pub fn points(self) -> usize {
        if self.is_paired() { self.len / 2 } else { self.len }
    }

    /// The bytes of the complex points that are transformed.
    pub fn bytes(self) -> usize {
        self.points() * self.dtype.complex().size()
    }

    /// How many values a line has on one side. The spectrum of a real signal has only its first half.
    pub fn len_of(self, side: LineSide) -> usize {
        if self.is_real() && side == LineSide::Spectrum { self.len / 2 + 1 } else { self.len }
    }
}

impl Form {
    /// The side of the argument, and that of the result.
    pub fn sides(self) -> [LineSide; 2] {
        match self.direction() {
            Direction::Forward => [LineSide::Signal, LineSide::Spectrum],
            Direction::Inverse => [LineSide::Spectrum, LineSide::Signal],
        }
    }
}

impl Pass {
    /// The crop of each of its outputs and folds that has one.
    pub fn crops(&self) -> impl Iterator<Item = usize> {
        let parts = self.outputs.iter().map(|own| own.1).chain(self.folds.iter().map(|own| own.1));
        parts.filter_map(|part| part.crop)
    }
}
