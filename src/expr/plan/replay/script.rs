//! What the planner did for one call, in a form that takes other inputs.

use std::sync::Arc;

use smallvec::SmallVec;

use super::survey::Inputs;
use crate::array::View;
use crate::element::DType;
use crate::error::Result;
use crate::expr::Evaluated;
use crate::id::{AllocKind, Site};
use crate::ir::{Address, Instr, Kernel, Operand};
use crate::layout::Layout;
use crate::runtime::{Access, Allocation, Device, FftCall, Prepared, Queue};

pub(super) struct Script {
    pub steps: Vec<Step>,
    /// Each is a view of a temporary that is never released.
    pub results: Vec<(usize, DType, Layout)>,
}

/// An allocation, by its number among the inputs' or the temporaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Memory {
    Input(usize),
    Temporary(usize),
}

/// An address, by its distance from that of an input's view or a temporary.
pub(super) type Place = (Memory, u64);

/// Each allocation that some work touches, and whether it is written.
pub(super) type Uses = SmallVec<[(Memory, bool); 4]>;

pub(super) enum Step {
    /// Makes the next temporary, of this many bytes.
    Allocate(usize),
    Release(usize),
    Launch(Box<Launch>, Uses),
    Fft(Box<(FftCall, [Place; 2])>, Uses),
}

pub(super) struct Launch {
    pub kernel: Kernel,
    pub prepared: Prepared,
    /// The operands that are in memory, by slot.
    pub places: Vec<(usize, Place)>,
    /// The scalars that come from the graph: their slots, and their numbers among the inputs.
    pub constants: Vec<(usize, usize)>,
}

/// The memory of a script under way.
struct Held<'a> {
    inputs: &'a [&'a View],
    temporaries: SmallVec<[Option<Arc<Allocation>>; 8]>,
}

impl Script {
    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let extra = |step: &Step| match step {
            Step::Launch(launch, _) => {
                size_of::<Launch>()
                    + launch.kernel.operands.len() * 2 * size_of::<Operand>()
                    + launch.kernel.program.values.len() * size_of::<Instr>()
            }
            _ => size_of::<FftCall>(),
        };
        self.steps.iter().map(|step| size_of::<Step>() + extra(step)).sum()
    }

    /// # Safety
    ///
    /// The inputs and the device are those of a call with the key that this was recorded for.
    #[inline]
    pub unsafe fn run(
        &mut self,
        inputs: &Inputs,
        device: &Device,
        site: Site,
    ) -> Result<Evaluated<View>> {
        let mut held = Held { inputs: &inputs.arrays, temporaries: SmallVec::new() };
        for step in &mut self.steps {
            match step {
                Step::Allocate(bytes) => {
                    let memory =
                        device.allocate(AllocKind::Device, *bytes, Queue::Compute, site)?;
                    held.temporaries.push(Some(memory));
                }
                Step::Release(number) => held.temporaries[*number] = None,
                Step::Launch(launch, uses) => {
                    let Launch { kernel, prepared, places, constants } = &mut **launch;
                    for &(slot, place) in &*places {
                        kernel.operands[slot].base = held.address(place);
                    }
                    for &(slot, number) in &*constants {
                        kernel.scalars[slot] = *inputs.constants[number];
                    }
                    // SAFETY: with one key, the views have the layouts, distances and alignment
                    // that the planner wrote the kernel for. Temporaries have the same sizes.
                    unsafe { device.launch(kernel, prepared, &held.accesses(uses), site)? }
                }
                Step::Fft(call, uses) => {
                    let (fft, places) = &mut **call;
                    let buffers = places.map(|place| held.address(place));
                    // SAFETY: as for a kernel.
                    unsafe { device.fft(fft, buffers, &held.accesses(uses), site)? }
                }
            }
        }
        let mut results = Evaluated::new();
        for (number, dtype, layout) in &self.results {
            let memory = held.temporaries[*number].take().expect("results share no memory");
            results.push(View { memory, dtype: *dtype, layout: layout.clone() });
        }
        Ok(results)
    }
}

impl Held<'_> {
    #[inline]
    fn memory(&self, memory: Memory) -> &Allocation {
        match memory {
            Memory::Input(number) => &self.inputs[number].memory,
            Memory::Temporary(number) => {
                self.temporaries[number].as_ref().expect("a release follows the last use")
            }
        }
    }

    #[inline]
    fn address(&self, (memory, distance): Place) -> Address {
        let start = match memory {
            Memory::Input(number) => self.inputs[number].address(),
            Memory::Temporary(_) => self.memory(memory).address(),
        };
        start.wrapping_add(distance)
    }

    #[inline(always)]
    fn accesses(&self, uses: &Uses) -> SmallVec<[Access<'_>; 8]> {
        let mut accesses = SmallVec::new();
        for &(memory, written) in uses {
            accesses.push(Access::new(self.memory(memory), written));
        }
        accesses
    }
}
