//! Testing the libraries' orthogonal factors, and mending those that are wrong.
//!
//! Householder's method reflects one column after another. When the rank of a matrix is used up,
//! what is left are rounding errors, and in a regular matrix such as one of ones those have a low
//! rank too. So they shrink at every step, until their squares underflow. A reflection whose length
//! comes from such squares is not unitary, and cuSOLVER then returns vectors that are not
//! orthonormal, with no error. Scaling cannot prevent this, as the errors pass through every scale.

use std::ffi::c_int;

use super::copies::Copying;
use super::{Batch, Run};
use crate::backend::Outcome;
use crate::backend::cuda::codegen::WARP;
use crate::ir::Address;

/// `PROBES` in `checks.cuh`.
const PROBES: usize = 4;
/// The factor between the error at which a matrix is factorised again and that at which it is refused.
const LENIENCE: usize = 16;

/// Where a library puts the factors of `a = left · values · rightᴴ`. For eigenvalues, both sides are
/// the same. The vectors are the first columns, as many as there are values.
#[derive(Clone, Copy)]
pub(super) struct Spectrum {
    pub left: Batch,
    pub values: Batch,
    pub right: Batch,
}

impl Run<'_> {
    /// Has `factorise` overwrite `copy`, which is filled from `a`, until `to` holds a right spectrum.
    ///
    /// A wrong one is computed once more, from the matrix with noise of the size of rounding errors.
    /// That has full rank, so nothing shrinks. If the result is still wrong, the matrix keeps its
    /// verdict and the call fails. The test takes a few passes over the matrices, and one wait.
    pub(super) fn checked_spectrum(
        &mut self,
        [a, copy]: [Batch; 2],
        to: Spectrum,
        factorise: impl Fn(&mut Self) -> Outcome<()>,
    ) -> Outcome<()> {
        // In units of the type's epsilon. Rounding errors add up like a random walk.
        let tolerance = 128 + 16 * a.rows.isqrt();
        let reserved = self.reserved;
        for is_retry in [false, true] {
            self.copy(a, Copying { dithers: is_retry, ..self.loading() }, copy)?;
            if is_retry {
                tracing::debug!(routine = self.routine.name(), "factorising again, with noise");
                self.zero(self.verdicts.start, self.count * size_of::<c_int>())?;
            }
            factorise(self)?;
            self.reserved = reserved;
            self.check_spectrum(a, to, tolerance * if is_retry { LENIENCE } else { 1 })?;
            self.reserved = reserved;
            if is_retry || self.read_counter()? == 0 {
                break;
            }
        }
        let addresses = [to.values.start, self.shifts[0].start];
        self.launch("scale_values", self.count * a.columns, &addresses, &[self.count, a.columns])
    }

    /// Gives a verdict to each matrix whose vectors are not orthonormal, or whose factors do not
    /// multiply to it. If any matrix has a verdict, the counter becomes 1.
    fn check_spectrum(&mut self, a: Batch, of: Spectrum, tolerance: usize) -> Outcome<()> {
        let (scaled, images) = (self.load(a)?, self.matrices(a.rows, PROBES));
        let (count, kept) = (self.count, a.columns);
        let launch = |entry, threads: usize, vectors: Batch| {
            let Self { verdicts, counter, .. } = *self;
            self.launch(
                entry,
                count * threads,
                &[
                    vectors.start,
                    images.start,
                    scaled.start,
                    of.values.start,
                    verdicts.start,
                    counter,
                ],
                &[count, vectors.rows, kept, vectors.rows * vectors.columns, tolerance],
            )
        };
        // The right side comes last, as the residual needs its images.
        for vectors in
            [of.left, of.right].into_iter().skip((of.left.start == of.right.start).into())
        {
            launch("apply_to_probes", vectors.rows, vectors)?;
            launch("check_orthonormal", kept * WARP, vectors)?;
        }
        launch("check_residual", a.rows, of.left)
    }

    /// Replaces the reflections of each matrix for which `geqrf` has made one that is not unitary.
    /// The kernel that does so is far slower than the library, but the host need not wait.
    pub(super) fn mend_reflections(
        &mut self,
        a: Batch,
        factors: Batch,
        scales: Batch,
    ) -> Outcome<()> {
        let list = self.lists::<Address>(1);
        #[rustfmt::skip]
        let addresses = [
            a.start, self.shifts[0].start, factors.start, scales.start, self.verdicts.start, list.start,
            self.counter,
        ];
        let numbers = [self.count, a.rows, a.columns, scales.rows];
        self.launch("check_reflections", self.count * scales.rows, &addresses, &numbers)?;
        let size = [self.count.min(self.solver.multiprocessors), 1024];
        self.launch_blocks("redo_reflections", size, &addresses, &numbers)
    }
}
