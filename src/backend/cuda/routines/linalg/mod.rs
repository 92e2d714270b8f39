//! Dense linear algebra on a GPU.
//!
//! The libraries overwrite matrices that lie by columns. So a routine copies its arguments into scratch
//! memory, calls the libraries there, and copies the results out. The same code serves twice: a dry
//! run adds up the scratch memory and loads the kernels, and queues nothing. Most routines have a
//! kernel of their own for [`small`] matrices.

mod checks;
mod copies;
mod factors;
mod library;
pub(super) mod small;
mod spectra;

use std::ffi::c_int;

pub(super) use library::Solver;
pub(in crate::backend::cuda) use library::version;
use library::{TypedCalls, check};

use super::launches::{DeviceFile, RoutineCode, RoutineLaunch};
use super::{CudaRoutines, Launcher};
use crate::backend::cuda::sanitizer;
use crate::backend::{Failure, Outcome};
use crate::element::DType;
use crate::ir::{Address, IndexFault, MatrixProblem, MatrixRoutine, RoutineCall};
use crate::layout;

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

/// One run of a routine. Its methods rely on the promise made to [`run`].
struct Run<'a> {
    launcher: &'a mut Launcher,
    solver: &'a Solver,
    typed: &'static TypedCalls,
    routine: MatrixRoutine,
    dtype: DType,
    /// The number of matrices.
    count: usize,
    is_dry: bool,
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

/// Queues a routine, or without `scratch` makes a dry run. It gives the bytes of scratch memory.
///
/// # Safety
///
/// With `scratch`, that of `Context::run_routine`.
pub(super) unsafe fn run(
    CudaRoutines { launcher, solver }: &mut CudaRoutines,
    routine: MatrixRoutine,
    call: &RoutineCall,
    at: &[Address],
    scratch: Option<Address>,
) -> Outcome<usize> {
    let (driver, capability) = (launcher.driver, launcher.target.architecture);
    let _relaxed = driver.relax_capture_mode();
    let solver = match solver {
        Some(solver) => solver,
        // SAFETY: the maker of the routines vouched for the stream, whose context is current.
        None => solver.insert(unsafe { Solver::new(driver, launcher.stream(), capability) }?),
    };
    let operand = |number: usize| {
        let (sides, element_bytes) = (call.shape(number).1, call.operands[number].dtype.size());
        let (start, rows, columns) = (at[number], sides[0], sides[1]);
        Batch { start, rows, columns, element_bytes, is_by_columns: false }
    };
    let (a, dtype) = (operand(0), call.operands[0].dtype);
    let mut run = Run {
        launcher,
        solver,
        typed: solver.calls.typed(dtype),
        routine,
        dtype,
        count: layout::count(call.shape(0).0),
        is_dry: scratch.is_none(),
        scratch: scratch.unwrap_or(super::SOMEWHERE),
        reserved: 0,
        peak: 0,
        spoiled: 0,
        verdicts: a,
        counter: 0,
        shifts: Vec::new(),
    };
    let worst = run.reserve(size_of::<u64>());
    (run.spoiled, run.verdicts) = (run.lists::<u8>(1).start, run.lists::<c_int>(1));
    run.counter = run.reserve(size_of::<u32>());
    let scaled = (0..routine.matrices()).filter(|_| !small::takes(routine, a)).map(operand);
    run.shifts = scaled.map(|x| run.lists::<u32>(copies::shifts_of(routine, x))).collect();
    if !run.is_dry {
        // SAFETY: the caller's promise, and these bytes have just been reserved.
        unsafe { run.launcher.zero(worst, run.reserved)? };
    }
    for number in 0..run.shifts.len() {
        run.measure(operand(number), run.shifts[number])?;
    }
    let first = routine.matrices() + usize::from(routine.can_fail());
    let results = Vec::from_iter((first..at.len() - usize::from(routine.can_fail())).map(operand));
    let b = (routine.matrices() == 2).then(|| operand(1));
    match routine {
        _ if small::takes(routine, a) => run.small(a, b, &results),
        MatrixRoutine::Solve | MatrixRoutine::Inverse => run.solve(a, b, results[0]),
        MatrixRoutine::Determinant => run.determinant(a, results[0], results[1]),
        MatrixRoutine::Cholesky => run.cholesky(a, results[0]),
        MatrixRoutine::Qr => run.qr(a, results[0], results[1]),
        MatrixRoutine::Eigh => run.eigh(a, results[0], results[1]),
        MatrixRoutine::Svd => run.svd(a, [results[0], results[1], results[2]]),
    }?;
    // A determinant's exponent is left alone, as its mantissa becomes NaN.
    let spoilable = if routine == MatrixRoutine::Determinant { &results[..1] } else { &results };
    for result in spoilable.iter().filter(|_| !routine.needs_finite()) {
        let len = result.rows * result.columns;
        let (addresses, each) = ([run.spoiled, result.start], len.div_ceil(256));
        run.launch("spoil", run.count * each, &addresses, &[run.count, len, each])?;
    }
    if let Some(problem) = routine.problem() {
        let first_tag = IndexFault::of_matrix(routine, MatrixProblem::ALL[0], 0).tag as usize;
        let addresses = [run.verdicts.start, run.spoiled, worst, at[first - 1], at[at.len() - 1]];
        let numbers = [run.count, problem as usize, routine.needs_finite().into(), first_tag];
        run.launch("note", run.count, &addresses, &numbers)?;
        run.launch("report", 1, &addresses, &numbers)?;
    }
    Ok(run.peak)
}

pub(super) fn code(dtype: DType) -> RoutineCode {
    RoutineCode::new(DeviceFile::Matrices, &[("THREADS", THREADS)]).with_entries(dtype)
}

impl Run<'_> {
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
        &mut self,
        entry: &'static str,
        threads: usize,
        addresses: &[Address],
        numbers: &[usize],
    ) -> Outcome<()> {
        let size = [threads.div_ceil(THREADS), THREADS];
        self.queue(&RoutineLaunch::new(&code(self.dtype), entry, size, addresses, numbers))
    }

    fn queue(&mut self, launch: &RoutineLaunch) -> Outcome<()> {
        match self.is_dry {
            true => self.launcher.prepare(launch),
            // SAFETY: the addresses are of the call's operands and of reserved scratch memory.
            false => unsafe { self.launcher.launch(launch) },
        }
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
        let first = if self.is_dry { calls.saturating_sub(2) } else { 0 };
        (first..calls).map(move |call| (call * step, step.min(count - call * step)))
    }

    /// Makes a library call that queues work, unless the run is dry. It gives the status.
    fn status(&self, call: impl FnOnce() -> u32) -> u32 {
        let _turn = sanitizer::turn();
        if self.is_dry { 0 } else { call() }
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
