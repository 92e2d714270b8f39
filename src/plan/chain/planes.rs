//! Cutting passes into planes, and showing that different planes share no memory.
//!
//! In a chain, the second pass works on plane 3 while the first works on plane 5, with nothing to order
//! the two. So whatever one pass writes for a plane, no other pass may touch for any other plane.

use std::ops::Range;

use crate::ir::{Holder, Kernel, KernelCall, KernelOperand, Op, Plan, Slot, Step, Task, Touch};
use crate::plan::hazards::overlap;

/// A step that is one pass, and so could be a link of a chain.
pub(super) struct Link<'a> {
    plan: &'a Plan,
    pub step: &'a Step,
    pub call: &'a KernelCall,
}

/// How a kernel's planes lie: index `i` of the outer axis `axis` is in plane `i / inner % planes`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub axis: usize,
    pub planes: usize,
    pub inner: usize,
}

/// An operand of a link that lies in memory, with the step's touch for it.
#[derive(Clone, Copy)]
struct Access<'a> {
    slot: Slot,
    operand: &'a KernelOperand,
    touch: &'a Touch,
}

impl Cut {
    /// The same cut, with this many neighbouring planes taken as one.
    pub fn coarser(self, together: usize) -> Self {
        Self { planes: self.planes / together, inner: self.inner * together, ..self }
    }

    /// The cut of an outer axis that puts an operand's planes `stride` elements apart.
    fn find(
        kernel: &Kernel,
        operand: &KernelOperand,
        planes: usize,
        stride: isize,
    ) -> Option<Self> {
        // Planes that cut across the rows of memory would be read in small pieces.
        let (_, outer) = operand.strides.split_last().filter(|(along, _)| stride > along.abs())?;
        let cut = |(axis, &by): (usize, &isize)| {
            let inner = (by > 0 && stride % by == 0).then(|| (stride / by) as usize)?;
            kernel.shape[axis].is_multiple_of(planes * inner).then_some(Self {
                axis,
                planes,
                inner,
            })
        };
        outer.iter().enumerate().find_map(cut)
    }

    fn stride(self, operand: &KernelOperand) -> isize {
        operand.strides[self.axis] * self.inner as isize
    }
}

impl<'a> Link<'a> {
    pub fn of(plan: &'a Plan, step: &'a Step) -> Option<Self> {
        let Task::Kernel(call) = &step.task else { return None };
        (call.kernel.program.passes.len() == 1).then_some(Self { plan, step, call })
    }

    fn accesses(&self) -> impl Iterator<Item = Access<'a>> + Clone + use<'a> {
        let Self { step, call, .. } = *self;
        call.operands.iter().map(move |&(slot, touch)| Access {
            slot,
            operand: &call.kernel.operands[usize::from(slot)],
            touch: &step.touches[touch],
        })
    }

    pub fn written_bytes(&self) -> usize {
        let written = self.accesses().filter(|access| access.touch.writes);
        written
            .map(|access| access.touch.elements.bytes().min(access.touch.elements.span().len()))
            .sum()
    }

    /// The largest buffer that this link writes and the next one reads: first as this link's operand,
    /// and then as the next one's.
    fn handed_to(&self, next: &Self) -> Option<[&'a KernelOperand; 2]> {
        let pairs = self.accesses().filter(|write| write.touch.writes).filter_map(|write| {
            let read = next
                .accesses()
                .find(|read| read.touch.elements.buffer == write.touch.elements.buffer)?;
            Some((write.touch.elements.bytes(), [write.operand, read.operand]))
        });
        Some(pairs.max_by_key(|pair| pair.0)?.1)
    }

    /// How many bytes apart an operand's planes are, and the bytes of its holder that plane 0 spans.
    ///
    /// An axis that steps over all the planes at once is left out of that span. For example, if
    /// `[3, 64, n, n]` is cut into 64 planes, each plane has three pieces, and the span is the first.
    fn first_plane(&self, access: Access, cut: Cut) -> Option<(isize, Range<isize>)> {
        let (kernel, Access { slot, operand, touch }) = (&self.call.kernel, access);
        let (stride, size) = (cut.stride(operand), touch.elements.dtype.size() as isize);
        let round = stride.checked_mul(cut.planes as isize).filter(|&round| round > 0)?;
        let pass = &kernel.program.passes[0];
        let stages = pass.stages(&kernel.program);
        let names = |value: &_| kernel.program.op(*value) == Op::Load(slot);
        let loads =
            stages.iter().filter(|stage| stage.values.iter().any(names)).map(|stage| stage.part);
        let stores =
            pass.outputs.iter().filter(|output| kernel.program.outputs[output.0].target() == slot);
        let parts =
            loads.chain(stores.map(|output| output.1)).map(|part| kernel.indices(pass.line, part));
        let along =
            parts.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end))?;

        let outer = &kernel.shape[..kernel.shape.len() - 1];
        let outer = outer
            .iter()
            .enumerate()
            .map(|(axis, &len)| 0..if axis == cut.axis { cut.inner } else { len });
        let mut steps: Vec<_> = outer.chain([along]).zip(operand.strides.iter().copied()).collect();
        for (by, &jump) in kernel.program.moves_of(slot).zip(&operand.jumps) {
            steps.push((0..kernel.position_limit(by)?, jump));
        }
        let start =
            self.plan.buffers[touch.elements.buffer].offset.wrapping_add(operand.base as isize);
        let span = steps.into_iter().filter(|step| step.1 % round != 0).fold(
            start..start + size,
            |span, (indices, by)| {
                let [first, last] =
                    [indices.start, indices.end - 1].map(|index| index as isize * by * size);
                span.start + first.min(last)..span.end + first.max(last)
            },
        );
        Some((stride * size, span))
    }

    fn place(&self, access: Access) -> (Holder, Range<isize>) {
        self.plan.locate(&access.touch.elements)
    }
}

/// The ways to cut some passes into planes so that each pass hands its planes to the next. Each way
/// has a cut for each pass.
pub(super) fn cuts<'a>(links: &'a [Link]) -> impl Iterator<Item = Vec<Cut>> + 'a {
    let (first, second) = (&links[0].call.kernel, &links[1].call.kernel);
    let handed = links[0].handed_to(&links[1]).into_iter();
    let axes = move |[write, read]: [&'a KernelOperand; 2]| {
        let outer = |kernel: &'a Kernel, operand: &'a KernelOperand| {
            let axes = kernel.shape[..kernel.shape.len() - 1].iter().zip(&operand.strides);
            axes.filter(|(_, by)| **by > 0).map(|(&len, &by)| (by, by * len as isize))
        };
        outer(first, write)
            .flat_map(move |one| outer(second, read).map(move |other| (write, one, other)))
    };
    handed.flat_map(axes).filter_map(move |(write, one, other)| {
        // Each axis covers the strides from its own up to that times its length. The planes are the
        // strides that both an axis of the writer and an axis of the reader cover.
        let stride = one.0.max(other.0);
        let planes = (one.1.min(other.1) / stride) as usize;
        let mut cuts = vec![Cut::find(first, write, planes, stride).filter(|_| planes > 1)?];
        for (at, pair) in links.windows(2).enumerate() {
            let [write, read] = pair[0].handed_to(&pair[1])?;
            cuts.push(Cut::find(&pair[1].call.kernel, read, planes, cuts[at].stride(write))?);
        }
        Some(cuts)
    })
}

/// Whether no pass writes memory that another uses for a different plane.
pub(super) fn are_apart(links: &[Link], cuts: &[Cut]) -> bool {
    let all = || {
        links.iter().zip(cuts).enumerate().flat_map(|(at, (link, &cut))| {
            link.accesses().map(move |access| (at, link, cut, access))
        })
    };
    all().all(|(at, link, cut, access)| {
        all().filter(|other| other.0 > at).all(|(_, other_link, other_cut, other)| {
            let ((holder, span), (other_holder, other_span)) =
                (link.place(access), other_link.place(other));
            if holder != other_holder
                || !overlap(&span, &other_span)
                || !(access.touch.writes || other.touch.writes)
            {
                return true;
            }
            let planes =
                link.first_plane(access, cut).zip(other_link.first_plane(other, other_cut));
            planes.is_some_and(|((stride, one), (other_stride, other))| {
                // The two first planes must together fit in `stride` bytes, so that neither reaches into the
                // other's next plane. A *round* is the bytes of all planes, and a distance of whole rounds
                // leads to the same plane again.
                let round = stride * cut.planes as isize;
                let ahead = (other.start - one.start + stride).rem_euclid(round) - stride;
                let width = (one.len() as isize).max(ahead + other.len() as isize) - ahead.min(0);
                stride == other_stride && width <= stride
            })
        })
    })
}
