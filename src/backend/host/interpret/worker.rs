//! One thread's share of a launch: its registers, and the walk over its tiles.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::block::{Block, LANES, Rows};
use super::fold::{Folder, Folding};
use super::launch::{Launch, Route};
use super::lower::{Action, BlockSink, Memory};
use super::memory::{self, Loops};
use super::places::{Piece, Place, Position};
use super::registers::{CacheLine, LINE_BYTES, Registers};
use super::tile::{Changes, Linear, SHIFTED, Spread, Tile};
use crate::ir::{Address, IndexFault, KernelOperand, Slot};

/// Its unsafe methods have the contract of [`Compiled::run`](super::Compiled::run), for the tiles
/// that they work on.
pub(super) struct Worker<'a> {
    launch: &'a Launch<'a>,
    tile: Tile,
    /// Where each step's result is for the current tile.
    values: Vec<Rows>,
    /// For each step that is kept, what has changed since it last ran.
    stale: SmallVec<[Changes; 16]>,
    /// Whether the steps that depend on scalars alone have run.
    has_constants: bool,
    /// What is added to the offsets of each operand, if anything.
    shifts: Vec<i64>,
    /// For each sink, whether a step has written the current tile of its operand.
    has_stored: SmallVec<[bool; 8]>,
    /// Bases that a scatter uses in place of its operands' own.
    pub stand_ins: Vec<(Slot, Address)>,
    /// The first bad index that it has met.
    pub fault: IndexFault,
    scratch: Registers,
}

fn register(scratch: Address, route: &Route) -> Rows {
    Rows { address: scratch + route.register.address, ..route.register }
}

impl<'a> Worker<'a> {
    pub fn new(launch: &'a Launch<'a>) -> Self {
        let scratch = Registers::new(launch.scratch_bytes);
        Self {
            launch,
            tile: launch.tiling.first(),
            values: launch.steps.iter().map(|route| register(scratch.start, route)).collect(),
            stale: smallvec![0; launch.steps.len()],
            has_constants: false,
            shifts: Vec::new(),
            has_stored: smallvec![false; launch.targets.len()],
            stand_ins: Vec::new(),
            fault: IndexFault::default(),
            scratch,
        }
    }

    /// Runs the whole kernel, with a number of elements added to the offsets of each operand. So one
    /// launch can serve every box of the same shape within a larger one.
    pub unsafe fn run_shifted(&mut self, shifts: impl Iterator<Item = i64>) {
        self.shifts.clear();
        self.shifts.extend(shifts);
        self.tile.changes |= SHIFTED;
        // SAFETY: the caller's promise.
        (0..self.launch.counts[0]).for_each(|outer| unsafe { self.run(outer) });
    }

    /// Does all the work at one of the outer tiles.
    pub unsafe fn run(&mut self, outer: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            self.accumulate(outer, 0..self.launch.counts[1]);
            self.finish();
        }
    }

    /// Does the work of some inner tiles, apart from writing the results of reductions.
    pub unsafe fn accumulate(&mut self, outer: usize, inner: Range<usize>) {
        let Launch { tiling, compiled, counts, .. } = self.launch;
        tiling.seek(&mut self.tile, false, outer);
        // SAFETY: the caller's promise.
        unsafe {
            if compiled.inner_folds > 0 && counts[1] > 1 {
                self.fold_steps();
            }
            for number in inner.clone() {
                tiling.seek(&mut self.tile, true, number);
                self.compute(usize::MAX);
                self.write(number == inner.start);
            }
        }
    }

    /// A copy of the sinks' accumulators.
    pub fn accumulators(&self) -> Vec<CacheLine> {
        let lines = self.launch.compiled.sinks.len() * self.launch.accumulator_bytes / LINE_BYTES;
        // SAFETY: the scratch memory has these lines, and was initialised.
        unsafe { std::slice::from_raw_parts(self.list(0) as *const CacheLine, lines) }.to_vec()
    }

    /// Merges, in order, the accumulators of the parts of an outer tile, and writes the results.
    pub unsafe fn merge(&mut self, outer: usize, parts: &[Vec<CacheLine>]) {
        self.launch.tiling.seek(&mut self.tile, false, outer);
        for (number, sink) in self.launch.compiled.sinks.iter().enumerate() {
            let BlockSink::Fold { folder, inputs, .. } = *sink else { continue };
            let (folding, skipped) =
                (self.folding(number, inputs), number * self.launch.accumulator_bytes);
            // SAFETY: each part has accumulators of this fold for this tile.
            unsafe {
                (folder.start)(&folding);
                for part in parts {
                    (folder.merge)(&folding, part.as_ptr() as Address + skipped as Address);
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.finish() }
    }

    /// Finds the totals of the steps that are folds, for the current outer indices. Each takes a
    /// walk along the inner axes.
    unsafe fn fold_steps(&mut self) {
        let launch = self.launch;
        for (at, step) in launch.compiled.steps.iter().enumerate() {
            let Action::Folded(folder, number) = step.action else { continue };
            let count = if launch.steps[at].is_needed() { launch.counts[1] } else { 0 };
            for inner in 0..count {
                launch.tiling.seek(&mut self.tile, true, inner);
                // SAFETY: the tile is within the kernel's shape, and the steps before this one have
                // their totals.
                unsafe {
                    self.compute(at);
                    self.fold(folder, number, step.inputs[0], [inner == 0, inner + 1 == count]);
                }
            }
        }
    }

    /// Gives the current tile to a step that is a fold. It may be the first, and the last.
    unsafe fn fold(&self, folder: Folder, number: usize, input: usize, [first, last]: [bool; 2]) {
        let list = self.launch.compiled.sinks.len() + 2 * number;
        let folding =
            Folding { out: self.totals(self.list(list + 1)), ..self.folding(list, [input; 2]) };
        // SAFETY: there is room for an accumulator and a total at each outer index.
        unsafe {
            if first {
                (folder.start)(&folding);
            }
            (folder.step)(&folding);
            folder.finish.filter(|_| last).inspect(|finish| finish(&folding));
        }
    }

    /// Brings the steps before `end` up to date with the current tile.
    unsafe fn compute(&mut self, end: usize) {
        let Launch { compiled, steps, order: [constants, others], .. } = self.launch;
        let changes = std::mem::take(&mut self.tile.changes);
        let skipped =
            if std::mem::replace(&mut self.has_constants, true) { constants.len() } else { 0 };
        for &at in constants[skipped..].iter().chain(others) {
            let (step, route) = (&compiled.steps[at], &steps[at]);
            let is_due = match route.varying {
                0 => true,
                _ if !route.is_kept => at < end,
                varying => {
                    self.stale[at] |= changes;
                    at < end && std::mem::take(&mut self.stale[at]) & varying != 0
                }
            };
            // SAFETY: the tile is within the kernel's shape. The register has room for it, and lowering
            // has checked the types of the inputs, which are up to date and in other registers.
            unsafe {
                match (&step.action, &route.place) {
                    _ if !is_due => {}
                    (&Action::Call(routine, memory), _) => {
                        self.aim(at, &step.inputs);
                        routine(&self.block(self.values[at], &step.inputs, memory, route.spread));
                    }
                    (&Action::Load { slot, in_place, .. }, Some(place)) => {
                        let base = self.operand(slot).base;
                        match self.plainly_lying(place, base, step.size) {
                            Some(lying) if in_place && route.sink.is_none() => {
                                self.values[at] = lying
                            }
                            _ => self.load(at, place, base, in_place),
                        }
                    }
                    _ => self.other_step(at),
                }
            }
        }
    }

    /// Runs a step that is neither a call nor a load with a place.
    #[inline(never)]
    unsafe fn other_step(&mut self, at: usize) {
        let Launch { compiled, kernel, tiling, steps, .. } = self.launch;
        let (step, route, out) = (&compiled.steps[at], &steps[at], self.values[at]);
        let whole = &mut Piece::whole(tiling.lens(&self.tile, route.spread));
        // SAFETY: the caller's promise.
        unsafe {
            match (step.action, &route.place) {
                (Action::Scalar(slot), _) => {
                    memory::fill(out.address, kernel.scalars[usize::from(slot)].bytes());
                }
                (Action::Constant(value), _) => memory::fill(out.address, value.bytes()),
                (Action::Jump(slot, number), _) => {
                    memory::fill(
                        out.address,
                        &(self.operand(slot).jumps[number] as i64).to_ne_bytes(),
                    );
                }
                (Action::Folded(folder, number), _) => {
                    if self.launch.counts[1] == 1 {
                        self.fold(folder, number, step.inputs[0], [true; 2]);
                    }
                    let totals = self.totals(self.list(compiled.sinks.len() + 2 * number + 1));
                    let [to, from] = [out, totals].map(|own| tiling.linear(&self.tile, &own));
                    self.loops(whole, &to, &from, out.mask == 0).copy(
                        out.address,
                        totals.address,
                        step.size,
                    );
                }
                (Action::Index { .. }, Some(place)) => {
                    let to = tiling.linear(&self.tile, &out);
                    place.pieces(&self.position(), whole, None, &mut |piece, from| {
                        self.loops(piece, &to, from, out.mask == 0).count(out.address, from.offset);
                    });
                }
                (Action::Load { slot, fetch, .. }, _) => {
                    self.aim(at, &[]);
                    fetch(&self.block(
                        self.values[at],
                        &step.inputs,
                        Memory::Operand(slot),
                        route.spread,
                    ));
                }
                (Action::Index { .. } | Action::Call(..), _) => {
                    unreachable!("the step has another way to run")
                }
            }
        }
    }

    /// Finds a tile in an operand. It is left there if it may be and is dense, and else it is copied,
    /// straight to its store if it has one.
    #[inline(never)]
    unsafe fn load(&mut self, at: usize, place: &Place, base: Address, in_place: bool) {
        let Launch { compiled, tiling, steps, targets, .. } = self.launch;
        let (route, size) = (&steps[at], compiled.steps[at].size);
        let whole = &mut Piece::whole(tiling.lens(&self.tile, route.spread));
        let mut from = Linear::default();
        let cut = place.add_to(&mut from, 1, &self.position(), whole).err();
        if in_place
            && cut.is_none()
            && route.sink.is_none()
            && let Some(pitch) = tiling.pitch(&whole.lens, &from)
        {
            self.values[at] =
                Rows { address: memory::address(base, from.offset, size), pitch, mask: usize::MAX };
            return;
        }
        let out = register(self.scratch.start, route);
        self.values[at] = out;
        let (mut target, mut to) = (out.address, Linear::default());
        match route.sink.map(|sink| (sink, &compiled.sinks[sink], &targets[sink])) {
            // If the store overwrites what is loaded, each element is copied onto itself.
            Some((sink, BlockSink::Store { to: slot, .. }, Some(place))) => {
                self.has_stored[sink] = place.add_to(&mut to, 1, &self.position(), whole).is_ok();
                target = memory::address(self.operand(*slot).base, to.offset, size);
            }
            _ => to = tiling.linear(&self.tile, &out),
        }
        let mut copy = |piece: &Piece, from: &Linear| {
            let target = memory::address(target, piece.offset_in(&to, tiling.rank()), size);
            let mut loops = self.loops(piece, &to, from, out.mask == 0 && route.sink.is_none());
            // SAFETY: the piece is within the kernel's shape, and the register has room for the tile.
            unsafe { loops.copy(target, memory::address(base, from.offset, size), size) }
        };
        match cut {
            None => copy(whole, &from),
            Some(_) => place.pieces(&self.position(), whole, cut, &mut copy),
        }
    }

    /// Has a step put its result in its store's operand, if it can for this tile.
    #[inline(always)]
    fn aim(&mut self, at: usize, inputs: &[usize]) {
        let Launch { compiled, targets, steps, .. } = self.launch;
        let Some(sink) = steps[at].sink else { return };
        let (BlockSink::Store { to, .. }, Some(place)) = (&compiled.sinks[sink], &targets[sink])
        else {
            return;
        };
        let target = self.plainly_lying(place, self.operand(*to).base, compiled.steps[at].size);
        // Otherwise the last chunk of a row would read what the chunk before it has written.
        let target = target.filter(|target| {
            self.tile.columns.is_multiple_of(LANES)
                || inputs.iter().all(|&input| self.values[input].address != target.address)
        });
        self.has_stored[sink] = target.is_some();
        self.values[at] = target.unwrap_or_else(|| register(self.scratch.start, &steps[at]));
    }

    /// The tile in an operand as a value, if the launch has found that routines can use it there.
    #[inline(always)]
    fn plainly_lying(&self, place: &Place, base: Address, size: usize) -> Option<Rows> {
        let pitch = place.pitch.filter(|_| self.launch.tiling.is_regular(&self.tile))?;
        let address = memory::address(base, place.corner(&self.position()), size);
        Some(Rows { address, pitch, mask: usize::MAX })
    }

    #[inline(always)]
    fn loops(&self, piece: &Piece, to: &Linear, from: &Linear, as_chunks: bool) -> Loops {
        Loops::new(&piece.lens[..self.launch.tiling.rank()], to, from, as_chunks)
    }

    /// Gives the current tile's values to the outputs. `first` is whether it starts a fold.
    unsafe fn write(&mut self, first: bool) {
        let Launch { compiled, targets, .. } = self.launch;
        for (number, sink) in compiled.sinks.iter().enumerate() {
            // SAFETY: the tile is within the kernel's shape, its values have been computed, and
            // each fold has room for an accumulator at each of the tile's outer indices.
            unsafe {
                match *sink {
                    BlockSink::Store { .. } if self.has_stored[number] => {}
                    BlockSink::Scatter { routine, ref inputs, to, .. }
                        if targets[number].is_none() =>
                    {
                        routine(&self.block(
                            Rows::default(),
                            inputs,
                            Memory::Operand(to),
                            Spread::FULL,
                        ));
                    }
                    BlockSink::Store { value, to }
                    | BlockSink::Scatter { inputs: [_, value, _], to, .. } => {
                        self.store(
                            number,
                            to,
                            &self.values[value],
                            Spread::FULL,
                            compiled.steps[value].size,
                        );
                    }
                    BlockSink::Fold { folder, inputs, to, size } => {
                        let folding = self.folding(number, inputs);
                        if first {
                            (folder.start)(&folding);
                        }
                        (folder.step)(&folding);
                        if folder.finish.is_none() {
                            self.store(number, to, &folding.out, Spread::FULL, size);
                        }
                    }
                }
            }
        }
    }

    /// Writes the reductions of the current outer indices.
    unsafe fn finish(&self) {
        let by_columns = self.launch.tiling.by_columns;
        for (number, sink) in self.launch.compiled.sinks.iter().enumerate() {
            let BlockSink::Fold { folder, inputs, to, size } = *sink else { continue };
            let Some(finish) = folder.finish else { continue };
            let folding = self.folding(number, inputs);
            let outer = Spread { columns: by_columns, rows: !by_columns };
            // SAFETY: the accumulators have been started, and the spare register has room for
            // their results, which the operand has an element for each of.
            unsafe {
                finish(&folding);
                self.store(number, to, &self.totals(folding.out.address), outer, size);
            }
        }
    }

    unsafe fn store(&self, sink: usize, to: Slot, value: &Rows, spread: Spread, size: usize) {
        let (tiling, base) = (&self.launch.tiling, self.operand(to).base);
        let place = self.launch.targets[sink].as_ref().expect("a store has a place");
        let (from, whole) =
            (tiling.linear(&self.tile, value), &mut Piece::whole(tiling.lens(&self.tile, spread)));
        place.pieces(&self.position(), whole, None, &mut |piece, to| {
            let start = memory::address(value.address, piece.offset_in(&from, tiling.rank()), size);
            // SAFETY: the tile is within the kernel's shape, and the value covers all of it.
            unsafe {
                self.loops(piece, to, &from, false).copy(
                    memory::address(base, to.offset, size),
                    start,
                    size,
                )
            }
        });
    }

    #[inline(always)]
    fn block(&mut self, out: Rows, inputs: &[usize], memory: Memory, spread: Spread) -> Block {
        let (memory, offsets) = match memory {
            Memory::None => (0, 0..0),
            Memory::Fault => (&raw mut self.fault as Address, 0..0),
            Memory::Operand(slot) => {
                let stand_in = self.stand_ins.iter().find(|own| own.0 == slot);
                (
                    stand_in.map_or(self.operand(slot).base, |own| own.1),
                    self.launch.kernel.offsets(slot),
                )
            }
        };
        let rows = if spread.rows { self.tile.rows } else { 1 };
        let columns = if spread.columns { self.tile.columns } else { LANES };
        // A value that is the same along a row is written to each lane of its chunk.
        let out = Rows { mask: usize::MAX, ..out };
        let mut block = Block { out, inputs: [Rows::default(); 4], memory, offsets, rows, columns };
        for (own, &input) in block.inputs.iter_mut().zip(inputs) {
            *own = self.values[input];
        }
        block
    }

    fn folding(&self, list: usize, [value, second]: [usize; 2]) -> Folding {
        let Launch { spare, tiling, .. } = self.launch;
        Folding {
            accumulators: self.list(list),
            values: self.values[value],
            seconds: self.values[second],
            out: Rows { address: self.scratch.start + spare.address, ..*spare },
            rows: self.tile.rows,
            columns: self.tile.columns,
            by_columns: tiling.by_columns,
        }
    }

    /// One of the lists that have room for an accumulator at each outer index.
    fn list(&self, number: usize) -> Address {
        self.scratch.start
            + self.launch.accumulators
            + (number * self.launch.accumulator_bytes) as Address
    }

    /// A list with an element for each outer index. It is only to be copied from, as it has no chunks.
    fn totals(&self, address: Address) -> Rows {
        let (pitch, mask) = if self.launch.tiling.by_columns { (0, usize::MAX) } else { (1, 0) };
        Rows { address, pitch, mask }
    }

    #[inline(always)]
    fn position(&self) -> Position<'_> {
        Position {
            tiling: &self.launch.tiling,
            tile: &self.tile,
            shifts: &self.shifts,
            values: &self.values,
        }
    }

    fn operand(&self, slot: Slot) -> &'a KernelOperand {
        &self.launch.kernel.operands[usize::from(slot)]
    }
}
