//! Copying matrices to and from the libraries, and scaling them on the way.
//!
//! The libraries square elements, and the squares of 1e-25 and 1e25 do not fit in an `f32`. So a
//! matrix, or each of its columns, is first divided by a power of two, which changes no digit. The
//! exponent of that power is its *shift*. The results are multiplied back.

use super::{Batch, Run};
use crate::backend::Outcome;
use crate::ir::{Address, MatrixRoutine};

/// How many rows of a column one thread of the kernel `measure` reads.
const MEASURED_ROWS: usize = 32;

/// What a copy takes of each matrix. The rest becomes zero.
#[derive(Clone, Copy, Default)]
pub(super) enum Part {
    #[default]
    Whole,
    Conjugate,
    /// The lower triangle, and its mirror image.
    Hermitian,
    Lower,
    Upper,
    /// Nothing is read, and the diagonal becomes one.
    Identity,
}

/// Powers of two by which a copy multiplies its rows or its columns. The default is 1 for all.
#[derive(Clone, Copy, Default)]
pub(super) struct Scaling {
    shifts: Address,
    /// The number of shifts for each matrix. A single one holds for all its rows or columns.
    each: usize,
    /// The exponent is this many halves of the shift, which is even.
    halves: isize,
}

impl Scaling {
    pub fn down(shifts: Batch) -> Self {
        Self { shifts: shifts.start, each: shifts.rows, halves: -2 }
    }

    pub fn up(shifts: Batch) -> Self {
        Self { halves: 2, ..Self::down(shifts) }
    }

    /// For a factor whose square was scaled down.
    pub fn half_up(shifts: Batch) -> Self {
        Self { halves: 1, ..Self::down(shifts) }
    }
}

/// What a copy does to the elements. The default leaves them as they are.
#[derive(Clone, Copy, Default)]
pub(super) struct Copying {
    pub part: Part,
    pub rows: Scaling,
    pub columns: Scaling,
    /// Whether it replaces values that are not finite by zero, and marks their matrix as spoiled.
    pub spoils: bool,
    /// Whether it adds noise, of the size of rounding errors, to the matrices that have a verdict.
    pub dithers: bool,
}

impl From<Part> for Copying {
    fn from(part: Part) -> Self {
        Self { part, ..Self::default() }
    }
}

/// How many shifts each matrix of an argument has. Elimination and QR treat a column the same at any
/// scale, so each column can have its own.
pub(super) fn shifts_of(routine: MatrixRoutine, argument: Batch) -> usize {
    if routine.is_hermitian() || routine == MatrixRoutine::Svd { 1 } else { argument.columns }
}

impl Run<'_> {
    /// Finds the shifts of an argument, which must be full of zeros.
    pub(super) fn measure(&mut self, argument: Batch, shifts: Batch) -> Outcome<()> {
        let (Batch { rows, columns, .. }, routine) = (argument, self.routine);
        let chunks = rows.div_ceil(MEASURED_ROWS);
        let [is_hermitian, normalises] =
            [routine.is_hermitian(), routine.sums_squares()].map(usize::from);
        self.launch(
            "measure",
            self.count * chunks * columns,
            &[argument.start, shifts.start],
            &[
                self.count,
                rows,
                columns,
                chunks,
                MEASURED_ROWS,
                shifts.rows,
                is_hermitian,
                normalises,
            ],
        )
    }

    /// Fills `count` matrices of `to` from the upper left of those of `from`.
    pub(super) fn copy_some(
        &mut self,
        count: usize,
        from: Batch,
        Copying { part, rows, columns, spoils, dithers }: Copying,
        to: Batch,
    ) -> Outcome<()> {
        let [down, across] = if from.is_by_columns { [1, from.rows] } else { [from.columns, 1] };
        let (next, order) = (from.rows * from.columns, to.is_by_columns.into());
        let spoiled = if spoils { self.spoiled } else { 0 };
        let verdicts = if dithers { self.verdicts.start } else { 0 };
        #[rustfmt::skip]
        let numbers = [
            count, to.rows, to.columns, order, part as usize, next, down, across,
            rows.each, rows.halves as usize, columns.each, columns.halves as usize,
        ];
        let addresses = [from.start, to.start, spoiled, verdicts, rows.shifts, columns.shifts];
        self.launch("copy", count * to.rows * to.columns, &addresses, &numbers)
    }

    pub(super) fn copy(&mut self, from: Batch, how: impl Into<Copying>, to: Batch) -> Outcome<()> {
        self.copy_some(self.count, from, how.into(), to)
    }

    /// How the routine's first argument is copied for a library.
    pub(super) fn loading(&self) -> Copying {
        let part = if self.routine.is_hermitian() { Part::Hermitian } else { Part::Whole };
        Copying { columns: Scaling::down(self.shifts[0]), spoils: true, ..part.into() }
    }

    /// A scaled copy of the routine's first argument, for a library to overwrite.
    pub(super) fn load(&mut self, a: Batch) -> Outcome<Batch> {
        let to = self.matrices(a.rows, a.columns);
        self.copy(a, self.loading(), to).map(|()| to)
    }
}
