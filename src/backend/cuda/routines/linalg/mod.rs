//! Dense linear algebra on a GPU.
//!
//! The libraries overwrite matrices that lie by columns. So a routine copies its arguments into scratch
//! memory, calls the libraries there, and copies the results out. The same code serves twice: a dry
//! run adds up the scratch memory, and queues nothing. Most routines have a kernel of their own for
//! [`small`] matrices, and then load no library.

mod checks;
mod copies;
mod factors;
mod library;
mod small;
mod spectra;

use std::ffi::c_int;

pub(in crate::backend::cuda) use library::{Solver, version};
use library::{TypedCalls, check};

use super::RoutineModule;
use super::launches::{DeviceFile, RoutineCode, RoutineKernel, RoutineLaunch, RoutineLaunches};
use crate::backend::cuda::driver::cu;
use crate::backend::cuda::sanitizer;
use crate::backend::{Failure, Outcome};
use crate::element::DType;
use crate::ir::{Address, IndexFault, MatrixProblem, MatrixRoutine, Routine, RoutineCall};
use crate::layout;

/// The kernels that surround the libraries' calls.
#[rustfmt::skip]
const ENTRIES: [&str; 14] = [
    "measure", "copy", "scale_values", "point", "determinant", "expand_q", "spoil", "note", "report",
    "apply_to_probes", "check_orthonormal", "check_residual", "check_reflections", "redo_reflections",
];
/// Stands for every address in a dry run.
const SOMEWHERE: Address = 256;

const THREADS: usize = 256;
/// `CUBLAS_FILL_MODE_LOWER` and `CUBLAS_FILL_MODE_UPPER`.
const LOWER: c_int = 0;
const UPPER: c_int = 1;
/// The most matrices in one batched call, some of which give each a row of their grid.
const BATCH: usize = (1 << 16) - 1;

/// Matrices or vectors in device memory, one after another.
#[derive(Clone, Copy)]
struct Batch {
    start: Address,
    rows: usize,
    columns: usize,
    element_bytes: usize,
    is_by_columns: bool,
}

impl Batch {
    fn bytes(self) -> usize {
        self.rows * self.columns * self.element_bytes
    }

    fn at(self, number: usize) -> Address {
        self.start.wrapping_add((number * self.bytes()) as Address)
    }

    /// Those from `number` on.
    fn skip(self, number: usize) -> Self {
        Self { start: self.at(number), ..self }
    }

    fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, is_by_columns: !self.is_by_columns, ..self }
    }

    /// The rows and the columns, which the public methods keep within 32 bits.
    fn sides(self) -> [c_int; 2] {
        [self.rows as c_int, self.columns as c_int]
    }
}

/// One run of a routine. Its methods rely on the promise made to [`Solver::run`].
struct Run<'a> {
    /// It is `None` in a dry run.
    module: Option<&'a RoutineModule>,
    solver: &'a Solver,
    typed: &'static TypedCalls,
    routine: MatrixRoutine,
    dtype: DType,
    /// The number of matrices.
    count: usize,
    scratch: Address,
    /// How much of the scratch memory is reserved, and the most that has been in use.
    reserved: usize,
    peak: usize,
    /// A byte for each matrix, set if it is not finite. The libraries never see such values, as their
    /// calls differ in what they make of them.
    spoiled: Address,
    /// The libraries' verdict on each matrix, which is 0 if all is well.
    verdicts: Batch,
    /// A `u32` that starts as 0, in which [`checks`] tell of the matrices that they find wrong.
    counter: Address,
    /// For each argument, the powers of two by which [`copies`] scale it.
    shifts: Vec<Batch>,
}

/// The schedule of a routine that calls a library. It only names the kernels to load.
pub(super) fn schedule(call: &RoutineCall) -> RoutineLaunches {
    let code = RoutineCode::new(DeviceFile::Matrices, &[("THREADS", THREADS)]);
    let code = code.with_entries(call.operands[0].dtype);
    let kernels = ENTRIES.map(|entry| RoutineKernel { code: code.clone(), entry }).into();
    RoutineLaunches { kernels, ..RoutineLaunches::default() }
}

/// The parameters of the kernel `report`, given the address of each of a call's operands.
fn reporting(
    routine: MatrixRoutine,
    count: usize,
    worst: Address,
    at: &[Address],
) -> ([Address; 3], [usize; 2]) {
    let first_tag = IndexFault::of_matrix(routine, MatrixProblem::ALL[0], 0).tag as usize;
    ([worst, at[routine.matrices()], at[at.len() - 1]], [count, first_tag])
}

impl Solver {
    pub fn scratch_bytes(&self, call: &RoutineCall) -> Outcome<usize> {
        let at = vec![SOMEWHERE; call.operands.len()];
        // SAFETY: a run with no module is dry, and uses no address.
        unsafe { self.run(None, call, &at, SOMEWHERE) }
    }

    /// Queues a routine, or without a module makes a dry run. It gives the bytes of scratch memory.
    ///
    /// # Safety
    ///
    /// With a module, that of `Context::run_solver`.
    pub unsafe fn run(
        &self,
        module: Option<&RoutineModule>,
        call: &RoutineCall,
        at: &[Address],
        scratch: Address,
    ) -> Outcome<usize> {
        let Routine::Matrix(routine) = call.routine else {
            unreachable!("no other calls a library")
        };
        let _relaxed = self.driver.relax_capture_mode();
        let operands =
            Vec::from_iter((0..at.len() - usize::from(routine.can_fail())).map(|number| {
                let (sides, element_bytes) =
                    (call.shape(number).1, call.operands[number].dtype.size());
                let (start, rows, columns) = (at[number], sides[0], sides[1]);
                Batch { start, rows, columns, element_bytes, is_by_columns: false }
            }));
        let dtype = call.operands[0].dtype;
        let mut run = Run {
            module,
            solver: self,
            typed: self.calls.typed(dtype),
            routine,
            dtype,
            count: layout::count(call.shape(0).0),
            scratch,
            reserved: 0,
            peak: 0,
            spoiled: 0,
            verdicts: operands[0],
            counter: 0,
            shifts: Vec::new(),
        };
        run.all(&operands, at).map(|()| run.peak)
    }
}

impl Run<'_> {
    /// The whole routine. `at` has the address of each operand, and then that of any fault record.
    fn all(&mut self, operands: &[Batch], at: &[Address]) -> Outcome<()> {
        let (routine, count) = (self.routine, self.count);
        let (arguments, results) =
            (&operands[..routine.matrices()], &operands[routine.first_result()..]);
        let worst = self.reserve(size_of::<u64>());
        (self.spoiled, self.verdicts) = (self.lists::<u8>(1).start, self.lists::<c_int>(1));
        self.counter = self.reserve(size_of::<u32>());
        self.shifts =
            arguments.iter().map(|&x| self.lists::<u32>(copies::shifts_of(routine, x))).collect();
        self.zero(worst, self.reserved)?;
        for (number, &argument) in arguments.iter().enumerate() {
            self.measure(argument, self.shifts[number])?;
        }

        let (a, b) = (arguments[0], arguments.get(1).copied());
        match routine {
            MatrixRoutine::Solve | MatrixRoutine::Inverse => self.solve(a, b, results[0]),
            MatrixRoutine::Determinant => self.determinant(a, results[0], results[1]),
            MatrixRoutine::Cholesky => self.cholesky(a, results[0]),
            MatrixRoutine::Qr => self.qr(a, results[0], results[1]),
            MatrixRoutine::Eigh => self.eigh(a, results[0], results[1]),
            MatrixRoutine::Svd => self.svd(a, [results[0], results[1], results[2]]),
        }?;

        // A determinant's exponent is left alone, as its mantissa becomes NaN.
        let spoilable = if routine == MatrixRoutine::Determinant { &results[..1] } else { results };
        for result in spoilable.iter().filter(|_| !routine.needs_finite()) {
            let len = result.rows * result.columns;
            let (addresses, each) = ([self.spoiled, result.start], len.div_ceil(256));
            self.launch("spoil", count * each, &addresses, &[count, len, each])?;
        }
        let Some(problem) = routine.problem() else { return Ok(()) };
        let numbers = [count, problem as usize, routine.needs_finite().into()];
        self.launch("note", count, &[self.verdicts.start, self.spoiled, worst], &numbers)?;
        let (addresses, numbers) = reporting(routine, count, worst, at);
        self.launch_blocks("report", [1, 1], &addresses, &numbers)
    }

    fn is_dry(&self) -> bool {
        self.module.is_none()
    }

    /// Scratch memory for one library call. Whatever is reserved next can use it again.
    fn work_space(&mut self, bytes: usize) -> Address {
        self.peak = self.peak.max(self.reserved.saturating_add(bytes));
        self.scratch.wrapping_add(self.reserved as Address)
    }

    fn reserve(&mut self, bytes: usize) -> Address {
        let bytes = bytes.next_multiple_of(256);
        let start = self.work_space(bytes);
        self.reserved = self.reserved.saturating_add(bytes);
        start
    }

    fn batch(&mut self, rows: usize, columns: usize, element_bytes: usize) -> Batch {
        let batch = Batch { start: 0, rows, columns, element_bytes, is_by_columns: true };
        Batch { start: self.reserve(self.count * batch.bytes()), ..batch }
    }

    /// Scratch memory for each matrix: another, which lies by columns.
    fn matrices(&mut self, rows: usize, columns: usize) -> Batch {
        self.batch(rows, columns, self.dtype.size())
    }

    /// Scratch memory for each matrix: `len` values of type `T`.
    fn lists<T>(&mut self, len: usize) -> Batch {
        self.batch(len, 1, size_of::<T>())
    }

    fn launch(
        &self,
        entry: &str,
        threads: usize,
        addresses: &[Address],
        numbers: &[usize],
    ) -> Outcome<()> {
        self.launch_blocks(entry, [threads.div_ceil(THREADS), THREADS], addresses, numbers)
    }

    /// `size` is the number of blocks, and of threads in each.
    fn launch_blocks(
        &self,
        entry: &str,
        size: [usize; 2],
        addresses: &[Address],
        numbers: &[usize],
    ) -> Outcome<()> {
        let Some(module) = self.module else { return Ok(()) };
        let kernel =
            ENTRIES.iter().position(|&known| known == entry).expect("every entry is listed");
        let launch = RoutineLaunch::new(kernel, size, addresses, numbers);
        // SAFETY: the addresses are of the call's operands and of reserved scratch memory.
        unsafe { module.launch(&launch, self.solver.stream()) }
    }

    /// Clears some reserved scratch memory.
    fn zero(&self, start: Address, bytes: usize) -> Outcome<()> {
        if self.is_dry() {
            return Ok(());
        }
        // SAFETY: the scratch memory can be written on this stream.
        unsafe { cu!(self.solver.driver, cuMemsetD8Async(start, 0, bytes, self.solver.stream())) }
    }

    /// Waits for the stream, and gives the counter. In a dry run that is 0.
    fn read_counter(&self) -> Outcome<u32> {
        let (driver, stream, mut counter) = (self.solver.driver, self.solver.stream(), 0_u32);
        if !self.is_dry() {
            let to = (&raw mut counter).expose_provenance() as Address;
            // SAFETY: the counter is reserved scratch memory, and the copy to the local variable has
            // ended when the wait returns.
            unsafe {
                cu!(driver, cuMemcpyAsync(to, self.counter, size_of::<u32>(), stream))?;
                cu!(driver, cuStreamSynchronize(stream))?;
            }
        }
        Ok(counter)
    }

    /// The address of each matrix, as batched calls take them.
    fn pointers(&mut self, of: Batch) -> Outcome<Batch> {
        let list = self.lists::<Address>(1);
        self.launch("point", self.count, &[list.start, of.start], &[self.count, of.bytes()])?;
        Ok(list)
    }

    /// Whether one call for all the matrices is likely to beat a call for each. A batched call gives
    /// a matrix about one block of threads.
    fn is_batched(&self, a: Batch) -> bool {
        let side = 32 * self.count.min(16);
        self.count > 1 && a.rows * a.columns <= side * side && a.rows <= 32 * self.count
    }

    /// The first matrix and the number of matrices of each call, if one takes up to `step`. A dry run
    /// gets one call of each size.
    fn calls(&self, step: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (count, calls) = (self.count, self.count.div_ceil(step));
        let first = if self.is_dry() { calls.saturating_sub(2) } else { 0 };
        (first..calls).map(move |call| (call * step, step.min(count - call * step)))
    }

    /// Makes a library call that queues work, unless the run is dry. It gives the status.
    fn status(&self, call: impl FnOnce() -> u32) -> u32 {
        let _turn = sanitizer::turn();
        if self.is_dry() { 0 } else { call() }
    }

    fn call(&self, name: &'static str, call: impl FnOnce() -> u32) -> Outcome<()> {
        check(name, self.status(call))
    }

    /// The work space that a typed call's `bufferSize` asks for, and its number of elements.
    fn typed_space(
        &mut self,
        name: &'static str,
        ask: impl FnOnce(*mut c_int) -> u32,
    ) -> Outcome<(Address, c_int)> {
        let (_turn, mut len) = (sanitizer::turn(), 0);
        check(name, ask(&mut len))?;
        let too_large = |_| Failure::Unsupported("the matrix is too large for cuSOLVER".into());
        let bytes = usize::try_from(len).map_err(too_large)? * self.dtype.size();
        Ok((self.work_space(bytes), len))
    }
}
