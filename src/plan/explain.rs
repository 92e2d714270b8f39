//! A plan as text.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use crate::id::{DeviceId, Size};
use crate::ir::{BufferId, FftKind, Form, Holder, Kernel, Plan, Step, Task, Touch};
use crate::layout::{self, AxisSet};

pub(super) struct Explained<'a> {
    pub plan: &'a Plan,
    pub device: DeviceId,
}

/// All that a step reads, or writes, of one buffer.
struct Traffic<'a> {
    first: &'a Touch,
    views: usize,
    bytes: usize,
    span: Range<isize>,
}

impl Display for Explained<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { plan, device } = *self;
        let total = plan.steps.iter().map(moved).fold(0, usize::saturating_add);
        let count = plan.steps.len();
        let steps = if count == 1 { "step" } else { "steps" };
        writeln!(
            f,
            "{count} {steps} on {device}, moving {}, with a peak of {}",
            Size(total),
            Size(plan.peak_bytes())
        )?;
        for (number, step) in (1..).zip(&plan.steps) {
            writeln!(f, "{number}. {}", task(step))?;
            for (verb, writes) in [("reads ", false), ("writes", true)] {
                let all: Vec<_> =
                    traffic(step, writes).iter().map(|traffic| self.describe(traffic)).collect();
                if !all.is_empty() {
                    writeln!(f, "   {verb} {}", all.join(", "))?;
                }
            }
            writeln!(f, "   moves  {}", Size(moved(step)))?;
        }
        Ok(())
    }
}

impl Explained<'_> {
    fn describe(&self, traffic: &Traffic) -> String {
        let elements = &traffic.first.elements;
        let holder = self.plan.buffers[elements.buffer].holder;
        let is_result = self
            .plan
            .results
            .iter()
            .any(|result| self.plan.buffers[result.buffer].holder == holder);
        let name = match holder {
            Holder::Array(number) => format!("array {number}"),
            Holder::Temporary(_) if is_result => "the result".to_owned(),
            Holder::Temporary(number) => format!("temporary {number}"),
        };
        let views =
            if traffic.views > 1 { format!(" in {} views", traffic.views) } else { String::new() };
        format!("{name} ({} of {}{views})", Size(traffic.bytes()), elements.dtype)
    }
}

impl Traffic<'_> {
    /// Views that overlap are brought in from memory once.
    fn bytes(&self) -> usize {
        self.bytes.min(self.span.len())
    }
}

fn traffic(step: &Step, writes: bool) -> Vec<Traffic<'_>> {
    let mut all: Vec<(BufferId, Traffic)> = Vec::new();
    for touch in step.touches.iter().filter(|touch| if writes { touch.writes } else { touch.reads })
    {
        let (elements, span) = (&touch.elements, touch.elements.span());
        let distinct =
            AxisSet::of(elements.shape().len(), |axis| elements.layout.strides[axis] != 0);
        let bytes = distinct.count(elements.shape()).saturating_mul(elements.dtype.size());
        match all.iter_mut().find(|known| known.0 == elements.buffer) {
            Some((_, known)) => {
                (known.views, known.bytes) = (known.views + 1, known.bytes.saturating_add(bytes));
                known.span = known.span.start.min(span.start)..known.span.end.max(span.end);
            }
            None => all.push((elements.buffer, Traffic { first: touch, views: 1, bytes, span })),
        }
    }
    all.into_iter().map(|(_, traffic)| traffic).collect()
}

fn moved(step: &Step) -> usize {
    let both = [false, true].into_iter().flat_map(|writes| traffic(step, writes));
    both.map(|traffic| traffic.bytes()).fold(0, usize::saturating_add)
}

fn task(step: &Step) -> String {
    match &step.task {
        Task::Kernel(call) if !call.kernel.chain.is_empty() => {
            let (passes, planes) = (call.kernel.chain.len(), call.kernel.shape[0]);
            format!("kernel of {passes} passes over {planes} planes: {}", work(&call.kernel))
        }
        Task::Kernel(call) => format!(
            "kernel over {:?}: {}",
            layout::long_lengths(&call.kernel.shape),
            work(&call.kernel)
        ),
        Task::Fft { spec, direction, calls } => {
            let form = match spec.kind {
                FftKind::ComplexToComplex => Form::Full(*direction),
                FftKind::RealToComplex => Form::ToHalf,
                FftKind::ComplexToReal => Form::FromHalf { len: 0 },
            };
            format!(
                "library {} of {:?}, batch {}{}",
                form.name(),
                spec.lengths,
                spec.batch,
                times(*calls)
            )
        }
        Task::Gemm { gemm, repeats } => {
            let sizes = format!("[{}, {}] by [{1}, {}]", gemm.rows, gemm.depth, gemm.columns);
            format!("library matmul of {sizes}, batch {}{}", gemm.batch, times(repeats[0].len()))
        }
        Task::Routine(call) => {
            let (batch, core) = call.shape(0);
            format!("{} of {core:?}, batch {}", call.routine.name(), layout::count(batch))
        }
        Task::Zero => "clear the record of bad input".to_owned(),
        Task::Check => "wait for the record of bad input".to_owned(),
    }
}

fn times(calls: usize) -> String {
    if calls == 1 { String::new() } else { format!(", {calls} times") }
}

/// The kernel's operations in the order of their first use, with their numbers.
fn work(kernel: &Kernel) -> String {
    let mut counts: Vec<(&str, usize)> = Vec::new();
    for name in kernel.program.operations() {
        match counts.iter_mut().find(|known| known.0 == name) {
            Some(known) => known.1 += 1,
            None => counts.push((name, 1)),
        }
    }
    let counted = |&(name, count): &(&str, usize)| {
        if count == 1 { name.to_owned() } else { format!("{name} ×{count}") }
    };
    counts.iter().map(counted).collect::<Vec<_>>().join(", ")
}
