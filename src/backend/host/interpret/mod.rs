//! Runs kernels on the host, a block of elements at a time.
//!
//! 1. `lower` turns a program into *steps*, each a vectorised loop over a block. That is done once.
//! 2. For each launch, `tile` cuts the kernel's shape into tiles of one block, and `launch` finds
//!    the axes that each step depends on, and gives it a *register* in scratch memory.
//! 3. Threads share the tiles. Each has a `worker`, which runs the steps on a tile and gives their
//!    results to the *sinks*. An operand whose rows are dense is read and written where it lies.
//!
//! No result depends on the number of threads. A long reduction, or a scatter that adds, is cut into
//! parts by its shape alone, and their totals are merged in order.

mod accumulator;
mod bands;
mod binary;
mod block;
mod cast;
mod complex;
mod elementary;
mod estimate;
mod fold;
mod lanes;
mod launch;
mod layers;
mod lower;
mod memory;
mod passes;
mod places;
mod positions;
mod random;
mod real;
mod recurrence;
mod registers;
mod tables;
#[cfg(test)]
mod tests;
mod tile;
mod unary;
mod worker;

use self::launch::Launch;
use self::lower::Steps;
use self::worker::Worker;
use super::faults::Faults;
use super::threads;
use crate::backend::Outcome;
use crate::ir::{Kernel, Program};
use crate::sync::Mutex;

/// A program made ready to run with any shape, operands and scalars.
pub(crate) struct Compiled(Kind);

enum Kind {
    Steps(Steps),
    Recurrence(Box<recurrence::Stepper>),
    Passes(Vec<passes::Staged>),
    Layers(Vec<Compiled>),
}

impl Compiled {
    pub fn new(program: &Program) -> Outcome<Self> {
        if program.is_recurrence() {
            return Ok(Self(Kind::Recurrence(Box::new(recurrence::Stepper::new(program)?))));
        }
        if !program.layers.is_empty() {
            let layers = program.layers.iter().map(Self::new);
            return Ok(Self(Kind::Layers(layers.collect::<Outcome<_>>()?)));
        }
        if program.passes.is_empty() {
            return Ok(Self(Kind::Steps(lower::lower(program)?)));
        }
        let passes = program.passes.iter().map(|pass| passes::Staged::new(program, pass));
        Ok(Self(Kind::Passes(passes.collect::<Outcome<_>>()?)))
    }

    /// Runs the kernel on the calling thread, and on helpers if it is large.
    ///
    /// # Safety
    ///
    /// The kernel has the program that this was made from. Its addresses are host memory that
    /// covers all it touches, aligned to the size of its elements. Nothing else writes those
    /// elements, or reads the ones it writes.
    pub unsafe fn run(&self, kernel: &Kernel) {
        if kernel.shape.contains(&0) {
            return;
        }
        let faults = Faults::default();
        // SAFETY: the caller vouches for the kernel.
        unsafe {
            match &self.0 {
                Kind::Steps(steps) if steps.scatters() => {
                    tables::run(&Launch::new(steps, kernel), &faults)
                }
                Kind::Steps(steps) => run_tiles(&Launch::new(steps, kernel), &faults),
                Kind::Recurrence(stepper) => stepper.run(kernel, &faults),
                Kind::Passes(passes) => passes::run(passes, kernel, &faults),
                Kind::Layers(all) => match &kernel.bands {
                    Some(own) => bands::run(kernel, own, &|number, part| all[number].run(part)),
                    None => layers::run(kernel, &|number, part| all[number].run(part)),
                },
            }
            faults.write(kernel.fault);
        }
    }
}

/// # Safety
///
/// That of [`Compiled::run`].
unsafe fn run_tiles(launch: &Launch, faults: &Faults) {
    let ([outer, inner], splits) = (launch.counts, launch.splits);
    let totals = Mutex::new(vec![Vec::new(); if splits > 1 { outer * splits } else { 0 }]);
    threads::share(outer * splits, launch.nanos, &|claims| {
        let mut worker = Worker::new(launch);
        for item in claims.flatten() {
            // SAFETY: the caller's promise. Different tiles write different elements.
            unsafe {
                if splits == 1 {
                    worker.run(item);
                } else {
                    worker.accumulate(
                        item / splits,
                        threads::even_part(inner, splits, item % splits),
                    );
                    totals.lock()[item] = worker.accumulators();
                }
            }
            faults.take(item, &mut worker.fault);
        }
    });
    if splits > 1 {
        let mut worker = Worker::new(launch);
        for (outer, parts) in totals.lock().chunks(splits).enumerate() {
            // SAFETY: the caller's promise.
            unsafe { worker.merge(outer, parts) };
        }
    }
}
