//! Fourier transforms, as library calls with as few passes over memory around them as can be.
//!
//! A signal that is already dense in memory is transformed from where it lies. Any other is first
//! written by one kernel, which also does the elementwise work before the transform, the cast to
//! complex and the scaling. A scale that finds no such kernel stays with the result, for whichever
//! kernel reads it. Every call here writes a new buffer; `buffers` makes those that it can in place.

mod calls;
mod hermitian;

use calls::CallAxes;
use smallvec::smallvec;

use super::jobs::{OutputJob, Supply};
use super::state::{Lowered, Lowering, StoredValue};
use crate::element::DType;
use crate::graph::ops::Transform;
use crate::ir::{Direction, Elements, FftKind, FftSpec, Form, Task, Touch};
use crate::layout::{Dims, Layout};
use crate::plan::items::Id;

/// A transform under way.
struct Signal {
    /// The transform's item.
    id: Id,
    /// `None` while the values are those of the item's argument, not yet computed.
    elements: Option<Elements>,
    /// Whether nothing else reads those elements.
    expendable: bool,
    shape: Dims,
    /// The factor that has yet to be applied.
    scale: f64,
    /// Where the last call should write.
    target: Option<Elements>,
}

impl Signal {
    fn moved_to(&mut self, elements: &Elements) {
        (self.elements, self.expendable) = (Some(elements.clone()), true);
    }
}

impl Lowering<'_> {
    pub(super) fn transform(
        &mut self,
        id: Id,
        transform: &Transform,
        direct: bool,
    ) -> Lowered<StoredValue> {
        let (item, arg) = (&self.items[id], self.items[id].args[0]);
        let stored = self.resolve(arg);
        let mut signal = Signal {
            id,
            scale: transform.scale.get() * stored.as_ref().map_or(1.0, |stored| stored.scale),
            expendable: stored.is_some() && self.is_expendable(arg),
            elements: stored.map(|stored| stored.elements),
            shape: self.items[arg].shape.clone(),
            target: self.targets.get(&id).filter(|_| direct).cloned(),
        };
        // A transform of length 1 does nothing.
        let long = |axis: &usize| item.shape[*axis] > 1;
        let mut axes: Dims = transform.axes.iter().copied().filter(long).collect();
        let halved = transform.axes.last().copied().filter(long);
        let elements = match (transform.form, halved) {
            (Form::ToHalf, Some(halved)) => {
                let done = self.forward_real(&mut signal, &axes, halved)?;
                axes.retain(|axis| !done.contains(axis));
                self.complex(&mut signal, axes, Direction::Forward)?
            }
            (Form::FromHalf { len }, Some(halved)) => {
                self.inverse_real(&mut signal, axes, halved, len)?
            }
            (Form::FromHalf { .. }, None) => {
                self.complex(&mut signal, axes, Direction::Inverse)?;
                let order: Dims = (0..item.shape.len()).collect();
                self.rewrite(&mut signal, item.dtype, &order, None)?
            }
            (Form::ToHalf, None) => self.complex(&mut signal, axes, Direction::Forward)?,
            (Form::Full(direction), _) => self.complex(&mut signal, axes, direction)?,
        };
        // If no call was needed, the value may be the argument's own memory, which it must not be.
        if !signal.expendable {
            let order: Dims = (0..item.shape.len()).collect();
            return self.rewrite(&mut signal, item.dtype, &order, None).map(StoredValue::from);
        }
        Ok(StoredValue { elements, scale: signal.scale })
    }

    /// Transforms `axes` from complex to complex.
    fn complex(
        &mut self,
        signal: &mut Signal,
        mut axes: Dims,
        direction: Direction,
    ) -> Lowered<Elements> {
        let dtype = self.items[signal.id].dtype.complex();
        loop {
            let (input, order, call) = self.dense(signal, dtype, &axes, None)?;
            let Some(call) = call else { return Ok(input) };
            axes.retain(|axis| !call.axes.contains(axis));
            let shape = signal.shape.clone();
            let output = self.call_output(signal, dtype, &shape, &order, axes.is_empty());
            self.emit_call(FftKind::ComplexToComplex, direction, &shape, &call, input, &output);
            signal.moved_to(&output);
            if axes.is_empty() {
                return Ok(output);
            }
        }
    }

    /// Transforms `halved`, and as many more of `axes` as the same call can. It says which.
    fn forward_real(
        &mut self,
        signal: &mut Signal,
        axes: &[usize],
        halved: usize,
    ) -> Lowered<Dims> {
        let item = &self.items[signal.id];
        let (input, order, call) = self.dense(signal, item.dtype.real(), axes, Some(halved))?;
        let Some(call) = call else { return Ok(Dims::new()) };
        let output = self.call_output(
            signal,
            item.dtype,
            &item.shape,
            &order,
            call.axes.len() == axes.len(),
        );
        self.emit_call(
            FftKind::RealToComplex,
            Direction::Forward,
            &signal.shape,
            &call,
            input,
            &output,
        );
        signal.moved_to(&output);
        signal.shape = item.shape.clone();
        Ok(call.axes)
    }

    fn inverse_real(
        &mut self,
        signal: &mut Signal,
        mut axes: Dims,
        halved: usize,
        len: usize,
    ) -> Lowered<Elements> {
        let item = &self.items[signal.id];
        let (order, call) = calls::arrange(&item.shape, &axes, Some(halved));
        let Some(call) = call else { return self.complex(signal, axes, Direction::Inverse) };
        axes.retain(|axis| !call.axes.contains(axis));
        if !axes.is_empty() {
            self.complex(signal, axes, Direction::Inverse)?;
        }

        // The library destroys its input, so that must be a temporary which nothing else reads.
        let others = &call.axes[..call.axes.len() - 1];
        let usable = |elements: &Elements| {
            signal.expendable && elements.layout.is_ordered(order.iter().copied())
        };
        let (input, mended) = match signal.elements.clone().filter(usable) {
            Some(elements) => (elements, false),
            None => {
                let real_bins = others.is_empty().then_some((halved, len));
                (
                    self.rewrite(signal, item.dtype.complex(), &order, real_bins)?,
                    real_bins.is_some(),
                )
            }
        };
        if !mended {
            self.symmetrise(&input, others, halved, len)?;
        }
        let output = self.call_output(signal, item.dtype, &item.shape, &order, true);
        self.emit_call(
            FftKind::ComplexToReal,
            Direction::Inverse,
            &item.shape,
            &call,
            input,
            &output,
        );
        signal.moved_to(&output);
        Ok(output)
    }

    /// The signal as a dense array of `dtype` that suits a call over some of `axes`, its axes in
    /// memory order, and that call if `axes` is not empty.
    fn dense(
        &mut self,
        signal: &mut Signal,
        dtype: DType,
        axes: &[usize],
        halved: Option<usize>,
    ) -> Lowered<(Elements, Dims, Option<CallAxes>)> {
        if let Some(elements) =
            signal.elements.as_ref().filter(|own| own.dtype == dtype && is_aligned(own))
            && let Some(order) = calls::dense_order(&elements.layout)
        {
            let call = calls::call_axes(&signal.shape, &order, axes, halved);
            if call.is_some() || axes.is_empty() {
                return Ok((elements.clone(), order, call));
            }
        }
        let (order, call) = calls::arrange(&signal.shape, axes, halved);
        Ok((self.rewrite(signal, dtype, &order, None)?, order, call))
    }

    /// Writes the signal, scaled and cast, to new memory with its axes in `order`.
    fn rewrite(
        &mut self,
        signal: &mut Signal,
        dtype: DType,
        order: &[usize],
        real_bins: Option<(usize, usize)>,
    ) -> Lowered<Elements> {
        let (to, mut jobs) = (self.laid_out(dtype, &signal.shape, order), Vec::new());
        let arg = self.items[signal.id].args[0];
        match signal.elements.take() {
            Some(elements) => {
                jobs.push(OutputJob::store(Supply::Stored(elements.into()), to.clone()))
            }
            None if real_bins.is_some() => {
                jobs.push(OutputJob::store(Supply::Item(arg), to.clone()))
            }
            None => self.store_jobs(arg, &to, &mut jobs)?,
        }
        let scale = std::mem::replace(&mut signal.scale, 1.0);
        jobs.iter_mut().for_each(|job| (job.scale, job.real_bins) = (scale, real_bins));
        signal.moved_to(&to);
        self.run_jobs(jobs).map(|()| to)
    }

    /// Memory for a call to write: the item's target if this is the `last` and it can take that.
    fn call_output(
        &mut self,
        signal: &Signal,
        dtype: DType,
        shape: &[usize],
        order: &[usize],
        last: bool,
    ) -> Elements {
        let fits = |to: &&Elements| {
            let is_dense = to.layout.is_ordered(order.iter().copied());
            last && signal.scale == 1.0
                && to.dtype == dtype
                && to.shape() == shape
                && is_dense
                && is_aligned(to)
        };
        signal
            .target
            .as_ref()
            .filter(fits)
            .cloned()
            .unwrap_or_else(|| self.laid_out(dtype, shape, order))
    }

    fn laid_out(&mut self, dtype: DType, shape: &[usize], order: &[usize]) -> Elements {
        self.temporary(dtype, shape).with_layout(Layout::ordered(shape, order.iter().copied()))
    }

    /// `shape` is that of the real signal, or of both sides of a complex transform.
    fn emit_call(
        &mut self,
        kind: FftKind,
        direction: Direction,
        shape: &[usize],
        call: &CallAxes,
        input: Elements,
        output: &Elements,
    ) {
        let interleaved = call.inner > 1;
        let (batch, calls) = if interleaved { (call.inner, call.outer) } else { (call.outer, 1) };
        let lengths = call.axes.iter().map(|&axis| shape[axis]).collect();
        let spec = FftSpec { kind, dtype: input.dtype.complex(), lengths, batch, interleaved };
        let in_step = kind == FftKind::ComplexToComplex;
        let input = if kind == FftKind::ComplexToReal {
            Touch::change(input)
        } else {
            Touch::read(input, in_step)
        };
        self.emit(
            Task::Fft { spec, direction, calls },
            smallvec![input, Touch::write(output.clone(), in_step)],
        );
    }
}

/// The library needs even real buffers aligned to the complex type.
fn is_aligned(elements: &Elements) -> bool {
    elements.start() % elements.dtype.complex().size() as isize == 0
}
