//! Transforms that are *composed* of passes along other lines than their own.
//!
//! - A long line is read as a matrix. Its columns are transformed, multiplied by *twiddles* and transposed,
//!   and the columns of that are transformed. This is the four-step method (Bailey, 1990).
//! - A line whose length has a large prime factor becomes a convolution with a *chirp* (Bluestein, 1970),
//!   which is a forward and an inverse pass along a longer line.
//!
//! Unlike the library's calls, these passes share their kernels with the work around them, and join launch
//! graphs. For example, `(x.fft(0) * k).ifft(0)` takes three kernels at a length of a million, and one at 1,009.

use std::f64::consts::{PI, TAU};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::builder::Builder;
use crate::element::{DType, Scalar};
use crate::graph::Operation;
use crate::graph::ops::{Extension, Factor, Map, Reduce, Transform};
use crate::ir::{Binary, Direction, Form, Line, Tuning, Unary};
use crate::layout::{self, AxisSet, Dims, IndexMap};
use crate::plan::items::{Id, Ids, What};

/// No longer line is composed, so the squares of its indices fit in an `i64`, and its factors are soon found.
const MOST_POINTS: usize = 1 << 30;
/// cuFFT has radices up to this. They round less than a convolution does, so such lengths are left to it.
const LIBRARY_FACTOR: usize = 127;

/// How a line is composed.
#[derive(Clone, Copy)]
pub(super) enum Composition {
    /// As a matrix of so many rows, if the transform is forward. An inverse one has so many columns, so that
    /// it starts on the lines that a forward one ends on.
    Matrix(usize),
    /// As a convolution of this length.
    Chirp(usize),
}

impl Composition {
    /// `None` if there is no way to compose the line from passes.
    pub fn of(line: Line, tuning: &Tuning) -> Option<Self> {
        let is_pass = |len: usize| tuning.transforms(Line { dtype: line.dtype.complex(), len });
        let as_matrix = |len: usize| {
            let rows = (2..=len.isqrt()).rev().find(|&rows| len.is_multiple_of(rows))?;
            (is_pass(rows) && is_pass(len / rows)).then_some(rows)
        };
        if !(2..=MOST_POINTS).contains(&line.len) {
            return None;
        }
        as_matrix(line.len).map(Self::Matrix).or_else(|| {
            if layout::without_factors_up_to(LIBRARY_FACTOR, line.len) == 0 {
                return None;
            }
            let least = line.len + line.len_of(crate::ir::LineSide::Spectrum) - 1;
            let lens = [1, 3, 5, 7, 9].map(|odd| odd * least.div_ceil(odd).next_power_of_two());
            let len = lens.into_iter().min()?;
            (is_pass(len) || as_matrix(len).is_some()).then_some(Self::Chirp(len))
        })
    }
}

/// The shape in which `axis` is replaced by two.
fn with_sides(shape: &[usize], axis: usize, sides: [usize; 2]) -> Dims {
    shape[..axis].iter().chain(&sides).chain(&shape[axis + 1..]).copied().collect()
}

/// The sign of the angles of a transform.
fn sign(direction: Direction) -> f64 {
    if direction == Direction::Forward { -1.0 } else { 1.0 }
}

impl Builder {
    /// A transform along one axis, whose lines have this length. A real one is done as a complex one.
    pub(super) fn composed(&mut self, pass: &Transform, x: Id, len: usize, how: Composition) -> Id {
        let (axis, direction, scale) = (pass.axes[0], pass.form.direction(), pass.scale.get());
        let x = match pass.form {
            // Each bin counts for its mirror image too. The signal is then the real part of the inverse.
            Form::FromHalf { .. } => {
                let x = self.cast(x, self.items[x].dtype.complex());
                let doubled = self.binary(Binary::Add, x, x);
                self.with_real_ends(x, doubled, axis, len)
            }
            Form::Full(_) | Form::ToHalf => x,
        };
        let wanted = if pass.form == Form::ToHalf { len / 2 + 1 } else { len };
        let result = match how {
            Composition::Matrix(rows) => {
                let x = self.resized(x, axis, len);
                let all = self.by_matrix(x, (axis, direction, scale), rows);
                self.resized(all, axis, wanted)
            }
            Composition::Chirp(period) => {
                self.by_chirp(x, (axis, direction, scale), [len, wanted, period])
            }
        };
        match pass.form {
            Form::Full(_) => result,
            Form::ToHalf => self.with_real_ends(result, result, axis, len),
            Form::FromHalf { .. } => self.unary(Unary::Re, result),
        }
    }

    /// The real parts of half a spectrum at the zero and Nyquist bins, and `others` at all other bins.
    fn with_real_ends(&mut self, half: Id, others: Id, axis: usize, len: usize) -> Id {
        let bins = self.indices(half, axis, len / 2 + 1);
        // An odd length has no Nyquist bin, so it looks for the zero bin twice.
        let [is_zero, is_nyquist] =
            [0, if len.is_multiple_of(2) { len / 2 } else { 0 }].map(|bin| {
                let bin = self.integer(bin);
                self.binary(Binary::Eq, bins, bin)
            });
        let (is_end, real) =
            (self.binary(Binary::Or, is_zero, is_nyquist), self.unary(Unary::Re, half));
        let real = self.cast(real, self.items[half].dtype);
        self.map(Map::Select, &[is_end, real, others])
    }

    fn by_matrix(&mut self, x: Id, along: (usize, Direction, f64), rows: usize) -> Id {
        let ((axis, direction, _), shape) = (along, self.items[x].shape.clone());
        let mut sides = [rows, shape[axis] / rows];
        if direction == Direction::Inverse {
            sides.reverse();
        }
        let x = self.as_matrix(x, axis, sides);
        let x = self.complex_pass(x, along);
        let [bin, column] = [0, 1].map(|at| {
            let indices = self.indices(x, axis + at, sides[at]);
            self.cast(indices, DType::F64)
        });
        let step = self.constant(Scalar::new(sign(direction) * TAU / shape[axis] as f64));
        let steps = self.binary(Binary::Mul, column, step);
        let angles = self.binary(Binary::Mul, bin, steps);
        let twiddles = self.phasors(angles, self.items[x].dtype);
        let x = self.binary(Binary::Mul, x, twiddles);

        let mut order = Dims::from_iter(0..=shape.len());
        order.swap(axis, axis + 1);
        let x = self.view(x, &IndexMap::permute(&self.items[x].shape, order.iter().copied()));
        let x = self.complex_pass(x, (axis, direction, 1.0));
        self.as_line(x, axis)
    }

    /// The first `wanted` bins of a transform of length `len`. As `2jk = j² + k² - (k - j)²`, each is a
    /// chirp times the convolution of a chirped signal with the chirp's conjugate.
    fn by_chirp(
        &mut self,
        x: Id,
        (axis, direction, scale): (usize, Direction, f64),
        [len, wanted, period]: [usize; 3],
    ) -> Id {
        let dtype = self.items[x].dtype.complex();
        // The squares are reduced as integers, since large angles would lose digits.
        let chirp = |own: &mut Self, indices: Id| {
            let (squares, turn) = (own.binary(Binary::Mul, indices, indices), own.integer(2 * len));
            let phases = own.binary(Binary::Rem, squares, turn);
            let phases = own.cast(phases, DType::F64);
            let step = own.constant(Scalar::new(sign(direction) * PI / len as f64));
            let angles = own.binary(Binary::Mul, phases, step);
            own.phasors(angles, dtype)
        };
        let indices = self.indices(x, axis, len);
        let weights = chirp(self, indices);

        let places = self.indices(x, axis, period);
        let [last, end] = [wanted, period].map(|number| self.integer(number));
        let is_ahead = self.binary(Binary::Lt, places, last);
        let behind = self.binary(Binary::Sub, end, places);
        let distances = self.map(Map::Select, &[is_ahead, places, behind]);
        let filter = chirp(self, distances);
        let filter = self.unary(Unary::Conj, filter);
        let filter = self.complex_pass(filter, (axis, Direction::Forward, scale / period as f64));

        let first = self.resized(weights, axis, self.items[x].shape[axis]);
        let x = self.binary(Binary::Mul, x, first);
        let x = self.resized(x, axis, period);
        let x = self.complex_pass(x, (axis, Direction::Forward, 1.0));
        let x = self.binary(Binary::Mul, x, filter);
        let x = self.complex_pass(x, (axis, Direction::Inverse, 1.0));
        let [x, last] = [x, weights].map(|id| self.resized(id, axis, wanted));
        self.binary(Binary::Mul, x, last)
    }

    /// A complex transform along one axis, as one pass if its line fits, and otherwise as two.
    fn complex_pass(
        &mut self,
        x: Id,
        along @ (axis, direction, scale): (usize, Direction, f64),
    ) -> Id {
        let line = Line { dtype: self.items[x].dtype.complex(), len: self.items[x].shape[axis] };
        if !self.items.tuning.transforms(line)
            && let Some(Composition::Matrix(rows)) = Composition::of(line, &self.items.tuning)
        {
            return self.by_matrix(x, along, rows);
        }
        let (form, scale) = (Form::Full(direction), Factor::new(scale));
        let pass = Transform { form, axes: smallvec![axis], scale };
        self.apply(Operation::Fft(Arc::new(pass)), smallvec![x])
    }

    /// An item whose axis is read as a matrix with these sides. An axis of length 1 becomes two such.
    fn as_matrix(&mut self, id: Id, axis: usize, sides: [usize; 2]) -> Id {
        let own = &self.items[id].shape;
        let shape = with_sides(own, axis, if own[axis] == 1 { [1, 1] } else { sides });
        match self.matrices.get(&id) {
            Some(&(_, matrix)) if self.items[matrix].shape == shape => matrix,
            _ => self.reshaped(id, &shape),
        }
    }

    /// A matrix at `axis` and the next, read as one line.
    fn as_line(&mut self, matrix: Id, axis: usize) -> Id {
        let mut shape = self.items[matrix].shape.clone();
        shape[axis] *= shape.remove(axis + 1);
        let line = self.reshaped(matrix, &shape);
        self.matrices.insert(line, (axis, matrix));
        line
    }

    /// Elementwise work or a reduction on the result of a long transform, done on its matrix. It can then share the
    /// kernel of the last pass, which walks that matrix. It is `None` for any other operation or arguments.
    pub(super) fn on_matrix(&mut self, operation: &Operation, args: &[Id]) -> Option<Id> {
        let (line, &(axis, matrix)) = args.iter().find_map(|id| self.matrices.get_key_value(id))?;
        let (shape, own) = (self.items[*line].shape.clone(), &self.items[matrix].shape);
        let sides = [own[axis], own[axis + 1]];
        match *operation {
            Operation::Map(Map::Position { .. }) => None,
            Operation::Map(map) => {
                let rank = args.iter().map(|&arg| self.items[arg].shape.len()).max()?;
                let split = Ids::from_iter(args.iter().map(|&arg| {
                    match (self.items[arg].shape.len() + axis).checked_sub(shape.len()) {
                        Some(own) => self.as_matrix(arg, own, sides),
                        None => arg,
                    }
                }));
                let result = self.apply(Operation::Map(map), split);
                Some(self.as_line(result, axis + rank - shape.len()))
            }
            Operation::Reduce(Reduce { fold, axes: old }) => {
                let axes = AxisSet::of(shape.len() + 1, |at| old.has(at - usize::from(at > axis)));
                let totals =
                    self.operation(&Operation::Reduce(Reduce { fold, axes }), smallvec![matrix]);
                Some(self.reshaped(totals, &old.collapse(&shape)))
            }
            _ => None,
        }
    }

    /// An item whose axis is cropped, or padded with zeros, to a length.
    fn resized(&mut self, id: Id, axis: usize, len: usize) -> Id {
        let shape = &self.items[id].shape;
        if len <= shape[axis] {
            return self.view(id, &IndexMap::identity(shape).narrow(axis, 0..len));
        }
        let pad = Extension { axis, before: 0, len, edge: None, zeros: true, step: 0, shifts: 1 };
        self.padded(id, vec![Arc::new(pad)])
    }

    /// The indices below `len`, along `axis` of as many axes as `like` has.
    fn indices(&mut self, like: Id, axis: usize, len: usize) -> Id {
        let rank = self.items[like].shape.len();
        let shape = layout::listed((0..rank).map(|at| if at == axis { len } else { 1 }));
        let indices = self.leaf(What::Iota, DType::I64, &[len]);
        self.reshaped(indices, &shape)
    }

    /// `exp(i * angles)`, in the precision of `dtype`.
    fn phasors(&mut self, angles: Id, dtype: DType) -> Id {
        let angles = self.cast(angles, dtype.real());
        let [re, im] = [Unary::Cos, Unary::Sin].map(|op| self.unary(op, angles));
        self.binary(Binary::Complex, re, im)
    }

    fn integer(&mut self, number: usize) -> Id {
        self.constant(Scalar::new(number as i64))
    }

    fn map(&mut self, map: Map, args: &[Id]) -> Id {
        self.operation(&Operation::Map(map), SmallVec::from_slice(args))
    }

    fn unary(&mut self, op: Unary, x: Id) -> Id {
        self.map(Map::Unary(op), &[x])
    }

    fn binary(&mut self, op: Binary, x: Id, y: Id) -> Id {
        self.map(Map::Binary(op), &[x, y])
    }

    fn cast(&mut self, x: Id, dtype: DType) -> Id {
        if self.items[x].dtype == dtype { x } else { self.map(Map::Cast(dtype), &[x]) }
    }
}
