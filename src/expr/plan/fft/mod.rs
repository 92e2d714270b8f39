//! Fourier transforms, as library calls with as few passes over memory around them as can be.
//!
//! A signal that is already dense in memory is transformed from where it lies. Any other is first
//! written by one kernel, which also does the elementwise work before the transform, the cast to
//! complex and the scaling. A scale that finds no such kernel stays with the result, for whichever
//! kernel reads it.

mod hermitian;
mod passes;

use std::sync::Arc;

use passes::Pass;
use smallvec::smallvec;

use super::Planner;
use super::jobs::{Job, Source};
use super::schedule::{Id, Stored};
use crate::array::View;
use crate::element::DType;
use crate::error::Result;
use crate::expr::graph::{Form, Transform};
use crate::ir::{Address, Direction, FftKind, FftSpec};
use crate::layout::{Dims, Layout};
use crate::runtime::{Access, FftCall};

/// A transform under way.
struct Signal {
    /// The transform's node.
    id: Id,
    /// `None` while the values are those of the node's argument, not yet computed.
    view: Option<View>,
    shape: Dims,
    /// The factor that has yet to be applied.
    scale: f64,
}

impl Planner<'_> {
    pub(super) fn transform(&mut self, id: Id, transform: &Transform) -> Result<()> {
        let (node, arg) = (self.entries[id].node, self.entries[id].args[0]);
        let shape = node.args[0].shape.clone();
        let mut signal = Signal { id, view: None, shape, scale: transform.scale };
        if let Some(stored) = self.resolve(arg) {
            signal.scale *= stored.scale;
            signal.view = Some(stored.view);
            self.release_args(id);
        }
        // A transform of length 1 does nothing.
        let long = |axis: &usize| node.shape[*axis] > 1;
        let mut axes: Dims = transform.axes.iter().copied().filter(long).collect();
        let halved = transform.axes.last().copied().filter(long);
        let view = match (transform.form, halved) {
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
                let order: Dims = (0..node.shape.len()).collect();
                self.rewrite(&mut signal, node.dtype, &order, None)?
            }
            (Form::ToHalf, None) => self.complex(&mut signal, axes, Direction::Forward)?,
            (Form::Full(direction), _) => self.complex(&mut signal, axes, direction)?,
        };
        let scale = signal.scale;
        drop(signal);
        let temporary = Arc::strong_count(&view.memory) == 1;
        self.store(id, Stored { view, scale, temporary });
        Ok(())
    }

    /// Transforms `axes` from complex to complex.
    fn complex(
        &mut self,
        signal: &mut Signal,
        mut axes: Dims,
        direction: Direction,
    ) -> Result<View> {
        let dtype = self.entries[signal.id].node.dtype.complex();
        loop {
            let (input, order, pass) = self.dense(signal, dtype, &axes, None)?;
            let Some(pass) = pass else { return Ok(input) };
            axes.retain(|axis| !pass.axes.contains(axis));
            let target = self.target_for(signal, dtype, &signal.shape, &order, axes.is_empty());
            let output = match target.filter(|to| to.is_same(&input) || !to.shares_memory(&input)) {
                Some(target) => target,
                None if self.may_overwrite(signal, &input) => input.clone(),
                None => self.laid_out(dtype, &signal.shape, &order)?,
            };
            self.call(FftKind::ComplexToComplex, direction, &signal.shape, &pass, &input, &output)?;
            signal.view = Some(output.clone());
            if axes.is_empty() {
                return Ok(output);
            }
        }
    }

    /// Transforms `halved`, and as many more of `axes` as the same call can. It says which.
    fn forward_real(&mut self, signal: &mut Signal, axes: &[usize], halved: usize) -> Result<Dims> {
        let node = self.entries[signal.id].node;
        let (input, order, pass) = self.dense(signal, node.dtype.real(), axes, Some(halved))?;
        let Some(pass) = pass else { return Ok(Dims::new()) };
        let output = self.apart_from(&input, signal, &order, pass.axes.len() == axes.len())?;
        self.call(
            FftKind::RealToComplex,
            Direction::Forward,
            &signal.shape,
            &pass,
            &input,
            &output,
        )?;
        (signal.view, signal.shape) = (Some(output), node.shape.clone());
        Ok(pass.axes)
    }

    fn inverse_real(
        &mut self,
        signal: &mut Signal,
        mut axes: Dims,
        halved: usize,
        len: usize,
    ) -> Result<View> {
        let node = self.entries[signal.id].node;
        let dtype = node.dtype.complex();
        let (order, pass) = passes::arrange(&node.shape, &axes, Some(halved));
        let Some(pass) = pass else { return self.complex(signal, axes, Direction::Inverse) };
        axes.retain(|axis| !pass.axes.contains(axis));
        if !axes.is_empty() {
            self.complex(signal, axes, Direction::Inverse)?;
        }

        // The library destroys its input, so that must be a temporary which nothing else reads.
        let others = &pass.axes[..pass.axes.len() - 1];
        let usable = |view: &View| {
            view.layout.is_ordered(order.iter().copied()) && self.may_overwrite(signal, view)
        };
        let (input, mended) = match signal.view.clone().filter(usable) {
            Some(view) => (view, false),
            None => {
                let real_bins = others.is_empty().then_some((halved, len));
                (self.rewrite(signal, dtype, &order, real_bins)?, real_bins.is_some())
            }
        };
        if !mended {
            self.symmetrise(&input, others, halved, len)?;
        }
        let output = self.apart_from(&input, signal, &order, true)?;
        self.call(FftKind::ComplexToReal, Direction::Inverse, &node.shape, &pass, &input, &output)?;
        Ok(output)
    }

    /// The signal as a dense array of `dtype` that suits a pass over some of `axes`, its axes in
    /// memory order, and that pass if `axes` is not empty.
    fn dense(
        &mut self,
        signal: &mut Signal,
        dtype: DType,
        axes: &[usize],
        halved: Option<usize>,
    ) -> Result<(View, Dims, Option<Pass>)> {
        if let Some(view) =
            signal.view.as_ref().filter(|view| view.dtype == dtype && is_aligned(view))
            && let Some(order) = passes::dense_order(&view.layout)
        {
            let pass = passes::pass(&signal.shape, &order, axes, halved);
            if pass.is_some() || axes.is_empty() {
                return Ok((view.clone(), order, pass));
            }
        }
        let (order, pass) = passes::arrange(&signal.shape, axes, halved);
        Ok((self.rewrite(signal, dtype, &order, None)?, order, pass))
    }

    /// Writes the signal, scaled and cast, to new memory with its axes in `order`.
    fn rewrite(
        &mut self,
        signal: &mut Signal,
        dtype: DType,
        order: &[usize],
        real_bins: Option<(usize, usize)>,
    ) -> Result<View> {
        let target = self.target_for(signal, dtype, &signal.shape, order, false);
        let to = match target
            .filter(|to| signal.view.as_ref().is_none_or(|view| !view.shares_memory(to)))
        {
            Some(target) => target,
            None => self.laid_out(dtype, &signal.shape, order)?,
        };
        let source = match signal.view.replace(to.clone()) {
            Some(view) => Source::stored(view),
            None => Source::Node(self.entries[signal.id].args[0]),
        };
        let scale = std::mem::replace(&mut signal.scale, 1.0);
        self.run_jobs(smallvec![Job { scale, real_bins, ..Job::store(source, to.clone()) }])?;
        self.release_args(signal.id);
        Ok(to)
    }

    /// Whether `view`, a clone of the signal's, is the planner's to write over.
    fn may_overwrite(&self, signal: &Signal, view: &View) -> bool {
        let target = self.entries[signal.id].target.as_ref();
        Arc::strong_count(&view.memory) == 2
            || target.is_some_and(|to| !to.is_read && to.view.is_same(view))
    }

    /// Memory for the node's type and shape that is not the input's.
    fn apart_from(
        &self,
        input: &View,
        signal: &Signal,
        order: &[usize],
        last: bool,
    ) -> Result<View> {
        let node = self.entries[signal.id].node;
        let target = self.target_for(signal, node.dtype, &node.shape, order, last);
        target
            .filter(|to| !to.shares_memory(input))
            .map_or_else(|| self.laid_out(node.dtype, &node.shape, order), Ok)
    }

    /// The node's destination, if it can take these values. One whose old contents were read gets
    /// only the `last` pass, so that running out of memory before that leaves it whole.
    fn target_for(
        &self,
        signal: &Signal,
        dtype: DType,
        shape: &[usize],
        order: &[usize],
        last: bool,
    ) -> Option<View> {
        let is_read = self.entries[signal.id].target.as_ref()?.is_read;
        let view = self.free_target(signal.id)?;
        let fits = view.dtype == dtype
            && view.shape() == shape
            && view.layout.is_ordered(order.iter().copied());
        (fits && is_aligned(view) && (last || !is_read)).then(|| view.clone())
    }

    fn laid_out(&self, dtype: DType, shape: &[usize], order: &[usize]) -> Result<View> {
        let layout = Layout::ordered(shape, order.iter().copied());
        Ok(View { layout, ..self.temporary(dtype, shape)? })
    }

    /// `shape` is that of the real signal, or of both sides of a complex transform.
    fn call(
        &self,
        kind: FftKind,
        direction: Direction,
        shape: &[usize],
        pass: &Pass,
        input: &View,
        output: &View,
    ) -> Result<()> {
        let interleaved = pass.inner > 1;
        let (batch, calls) = if interleaved { (pass.inner, pass.outer) } else { (pass.outer, 1) };
        let lengths = pass.axes.iter().map(|&axis| shape[axis]).collect();
        let spec = FftSpec { kind, dtype: input.dtype.complex(), lengths, batch, interleaved };
        let destroys = kind == FftKind::ComplexToReal;
        let accesses = [Access::new(&input.memory, destroys), Access::write(&output.memory)];
        (0..calls).try_for_each(|call| {
            let buffers = [input, output]
                .map(|view| view.address() + (view.bytes() / calls * call) as Address);
            let mut fft = FftCall::new(spec.clone(), direction);
            // SAFETY: both views are dense and aligned, with the pass's axes where `spec` says.
            unsafe { self.device.fft(&mut fft, buffers, &accesses, self.site)? };
            let sides =
                [(&*input.memory, buffers[0], destroys), (&output.memory, buffers[1], true)];
            self.recorder.transformed(fft, sides);
            Ok(())
        })
    }
}

/// The library needs even real buffers aligned to the complex type.
fn is_aligned(view: &View) -> bool {
    view.address().is_multiple_of(view.dtype.complex().size() as Address)
}
