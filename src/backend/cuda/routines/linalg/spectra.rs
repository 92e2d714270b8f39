//! The factorisations that iterate: eigenvalues and singular values.

use std::ffi::{c_char, c_int};

use super::checks::Spectrum;
use super::copies::Part;
use super::library::{BatchedEigh, Solver, check, data_type};
use super::{BATCH, Batch, LOWER, Run, UPPER};
use crate::backend::Outcome;
use crate::backend::cuda::sanitizer;
use crate::ir::MatrixRoutine;

/// `CUSOLVER_EIG_MODE_VECTOR`.
const VECTORS: c_int = 1;
/// Eigenvalues are found a batch at a time up to this side, in calls that take up to so many
/// matrices and, if they can, so much work space.
const EIGH_SIDE: usize = 1024;
const EIGH_BATCH: usize = 1 << 14;
const EIGH_BYTES: usize = 1 << 31;

/// The work space of a generic call, on the device and on the host.
struct Space {
    bytes: usize,
    host: Vec<u8>,
}

impl Space {
    fn ask(name: &'static str, ask: impl FnOnce(*mut usize, *mut usize) -> u32) -> Outcome<Self> {
        let (_turn, mut bytes, mut host_bytes) = (sanitizer::turn(), 0, 0);
        check(name, ask(&mut bytes, &mut host_bytes))?;
        Ok(Self { bytes, host: vec![0; host_bytes] })
    }
}

impl Run<'_> {
    pub(super) fn eigh(&mut self, a: Batch, values: Batch, vectors: Batch) -> Outcome<()> {
        let copy = self.matrices(a.rows, a.columns);
        let batched = self.solver.calls.batched_eigh.as_ref();
        let batched = batched.filter(|_| self.count > 1 && a.rows <= EIGH_SIDE);
        let to = Spectrum { left: copy, values, right: copy };
        self.checked_spectrum([a, copy], to, |run| match batched {
            Some(calls) => run.eigh_batched(calls, copy, values),
            None => run.eigh_each(copy, values),
        })?;
        self.copy(copy, Part::Whole, vectors)
    }

    fn eigh_each(&mut self, a: Batch, values: Batch) -> Outcome<()> {
        let (&Solver { calls, handle, options, .. }, n) = (self.solver, a.rows as i64);
        let (name, [own, real]) =
            ("cusolverDnXsyevd", [self.dtype, self.dtype.real()].map(data_type));
        // SAFETY: this reads no matrix, and writes to live locals.
        #[rustfmt::skip]
        let mut space = Space::ask(name, |device, host| unsafe {
            (calls.generic.cusolverDnXsyevd_bufferSize)(
                handle, options, VECTORS, LOWER, n, own, a.start, n, real, values.start, own, device, host,
            )
        })?;
        let work = self.work_space(space.bytes);
        for (i, _) in self.calls(1) {
            // SAFETY: the matrix, its values and the work space have the sizes that the call needs.
            #[rustfmt::skip]
            self.call(name, || unsafe {
                (calls.generic.cusolverDnXsyevd)(
                    handle, options, VECTORS, LOWER, n, own, a.at(i), n, real, values.at(i), own,
                    work, space.bytes, space.host.as_mut_ptr(), space.host.len(), self.verdicts.at(i),
                )
            })?;
        }
        Ok(())
    }

    /// Both triangles are filled. It names the upper one, as before cuSOLVER 11.7.2 this call is
    /// reported to fail at random on the lower one of complex `f32` (CUDA.jl, pull request 2577).
    fn eigh_batched(&mut self, calls: &BatchedEigh, a: Batch, values: Batch) -> Outcome<()> {
        let (&Solver { handle, options, .. }, n) = (self.solver, a.rows as i64);
        let (name, [own, real]) =
            ("cusolverDnXsyevBatched", [self.dtype, self.dtype.real()].map(data_type));
        // SAFETY: this reads no matrix, and writes to live locals.
        #[rustfmt::skip]
        let space_for = |count: usize| Space::ask(name, |device, host| unsafe {
            (calls.cusolverDnXsyevBatched_bufferSize)(
                handle, options, VECTORS, UPPER, n, own, a.start, n, real, values.start, own,
                device, host, count as i64,
            )
        });
        let mut step = self.count.min(EIGH_BATCH).min(EIGH_BYTES / 16 / a.bytes());
        while step > 1 && space_for(step)?.bytes > EIGH_BYTES {
            step = step.div_ceil(2);
        }
        for (i, count) in self.calls(step) {
            let mut space = space_for(count)?;
            let work = self.work_space(space.bytes);
            // SAFETY: there are `count` matrices from `i` on, and the work space was asked for them.
            #[rustfmt::skip]
            self.call(name, || unsafe {
                (calls.cusolverDnXsyevBatched)(
                    handle, options, VECTORS, UPPER, n, own, a.at(i), n, real, values.at(i), own,
                    work, space.bytes, space.host.as_mut_ptr(), space.host.len(), self.verdicts.at(i),
                    count as i64,
                )
            })?;
        }
        Ok(())
    }

    pub(super) fn svd(&mut self, a: Batch, [u, values, vh]: [Batch; 3]) -> Outcome<()> {
        let copy = self.matrices(a.rows, a.columns);
        let is_small = a.rows <= MatrixRoutine::BATCHED_SVD_SIDE;
        let left = self.matrices(a.rows, if is_small { a.rows } else { a.columns });
        let right = self.matrices(a.columns, a.columns);
        self.checked_spectrum([a, copy], Spectrum { left, values, right }, |run| match is_small {
            true => run.svd_by_jacobi(copy, [left, values, right]),
            false => run.svd_each(copy, [left, values, right]),
        })?;
        self.copy(left, Part::Whole, u)?;
        self.copy(right.transposed(), Part::Conjugate, vh)
    }

    /// It gives all the columns of `u`, and `v` rather than `vᴴ`.
    fn svd_by_jacobi(&mut self, a: Batch, [u, values, v]: [Batch; 3]) -> Outcome<()> {
        let (&Solver { handle, jacobi, .. }, typed, [m, n]) = (self.solver, self.typed, a.sides());
        let name = "cusolverDnGesvdjBatched";
        for (i, count) in self.calls(BATCH) {
            let [a, u, s, v, verdicts] = [a, u, values, v, self.verdicts].map(|all| all.at(i));
            let count = count as c_int;
            // SAFETY: this reads no matrix, and writes to a live local.
            #[rustfmt::skip]
            let (work, len) = self.typed_space(name, |len| unsafe {
                (typed.gesvdj_batched_size)(handle, VECTORS, m, n, a, m, s, u, m, v, n, len, jacobi, count)
            })?;
            // SAFETY: there are `count` of each from `i` on, and the work space was asked for them.
            #[rustfmt::skip]
            self.call(name, || unsafe {
                (typed.gesvdj_batched)(
                    handle, VECTORS, m, n, a, m, s, u, m, v, n, work, len, verdicts, jacobi, count,
                )
            })?;
        }
        Ok(())
    }

    /// The polar method is several times as fast as QR iteration, but perturbs a matrix that is nearly
    /// singular, and says so. QR iteration then does that one again.
    fn svd_each(&mut self, a: Batch, [u, values, v]: [Batch; 3]) -> Outcome<()> {
        const REDUCED: (c_int, c_char) = (1, b'S' as c_char);
        let &Solver { calls, handle, options, .. } = self.solver;
        let (calls, [m, n]) = (&calls.generic, a.sides().map(i64::from));
        let [own, real] = [self.dtype, self.dtype.real()].map(data_type);
        let spare = Batch { start: self.reserve(a.bytes()), ..a };
        let vh = Batch { start: self.reserve(v.bytes()), ..v };
        // SAFETY: this reads no matrix, and writes to live locals.
        #[rustfmt::skip]
        let mut polar = Space::ask("cusolverDnXgesvdp", |device, host| unsafe {
            (calls.cusolverDnXgesvdp_bufferSize)(
                handle, options, VECTORS, REDUCED.0, m, n, own, spare.start, m, real, values.start,
                own, u.start, m, own, v.start, n, own, device, host,
            )
        })?;
        // SAFETY: as above.
        #[rustfmt::skip]
        let mut iterated = Space::ask("cusolverDnXgesvd", |device, host| unsafe {
            (calls.cusolverDnXgesvd_bufferSize)(
                handle, options, REDUCED.1, REDUCED.1, m, n, own, a.start, m, real, values.start,
                own, u.start, m, own, vh.start, n, own, device, host,
            )
        })?;
        let work = self.work_space(polar.bytes.max(iterated.bytes));
        for (i, _) in self.calls(1) {
            self.copy_some(1, a.skip(i), Part::Whole.into(), spare)?;
            let (s, u, verdict, mut perturbation) =
                (values.at(i), u.at(i), self.verdicts.at(i), 0.0);
            // SAFETY: the matrices and the work space have the sizes that the call needs, and it
            // writes the perturbation before it returns.
            #[rustfmt::skip]
            let status = self.status(|| unsafe {
                (calls.cusolverDnXgesvdp)(
                    handle, options, VECTORS, REDUCED.0, m, n, own, spare.start, m, real, s,
                    own, u, m, own, v.at(i), n, own,
                    work, polar.bytes, polar.host.as_mut_ptr(), polar.host.len(), verdict, &mut perturbation,
                )
            });
            if status == 0 && perturbation == 0.0 {
                continue;
            }
            // SAFETY: the matrices and the work space have the sizes that the call needs.
            #[rustfmt::skip]
            self.call("cusolverDnXgesvd", || unsafe {
                (calls.cusolverDnXgesvd)(
                    handle, options, REDUCED.1, REDUCED.1, m, n, own, a.at(i), m, real, s,
                    own, u, m, own, vh.start, n, own,
                    work, iterated.bytes, iterated.host.as_mut_ptr(), iterated.host.len(), verdict,
                )
            })?;
            self.copy_some(1, vh.transposed(), Part::Conjugate.into(), v.skip(i))?;
        }
        Ok(())
    }
}
