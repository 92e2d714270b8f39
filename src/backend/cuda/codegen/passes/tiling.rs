//! How a block's threads lie over the lines of a pass, and what they take of a multiprocessor.

use super::super::params::magic;
use super::super::usage::Usage;
use super::super::{Target, WARP};
use super::radices::{Steps, Wish};
use super::{slots, tile_bytes};
use crate::ir::{Kernel, Line, Op, Output, SECTOR_BYTES, Value, most_held};
use crate::layout::{self, Dims, Strides};

/// The registers of a multiprocessor, and the most threads in a block.
const REGISTERS: usize = 1 << 16;
const MOST_THREADS: usize = 1024;
/// Short lines share a block, to give it this many threads.
const LEAST_THREADS: usize = 128;
/// The registers that a thread should have points in at most.
const HELD_REGISTERS: usize = 128;
/// The real numbers that a thread needs room for beside its points.
const SPARE_NUMBERS: usize = 32;
/// One access to the first cache, or to shared memory, moves this much.
const CACHE_LINE: usize = 128;
/// Two tiles of this size fit on a multiprocessor, so that one block computes while the other loads.
const PAIRED_TILE_BYTES: usize = 64 << 10;
/// The most that a fold's state takes.
const STATE_BYTES: usize = 32;

/// What a pass asks of a block.
pub(super) struct Demand {
    line: Line,
    /// How many lines there are, and how many transformed ones a team holds at once.
    count: usize,
    held: usize,
    transforms: usize,
    /// Whether it shares its kernel with other passes.
    chained: bool,
    /// Whether memory is denser across the lines than along them.
    columns: bool,
    pub folds: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in super::super) struct Tiling {
    pub(super) steps: Steps,
    /// How many lines a block takes, which are its *tile*.
    pub(super) lines: usize,
    /// Whether neighbouring threads are on neighbouring lines, and not on one.
    pub(super) columns: bool,
}

impl Demand {
    pub fn of(kernel: &Kernel, number: usize, usage: &Usage, spreads: &[Strides]) -> Self {
        let (program, shape) = (&kernel.program, kernel.pass_shape(number));
        let (pass, last) = (&program.passes[number], shape.len() - 1);
        let (mut across, mut along) = (0_usize, 0_usize);
        for slot in slots(kernel, pass).map(usize::from) {
            let [outer, inner] = [last - 1, last].map(|axis| spreads[slot][axis].unsigned_abs());
            let moving = shape.iter().zip(&spreads[slot]).filter(|(_, by)| **by != 0);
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
            // Columns serve operands that lie along the lines fairly well, but not the reverse.
            columns: across > along / 8,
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

    pub fn tiling(&self, target: &Target) -> Tiling {
        let (len, point, points) = (self.line.points(), self.point_bytes(), self.points(target));

        let fitting = |bytes: usize| 1 << (bytes / (self.held * self.line.bytes())).max(1).ilog2();
        let most = self.count.next_power_of_two().min(fitting(tile_bytes(target)));
        let least = if self.columns { most.min(SECTOR_BYTES / point) } else { 1 };
        let least_team = if self.columns { 1 } else { 2 * SECTOR_BYTES / point };
        let steps =
            Steps::choose(Wish { len, points, least_team, most_team: MOST_THREADS / least });

        let filling = (LEAST_THREADS / steps.team).max(1);
        let wanted = if self.columns {
            let is_simple = !self.chained && self.held == 1 && self.transforms <= 2;
            let (width, paired) =
                (CACHE_LINE << usize::from(is_simple), fitting(PAIRED_TILE_BYTES));
            let fitting = match () {
                () if self.chained => paired,
                // This has little to load for its arithmetic, so a narrower tile costs it less.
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
        Tiling { steps, lines, columns: self.columns }
    }

    /// The registers that a thread should have, and the fewest that are worth a second block.
    pub fn registers(&self, tiling: &Tiling) -> [usize; 2] {
        let words = self.point_bytes() / 8;
        let (held, spare) = (self.held * tiling.steps.points() * 2 * words, SPARE_NUMBERS * words);
        let least = if self.held == 1 { SPARE_NUMBERS } else { SPARE_NUMBERS.max(spare / 8 * 7) };
        [held + spare + SPARE_NUMBERS / 2, held + least]
    }
}

/// The blocks that should fit on a multiprocessor, which bounds a thread's registers. Left to
/// itself the compiler takes so many that no block computes while another waits for memory.
pub(super) fn resident_blocks(
    block: usize,
    [wanted, least]: [usize; 2],
    shared_bytes: usize,
    target: &Target,
) -> usize {
    let threads = block.next_multiple_of(WARP);
    let blocks = (REGISTERS / threads / wanted).max((REGISTERS / threads / least).min(2));
    blocks.min(target.shared_bytes / shared_bytes).min(MOST_THREADS / threads).clamp(1, 16)
}

impl Tiling {
    pub(super) fn threads(&self) -> usize {
        self.lines * self.steps.team
    }

    /// Takes more lines, if another pass of a chain makes the block larger.
    pub(super) fn fill(&mut self, block: usize, line: Line, target: &Target) {
        let most = (block / self.steps.team).min(tile_bytes(target) / line.bytes()).max(1);
        self.lines = self.lines.max(if self.columns { 1 << most.ilog2() } else { most });
    }

    /// How many of one line's cells a single access to shared memory can reach.
    fn cells_at_once(&self, line: Line) -> usize {
        let beside = if self.columns { self.lines } else { 1 };
        (CACHE_LINE / line.dtype.complex().size() / beside).max(1)
    }

    /// For each step, the idle cells after each transform that it finishes. They make the runs
    /// that neighbouring members write follow each other round the banks.
    pub(super) fn gaps(&self, line: Line) -> impl Iterator<Item = usize> {
        let banks = self.cells_at_once(line);
        self.steps.each_radix().scan(1, move |done, radix| {
            let run = std::mem::replace(done, *done * radix);
            let gap = match run {
                1 => usize::from(radix.is_multiple_of(2) && banks > 1),
                _ => (banks - (*done - run) % banks) % banks,
            };
            Some(if 4 * gap <= *done { gap } else { 0 })
        })
    }

    /// The cells of one line in shared memory.
    pub(super) fn pitch(&self, line: Line) -> usize {
        let (len, mut done) = (line.points(), 1);
        let mut cells = if line.is_real() { len } else { 0 };
        for (radix, gap) in self.steps.each_radix().zip(self.gaps(line)) {
            done *= radix;
            cells = cells.max(if done < len { len + len / done * gap } else { 0 });
        }
        // Small teams that are reached together start in different banks.
        let (banks, team) = (self.cells_at_once(line), self.steps.team);
        match !self.columns && cells > 0 && team < banks {
            true => cells + (banks + team - cells % banks) % banks,
            false => cells,
        }
    }

    pub(super) fn shared_bytes(&self, line: Line, folds: bool) -> usize {
        let cells = self.lines * self.pitch(line) * line.dtype.complex().size();
        cells.max(if folds { self.threads() * STATE_BYTES } else { 0 })
    }

    /// How many [`parameters`](Self::parameters) a pass has.
    pub fn parameter_count(outer: usize) -> usize {
        3 + 2 * outer
    }

    /// The tiles and the lines, of one plane in a chain; the length of the last outer axis; and for
    /// each outer axis, how far it is walked, and the multiplier that divides by that.
    pub(super) fn parameters(
        &self,
        kernel: &Kernel,
        number: usize,
        chained: bool,
        wide: bool,
    ) -> Vec<usize> {
        let shape = kernel.pass_shape(number);
        let (mut walked, last) = (Dims::from_slice(&shape[..shape.len() - 1]), shape.len() - 2);
        // Walking the padding of the first operand that has any keeps its tiles aligned.
        let padded = slots(kernel, &kernel.program.passes[number]).find_map(|slot| {
            let [.., pitch, 1, along] = kernel.operands[usize::from(slot)].strides[..] else {
                return None;
            };
            let pitch = if pitch == 0 { along } else { pitch.min(along) };
            usize::try_from(pitch).ok()
        });
        if let Some(pitch) = padded.filter(|_| self.columns) {
            let aligned =
                shape[last].next_multiple_of(self.lines.min(1 << pitch.trailing_zeros().min(8)));
            walked[last] =
                if aligned - shape[last] <= shape[last] / 4 { aligned } else { shape[last] };
        }
        let lines = layout::count(&walked[usize::from(chained)..]);
        let axes = walked.iter().flat_map(|&len| [len, magic(len as u64, wide) as usize]);
        [lines.div_ceil(self.lines), lines, shape[last]].into_iter().chain(axes).collect()
    }
}
