//! Writing down what the planner does, as a script.

use std::cell::RefCell;
use std::ptr;

use super::super::lower::Launch;
use super::script::{self, Memory, Place, Script, Step, Uses};
use super::survey::Inputs;
use crate::array::View;
use crate::ir::Address;
use crate::runtime::{Allocation, FftCall, Prepared};

/// Longer plans are not kept.
const MAX_STEPS: usize = 256;

/// It is told of every allocation, launch and transform. The default one ignores them.
#[derive(Default)]
pub(in super::super) struct Recorder<'g>(RefCell<Option<Recording<'g>>>);

struct Recording<'g> {
    inputs: Inputs<'g>,
    /// Only to tell them apart: the planner goes by how many owners a temporary has.
    temporaries: Vec<*const Allocation>,
    steps: Vec<Step>,
}

impl<'g> Recorder<'g> {
    pub(super) fn new(inputs: Inputs<'g>) -> Self {
        Self(RefCell::new(Some(Recording { inputs, temporaries: Vec::new(), steps: Vec::new() })))
    }

    /// Adds a step, or gives up the recording if there is none to be had.
    fn add(&self, step: impl FnOnce(&mut Recording<'g>) -> Option<Step>) {
        let mut place = self.0.borrow_mut();
        let Some(recording) = &mut *place else { return };
        match step(recording) {
            Some(step) if recording.steps.len() < MAX_STEPS => recording.steps.push(step),
            _ => *place = None,
        }
    }

    pub fn allocated(&self, view: &View) {
        self.add(|recording| {
            recording.temporaries.push(&*view.memory);
            Some(Step::Allocate(view.bytes()))
        });
    }

    pub fn launched(&self, launch: &Launch, prepared: Prepared) {
        self.add(|recording| {
            let (mut places, mut uses) = (Vec::new(), Uses::new());
            for (slot, memory, written) in launch.uses() {
                let address = launch.kernel.operands[slot].base;
                places.push((slot, recording.place(memory, address, written, &mut uses)?));
            }
            let constants = launch.constants.iter().map(|&(slot, constant)| {
                let mut known = recording.inputs.constants.iter();
                Some((slot.into(), known.position(|&known| ptr::eq(known, constant))?))
            });
            let (kernel, constants) = (launch.kernel.clone(), constants.collect::<Option<_>>()?);
            let launch = script::Launch { kernel, prepared, places, constants };
            Some(Step::Launch(Box::new(launch), uses))
        });
    }

    /// Each side is its memory, its address and whether it is written.
    pub fn transformed(&self, fft: FftCall, sides: [(&Allocation, Address, bool); 2]) {
        self.add(|recording| {
            let mut uses = Uses::new();
            let [input, output] = sides.map(|(memory, address, written)| {
                recording.place(memory, address, written, &mut uses)
            });
            Some(Step::Fft(Box::new((fft, [input?, output?])), uses))
        });
    }

    /// The script, in which each temporary but the results goes straight after its last use.
    pub(super) fn finish(&self, results: &[View]) -> Option<Script> {
        let recording = self.0.take()?;
        let mut is_kept = vec![false; recording.temporaries.len()];
        let results = results.iter().map(|view| {
            let number = recording.temporary(&view.memory).filter(|&number| !is_kept[number])?;
            is_kept[number] = true;
            Some((number, view.dtype, view.layout.clone()))
        });
        let results = results.collect::<Option<_>>()?;

        // Going backwards, the first use that is met is the last.
        let (mut steps, mut allocated) = (Vec::new(), is_kept.len());
        for step in recording.steps.into_iter().rev() {
            let mut release = |memory: Memory| {
                if let Memory::Temporary(number) = memory
                    && !std::mem::replace(&mut is_kept[number], true)
                {
                    steps.push(Step::Release(number));
                }
            };
            match &step {
                Step::Launch(_, uses) | Step::Fft(_, uses) => {
                    uses.iter().for_each(|used| release(used.0));
                }
                // An empty temporary has no other use.
                Step::Allocate(_) => {
                    allocated -= 1;
                    release(Memory::Temporary(allocated));
                }
                Step::Release(_) => {}
            }
            steps.push(step);
        }
        steps.reverse();
        Some(Script { steps, results })
    }
}

impl Recording<'_> {
    /// The latest that matches, as a new temporary can lie where a dropped one did.
    fn temporary(&self, memory: &Allocation) -> Option<usize> {
        self.temporaries.iter().rposition(|&known| ptr::eq(known, memory))
    }

    /// Where an address in `memory` is. It adds the memory to `uses`.
    fn place(
        &self,
        memory: &Allocation,
        address: Address,
        written: bool,
        uses: &mut Uses,
    ) -> Option<Place> {
        let arrays = &self.inputs.arrays;
        let (name, start) = match arrays.iter().position(|view| ptr::eq(&*view.memory, memory)) {
            Some(number) => (Memory::Input(number), arrays[number].address()),
            None => (Memory::Temporary(self.temporary(memory)?), memory.address()),
        };
        match uses.iter_mut().find(|used| used.0 == name) {
            Some(used) => used.1 |= written,
            None => uses.push((name, written)),
        }
        Some((name, address.wrapping_sub(start)))
    }
}
