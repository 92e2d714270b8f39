//! How a block's threads lie over the lines of a pass, and how those lines lie in shared memory.

use super::radices::Radices;
use super::target::Target;
use crate::ir::{Line, LineSide};

/// One access to the L1 cache, or to shared memory, moves this many bytes.
pub(super) const CACHE_LINE: usize = 128;
/// The most bytes that the state of one reduction takes.
const STATE_BYTES: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub radices: Radices,
    /// How many lines a block takes, which are its *tile*.
    pub lines: usize,
    /// Whether neighbouring threads are on neighbouring lines, and not on the same line.
    pub columns: bool,
}

impl Tiling {
    pub fn threads(&self) -> usize {
        self.lines * self.radices.team
    }

    /// Takes more lines, if another pass of a chain makes the block larger.
    pub fn fill(&mut self, block: usize, line: Line, target: &Target) {
        let most = (block / self.radices.team).min(target.tile_bytes() / line.bytes()).max(1);
        self.lines = self.lines.max(if self.columns { 1 << most.ilog2() } else { most });
    }

    /// How many cells of one line a single access to shared memory can serve.
    fn cells_at_once(&self, line: Line) -> usize {
        let beside = if self.columns { self.lines } else { 1 };
        (CACHE_LINE / line.dtype.complex().size() / beside).max(1)
    }

    /// For each step, how many cells of padding follow each of the shorter transforms that it finishes.
    /// With them, the cells that neighbouring members write fall in different banks of shared memory.
    pub fn gaps(&self, line: Line) -> impl Iterator<Item = usize> {
        let banks = self.cells_at_once(line);
        self.radices.each_radix().scan(1, move |done, radix| {
            let run = std::mem::replace(done, *done * radix);
            let gap = match run {
                1 => usize::from(radix.is_multiple_of(2) && banks > 1),
                _ => (banks - (*done - run) % banks) % banks,
            };
            Some(if 4 * gap <= *done { gap } else { 0 })
        })
    }

    /// The cells of one line in shared memory.
    pub fn pitch(&self, line: Line) -> usize {
        let (len, mut done) = (line.points(), 1);
        let mut cells = if line.is_real() { len } else { 0 };
        for (radix, gap) in self.radices.each_radix().zip(self.gaps(line)) {
            done *= radix;
            cells = cells.max(if done < len { len + len / done * gap } else { 0 });
        }
        // Small teams that share one access start in different banks.
        let (banks, team) = (self.cells_at_once(line), self.radices.team);
        match !self.columns && cells > 0 && team < banks {
            true => cells + (banks + team - cells % banks) % banks,
            false => cells,
        }
    }

    pub fn shared_bytes(&self, line: Line, folds: bool) -> usize {
        let cells = self.lines * self.pitch(line) * line.dtype.complex().size();
        cells.max(if folds { self.threads() * STATE_BYTES } else { 0 })
    }

    /// How many of a line's values a thread has registers for, on one side of its transforms.
    /// `device/complex_line.cuh` and `device/real_line.cuh` say which values those are.
    pub fn registers(&self, line: Line, side: LineSide) -> usize {
        let (radices, per_point) = (&self.radices, if line.is_paired() { 2 } else { 1 });
        let mut each = radices.each_radix().map(|radix| radices.registers(radix));
        match side {
            LineSide::Signal => per_point * each.next().unwrap_or(1),
            LineSide::Spectrum if !line.is_real() => each.last().unwrap_or(1),
            // A thread has its share of the bins below the middle, each with its mirror image.
            LineSide::Spectrum => {
                let has_middle = line.is_paired() && line.points().is_multiple_of(2);
                per_point * line.points().div_ceil(2).div_ceil(radices.team)
                    + usize::from(has_middle)
            }
        }
    }
}
