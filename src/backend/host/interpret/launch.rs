//! What is decided once for each launch: the tiles, how each step runs, and its register.
//!
//! A value is computed only along the axes that it depends on. In `x[i, j] * cos(w[j])`, the cosine
//! has one row for all of a block, and is computed again only when the tile moves along `j`.

use std::cell::LazyCell;

use smallvec::SmallVec;

use super::block::{LANES, Rows};
use super::lower::{Action, BlockSink, Memory, Steps};
use super::memory;
use super::places::Place;
use super::registers::LINE_BYTES;
use super::tile::{Changes, RESIZED, SHIFTED, Spread, Tiling};
use crate::backend::host::threads;
use crate::ir::{Address, Kernel, Slot};

/// The most bytes in a register. A few of them overflow the first cache, but with smaller ones more
/// time goes to starting steps than that costs.
const BLOCK_BYTES: usize = 16 << 10;
/// A program of at most this many steps mostly works on operands where they lie, and hardly uses its
/// registers. So its tiles are twice as large.
const FEW_STEPS: usize = 3;
/// A load whose place is computed for each row copies rows that are at least this long. It fetches
/// shorter ones element by element.
const LONG_ROW: usize = 64;
/// Tiles across the short axes read memory in several streams, which no estimate counts. So they must
/// seem to take at most this share of the time.
const TURNED_SHARE: f64 = 0.8;
/// A reduction with fewer tiles than this along its outer axes is cut along its inner axes too.
const FOLD_PARTS: usize = 64;
/// Each such part has at least this many terms for each accumulator, so merging them costs little.
const PART_TERMS: usize = 128;

/// A kernel with its plan. Any number of threads can work on it, each with a `Worker`.
pub(super) struct Launch<'a> {
    pub compiled: &'a Steps,
    pub kernel: &'a Kernel,
    pub tiling: Tiling,
    /// One for each of the compiled steps.
    pub steps: Vec<Route>,
    /// For each sink, where it writes, unless it needs an offset for each element.
    pub targets: Vec<Option<Place>>,
    /// The steps that are needed: those that depend on scalars alone, and the others.
    pub order: [Vec<usize>; 2],
    /// A register that no value stays in. Like all, its address counts from a worker's scratch memory.
    pub spare: Rows,
    /// The first of the lists of accumulators: one for each sink, and two for each step that is a fold.
    pub accumulators: Address,
    pub accumulator_bytes: usize,
    pub scratch_bytes: usize,
    /// How many tiles there are along the outer axes, and along the inner ones.
    pub counts: [usize; 2],
    /// Into how many parts the inner tiles are cut. It does not depend on the number of threads.
    pub splits: usize,
    /// About how long one core takes.
    pub nanos: f64,
}

/// How one launch runs a step.
pub(super) struct Route {
    /// The last step that needs its result. It is `None` if the step need not run.
    last_use: Option<usize>,
    /// The changes after which its result is out of date.
    pub varying: Changes,
    /// Whether its result can serve the next tile too, and so has a register to itself.
    pub is_kept: bool,
    pub spread: Spread,
    pub register: Rows,
    /// Where a load or an index finds its offsets. Without it, a load takes them from its input.
    pub place: Option<Place>,
    /// The store into whose operand it may put its result, in place of its register.
    pub sink: Option<usize>,
}

impl Route {
    pub fn is_needed(&self) -> bool {
        self.last_use.is_some()
    }
}

/// The last use of a result that a sink takes, or that is kept.
const TO_THE_END: usize = usize::MAX;

impl<'a> Launch<'a> {
    /// The kernel has the program that `compiled` was made from, and no passes.
    pub fn new(compiled: &'a Steps, kernel: &'a Kernel) -> Self {
        let folds = compiled.folders().next().is_some();
        let bytes = BLOCK_BYTES * if compiled.steps.len() <= FEW_STEPS { 2 } else { 1 };
        let room = bytes / compiled.widest.max(4);
        let usual = Self::with_tiling(compiled, kernel, Tiling::new(kernel, room, folds), folds);
        let may_turn = !folds && threads::parts_in(usual.nanos) > 1;
        let turned = may_turn.then(|| Tiling::across_short_axes(kernel, room)).flatten();
        let Some(turned) = turned.map(|own| Self::with_tiling(compiled, kernel, own, false)) else {
            return usual;
        };
        let nanos = |launch: &Self| launch.nanos + launch.copying();
        if nanos(&turned) < TURNED_SHARE * nanos(&usual) { turned } else { usual }
    }

    fn with_tiling(compiled: &'a Steps, kernel: &'a Kernel, tiling: Tiling, folds: bool) -> Self {
        let mut launch = Self {
            compiled,
            kernel,
            steps: routes(compiled, kernel, &tiling),
            targets: Vec::new(),
            order: Default::default(),
            spare: Rows::default(),
            accumulators: 0,
            accumulator_bytes: 0,
            scratch_bytes: 0,
            counts: tiling.counts(),
            splits: 1,
            nanos: 0.0,
            tiling,
        };
        launch.find_places();
        launch.find_direct_stores();
        launch.allocate(folds);
        launch.nanos = launch.estimate();

        let [outer, inner] = launch.counts;
        let scans = compiled.folders().any(|folder| folder.finish.is_none());
        if inner > 1 && compiled.inner_folds == 0 && !scans {
            let terms: usize = kernel.shape[kernel.shape.len() - kernel.inner..].iter().product();
            let parts = FOLD_PARTS.min(threads::parts_in(launch.nanos)) / outer;
            launch.splits = parts.min(inner).min(terms / PART_TERMS).max(1);
        }
        launch
    }

    /// Goes from the sinks backwards, to find the steps that are needed and their places.
    fn find_places(&mut self) {
        let Self { compiled, kernel, ref tiling, ref mut steps, .. } = *self;
        let moved = |steps: &[Route], slot: Slot| {
            Place::moved((compiled, kernel, tiling), slot, &|step| {
                let Spread { columns, rows } = steps[step].spread;
                !columns && (!rows || tiling.most[0] >= LONG_ROW)
            })
        };
        let mut inputs = SmallVec::new();
        for sink in &compiled.sinks {
            let (place, own) = match *sink {
                BlockSink::Store { to, .. } | BlockSink::Fold { to, .. } => {
                    (Some(Place::unmoved(kernel, tiling, to, 0)), sink.inputs())
                }
                BlockSink::Scatter { to, is_store, .. } => {
                    let place = is_store.then(|| moved(steps, to)).flatten();
                    let own = if place.is_some() { &sink.inputs()[1..2] } else { sink.inputs() };
                    (place, own)
                }
            };
            inputs.extend_from_slice(own);
            place.iter().for_each(|place| place.add_inputs(&mut inputs));
            self.targets.push(place);
        }
        inputs.iter().for_each(|&input| steps[input].last_use = Some(TO_THE_END));

        for (at, step) in compiled.steps.iter().enumerate().rev() {
            if matches!(step.action, Action::Call(_, Memory::Fault)) {
                steps[at].last_use.get_or_insert(at);
            }
            if !steps[at].is_needed() {
                continue;
            }
            steps[at].place = match step.action {
                Action::Load { slot, .. } => moved(steps, slot),
                Action::Index { slot, with_base } => {
                    let base = kernel.operands[usize::from(slot)].base as i64;
                    Some(Place::unmoved(kernel, tiling, slot, if with_base { base } else { 0 }))
                }
                _ => None,
            };
            inputs.clear();
            match &steps[at].place {
                Some(place) => place.add_inputs(&mut inputs),
                None => inputs.extend_from_slice(&step.inputs),
            }
            inputs.iter().for_each(|&input| _ = steps[input].last_use.get_or_insert(at));
        }
        for (at, route) in steps.iter().enumerate().filter(|(_, route)| route.is_needed()) {
            self.order[usize::from(route.varying != 0)].push(at);
        }
    }

    /// Lets a step write a store's operand, unless a later step or sink might read what was there.
    fn find_direct_stores(&mut self) {
        let Self { compiled, kernel, ref tiling, ref mut steps, .. } = *self;
        let bytes = |slot: Slot, size: usize| {
            let (base, offsets) = (kernel.operands[usize::from(slot)].base, kernel.offsets(slot));
            [offsets.start, offsets.end].map(|offset| memory::address(base, offset as i64, size))
        };
        let loaded = LazyCell::new(|| {
            Vec::from_iter(compiled.steps.iter().filter_map(|step| match step.action {
                Action::Load { slot, .. } => Some(bytes(slot, step.size)),
                _ => None,
            }))
        });
        for (number, sink) in compiled.sinks.iter().enumerate() {
            let BlockSink::Store { value, to } = *sink else { continue };
            let (route, step) = (&mut steps[value], &compiled.steps[value]);
            let is_last = compiled.sinks.len() == 1 && self.order[1].last() == Some(&value);
            // For one tile, the search would take longer than the copy.
            let is_apart = || {
                let [start, end] = bytes(to, step.size);
                self.counts != [1; 2]
                    && loaded.iter().all(|other| other[1] <= start || end <= other[0])
            };
            let fills = match step.action {
                Action::Call(_, Memory::None) => true,
                Action::Load { .. } => is_last,
                _ => false,
            };
            let is_whole = route.spread == tiling.spread(Changes::MAX) && !route.is_kept;
            if fills && is_whole && (is_last || is_apart()) {
                route.sink = Some(number);
            }
        }
    }

    /// Gives each step a register that holds nothing still needed, and lays out the scratch memory.
    fn allocate(&mut self, folds: bool) {
        let [columns, rows] = self.tiling.most;
        let layout = |spread: Spread, size: usize| {
            let width = if spread.columns { columns.next_multiple_of(LANES) } else { LANES };
            let (pitch, rows) = if spread.rows { (width as isize, rows) } else { (0, 1) };
            let mask = if spread.columns { usize::MAX } else { 0 };
            (Rows { address: 0, pitch, mask }, (width * rows * size).next_multiple_of(LINE_BYTES))
        };
        let mut end = 0;
        let mut take = |bytes: usize| {
            // The extra line keeps registers from all falling into the same sets of the cache.
            end += bytes + LINE_BYTES;
            (end - bytes - LINE_BYTES) as Address
        };
        // Each shared register has its address, its size, and the last step that needs what it holds.
        let mut shared: SmallVec<[(Address, usize, usize); 16]> = SmallVec::new();
        for (at, (route, step)) in self.steps.iter_mut().zip(&self.compiled.steps).enumerate() {
            let Some(last_use) = route.last_use else { continue };
            let (register, bytes) = layout(route.spread, step.size);
            let free = shared.iter_mut().find(|own| own.1 == bytes && own.2 < at);
            let address = match free {
                _ if route.is_kept => take(bytes),
                Some(free) => {
                    free.2 = last_use;
                    free.0
                }
                None => {
                    shared.push((take(bytes), bytes, last_use));
                    shared[shared.len() - 1].0
                }
            };
            route.register = Rows { address, ..register };
        }
        if folds {
            // An arg-reduction's result is as wide as its index, so no result is wider than every step.
            let (spare, bytes) = layout(Spread::FULL, self.compiled.widest);
            self.spare = Rows { address: take(bytes), ..spare };
            let chunk = self.compiled.folders().map(|own| own.chunk_bytes).max().unwrap_or(0);
            self.accumulator_bytes =
                (self.tiling.accumulator_chunks() * chunk).next_multiple_of(LINE_BYTES);
            let lists = self.compiled.sinks.len() + 2 * self.compiled.inner_folds;
            self.accumulators = take(lists * self.accumulator_bytes);
        }
        self.scratch_bytes = end;
    }
}

/// Finds what each step depends on.
fn routes(compiled: &Steps, kernel: &Kernel, tiling: &Tiling) -> Vec<Route> {
    let mut routes: Vec<Route> = Vec::with_capacity(compiled.steps.len());
    let fastest = tiling.fastest_moving();
    for step in &compiled.steps {
        let inherited = step.inputs.iter().fold(0, |all, &input| all | routes[input].varying);
        let varying = match step.action {
            Action::Load { slot, .. } | Action::Index { slot, .. } => {
                let strides = &kernel.operands[usize::from(slot)].strides;
                inherited | tiling.axes_where(|axis| strides[axis] != 0) | RESIZED | SHIFTED
            }
            Action::Folded(..) => {
                let outer = kernel.shape.len() - kernel.inner;
                tiling.axes_where(|axis| axis < outer) | RESIZED | SHIFTED
            }
            _ => inherited,
        };
        routes.push(Route {
            last_use: None,
            varying,
            is_kept: varying == 0 || fastest.is_some_and(|axis| varying & 1 << axis == 0),
            spread: tiling.spread(varying),
            register: Rows::default(),
            place: None,
            sink: None,
        });
    }
    routes
}
