//! All that one call will do on a device, with no address and no constant's value in it.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Direction, Estimate, FftSpec, Gemm, Kernel, Reason, RoutineCall, Slot};
use crate::element::DType;
use crate::layout::{IndexMap, Layout};

/// A position in [`Plan::buffers`].
pub(crate) type BufferId = usize;

/// Steps to run in order. It is never changed, so threads and devices share it.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub buffers: Vec<Buffer>,
    pub temporaries: Vec<Temporary>,
    pub steps: Vec<Step>,
    /// The first step that writes to the caller's arrays, or the number of steps. Nothing is
    /// allocated, and no index is checked, after it starts.
    pub commit: usize,
    /// The new arrays that the call gives. Each is all of a temporary that outlives the last step.
    pub results: Vec<Elements>,
}

/// The memory of one value. Buffers that are not needed at the same time can share memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Buffer {
    pub holder: Holder,
    /// From the holder's address to the buffer's, in bytes: a multiple of the alignment.
    pub offset: isize,
}

/// An allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Holder {
    /// One of the caller's, by its number in the graph.
    Array(usize),
    Temporary(usize),
}

/// Device memory that a run allocates.
#[derive(Clone, Debug)]
pub(crate) struct Temporary {
    pub bytes: usize,
    /// It is allocated before the first of these steps, and released after the last.
    pub live: Range<usize>,
}

/// Some of the elements in a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Elements {
    pub buffer: BufferId,
    pub dtype: DType,
    pub layout: Layout,
}

impl Elements {
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The bytes of the elements, without any gaps between them.
    pub fn bytes(&self) -> usize {
        self.layout.len() * self.dtype.size()
    }

    /// From the buffer's address to the element at index zero, in bytes.
    pub fn start(&self) -> isize {
        self.layout.offset * self.dtype.size() as isize
    }

    /// The bytes of the buffer from the lowest element to the end of the highest.
    pub fn span(&self) -> Range<isize> {
        let (extent, size) = (self.layout.extent(), self.dtype.size() as isize);
        extent.start * size..extent.end * size
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.buffer, self.dtype) == (other.buffer, other.dtype)
            && self.layout.is_same(&other.layout)
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    pub fn mapped(&self, map: &IndexMap) -> Self {
        self.with_layout(self.layout.mapped(map))
    }
}

/// One use of memory by a step.
#[derive(Clone, Debug)]
pub(crate) struct Touch {
    pub elements: Elements,
    pub reads: bool,
    pub writes: bool,
    /// Whether the step uses each element only at that element's own index, and writes an index
    /// only after all its reads there. Two such touches with one layout can be the same memory.
    pub in_step: bool,
    /// In a pass, the last stage that uses it. Stages come one after another at each index.
    pub stage: usize,
    /// For a write, why the value is stored. Only `explain` reads it.
    pub reason: Option<Reason>,
}

impl Touch {
    pub fn read(elements: Elements, in_step: bool) -> Self {
        Self { elements, reads: true, writes: false, in_step, stage: 0, reason: None }
    }

    pub fn write(elements: Elements, in_step: bool) -> Self {
        Self { elements, reads: false, writes: true, in_step, stage: 0, reason: None }
    }

    /// Both a read and a write.
    pub fn change(elements: Elements) -> Self {
        Self { elements, reads: true, writes: true, in_step: false, stage: 0, reason: None }
    }
}

#[derive(Debug)]
pub(crate) struct Step {
    pub task: Task,
    pub touches: SmallVec<[Touch; 2]>,
    /// What the cost model predicts for it. The planner fills this in once the step is final.
    pub estimate: Estimate,
}

impl Step {
    pub fn new(task: Task, touches: SmallVec<[Touch; 2]>) -> Self {
        Self { task, touches, estimate: Estimate::default() }
    }
}

/// What a step does. Its addresses are distances in bytes from the buffers of its touches.
#[derive(Debug)]
pub(crate) enum Task {
    Kernel(Box<KernelCall>),
    /// Library transforms from the first touch to the second, each of an equal share of both.
    Fft {
        spec: FftSpec,
        direction: Direction,
        calls: usize,
    },
    /// Matrix products of the first two touches into the third, once for each index of `repeats`,
    /// whose layouts say how far the three move.
    Gemm {
        gemm: Gemm,
        repeats: Box<[Layout; 3]>,
    },
    /// A routine, whose operands are the touches.
    Routine(Arc<RoutineCall>),
    /// Zeros the one touch, which has no gaps.
    Zero,
    /// Waits for the `IndexFault` in the one touch, and ends the call if an index was bad.
    Check,
}

#[derive(Debug)]
pub(crate) struct KernelCall {
    pub kernel: Kernel,
    /// The operands that are in memory, with their touches.
    pub operands: Vec<(Slot, usize)>,
    /// The scalars that are the graph's parameters, with their numbers.
    pub parameters: Vec<(Slot, usize)>,
    /// The touch that is the kernel's `IndexFault`.
    pub fault: Option<usize>,
}

impl Plan {
    /// Where elements lie: their holder, and the bytes of it that they span.
    pub fn locate(&self, elements: &Elements) -> (Holder, Range<isize>) {
        let (Buffer { holder, offset }, span) = (self.buffers[elements.buffer], elements.span());
        (holder, span.start + offset..span.end + offset)
    }

    /// The most that the temporaries, results included, take at once.
    pub fn peak_bytes(&self) -> usize {
        let mut changes = vec![0_i128; self.steps.len() + 2];
        for Temporary { bytes, live } in &self.temporaries {
            changes[live.start] += *bytes as i128;
            changes[live.end] -= *bytes as i128;
        }
        let totals = changes.into_iter().scan(0, |total, change| {
            *total += change;
            Some(*total)
        });
        totals.max().unwrap_or(0).try_into().unwrap_or(usize::MAX)
    }

    /// About how much host memory the plan itself takes.
    pub fn footprint(&self) -> usize {
        let step = |step: &Step| match &step.task {
            Task::Kernel(call) => {
                size_of::<KernelCall>()
                    + size_of_val(&call.kernel.operands[..])
                    + size_of_val(&call.kernel.program.values[..])
            }
            Task::Routine(call) => size_of_val(&call.operands[..]),
            Task::Fft { .. } | Task::Gemm { .. } | Task::Zero | Task::Check => 0,
        } + size_of::<Step>() + size_of_val(&step.touches[..]);
        size_of::<Self>()
            + size_of_val(&self.buffers[..])
            + self.steps.iter().map(step).sum::<usize>()
    }
}
