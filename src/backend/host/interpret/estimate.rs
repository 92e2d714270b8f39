//! About how long one core takes for a launch. That decides how many threads share it, and which way
//! its tiles lie. The figures are in nanoseconds, and are the same on every machine.

use super::block::LANES;
use super::launch::Launch;
use super::lower::{Action, BlockSink};
use super::places::Place;
use super::tile::Spread;
use crate::ir::Slot;

/// The time to start a step, and that of one addition for each byte of an element.
const STEP_NANOS: f64 = 10.0;
const BYTE_NANOS: f64 = 0.008;
/// The time to move an element by itself, where no vector can take it with its neighbours.
const ELEMENT_NANOS: f64 = 0.3;

impl Launch<'_> {
    /// The time for all steps and sinks, if operands are used where they lie.
    pub fn estimate(&self) -> f64 {
        let [columns, rows] = self.tiling.most;
        let steps = self.over_steps(&|at| {
            let (step, route) = (&self.compiled.steps[at], &self.steps[at]);
            let fetches = matches!(step.action, Action::Load { .. }) && route.place.is_none();
            let each = BYTE_NANOS * (step.size * step.cost) as f64;
            STEP_NANOS + self.lanes(route.spread) * (each + f64::from(fetches) * ELEMENT_NANOS)
        });
        let sinks = self.targets.iter().map(|place| match place {
            Some(_) => 2.0 * BYTE_NANOS * self.compiled.widest as f64,
            None => 2.0 * ELEMENT_NANOS,
        });
        steps + sinks.sum::<f64>() * (columns * rows) as f64 * self.tiles()
    }

    /// The time to copy those operands that cannot be used where they lie.
    pub fn copying(&self) -> f64 {
        let copy = |slot: Slot, place: &Option<Place>, spread: Spread, size: usize| {
            if place.as_ref().is_none_or(|place| place.pitch.is_some()) {
                return 0.0;
            }
            let has_runs = self.tiling.has_runs(&self.kernel.usual_strides(slot));
            let is_quick = has_runs || !spread.columns;
            self.lanes(spread) * if is_quick { BYTE_NANOS * size as f64 } else { ELEMENT_NANOS }
        };
        let loads = self.over_steps(&|at| {
            let (step, route) = (&self.compiled.steps[at], &self.steps[at]);
            match step.action {
                Action::Load { slot, .. } | Action::Index { slot, .. } => {
                    copy(slot, &route.place, route.spread, step.size)
                }
                _ => 0.0,
            }
        });
        let stores = self.compiled.sinks.iter().zip(&self.targets).map(|(sink, place)| {
            let (BlockSink::Store { to, .. }
            | BlockSink::Scatter { to, .. }
            | BlockSink::Fold { to, .. }) = *sink;
            copy(to, place, Spread::FULL, self.compiled.widest)
        });
        loads + stores.sum::<f64>() * self.tiles()
    }

    /// Sums the time of each run of each step that varies.
    fn over_steps(&self, nanos: &dyn Fn(usize) -> f64) -> f64 {
        let repeats = |at: usize| match self.steps[at].is_kept {
            true => self.tiling.repeats(self.steps[at].varying) as f64,
            false => 1.0,
        };
        self.order[1].iter().map(|&at| nanos(at) / repeats(at)).sum::<f64>() * self.tiles()
    }

    fn tiles(&self) -> f64 {
        self.counts[0] as f64 * self.counts[1] as f64
    }

    /// How many elements a step computes for a tile, with those that fill up its last chunks.
    fn lanes(&self, spread: Spread) -> f64 {
        let [columns, rows] = self.tiling.most;
        let width = if spread.columns { columns.next_multiple_of(LANES) } else { LANES };
        (width * if spread.rows { rows } else { 1 }) as f64
    }
}
