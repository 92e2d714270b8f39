//! The calls that a scope has recorded, with their arrays and constants.

use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::constants::Constants;
use super::merge::{ByAddress, Operand, RecordedCall, Sequence};
use crate::array::Shards;
use crate::element::Scalar;
use crate::id::Site;
use crate::layout::{self, Strides};
use crate::plan::Planned;
use crate::runtime::{Allocation, Device, Devices, OpenScope};

/// A group ends at this many calls or nodes, which bounds the time that merging takes.
const MOST_CALLS: usize = 256;
const MOST_NODES: usize = 1 << 13;
/// A device can stand idle while the host records. So a log is flushed at this many calls if they are
/// predicted to take under `BRIEF_MICROS` each, as recording them is then a good part of their time.
const MOST_BRIEF_CALLS: usize = 24;
const BRIEF_MICROS: f64 = 20.0;
/// A group also ends once it has this much memory that the closure has filled directly, as by uploads, or this
/// share of what the device can hold. The closure may have dropped those arrays, which the log keeps.
const MOST_BYTES: usize = 256 << 20;
const UPLOAD_SHARE: usize = 16;
/// A slice counts as written across its array only if it has one in this many of the elements. One colour
/// of a checkerboard does, and a column of a wide table does not.
const SPARSEST: usize = 16;

/// An array of either place.
#[derive(Clone)]
pub(super) enum Storage {
    Single(Arc<Allocation>),
    Sharded(Arc<Shards>),
}

pub(super) type NewArrays = SmallVec<[Storage; 1]>;

/// Where a call runs.
#[derive(Clone)]
pub(crate) enum Home {
    Single(Device),
    Sharded(Devices),
}

/// One of the arrays of a call's graph.
pub(super) struct Argument {
    pub array: Storage,
    /// Where the graph's views count from, in the units of an [`Operand`]'s shift.
    pub offset: Strides,
    pub is_written: bool,
}

/// A call whose plan has been found.
pub(super) struct Found {
    pub planned: Arc<Planned>,
    /// The position of that plan among this thread's bound ones.
    pub bound_at: usize,
    pub home: Home,
    pub arguments: SmallVec<[Argument; 4]>,
    pub parameters: SmallVec<[Scalar; 4]>,
    /// Its new arrays, which have no blocks.
    pub results: NewArrays,
    pub site: Site,
}

pub(super) struct Slot {
    /// It is `None` once no piece needs it.
    pub array: Option<Storage>,
    /// What the shifts of its operands count from.
    pub origin: Strides,
    pub is_written: bool,
    /// Whether a call on one device writes a slice that spans most of the array, as its interior does.
    pub is_written_across: bool,
    /// The first call that names it, which for a new array is the one that makes it.
    pub site: Site,
}

/// What running a call takes beyond its entry in the sequence.
pub(super) struct Entry {
    pub site: Site,
    /// A position in [`Log::homes`].
    pub home: usize,
    pub bound_at: usize,
}

/// Dropping it takes its marks away, and its arrays that have no block by then are lost.
#[derive(Default)]
pub(crate) struct Log {
    /// The number of its scope.
    scope: u64,
    /// The facts of the slots are filled in last, when it is known which are held.
    pub(super) sequence: Sequence,
    pub(super) entries: Vec<Entry>,
    pub(super) homes: Vec<Home>,
    pub(super) slots: Vec<Slot>,
    pub(super) parameters: Vec<Scalar>,
    constants: Constants,
    /// The slots, by the addresses of their arrays.
    numbers: FxHashMap<usize, usize>,
    /// Whether the next call may be merged with the last.
    may_join: bool,
    /// That of the calls since the last [`end_group`](Self::end_group): first of those that this
    /// process makes by itself, and then of the collective ones.
    sizes: [Size; 2],
    why_lost: Option<String>,
}

#[derive(Default)]
struct Size {
    calls: usize,
    nodes: usize,
    /// The predicted time of the calls' own plans.
    micros: f64,
    /// As a fraction of the most that it may have.
    memory: f64,
}

impl Size {
    fn is_full(&self) -> bool {
        self.calls >= MOST_CALLS || self.nodes >= MOST_NODES || self.memory >= 1.0
    }
}

impl Storage {
    pub fn allocations(&self) -> impl Iterator<Item = &Arc<Allocation>> + Clone {
        let (single, parts) = match self {
            Self::Single(memory) => (Some(memory), &[][..]),
            Self::Sharded(shards) => (None, &shards.parts[..]),
        };
        single.into_iter().chain(parts.iter().map(|part| &part.memory))
    }

    pub fn has_no_block(&self) -> bool {
        self.allocations().any(|memory| memory.has_no_block())
    }

    /// Whether anything else can see the elements. If not, nothing ever will.
    pub fn is_held(&self) -> bool {
        matches!(self, Self::Sharded(shards) if Arc::strong_count(shards) > 1)
            || self.allocations().any(|memory| Arc::strong_count(memory) > 1 || memory.is_foreign())
    }

    fn address(&self) -> usize {
        match self {
            Self::Single(memory) => Arc::as_ptr(memory).addr(),
            Self::Sharded(shards) => Arc::as_ptr(shards).addr(),
        }
    }
}

impl Home {
    /// The devices, if other processes have some of them.
    pub fn collective(&self) -> Option<&Devices> {
        let Self::Sharded(devices) = self else { return None };
        devices.ranks().map(|_| devices)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Single(one), Self::Single(other)) => one == other,
            (Self::Sharded(one), Self::Sharded(other)) => {
                one.has_members_of(other) && one.weights() == other.weights()
            }
            _ => false,
        }
    }
}

impl Found {
    /// Each allocation that the call uses, with whether it writes that.
    pub fn allocations(&self) -> impl Iterator<Item = (&Arc<Allocation>, bool)> {
        self.arguments
            .iter()
            .flat_map(|x| x.array.allocations().map(|memory| (memory, x.is_written)))
    }

    /// Whether it must keep its own plan.
    fn is_solitary(&self) -> bool {
        let Planned { graph, plan, outputs, .. } = &*self.planned;
        let is_empty =
            |array: &Storage| matches!(array, Storage::Sharded(x) if x.shape.contains(&0));
        // A merged graph has no root for an array with no elements.
        !outputs.probes.is_empty()
            || self.results.iter().any(is_empty)
            || graph.sharded.is_none() && plan.results.iter().any(|result| result.bytes() == 0)
    }
}

impl Log {
    pub fn new(scope: u64) -> Self {
        let mut log = Self::default();
        log.scope = scope;
        log
    }

    /// Leaves an empty log of the same scope in its place.
    pub fn take(&mut self) -> Self {
        mem::replace(self, Self::new(self.scope))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether it is time for a flush. If that is collective, every process gives the same answer.
    pub fn is_full(&self) -> bool {
        self.sizes[usize::from(self.is_collective())].is_full()
    }

    /// Whether the devices would do better to start on these calls than to wait for more.
    pub fn is_overdue(&self) -> bool {
        let Size { calls, micros, .. } = self.sizes[0];
        calls >= MOST_BRIEF_CALLS && micros < BRIEF_MICROS * calls as f64 && !self.is_collective()
    }

    pub fn is_collective(&self) -> bool {
        self.homes.iter().any(|home| home.collective().is_some())
    }

    /// Whether some memory is from the scope's own closure.
    pub fn has_made(&self, memory: &Allocation) -> bool {
        memory.marks.is_made_in(self.scope)
    }

    /// Keeps the next call from being merged with any so far.
    pub fn end_group(&mut self) {
        (self.may_join, self.sizes) = Default::default();
    }

    /// Says why arrays that have no block at the end have none, in a clause that can follow "as".
    pub fn lose_as(&mut self, reason: String) {
        self.why_lost = Some(reason);
    }

    /// Adds a call, and gives back its new arrays. One that `is_alone` is merged with no other.
    pub(super) fn push(&mut self, scope: &OpenScope, call: Found, is_alone: bool) -> NewArrays {
        let is_alone = is_alone || call.is_solitary();
        let Found { planned, bound_at, home, arguments, parameters, results, site } = call;
        let known = self.homes.iter().position(|known| known.is_same(&home));
        let home = known.unwrap_or_else(|| {
            self.homes.push(home);
            self.homes.len() - 1
        });
        let starts_group =
            is_alone || !self.may_join || self.entries.last().is_none_or(|last| last.home != home);
        self.may_join = !is_alone;
        let size = &mut self.sizes[usize::from(self.homes[home].collective().is_some())];
        size.calls += 1;
        let micros = planned.plan.steps.iter().map(|step| step.estimate.micros).sum::<f64>();
        size.micros += micros;
        size.nodes += planned.graph.nodes.len();
        let operands: SmallVec<[Operand; 4]> =
            arguments.into_iter().map(|x| self.operand(scope, x, site)).collect();
        let roots = planned.graph.roots.iter().filter(|_| planned.graph.sharded.is_none());
        for to in roots.filter_map(|root| Some(&planned.graph.inputs[root.destination?])) {
            let slot = &mut self.slots[operands[to.array].slot];
            if let Some(Storage::Single(memory)) = &slot.array {
                let (bytes, all) = (to.layout.len() * to.dtype.size(), memory.bytes());
                slot.is_written_across |= (all / SPARSEST..all).contains(&bytes)
                    && 2 * to.layout.extent().len() * to.dtype.size() > all;
            }
        }
        let first = (self.slots.len(), self.parameters.len());
        for array in results.iter().cloned() {
            self.operand(scope, Argument { array, offset: Strides::new(), is_written: true }, site);
        }
        self.parameters.extend(parameters);
        // Comparing would cost a brief call more than it could spare. Processes can differ in their constants.
        let earliest = match micros > BRIEF_MICROS && self.homes[home].collective().is_none() {
            true => self.constants.earliest(&planned.graph, &operands, &self.parameters, first.1),
            false => Vec::new(),
        };
        for (_, written) in operands.iter().enumerate().filter(|(at, _)| planned.graph.writes(*at))
        {
            self.constants.note_write(written.slot);
        }
        self.entries.push(Entry { site, home, bound_at });
        self.sequence.calls.push(RecordedCall {
            planned: ByAddress(planned),
            operands,
            parameters: first.1..self.parameters.len(),
            earliest,
            results: first.0..self.slots.len(),
            starts_group,
        });
        // A process's own calls cannot flush a collective log, so they only end their group.
        if self.sizes[0].is_full() && self.is_collective() {
            (self.may_join, self.sizes[0]) = Default::default();
        }
        results
    }

    /// Lets go of an array that nothing else has, so that its memory can be used again.
    pub fn release(&mut self, slot: usize) {
        self.slots[slot].array = None;
    }

    /// Adds an array that the closure has filled directly to the size.
    fn count_memory(&mut self, array: &Storage) {
        if let Storage::Sharded(shards) = array
            && shards.devices.ranks().is_some()
        {
            // Processes can differ in their shards and their limits, so those must not count.
            let sharers = shards.sharding.along().map_or(1, |(_, ranges)| ranges.len());
            let bytes = layout::count(&shards.shape) * shards.dtype.size() / sharers;
            return self.sizes[1].memory += bytes as f64 / MOST_BYTES as f64;
        }
        for memory in array.allocations() {
            let most = (memory.device().memory_capacity() / UPLOAD_SHARE).clamp(1, MOST_BYTES);
            self.sizes[0].memory += memory.bytes() as f64 / most as f64;
        }
    }

    /// Finds or adds the slot of an argument, and marks its memory.
    fn operand(&mut self, scope: &OpenScope, argument: Argument, site: Site) -> Operand {
        let Argument { array, offset, is_written } = argument;
        let number = *self.numbers.entry(array.address()).or_insert(self.slots.len());
        if self.slots.get(number).is_none_or(|slot| is_written && !slot.is_written) {
            array.allocations().for_each(|memory| memory.marks.add(scope, is_written));
        }
        let is_single = matches!(array, Storage::Single(_));
        if number == self.slots.len() {
            if array.allocations().all(|memory| self.has_made(memory) && !memory.has_no_block()) {
                self.count_memory(&array);
            }
            // With the origin at the first view, a loop over the rows of an array has one sequence.
            let origin = if is_single { offset.clone() } else { Strides::new() };
            let array = Some(array);
            self.slots.push(Slot { array, origin, is_written, is_written_across: false, site });
        }
        let slot = &mut self.slots[number];
        slot.is_written |= is_written;
        let first = |offset: &Strides| offset.first().copied().unwrap_or(0);
        let shift =
            if is_single { smallvec![first(&offset) - first(&slot.origin)] } else { offset };
        Operand { slot: number, shift }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let arrays = self.slots.iter().filter_map(|slot| slot.array.as_ref());
        // An array that nothing else has ends here, with its marks.
        for memory in arrays.filter(|array| array.is_held()).flat_map(Storage::allocations) {
            if memory.has_no_block() {
                let reason = self.why_lost.as_deref().unwrap_or("the call that makes it never ran");
                memory.marks.lose(reason.to_owned());
            }
            memory.marks.remove(self.scope);
        }
    }
}
