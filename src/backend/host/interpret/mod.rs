//! Runs kernels on the host, a block of elements at a time.
//!
//! A program is lowered once into steps, each a loop over a block. A launch cuts the kernel's
//! shape into tiles of one block and runs every step on each. Values live in a few registers of
//! one block each, except that an operand that is dense over a tile is read where it lies.

mod accumulator;
mod binary;
mod block;
mod borders;
mod cast;
mod complex;
mod fold;
mod lower;
mod memory;
mod passes;
mod positions;
mod real;
#[cfg(test)]
mod tests;
mod tile;
mod unary;

use std::slice;

use smallvec::{SmallVec, smallvec};

use self::block::Block;
use self::borders::Route;
use self::fold::{ACCUMULATOR_BYTES, Folding};
use self::lower::{Action, BlockSink, BlockStep, Memory};
use self::tile::Tile;
use crate::backend::Outcome;
use crate::ir::{Address, Kernel, KernelOperand, Program, Slot};

/// A program made ready to run with any shape, operands and scalars.
#[derive(Default)]
pub(crate) struct Compiled {
    steps: Vec<BlockStep>,
    sinks: Vec<BlockSink>,
    registers: usize,
    /// The size of the widest element in any register.
    widest: usize,
    /// How many steps are folds.
    inner_folds: usize,
    /// A program with transforms has only these.
    passes: Vec<passes::Staged>,
}

impl Compiled {
    pub fn new(program: &Program) -> Outcome<Self> {
        if program.passes.is_empty() {
            return lower::lower(program);
        }
        let passes = program.passes.iter().map(|pass| passes::Staged::new(program, pass));
        Ok(Self { passes: passes.collect::<Outcome<_>>()?, ..Self::default() })
    }

    /// Runs the kernel on the calling thread.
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
        if !self.passes.is_empty() {
            // SAFETY: the caller vouches for the kernel.
            return unsafe { passes::run(&self.passes, kernel) };
        }
        let mut launch = KernelState::new(self, kernel);
        // SAFETY: the caller vouches for the kernel.
        unsafe { launch.run() }
    }
}

/// Scratch memory comes in these, so that every register starts a cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// The state of one run. Its unsafe methods have the contract of [`Compiled::run`].
struct KernelState<'a> {
    compiled: &'a Compiled,
    kernel: &'a Kernel,
    tile: Tile<'a>,
    routes: Vec<Route>,
    /// Where each step's result is for the current tile.
    addresses: SmallVec<[Address; 16]>,
    /// The first register. After the last comes a spare one, then the accumulators of the outputs'
    /// folds, and then those and the totals of each step that is a fold.
    registers: Address,
    register_bytes: usize,
    accumulator_bytes: usize,
    /// How many outputs are folds.
    folds: usize,
    _scratch: Vec<CacheLine>,
}

impl<'a> KernelState<'a> {
    fn new(compiled: &'a Compiled, kernel: &'a Kernel) -> Self {
        let tile = Tile::first(kernel);
        let line = size_of::<CacheLine>();
        // The extra line keeps registers from all falling into the same sets of the cache.
        let register_bytes = (tile.count() * compiled.widest).next_multiple_of(line) + line;
        let accumulator_bytes = (tile.outer_count() * ACCUMULATOR_BYTES).next_multiple_of(line);
        let folds =
            compiled.sinks.iter().filter(|sink| matches!(sink, BlockSink::Fold { .. })).count();
        let bytes = (compiled.registers + 1) * register_bytes
            + (folds + 2 * compiled.inner_folds) * accumulator_bytes;
        let mut scratch = vec![CacheLine([0; 64]); bytes / line];
        Self {
            compiled,
            kernel,
            tile,
            routes: borders::routes(compiled, kernel),
            addresses: smallvec![0; compiled.steps.len()],
            registers: scratch.as_mut_ptr() as Address,
            register_bytes,
            accumulator_bytes,
            folds,
            _scratch: scratch,
        }
    }

    unsafe fn run(&mut self) {
        // SAFETY: the contract is the same. The first tile is the largest, so the constants that
        // are computed for it serve every other.
        unsafe {
            self.compute(true, usize::MAX);
            loop {
                if self.compiled.inner_folds > 0 {
                    self.fold_steps();
                }
                let mut first = true;
                loop {
                    self.compute(false, usize::MAX);
                    self.write(first);
                    first = false;
                    if !self.tile.next_inner() {
                        break;
                    }
                }
                self.finish();
                if !self.tile.next_outer() {
                    break;
                }
            }
        }
    }

    /// Finds the totals of the steps that are folds, for the current outer indices. Each takes a
    /// walk along the inner axes.
    unsafe fn fold_steps(&mut self) {
        for (at, step) in self.compiled.steps.iter().enumerate() {
            let Action::Folded(folder, number) = step.action else { continue };
            let folding = |launch: &Self| Folding {
                out: launch.totals(number),
                ..launch.folding(launch.folds + 2 * number, [step.inputs[0]; 2])
            };
            // SAFETY: the tile stays within the kernel's shape, the steps before this one have
            // their totals, and there is room for an accumulator and a total at each outer index.
            unsafe {
                (folder.start)(&folding(self));
                loop {
                    self.compute(false, at);
                    (folder.step)(&folding(self));
                    if !self.tile.next_inner() {
                        break;
                    }
                }
                folder.finish.inspect(|finish| finish(&folding(self)));
            }
        }
    }

    /// Runs those steps before `end` that are constant, or those that are not, on the current tile.
    unsafe fn compute(&mut self, constant: bool, end: usize) {
        let len = self.tile.count();
        for (at, step) in self.compiled.steps.iter().enumerate().take(end) {
            let route = self.routes.get(at).unwrap_or(&Route::Plain);
            if step.constant != constant || matches!(route, Route::Skipped) {
                continue;
            }
            let out = self.register(step.register);
            self.addresses[at] = out;
            // SAFETY: the tile is within the kernel's shape. The register has room for it, and
            // lowering has checked the inputs' types and kept them out of this register.
            unsafe {
                match step.action {
                    Action::Scalar(slot) => {
                        memory::fill(out, self.kernel.scalars[usize::from(slot)].bytes(), len);
                    }
                    Action::Constant(value) => memory::fill(out, value.bytes(), len),
                    Action::Jump(slot, number) => {
                        memory::fill(
                            out,
                            &(self.operand(slot).jumps[number] as i64).to_ne_bytes(),
                            len,
                        );
                    }
                    Action::Folded(_, number) => {
                        memory::load(out, self.totals(number), self.tile.spread(), step.size)
                    }
                    Action::Load { slot, in_place } => {
                        let walk = self.tile.walk(self.operand(slot));
                        let from = walk.address(self.operand(slot), step.size);
                        if in_place && walk.is_dense() {
                            self.addresses[at] = from;
                        } else {
                            memory::load(out, from, walk, step.size);
                        }
                    }
                    Action::Index { slot, with_base } => {
                        let base = if with_base { self.operand(slot).base as i64 } else { 0 };
                        memory::index(out, base, self.tile.walk(self.operand(slot)));
                    }
                    Action::Fetch(routine, slot) => {
                        let mut block = self.block(out, &step.inputs, Memory::Operand(slot), len);
                        if let Route::Bordered(borders) = route {
                            // No value stays in the spare register, which is as wide as a place.
                            block.inputs[0] = self.register(self.compiled.registers);
                            let offsets = slice::from_raw_parts_mut(block.inputs[0] as _, len);
                            borders::fill(
                                offsets,
                                &self.tile,
                                &self.operand(slot).strides,
                                borders,
                            );
                        }
                        routine(&block);
                    }
                    Action::Call(routine, memory) => {
                        routine(&self.block(out, &step.inputs, memory, len));
                    }
                }
            }
        }
    }

    /// Gives the current tile's values to the outputs. `first` is whether it starts a fold.
    unsafe fn write(&self, first: bool) {
        let len = self.tile.count();
        let mut folds = 0;
        for sink in &self.compiled.sinks {
            // SAFETY: the tile is within the kernel's shape, its values have been computed, and
            // each fold has room for an accumulator at each of the tile's outer indices.
            unsafe {
                match *sink {
                    BlockSink::Store { value, to } => {
                        self.store(to, self.addresses[value], self.compiled.steps[value].size);
                    }
                    BlockSink::Scatter { routine, ref inputs, to } => {
                        routine(&self.block(0, inputs, Memory::Operand(to), len));
                    }
                    BlockSink::Fold { folder, inputs, to, size } => {
                        let folding = self.folding(folds, inputs);
                        folds += 1;
                        if first {
                            (folder.start)(&folding);
                        }
                        (folder.step)(&folding);
                        if folder.finish.is_none() {
                            self.store(to, folding.out, size);
                        }
                    }
                }
            }
        }
    }

    /// Writes the reductions of the current outer indices.
    unsafe fn finish(&self) {
        let mut folds = 0;
        for sink in &self.compiled.sinks {
            let BlockSink::Fold { folder, inputs, to, size } = *sink else { continue };
            let folding = self.folding(folds, inputs);
            folds += 1;
            let Some(finish) = folder.finish else { continue };
            let walk = self.tile.outer_walk(self.operand(to));
            // SAFETY: the accumulators have been started, and the spare register has room for
            // their results, which the operand has an element for each of.
            unsafe {
                finish(&folding);
                memory::store(walk.address(self.operand(to), size), folding.out, walk, size);
            }
        }
    }

    unsafe fn store(&self, to: Slot, from: Address, size: usize) {
        let walk = self.tile.walk(self.operand(to));
        // SAFETY: the tile is within the kernel's shape, and `from` holds a value for all of it.
        unsafe { memory::store(walk.address(self.operand(to), size), from, walk, size) }
    }

    fn block(&self, out: Address, inputs: &[usize], memory: Memory, len: usize) -> Block {
        let (memory, offsets) = match memory {
            Memory::None => (0, 0..0),
            Memory::Fault => (self.kernel.fault, 0..0),
            Memory::Operand(slot) => (self.operand(slot).base, self.kernel.offsets(slot)),
        };
        let mut block = Block { out, inputs: [0; 4], memory, offsets, len };
        for (address, &input) in block.inputs.iter_mut().zip(inputs) {
            *address = self.addresses[input];
        }
        block
    }

    fn folding(&self, number: usize, [value, index]: [usize; 2]) -> Folding {
        let accumulators = self.register(self.compiled.registers + 1);
        Folding {
            accumulators: accumulators + (number * self.accumulator_bytes) as Address,
            values: self.addresses[value],
            indices: self.addresses[index],
            out: self.register(self.compiled.registers),
            outer: self.tile.outer_count(),
            inner: self.tile.inner_count(),
            by_columns: self.tile.by_columns,
        }
    }

    /// Where a step that is a fold has its total for each outer index.
    fn totals(&self, number: usize) -> Address {
        self.folding(self.folds + 2 * number + 1, [0; 2]).accumulators
    }

    fn register(&self, register: usize) -> Address {
        self.registers + (register * self.register_bytes) as Address
    }

    fn operand(&self, slot: Slot) -> &'a KernelOperand {
        &self.kernel.operands[usize::from(slot)]
    }
}
