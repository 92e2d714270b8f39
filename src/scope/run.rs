//! Running a log, or describing what that would do.

use std::fmt::Write;
use std::rc::Rc;
use std::slice;
use std::sync::Arc;

use smallvec::SmallVec;

use super::cache::{self, Scheduled};
use super::log::{Home, Log, Storage};
use super::merge::{self, Operand, Parameter, Piece, SlotFacts};
use crate::array::{Shards, View};
use crate::element::Scalar;
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::id::{AllocKind, Site};
use crate::layout::Strides;
use crate::plan::{self, shard};
use crate::runtime::{Allocation, Device, Devices, Queue, Team};
use crate::sharded::{self, Operands};

impl Log {
    /// Queues the work of all the calls, or of those before the first that fails.
    pub fn run(mut self) -> Result<()> {
        let result = self.pieces().and_then(|pieces| self.run_pieces(&pieces, || {}));
        if let Err(error) = &result {
            self.lose_as(format!("its scope failed before making it: {error}"));
        }
        result
    }

    /// The pieces that the calls run as. No more calls can be added.
    pub(super) fn pieces(&mut self) -> Result<Rc<[Scheduled]>> {
        self.note_facts();
        self.agree_with_ranks()?;
        if self.entries.len() <= 1 {
            return Ok(cache::apart(self, 0..self.entries.len()).into());
        }
        Ok(cache::pieces(self, || self.loaded(self.merge())))
    }

    /// Compiles the kernels of all the pieces side by side, which each piece would do only for its own.
    fn loaded(&self, pieces: Vec<Piece>) -> Vec<Piece> {
        for (number, home) in self.homes.iter().enumerate().filter(|_| pieces.len() > 1) {
            let own = pieces.iter().filter(|piece| self.entries[piece.calls[0]].home == number);
            let steps = own.flat_map(|piece| &piece.planned.plan.steps);
            let devices = match home {
                Home::Single(device) => slice::from_ref(device),
                Home::Sharded(devices) => &devices[..],
            };
            for (at, device) in devices.iter().enumerate() {
                device.load_ahead(steps.clone().filter(|step| step.device == at), "fuse");
            }
        }
        pieces
    }

    /// Runs the pieces, and calls `ran` after each one that has run as a whole.
    pub(super) fn run_pieces(&mut self, pieces: &[Scheduled], mut ran: impl FnMut()) -> Result<()> {
        for (number, scheduled) in pieces.iter().enumerate() {
            if let Err(error) = self.run_piece(scheduled) {
                return self.recover(&pieces[number..], error);
            }
            ran();
        }
        Ok(())
    }

    /// Runs the calls of some pieces one by one, after the first of those has failed.
    #[cold]
    fn recover(&mut self, left: &[Scheduled], error: Error) -> Result<()> {
        let failed = &left[0].piece.calls;
        // After any other error the piece has written nothing. The other processes cannot tell the two
        // apart, so this one has to go on as they do.
        if matches!(error, Error::Driver { .. }) && !self.is_collective() {
            return Err(error);
        }
        let mut calls = Vec::from_iter(left.iter().flat_map(|x| x.piece.calls.iter().copied()));
        calls.sort_unstable();
        for (scheduled, &at) in cache::apart(self, calls.iter().copied()).iter().zip(&calls) {
            let result =
                if *failed == [at] { Err(error.clone()) } else { self.run_piece(scheduled) };
            result.map_err(|error| self.blame(at, error))?;
        }
        Ok(())
    }

    fn blame(&self, call: usize, error: Error) -> Error {
        error.put_off_at(self.entries[call].site.at)
    }

    /// The plans of the pieces, as text.
    pub fn explain(&mut self) -> Result<String> {
        self.note_facts();
        let mut text = String::new();
        for Piece { planned, calls, .. } in self.merge() {
            let entry = &self.entries[calls[0]];
            let more = match calls.len() - 1 {
                0 => String::new(),
                1 => ", merged with 1 later call".to_owned(),
                more => format!(", merged with {more} later calls"),
            };
            let plan = match &self.homes[entry.home] {
                Home::Single(device) => plan::describe(&planned, device),
                Home::Sharded(devices) => {
                    let planned = sharded::for_any_indices(&planned, devices, entry.site)?;
                    shard::explain(&planned.plan, &planned.outputs.stages, devices)
                }
            };
            let _ = write!(text, "{}{more}: {plan}", entry.site);
        }
        Ok(if text.is_empty() { "No call has any effect.\n".to_owned() } else { text })
    }

    fn merge(&self) -> Vec<Piece> {
        merge::merge(&self.sequence, &|call, graph: &Graph| {
            let entry = &self.entries[call];
            match &self.homes[entry.home] {
                Home::Single(_) => plan::planned_for(graph, entry.site),
                Home::Sharded(devices) => sharded::planned_for(graph, devices, entry.site),
            }
        })
    }

    /// Fills in the facts of the slots.
    fn note_facts(&mut self) {
        if self.homes.iter().any(|home| matches!(home, Home::Sharded(_))) {
            self.move_origins();
        }
        let facts = self.slots.iter().filter_map(|slot| {
            let array = slot.array.as_ref()?;
            let sharded = match array {
                Storage::Single(_) => None,
                Storage::Sharded(shards) => Some(Box::new(sharded::facts(shards, &slot.origin))),
            };
            // Only such an array tells where its origin lies, so that a loop which writes `trace[t]`
            // has one sequence for all `t`.
            let memory = array.allocations().next().filter(|memory| {
                slot.is_written_across
                    && memory.is_swappable_for(memory.bytes())
                    && !memory.marks.is_divided()
            });
            let origin = slot.origin.first().copied().unwrap_or(0);
            let bytes = memory.map(|memory| -origin..memory.bytes() as isize - origin);
            Some(SlotFacts { is_held: array.is_held(), bytes, sharded })
        });
        self.sequence.slots = facts.collect();
    }

    /// Moves the origin of a sharded array to the shift that all its operands have, if they have one. A
    /// loop that writes `trace[t]` then has the same sequence for many `t`.
    fn move_origins(&mut self) {
        let mut common = vec![None::<Option<Strides>>; self.slots.len()];
        for call in &self.sequence.calls {
            call.results.clone().for_each(|slot| common[slot] = Some(None));
            for Operand { slot, shift } in &call.operands {
                common[*slot].get_or_insert_with(|| Some(shift.clone())).take_if(|x| x != shift);
            }
        }
        for operand in self.sequence.calls.iter_mut().flat_map(|call| &mut call.operands) {
            let slot = &mut self.slots[operand.slot];
            if matches!(
                (&slot.array, &common[operand.slot]),
                (Some(Storage::Sharded(_)), Some(Some(_)))
            ) {
                slot.origin = std::mem::take(&mut operand.shift);
            }
        }
    }

    /// Checks that all processes have recorded the same sharded calls, and has them merge those alike. An
    /// array that any of them holds counts as held, and a group that starts in any starts in all.
    fn agree_with_ranks(&mut self) -> Result<()> {
        for (home, devices) in self.homes.iter().enumerate() {
            let Some((devices, ranks)) =
                devices.collective().and_then(|x| x.ranks().map(|r| (x, r)))
            else {
                continue;
            };
            let calls =
                Vec::from_iter((0..self.entries.len()).filter(|&x| self.entries[x].home == home));
            let merge::Sequence { calls: recorded, slots: facts } = &mut self.sequence;
            let slots = Vec::from_iter(calls.iter().flat_map(|&at| recorded[at].slots()));
            // One call needs no vote, if every process runs it whatever becomes of its arrays.
            if calls.len() == 1 {
                slots.iter().for_each(|&slot| facts[slot].is_held = true);
                continue;
            }
            let held = slots.iter().map(|&slot| facts[slot].is_held);
            let flags = held.chain(calls.iter().map(|&at| recorded[at].starts_group));
            let mut flags = Vec::from_iter(flags.map(u64::from));
            let site = Site { op: "fuse", ..self.entries[calls[0]].site };
            let request = format!("{} calls that name {} arrays", calls.len(), slots.len());
            Team::run(devices, site, &request, |team| {
                team.agree("scope", 0).map(|_| ranks.maximum(&mut flags))
            })?;
            let (held, starts) = flags.split_at(slots.len());
            slots.iter().zip(held).for_each(|(&slot, &flag)| facts[slot].is_held = flag > 0);
            calls.iter().zip(starts).for_each(|(&at, &flag)| recorded[at].starts_group = flag > 0);
        }
        Ok(())
    }

    /// Queues a piece's work. Only if that succeeds do the arrays that it makes get their blocks.
    fn run_piece(&mut self, scheduled: &Scheduled) -> Result<()> {
        let Scheduled { piece, releases, .. } = scheduled;
        let entry = &self.entries[piece.calls[piece.calls.len() - 1]];
        let parameters = Vec::from_iter(self.parameters_of(piece));
        let made = match &self.homes[entry.home] {
            Home::Single(device) => {
                self.on_one_device(scheduled, device, &parameters, entry.site)?
            }
            Home::Sharded(devices) => self.sharded(scheduled, devices, &parameters, entry.site)?,
        };
        let slots = piece.operands.iter().map(|operand| operand.slot);
        let slots = slots.filter(|&slot| self.array(slot).has_no_block());
        let slots: SmallVec<[usize; 4]> = slots.chain(piece.results.iter().copied()).collect();
        let unfilled = slots.iter().flat_map(|&slot| {
            self.array(slot).allocations().zip(std::iter::repeat(self.slots[slot].site))
        });
        unfilled.zip(made).for_each(|((memory, site), new)| memory.fill(new, site));
        releases.iter().for_each(|&slot| self.release(slot));
        Ok(())
    }

    pub(super) fn parameters_of<'a>(
        &'a self,
        piece: &'a Piece,
    ) -> impl Iterator<Item = &'a Scalar> {
        piece.parameters.iter().map(|parameter| match parameter {
            Parameter::Recorded(number) => &self.parameters[*number],
            Parameter::Constant(value) => value,
        })
    }

    pub(super) fn array(&self, slot: usize) -> &Storage {
        self.slots[slot].array.as_ref().expect("a slot outlives its uses")
    }

    /// Where the views of an operand count from, in its array.
    pub(super) fn offset(&self, operand: &Operand) -> Strides {
        let mut offset = self.slots[operand.slot].origin.clone();
        offset.resize(offset.len().max(operand.shift.len()), 0);
        offset.iter_mut().zip(&operand.shift).for_each(|(own, by)| *own += by);
        offset
    }

    /// Runs a piece, and gives the new memory: that of each operand with no block, and then the results.
    fn on_one_device(
        &self,
        Scheduled { piece, bound_at, .. }: &Scheduled,
        device: &Device,
        parameters: &[&Scalar],
        site: Site,
    ) -> Result<Vec<Arc<Allocation>>> {
        let own = piece.operands.iter().flat_map(|x| self.array(x.slot).allocations());
        let unfilled = own.clone().filter(|memory| memory.has_no_block());
        let mut made = unfilled.map(|memory| blank(memory, site)).collect::<Result<Vec<_>>>()?;
        let mut blanks = made.iter();
        let arrays = own.zip(&piece.operands).map(|(memory, operand)| {
            let memory =
                if memory.has_no_block() { blanks.next().unwrap_or(memory) } else { memory };
            (memory, memory.address().wrapping_add_signed(self.offset(operand)[0] as i64))
        });
        let arrays: SmallVec<[_; 16]> = arrays.collect();
        // SAFETY: each call's plan was found for its own arrays, device and constants, which the log has
        // kept. A merged graph names only parts of them that the calls do. An array's block can have
        // changed since, but only for one that is as large and as aligned.
        let results = unsafe {
            plan::run_planned(&piece.planned, bound_at, device, (&arrays, parameters), site)?
        };
        drop(arrays);
        made.extend(results.into_iter().map(|view| view.memory));
        Ok(made)
    }

    /// The same for a sharded piece.
    fn sharded(
        &self,
        Scheduled { piece, bound_at, .. }: &Scheduled,
        devices: &Devices,
        parameters: &[&Scalar],
        site: Site,
    ) -> Result<Vec<Arc<Allocation>>> {
        let own = piece.operands.iter().map(|operand| match self.array(operand.slot) {
            Storage::Sharded(shards) => shards,
            Storage::Single(_) => unreachable!("the piece is sharded"),
        });
        let offsets = piece.operands.iter().map(|operand| self.offset(operand)).collect();
        let mut operands = Operands { arrays: own.collect(), offsets, devices };
        let summary = operands.summary(&piece.planned.graph);
        // Memory is got inside the collective call, so that a lack of it stops every process.
        Team::run(devices, site, &summary, |team| {
            let is_unfilled = |array: &Arc<Shards>| array.parts[0].memory.has_no_block();
            let blanks = operands.arrays.iter().filter(|array| is_unfilled(array)).map(|array| {
                let part = |x: &View| Ok(View { memory: blank(&x.memory, site)?, ..x.clone() });
                let parts = array.parts.iter().map(part).collect::<Result<_>>()?;
                Ok(team.array(&array.shape, &array.sharding, parts))
            });
            let mut made = blanks.collect::<Result<Vec<_>>>()?;
            let mut blanks = made.iter();
            let filled =
                |&array| if is_unfilled(array) { blanks.next().unwrap_or(array) } else { array };
            let arrays = operands.arrays.iter().map(filled).collect();
            let operands =
                Operands { arrays, offsets: std::mem::take(&mut operands.offsets), devices };
            // SAFETY: as on one device. A merged graph has the facts of these shards at these offsets.
            let results =
                unsafe { operands.run_planned(&piece.planned, bound_at, parameters, team)? };
            drop(operands);
            made.extend(results);
            let parts = made.into_iter().filter_map(Arc::into_inner).flat_map(|array| array.parts);
            Ok(parts.map(|part| part.memory).collect())
        })
    }
}

/// Memory with any contents, for an allocation that has no block.
fn blank(like: &Allocation, site: Site) -> Result<Arc<Allocation>> {
    like.device().allocate(AllocKind::Device, like.bytes(), Queue::Compute, site)
}
