//! Kernels with Fourier transforms: the size of their teams, tiles and blocks.
//!
//! A line stays in the registers of its team from the first stage of a [pass](Pass) to the last.

use super::super::radices::{Radices, RadixLimits};
use super::super::target::{Target, WARP};
use super::super::tiling::{CACHE_LINE, Tiling};
use super::super::usage::{Role, memory_slots, plane_bytes};
use super::super::variant::{Chaining, Crop, KernelKind, Variant, Width};
use super::facts::KernelFacts;
use crate::ir::{
    ALIGNMENT, Line, Op, Output, Pass, SECTOR_BYTES, SMALL_PLANE, Slot, Value, most_held,
};
use crate::layout;

/// The most threads that a block can have.
const MOST_THREADS: usize = 1024;
/// Short lines share a block, to give it this many threads.
const LEAST_THREADS: usize = 128;
/// A block that takes a whole plane has this many threads. With fewer, so many planes would be
/// under way at once that they would not stay in the cache.
const PLANE_THREADS: usize = 256;
/// The most registers that a thread should fill with the points of lines.
const HELD_REGISTERS: usize = 128;
/// A pass is *crowded* if it holds this many bytes for each point of a line.
const CROWDED_BYTES: usize = 32;
/// The real numbers that a thread needs room for beside its points.
const SPARE_NUMBERS: usize = 32;

impl KernelFacts<'_> {
    /// Completes the variant of a kernel that has passes.
    pub(super) fn fit_passes(&self, variant: &mut Variant) {
        let (kernel, target, passes) = (self.kernel, self.target, &self.kernel.program.passes);
        let needs = |number| PassNeeds::of(self, number);
        let all_needs: Vec<_> = (0..passes.len()).map(needs).collect();
        variant.tilings = all_needs.iter().map(|needs| needs.tiling(target)).collect();
        let chaining = match passes.len() {
            1 => Chaining::Alone,
            _ if plane_bytes(kernel) <= SMALL_PLANE => Chaining::OneBlock,
            _ => Chaining::Tickets,
        };
        let points = plane_bytes(kernel) / passes[0].line.dtype.complex().size();
        let least = if chaining == Chaining::OneBlock { PLANE_THREADS.min(points / 8) } else { 1 };
        let block =
            variant.tilings.iter().map(Tiling::threads).fold(1 << least.max(1).ilog2(), usize::max);
        let (mut registers, mut shared_bytes) = ([0; 2], size_of::<u32>());
        for ((tiling, needs), pass) in variant.tilings.iter_mut().zip(&all_needs).zip(passes) {
            tiling.fill(block, pass.line, target);
            let own = needs.registers(tiling);
            registers = [0, 1].map(|at| own[at].max(registers[at]));
            shared_bytes = shared_bytes.max(tiling.shared_bytes(pass.line, needs.folds));
        }
        let blocks = resident_blocks(block, registers, shared_bytes, target);
        variant.kind = KernelKind::Fft { block, blocks, shared_bytes, chaining };

        for pass in passes.iter().filter(|pass| pass.line.is_paired()) {
            for slot in memory_slots(kernel, pass).filter(|&slot| self.takes_pairs(slot)) {
                variant.operands[usize::from(slot)].width = Width::Packed { phase: 0, even: true };
            }
        }
        variant.crops = kernel.crops.iter().cloned().map(Crop::Fixed).collect();
        for pass in passes {
            if let Some(crop) = self.parameter_crop(pass) {
                let ends = [kernel.crops[crop].start, kernel.crops[crop].end];
                let keeps_pairs = pass.line.is_paired() && ends.iter().all(|end| end % 2 == 0);
                variant.crops[crop] = Crop::Parameter { keeps_pairs, from_start: ends[0] == 0 };
            }
        }
    }

    /// The crop of a pass whose bounds are parameters, so that other bounds need no other code.
    ///
    /// Bounds that are in the source let the compiler drop the work for indices outside them. They stay
    /// there where that gains most, and where they follow from shapes: if they are at the eighths of
    /// the line, as after padding to twice the length, or if the line is cut into parts for several devices.
    fn parameter_crop(&self, pass: &Pass) -> Option<usize> {
        let crop = pass.crops().next().filter(|&first| pass.crops().all(|other| other == first))?;
        let ends = [self.kernel.crops[crop].start, self.kernel.crops[crop].end];
        ends.iter().any(|end| !(8 * end).is_multiple_of(pass.line.len)).then_some(crop)
    }

    /// Whether each pair of neighbouring samples of an operand is aligned as a whole, in the stages
    /// where none of its moves varies along the line.
    fn takes_pairs(&self, slot: Slot) -> bool {
        let (operand, used) =
            (&self.kernel.operands[usize::from(slot)], self.usage.operands[usize::from(slot)]);
        let Some((1, outer)) = operand.strides.split_last() else { return false };
        matches!(used.role, Role::Loaded | Role::Stored)
            && 2 * used.size <= ALIGNMENT
            && (operand.base as usize).is_multiple_of(2 * used.size)
            && outer.iter().chain(&operand.jumps).all(|by| by % 2 == 0)
    }
}

/// What a pass asks of a block.
struct PassNeeds {
    line: Line,
    /// How many lines there are, and how many transformed ones a team holds at once.
    count: usize,
    held: usize,
    transforms: usize,
    /// Whether it shares its kernel with other passes.
    chained: bool,
    /// Whether memory is denser across the lines than along them.
    columns: bool,
    /// Whether it reduces along its lines.
    folds: bool,
    /// Whether it stores into a peer.
    is_remote: bool,
}

impl PassNeeds {
    fn of(KernelFacts { kernel, usage, spacings, .. }: &KernelFacts, number: usize) -> Self {
        let (program, shape) = (&kernel.program, kernel.pass_shape(number));
        let (pass, last) = (&program.passes[number], shape.len() - 1);
        let (mut across, mut along) = (0_usize, 0_usize);
        for slot in memory_slots(kernel, pass).map(usize::from) {
            let [outer, inner] = [last - 1, last].map(|axis| spacings[slot][axis].unsigned_abs());
            let moving = shape.iter().zip(&spacings[slot]).filter(|(_, by)| **by != 0);
            let count: usize = moving.map(|(len, _)| len).product();
            let side = if outer != 0 && outer < inner { &mut across } else { &mut along };
            *side = side.saturating_add(count.saturating_mul(usage.operands[slot].size));
        }
        let reduces = |output: &(usize, _)| {
            matches!(program.outputs[output.0], Output::Reduce { .. } | Output::ArgReduce { .. })
        };
        let is_transform = |value: &Value| matches!(program.op(*value), Op::Transform(..));
        Self {
            line: pass.line,
            transforms: pass.values.clone().filter(is_transform).count(),
            chained: program.passes.len() > 1,
            count: layout::count(&shape[..last]),
            held: most_held(program, &pass.stages(program)).max(1),
            // A tile of columns still reads an operand that is dense along the lines fairly well.
            // A tile of rows reads one that is dense across them badly.
            columns: across > along / 8,
            is_remote: memory_slots(kernel, pass)
                .any(|slot| kernel.operands[usize::from(slot)].is_remote),
            folds: !pass.folds.is_empty() || pass.outputs.iter().any(reduces),
        }
    }

    fn point_bytes(&self) -> usize {
        self.line.dtype.complex().size()
    }

    /// How many points of each line a thread should hold.
    fn points(&self, target: &Target) -> usize {
        let len = self.line.points();
        let roomy = 1 << (HELD_REGISTERS * 4 / (self.held * self.point_bytes())).max(4).ilog2();
        // Crowded columns leave room for one block, so only more threads in that can hide its loads.
        let is_crowded = self.columns && self.held * self.point_bytes() >= CROWDED_BYTES;
        let roomy = if is_crowded { roomy.min(8) } else { roomy };
        roomy.min(match self.count.saturating_mul(len) / target.multiprocessors {
            // A small transform is soonest over if it keeps many threads busy for a short time.
            ..=1024 if len <= 512 => 4,
            ..=2048 => 8,
            ..=4096 if !self.columns => 8,
            // A smaller team leaves room for a second block.
            _ if len > 4096 && !self.columns && 2 * 32 <= roomy => 32,
            _ => 16,
        })
    }

    fn tiling(&self, target: &Target) -> Tiling {
        let (len, point, points) = (self.line.points(), self.point_bytes(), self.points(target));

        let fitting = |bytes: usize| 1 << (bytes / (self.held * self.line.bytes())).max(1).ilog2();
        let most = self.count.next_power_of_two().min(fitting(target.tile_bytes()));
        // The bytes that neighbouring threads should take together, across the lines and along them.
        let [across, along] =
            if self.is_remote { [CACHE_LINE; 2] } else { [SECTOR_BYTES, 2 * SECTOR_BYTES] };
        let least = if self.columns { most.min(across / point) } else { 1 };
        let least_team = if self.columns { 1 } else { along / point };
        let steps = Radices::choose(RadixLimits {
            len,
            points,
            least_team,
            most_team: MOST_THREADS / least,
        });

        let filling = (LEAST_THREADS / steps.team).max(1);
        let wanted = if self.columns {
            let is_simple = !self.chained && self.held == 1 && self.transforms <= 2;
            // If two tiles fit on a multiprocessor, one block computes while the other loads.
            let (width, paired) =
                (CACHE_LINE << usize::from(is_simple), fitting(target.tile_bytes() / 2));
            let fitting = match () {
                () if self.chained => paired,
                // A transform and its inverse load little for their arithmetic, so they lose
                // less by a narrow tile than they gain by a second block.
                () if is_simple && self.transforms == 2 => paired.max(CACHE_LINE / 2 / point),
                () => most,
            };
            (width / point).min(fitting).max(filling.next_power_of_two())
        } else {
            let idle = |lines: &usize| {
                let threads = lines * steps.team;
                8 * (threads.next_multiple_of(WARP) - threads) / threads
            };
            (filling..=2 * filling).min_by_key(idle).unwrap_or(1)
        };
        let spreading =
            1 << (self.count / target.multiprocessors).max(WARP / steps.team).max(1).ilog2();
        let mut lines = wanted.min(2 * spreading - 1).min(most).min(MOST_THREADS / steps.team);
        if self.columns {
            lines = least.max(1 << lines.ilog2());
        }
        Tiling { radices: steps, lines, columns: self.columns }
    }

    /// The registers that a thread should have, and the fewest that it can be squeezed into if that
    /// makes room for a second block.
    fn registers(&self, tiling: &Tiling) -> [usize; 2] {
        let words = self.point_bytes() / 8;
        let (held, spare) =
            (self.held * tiling.radices.points() * 2 * words, SPARE_NUMBERS * words);
        let least = if self.held == 1 { SPARE_NUMBERS } else { SPARE_NUMBERS.max(spare / 8 * 7) };
        [held + spare + SPARE_NUMBERS / 2, held + least]
    }
}

/// The blocks that should fit on a multiprocessor, which bounds a thread's registers. Left to
/// itself the compiler takes so many that no block computes while another waits for memory.
fn resident_blocks(
    block: usize,
    [wanted, least]: [usize; 2],
    shared_bytes: usize,
    target: &Target,
) -> usize {
    let threads = block.next_multiple_of(WARP);
    let blocks =
        (target.registers / threads / wanted).max((target.registers / threads / least).min(2));
    blocks.min(target.shared_bytes / shared_bytes).min(MOST_THREADS / threads).clamp(1, 16)
}
