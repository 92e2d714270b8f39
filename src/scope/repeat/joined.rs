//! Running many turns of a small loop with one launch.
//!
//! The pieces' plans are [joined](plan::join) into one, which the executor launches as a graph of many
//! turns. Such a graph cannot stop half way. So if the loop can end early, by its condition or by bad
//! input, it runs in *stretches*:
//!
//! 1. The arrays that the body writes are saved in a [`Checkpoint`].
//! 2. The stretch's turns all run. Kernels note bad input, and carry on with harmless values.
//! 3. The host waits once, to learn whether one of those turns should have been the last.
//! 4. If so, the arrays are restored, and only the turns up to that one run again. After bad input they
//!    run piece by piece, and so end with the very error and arrays that a plain loop would have.

use std::cell::RefCell;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::{Body, first_word};
use crate::array::{View, transfer};
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::id::{AllocKind, Site};
use crate::ir::{ALIGNMENT, Address, IndexFault, Task};
use crate::plan::{self, Binding, LoopMemory, Planned};
use crate::runtime::{Allocation, Device, Executable, RunInputs};
use crate::scope::log::{Home, Log, Storage};
use crate::scope::merge::{ByAddress, Piece};
use crate::sharded::Operands;

/// How many loops a thread keeps the joined plans of.
const MOST_LOOPS: usize = 16;
/// With a condition, a stretch has about one turn for this many that have run, which bounds the share that
/// runs in vain.
const TURNS_FOR_ONE: usize = 8;
/// Without one, only bad input ends the loop early, and that is rare. A stretch then has as many turns as
/// have run, and at least this many.
const CHECKED_TURNS: usize = 256;

/// The most memory that a checkpoint may take. A loop that writes more waits in every turn instead.
const CHECKPOINT_BYTES: usize = 32 << 20;

/// All that a joined plan depends on.
#[derive(PartialEq)]
struct Key {
    plans: Vec<(ByAddress, Binding)>,
    memories: Vec<LoopMemory>,
    /// The serial number of the first device. A sharded plan's graph names the others.
    device: u64,
}

thread_local! {
    /// The latest comes last. A loop that is too large for a graph has no executable.
    static LOOPS: RefCell<Vec<(Key, Option<Executable>)>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Joined<'a> {
    /// It is taken from [`LOOPS`], and goes back there when this is dropped.
    entry: Option<(Key, Option<Executable>)>,
    devices: &'a [Device],
    /// The plan's arrays, but for the last, and those of them that it writes.
    arrays: Vec<&'a Arc<Allocation>>,
    written: Vec<&'a Arc<Allocation>>,
    parameters: Vec<&'a Scalar>,
    /// Whether it can find bad input.
    checks: bool,
    site: Site,
}

impl<'a> Joined<'a> {
    /// `None` unless the body's turns can be launch graphs. `plans` are those of its last turn's pieces.
    pub fn new(body: &'a Body, plans: Vec<Arc<Planned>>) -> Option<Self> {
        let Body { log, pieces, site, .. } = body;
        let devices: &[Device] = match &log.homes[..] {
            [Home::Single(device)] => slice::from_ref(device),
            [Home::Sharded(devices)] if devices.ranks().is_none() => devices,
            _ => return None,
        };
        // A plan that was made for measured indices serves only as long as those stay the same.
        let serves = |(piece, planned): (&Piece, &Arc<Planned>)| {
            planned.lasts
                && plan::can_join(&planned.plan)
                && (piece.planned.outputs.probes.is_empty() || planned.graph.skips_checks())
        };
        let pieces = pieces.iter().map(|scheduled| &scheduled.piece);
        if plans.len() != pieces.len() || !pieces.clone().zip(&plans).all(serves) {
            return None;
        }

        let (mut memories, mut firsts) = (Vec::new(), Vec::new());
        let (mut arrays, mut written, mut parameters) = (Vec::new(), Vec::new(), Vec::new());
        for (number, slot) in log.slots.iter().enumerate() {
            firsts.push(memories.len());
            for (device, memory) in log.array(number).allocations().enumerate() {
                let lasts = !memory.has_no_block();
                memories.push(LoopMemory { device, bytes: memory.bytes(), lasts });
                arrays.extend(lasts.then_some(memory));
                written.extend((lasts && slot.is_written).then_some(memory));
            }
        }
        let memories_of = |slot: usize| firsts[slot]..firsts[slot] + devices.len();
        let bindings = pieces.map(|piece| {
            let first = parameters.len();
            parameters.extend(log.parameters_of(piece));
            let named = piece.operands.iter().flat_map(|operand| memories_of(operand.slot));
            Binding {
                arrays: named.zip(anchors(log, piece)).collect(),
                results: piece.results.iter().copied().flat_map(memories_of).collect(),
                parameters: first..parameters.len(),
            }
        });
        let mut steps = plans.iter().flat_map(|planned| &planned.plan.steps);
        let checks = steps.any(|step| matches!(step.task, Task::Check));
        let plans = plans.into_iter().map(ByAddress).zip(bindings).collect();
        let entry =
            Some(take_or_make(Key { plans, memories, device: devices[0].serial() }, devices));
        let mut joined = Self { entry, devices, arrays, written, parameters, checks, site: *site };
        joined.executable().is_some().then_some(joined)
    }

    fn executable(&mut self) -> Option<&mut Executable> {
        self.entry.as_mut()?.1.as_mut()
    }

    /// Runs some turns, and gives how many the loop has had then, and whether its condition has ended it.
    /// If it stops short for another reason, the turns that are left are to run piece by piece.
    pub fn run(&mut self, turns: Range<usize>, goes: Option<&Allocation>) -> (usize, Result<bool>) {
        let (mut done, _call) = (turns.start, self.site.enter());
        let outcome = match self.checks || goes.is_some() {
            true => self.run_in_stretches(&mut done, turns.end, goes),
            false => self.queue(&mut done, turns.end, None).map(|()| false),
        };
        (done, outcome)
    }

    fn run_in_stretches(
        &mut self,
        done: &mut usize,
        end: usize,
        goes: Option<&Allocation>,
    ) -> Result<bool> {
        let (site, at_once) = (self.site, self.executable().map_or(1, |x| x.turns_at_once()));
        // A checkpoint is of whole arrays, so restoring one would undo what others write to their parts.
        let can_undo = self.written.iter().all(|memory| !memory.marks.is_divided())
            && self.written.iter().map(|memory| memory.bytes()).sum::<usize>() <= CHECKPOINT_BYTES;
        let checkpoint = can_undo.then(|| Checkpoint::new(self.written.iter().copied(), site));
        let Some(Ok(checkpoint)) = checkpoint else { return Ok(false) };
        let shape = [size_of::<IndexFault>()];
        let fault = View::uninit(&self.devices[0], AllocKind::Device, DType::U8, &shape, site)?;
        transfer::zero(&fault, site)?;
        let record = Some(&fault.memory);
        while *done < end {
            let turns = match goes {
                Some(_) => at_once * (*done / at_once / TURNS_FOR_ONE).max(1),
                None => CHECKED_TURNS.max(*done).next_multiple_of(at_once),
            };
            let (mut reached, last) = (*done, end.min(done.saturating_add(turns)));
            checkpoint.save(site)?;
            if self.queue(&mut reached, last, record).is_err()
                || self.checks && first_word(&fault.memory, site)? != 0
            {
                return checkpoint.restore(site).map(|()| false);
            }
            let wanted =
                goes.map_or(Ok(u64::MAX), |goes| first_word(goes, site))?.saturating_add(1);
            if wanted < last as u64 {
                checkpoint.restore(site)?;
                return self.queue(done, wanted as usize, record).map(|()| true);
            }
            *done = last;
            if wanted == last as u64 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Queues the turns up to `end`, and counts them in `done`. A plan that checks needs the `fault`.
    fn queue(
        &mut self,
        done: &mut usize,
        end: usize,
        fault: Option<&Arc<Allocation>>,
    ) -> Result<()> {
        let Self { entry: Some((_, Some(executable))), devices, arrays, parameters, site, .. } =
            self
        else {
            unreachable!("a joined loop has its executable")
        };
        while *done < end {
            // A turn can swap blocks, so the addresses are taken anew for each launch.
            let all = arrays.iter().copied().chain(fault);
            let arrays = &Vec::from_iter(all.map(|memory| (memory, memory.address())));
            let (turns, site) = (end - *done, *site);
            let inputs = RunInputs { arrays, parameters, for_download: false, team: None, site };
            // SAFETY: the plan does what the pieces' plans do, which have just run on these devices, arrays
            // and constants. Each block is as large and as aligned as it was then. Only a plan that checks
            // touches the last array.
            *done += unsafe { executable.repeat(devices, inputs, turns, |_, _| {})? };
        }
        Ok(())
    }
}

impl Drop for Joined<'_> {
    fn drop(&mut self) {
        let _ = LOOPS.try_with(|loops| loops.borrow_mut().extend(self.entry.take()));
    }
}

fn take_or_make(key: Key, devices: &[Device]) -> (Key, Option<Executable>) {
    let known = LOOPS.try_with(|loops| {
        let loops = &mut *loops.borrow_mut();
        let at = loops.iter().position(|known| known.0 == key);
        if at.is_none() && loops.len() == MOST_LOOPS {
            loops.remove(0);
        }
        at.map(|at| loops.remove(at))
    });
    known.ok().flatten().unwrap_or_else(|| {
        let plans = Vec::from_iter(key.plans.iter().map(|(x, binding)| (&*x.0.plan, binding)));
        let executable = Executable::for_loop(plan::join(&plans, &key.memories).into(), devices);
        (key, Some(executable).filter(|executable| executable.turns_at_once() > 1))
    })
}

/// For each array of a piece's plan, the bytes from the start of its allocation to its anchor.
fn anchors(log: &Log, piece: &Piece) -> Vec<isize> {
    let each = piece.operands.iter().flat_map(|operand| match log.array(operand.slot) {
        Storage::Single(_) => vec![log.offset(operand)[0]],
        Storage::Sharded(shards) => {
            let (arrays, offsets) = ([shards].into_iter().collect(), vec![log.offset(operand)]);
            let operands = Operands { arrays, offsets, devices: &shards.devices };
            let anchor = |address: Address| address - address % ALIGNMENT as Address;
            operands.parts().map(|(part, address)| part.memory.offset_of(anchor(address))).collect()
        }
    });
    each.collect()
}
