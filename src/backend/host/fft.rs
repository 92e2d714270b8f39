//! Fourier transforms on the host, one axis at a time.

use std::slice;
use std::sync::Arc;

use bytemuck::Pod;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftNum, FftPlanner};
use smallvec::smallvec;

use crate::backend::{Failure, Outcome};
use crate::element::{Complex, DType, Scalar};
use crate::ir::{Address, Direction, FftKind, FftSpec, Form, Line};

/// How many lines of a strided axis are gathered at once: whole cache lines of each row.
pub(super) const COLUMNS: usize = 8;

/// A planned transform. It keeps no scratch memory, so threads can share it.
pub(super) struct HostFftPlan(Precision);

enum Precision {
    Single(Passes<f32>),
    Double(Passes<f64>),
}

impl HostFftPlan {
    pub fn new(spec: &FftSpec) -> Outcome<Self> {
        let valid = (1..=3).contains(&spec.lengths.len())
            && spec.lengths.iter().all(|&len| len >= 2)
            && spec.batch > 0
            && (!spec.interleaved || spec.kind == FftKind::ComplexToComplex);
        match spec.dtype {
            DType::C32 if valid => Ok(Self(Precision::Single(Passes::new(spec)))),
            DType::C64 if valid => Ok(Self(Precision::Double(Passes::new(spec)))),
            _ => Err(Failure::Unsupported(format!("there is no transform for {spec:?}"))),
        }
    }

    /// Runs on the calling thread. A real transform has one direction, and ignores `direction`.
    ///
    /// # Safety
    ///
    /// The addresses are host buffers of the planned sizes that nothing else writes, nor reads if
    /// this writes them. They are disjoint, or for complex-to-complex possibly the same.
    pub unsafe fn run(&self, direction: Direction, input: Address, output: Address) {
        // SAFETY: the contract is the same.
        unsafe {
            match &self.0 {
                Precision::Single(passes) => passes.run(direction, input, output, passes.count),
                Precision::Double(passes) => passes.run(direction, input, output, passes.count),
            }
        }
    }

    /// A plan for one of the lines of a pass.
    pub fn for_line(form: Form, line: Line) -> Outcome<Self> {
        let kind = match form {
            Form::Full(_) => FftKind::ComplexToComplex,
            Form::ToHalf => FftKind::RealToComplex,
            Form::FromHalf { .. } => FftKind::ComplexToReal,
        };
        let (dtype, lengths) = (line.dtype.complex(), smallvec![line.len]);
        Self::new(&FftSpec { kind, dtype, lengths, batch: 1, interleaved: false })
    }

    /// What `Op::Transform` does to some lines, for a plan from [`for_line`](Self::for_line).
    ///
    /// # Safety
    ///
    /// The input and the output are that many dense lines each, which nothing else uses. The input
    /// is destroyed.
    pub unsafe fn run_lines(
        &self,
        form: Form,
        buffers: [Address; 2],
        lines: usize,
        scale: Option<&Scalar>,
    ) {
        // SAFETY: the contract is the same.
        unsafe {
            match &self.0 {
                Precision::Single(passes) => passes.run_lines(form, buffers, lines, scale),
                Precision::Double(passes) => passes.run_lines(form, buffers, lines, scale),
            }
        }
    }
}

struct Passes<T> {
    /// The number of complex elements, over the whole batch.
    count: usize,
    /// The complex transforms, innermost axis first.
    axes: Vec<Axis<T>>,
    ends: Ends<T>,
}

/// What happens on the way into or out of the complex passes.
enum Ends<T> {
    Complex,
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

struct Axis<T> {
    stride: usize,
    forward: Arc<dyn Fft<T>>,
    inverse: Arc<dyn Fft<T>>,
}

impl<T: FftNum + Pod> Passes<T> {
    fn new(spec: &FftSpec) -> Self {
        let mut lengths = spec.lengths.clone();
        let last = lengths[lengths.len() - 1];
        let ends = match spec.kind {
            FftKind::ComplexToComplex => Ends::Complex,
            FftKind::RealToComplex => Ends::FromReal(RealFftPlanner::new().plan_fft_forward(last)),
            FftKind::ComplexToReal => Ends::ToReal(RealFftPlanner::new().plan_fft_inverse(last)),
        };
        let mut stride = if spec.interleaved { spec.batch } else { 1 };
        if spec.kind != FftKind::ComplexToComplex {
            lengths.pop();
            stride = last / 2 + 1;
        }
        let mut planner = FftPlanner::new();
        let mut axes = Vec::new();
        for &len in lengths.iter().rev() {
            let (forward, inverse) = (planner.plan_fft_forward(len), planner.plan_fft_inverse(len));
            axes.push(Axis { stride, forward, inverse });
            stride *= len;
        }
        Self { count: if spec.interleaved { stride } else { stride * spec.batch }, axes, ends }
    }

    /// # Safety
    ///
    /// As for [`HostFftPlan::run_lines`].
    unsafe fn run_lines(
        &self,
        form: Form,
        [input, output]: [Address; 2],
        lines: usize,
        scale: Option<&Scalar>,
    ) {
        let mut numbers = 2 * self.count * lines;
        if let Form::FromHalf { len } = form {
            // SAFETY: the input has this many bins.
            let bins =
                unsafe { slice::from_raw_parts_mut(input as *mut Complex<T>, self.count * lines) };
            for line in bins.chunks_exact_mut(self.count) {
                line[0].im = T::zero();
                line[if len.is_multiple_of(2) { len / 2 } else { 0 }].im = T::zero();
            }
            numbers = len * lines;
        }
        // SAFETY: the caller's promise.
        unsafe { self.run(form.direction(), input, output, self.count * lines) };
        if let Some(scale) = scale.map(|scale| bytemuck::pod_read_unaligned::<T>(scale.bytes())) {
            // SAFETY: the output has this many real numbers.
            let output = unsafe { slice::from_raw_parts_mut(output as *mut T, numbers) };
            output.iter_mut().for_each(|number| *number = *number * scale);
        }
    }

    /// # Safety
    ///
    /// As for [`HostFftPlan::run`], with `count` complex elements in place of the planned number.
    unsafe fn run(&self, direction: Direction, input: Address, output: Address, count: usize) {
        let complex = if matches!(self.ends, Ends::ToReal(_)) { input } else { output };
        // SAFETY: this is the complex buffer that the transform writes.
        let data = unsafe { slice::from_raw_parts_mut(complex as *mut Complex<T>, count) };
        let reals = |len: usize| count / (len / 2 + 1) * len;
        match &self.ends {
            Ends::Complex => {
                if input != output {
                    // SAFETY: the input is another buffer of the same size.
                    data.copy_from_slice(unsafe { slice::from_raw_parts(input as _, count) });
                }
                self.transform(direction, data);
            }
            Ends::FromReal(fft) => {
                // SAFETY: the input is another buffer, with a real line for each complex one.
                let signal = unsafe { slice::from_raw_parts(input as _, reals(fft.len())) };
                from_real(&**fft, signal, data);
                self.transform(Direction::Forward, data);
            }
            Ends::ToReal(fft) => {
                // SAFETY: the output is another buffer, with a real line for each complex one.
                let signal = unsafe { slice::from_raw_parts_mut(output as _, reals(fft.len())) };
                self.transform(Direction::Inverse, data);
                to_real(&**fft, data, signal);
            }
        }
    }

    fn transform(&self, direction: Direction, data: &mut [Complex<T>]) {
        for axis in &self.axes {
            let fft = if direction == Direction::Forward { &axis.forward } else { &axis.inverse };
            let mut scratch = zeros(fft.get_inplace_scratch_len());
            if axis.stride == 1 {
                fft.process_with_scratch(data, &mut scratch);
            } else {
                strided(&**fft, axis.stride, data, &mut scratch);
            }
        }
    }
}

fn zeros<T: FftNum>(len: usize) -> Vec<Complex<T>> {
    vec![Complex::new(T::zero(), T::zero()); len]
}

/// Transforms the middle axis of an array of shape `[_, fft.len(), stride]`.
fn strided<T: FftNum>(
    fft: &dyn Fft<T>,
    stride: usize,
    data: &mut [Complex<T>],
    scratch: &mut [Complex<T>],
) {
    let len = fft.len();
    // Short lines are taken in greater numbers, while they fit in the first cache.
    let most = COLUMNS.max(2048 / len).min(stride);
    let mut lines = zeros(most * len);
    for plane in data.chunks_exact_mut(len * stride) {
        for first in (0..stride).step_by(most) {
            let width = most.min(stride - first);
            for row in 0..len {
                for (column, value) in plane[row * stride + first..][..width].iter().enumerate() {
                    lines[column * len + row] = *value;
                }
            }
            fft.process_with_scratch(&mut lines[..width * len], scratch);
            for row in 0..len {
                let values = &mut plane[row * stride + first..][..width];
                for (column, value) in values.iter_mut().enumerate() {
                    *value = lines[column * len + row];
                }
            }
        }
    }
}

fn from_real<T: FftNum>(fft: &dyn RealToComplex<T>, signal: &[T], spectrum: &mut [Complex<T>]) {
    let (mut line, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
    let rows = spectrum.chunks_exact_mut(fft.complex_len());
    for (from, to) in signal.chunks_exact(fft.len()).zip(rows) {
        // realfft works in its input, which has to be left alone.
        line.copy_from_slice(from);
        fft.process_with_scratch(&mut line, to, &mut scratch).expect("the sizes are the plan's");
    }
}

/// This is as unforgiving as cuFFT may be, so that a caller's mistakes show without a GPU: input
/// that is not Hermitian changes the result, and the input is destroyed.
fn to_real<T: FftNum>(fft: &dyn ComplexToReal<T>, spectrum: &mut [Complex<T>], signal: &mut [T]) {
    let mut scratch = fft.make_scratch_vec();
    let leak = |bin: &mut Complex<T>| *bin = Complex::new(bin.re + bin.im, T::zero());
    let nan = T::zero() / T::zero();
    let rows = spectrum.chunks_exact_mut(fft.complex_len());
    for (from, to) in rows.zip(signal.chunks_exact_mut(fft.len())) {
        leak(&mut from[0]);
        if fft.len().is_multiple_of(2) {
            leak(&mut from[fft.len() / 2]);
        }
        fft.process_with_scratch(from, to, &mut scratch).expect("the sizes are the plan's");
        from.fill(Complex::new(nan, nan));
    }
}

#[cfg(test)]
mod tests;
