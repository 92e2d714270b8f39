//! The factorisations that take a fixed number of steps: LU, Cholesky and QR.

use std::ffi::c_int;

use super::copies::{Copying, Part, Scaling};
use super::{BATCH, Batch, LOWER, Run};
use crate::backend::Outcome;
use crate::backend::cuda::blas;
use crate::backend::cuda::codegen::WARP;

/// `CUBLAS_OP_N`.
const PLAIN: c_int = 0;

/// What an LU factorisation leaves.
struct Lu {
    factors: Batch,
    swaps: Batch,
    /// The addresses of the factors, if the calls are batched.
    pointers: Option<Batch>,
}

impl Run<'_> {
    fn lu(&mut self, a: Batch) -> Outcome<Lu> {
        let (typed, handle, verdicts) = (self.typed, self.solver.handle, self.verdicts);
        let (factors, swaps, [n, _]) = (self.load(a)?, self.lists::<c_int>(a.rows), a.sides());
        if self.is_batched(a) {
            let (pointers, handle) = (self.pointers(factors)?, self.solver.blas.handle());
            for (i, count) in self.calls(BATCH) {
                let (a, swaps, verdicts) = (pointers.at(i), swaps.at(i), verdicts.at(i));
                // SAFETY: each list has `count` entries from `i` on, for matrices of `n` by `n`.
                let call = || unsafe {
                    (typed.getrf_batched)(handle, n, a, n, swaps, verdicts, count as c_int)
                };
                blas::check("cublasGetrfBatched", self.status(call))?;
            }
            return Ok(Lu { factors, swaps, pointers: Some(pointers) });
        }
        // SAFETY: this reads no matrix, and writes to a live local.
        let ask = |len| unsafe { (typed.getrf_size)(handle, n, n, factors.start, n, len) };
        let (work, _) = self.typed_space("cusolverDnGetrf", ask)?;
        for (i, _) in self.calls(1) {
            // SAFETY: the matrix, its lists and the work space have the sizes that the call needs.
            self.call("cusolverDnGetrf", || unsafe {
                (typed.getrf)(handle, n, n, factors.at(i), n, work, swaps.at(i), verdicts.at(i))
            })?;
        }
        Ok(Lu { factors, swaps, pointers: None })
    }

    pub(super) fn determinant(
        &mut self,
        a: Batch,
        mantissas: Batch,
        exponents: Batch,
    ) -> Outcome<()> {
        let Lu { factors, swaps, .. } = self.lu(a)?;
        let addresses = [factors, swaps, self.shifts[0], mantissas, exponents].map(|all| all.start);
        self.launch("determinant", self.count * WARP, &addresses, &[self.count, a.rows])
    }

    /// Without `b`, it inverts.
    pub(super) fn solve(&mut self, a: Batch, b: Option<Batch>, to: Batch) -> Outcome<()> {
        let (typed, [n, k]) = (self.typed, to.sides());
        let Lu { factors, swaps, pointers } = self.lu(a)?;
        // One column lies the same either way.
        let x = if k == 1 { to } else { self.matrices(to.rows, to.columns) };
        // Dividing a column of `a` multiplies that row of the solution.
        let mut back = Copying { rows: Scaling::down(self.shifts[0]), ..Copying::default() };
        if let Some(b) = b {
            self.copy(
                b,
                Copying { columns: Scaling::down(self.shifts[1]), ..Copying::default() },
                x,
            )?;
            back.columns = Scaling::up(self.shifts[1]);
        } else {
            self.copy(x, Part::Identity, x)?;
        }
        if let Some(pointers) = pointers {
            let (sides, handle) = (self.pointers(x)?, self.solver.blas.handle());
            for (i, count) in self.calls(BATCH) {
                let (a, swaps, x, count) =
                    (pointers.at(i), swaps.at(i), sides.at(i), count as c_int);
                // SAFETY: each list has `count` entries from `i` on, for matrices of these sizes.
                // The one verdict, which is on the arguments, goes to a temporary.
                let call = || unsafe {
                    (typed.getrs_batched)(handle, PLAIN, n, k, a, n, swaps, x, n, &mut 0, count)
                };
                blas::check("cublasGetrsBatched", self.status(call))?;
            }
        } else {
            let (handle, verdict) = (self.solver.handle, self.reserve(size_of::<c_int>()));
            for (i, _) in self.calls(1) {
                // SAFETY: the matrices and the list have the sizes that the call is given.
                self.call("cusolverDnGetrs", || unsafe {
                    let (a, swaps) = (factors.at(i), swaps.at(i));
                    (typed.getrs)(handle, PLAIN, n, k, a, n, swaps, x.at(i), n, verdict)
                })?;
            }
        }
        self.copy(x, back, to)
    }

    pub(super) fn cholesky(&mut self, a: Batch, to: Batch) -> Outcome<()> {
        let (typed, handle, verdicts) = (self.typed, self.solver.handle, self.verdicts);
        let (factors, [n, _]) = (self.load(a)?, a.sides());
        if self.is_batched(a) {
            let pointers = self.pointers(factors)?;
            for (i, count) in self.calls(BATCH) {
                // SAFETY: each list has `count` entries from `i` on, for matrices of `n` by `n`.
                self.call("cusolverDnPotrfBatched", || unsafe {
                    let (a, verdicts) = (pointers.at(i), verdicts.at(i));
                    (typed.potrf_batched)(handle, LOWER, n, a, n, verdicts, count as c_int)
                })?;
            }
        } else {
            // SAFETY: this reads no matrix, and writes to a live local.
            let ask = |len| unsafe { (typed.potrf_size)(handle, LOWER, n, factors.start, n, len) };
            let (work, len) = self.typed_space("cusolverDnPotrf", ask)?;
            for (i, _) in self.calls(1) {
                // SAFETY: the matrix and the work space have the sizes that the call is given.
                self.call("cusolverDnPotrf", || unsafe {
                    (typed.potrf)(handle, LOWER, n, factors.at(i), n, work, len, verdicts.at(i))
                })?;
            }
        }
        self.copy(
            factors,
            Copying { rows: Scaling::half_up(self.shifts[0]), ..Part::Lower.into() },
            to,
        )
    }

    pub(super) fn qr(&mut self, a: Batch, q: Batch, r: Batch) -> Outcome<()> {
        let (typed, handle, verdicts) = (self.typed, self.solver.handle, self.verdicts);
        let (factors, scales) = (self.load(a)?, self.matrices(q.columns, 1));
        let ([m, n], [_, k]) = (a.sides(), q.sides());
        let upper = Copying { columns: Scaling::up(self.shifts[0]), ..Part::Upper.into() };
        if self.is_batched(a) {
            let lists = [self.pointers(factors)?, self.pointers(scales)?];
            let handle = self.solver.blas.handle();
            for (i, count) in self.calls(BATCH) {
                let [a, scales] = lists.map(|list| list.at(i));
                // SAFETY: each list has `count` entries from `i` on, for matrices of `m` by `n`.
                // The one verdict, which is on the arguments, goes to a temporary.
                let call = || unsafe {
                    (typed.geqrf_batched)(handle, m, n, a, m, scales, &mut 0, count as c_int)
                };
                blas::check("cublasGeqrfBatched", self.status(call))?;
            }
            self.mend_reflections(a, factors, scales)?;
            let addresses = [factors.start, scales.start, q.start];
            let numbers = [self.count, a.rows, a.columns, q.columns];
            self.launch("expand_q", self.count * q.columns, &addresses, &numbers)?;
            return self.copy(factors, upper, r);
        }

        // SAFETY: this reads no matrix, and writes to a live local.
        let ask = |len| unsafe { (typed.geqrf_size)(handle, m, n, factors.start, m, len) };
        let (work, len) = self.typed_space("cusolverDnGeqrf", ask)?;
        for (i, _) in self.calls(1) {
            // SAFETY: the matrix, its scales and the work space have the sizes that the call needs.
            self.call("cusolverDnGeqrf", || unsafe {
                (typed.geqrf)(
                    handle,
                    m,
                    n,
                    factors.at(i),
                    m,
                    scales.at(i),
                    work,
                    len,
                    verdicts.at(i),
                )
            })?;
        }
        self.mend_reflections(a, factors, scales)?;
        self.copy(factors, upper, r)?;
        // SAFETY: this reads no matrix, and writes to a live local.
        let ask = |len| unsafe {
            (typed.orgqr_size)(handle, m, k, k, factors.start, m, scales.start, len)
        };
        let (work, len) = self.typed_space("cusolverDnOrgqr", ask)?;
        for (i, _) in self.calls(1) {
            // SAFETY: the matrix has at least `k` columns, and the rest is as above.
            self.call("cusolverDnOrgqr", || unsafe {
                let (a, scales) = (factors.at(i), scales.at(i));
                (typed.orgqr)(handle, m, k, k, a, m, scales, work, len, verdicts.at(i))
            })?;
        }
        self.copy(factors, Part::Whole, q)
    }
}
