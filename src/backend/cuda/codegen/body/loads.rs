//! Loads, each shared by all the spots and operands that have an element in it.
//!
//! A load is made only if some spot that needs it lies in the kernel's shape, so it never leaves its
//! array by more than the rest of an aligned pack. A stencil's thread keeps in its *window* the loads
//! that later steps of its walk will need.

use std::collections::BTreeMap;
use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::super::values::type_name;
use super::super::variant::{Frame, Stride, Width};
use super::{Body, Spot, spots};
use crate::ir::{Op, Slot, Value};

/// The most bytes that a thread loads ahead of their use, and keeps of what a walk does not change.
const EARLY_BYTES: usize = 320;
const STEADY_BYTES: usize = 192;

/// One load: of a leader, at a distance from a patch's corner. Along the lane axis the distance is
/// in packs if it is packed, else in elements if its stride there is fixed.
type Word = (Slot, Spot);

struct Wanted {
    /// A value that it is for.
    value: Value,
    /// The spots that need it, with 0 on the lane axis, each with its first and last lane that does.
    by: BTreeMap<Spot, (isize, isize)>,
    /// Whether it is needed by this step of a walk, and not just by a later one.
    now: bool,
}

#[derive(Default)]
pub(super) struct Loads {
    wanted: BTreeMap<Word, Wanted>,
    /// The field of the state that holds each word of the window, and whether the walk moves it.
    window: BTreeMap<Word, (usize, bool)>,
    names: FxHashMap<(usize, Word), String>,
}

impl Body<'_> {
    /// The word with a load's element at a spot, and the element's number in it.
    fn word(&self, value: Value, slot: Slot, spot: &Spot) -> (Word, isize) {
        let (reach, lane_axis) = (self.variant.reach(slot), self.variant.lane_axis);
        let mut at: Spot =
            self.projected(value, spot).iter().zip(&reach.shift).map(|(at, by)| at + by).collect();
        if let Some(step) = self.lane_step(slot) {
            at[lane_axis] = step * at[lane_axis] + reach.rest;
        }
        let mut number = 0;
        if let Width::Packed { phase, .. } = reach.width {
            let (place, lanes) = (at[lane_axis] + phase as isize, self.variant.lanes() as isize);
            (at[lane_axis], number) = (place.div_euclid(lanes), place.rem_euclid(lanes));
        }
        ((reach.leader, at), number)
    }

    /// The distance from one lane's element to the next one's, if it is the same for all.
    fn lane_step(&self, slot: Slot) -> Option<isize> {
        let Stride::Fixed(step) = self.variant.strides(slot)[self.variant.lane_axis] else {
            return None;
        };
        let is_packed = matches!(self.variant.reach(slot).width, Width::Packed { .. });
        let wanders = self
            .wandering(slot)
            .iter()
            .any(|&by| self.depends[usize::from(by)].has(self.variant.lane_axis));
        (step != 0 && (is_packed || !wanders)).then_some(step)
    }

    fn lanes_of(&self, slot: Slot) -> usize {
        if let Width::Packed { .. } = self.variant.reach(slot).width {
            self.variant.lanes()
        } else {
            1
        }
    }

    fn bytes_of(&self, word: &Word) -> usize {
        self.lanes_of(word.0) * self.program.dtype(self.loads.wanted[word].value).size()
    }

    /// Finds the words that some values need, and which of them are in the window.
    pub(super) fn plan_loads(&mut self, values: &[Value]) {
        let (variant, mut extent) = (self.variant, self.variant.patch.clone());
        let march = if let Frame::Stencil { march, carries: true, .. } = variant.frame {
            Some(march)
        } else {
            None
        };
        if let Some(march) = march {
            let shifts = || variant.reaches.iter().map(|reach| reach.shift[march]);
            extent[march] += (shifts().max().unwrap_or(0) - shifts().min().unwrap_or(0)) as usize;
        }
        let spots = spots(&extent);
        for &value in values {
            let Op::Load(slot) = self.program.op(value) else { continue };
            for spot in spots.iter().filter(|_| variant.reach(slot).width != Width::Staged) {
                let (word, mut row) = (self.word(value, slot, spot).0, spot.clone());
                let wanted = self.loads.wanted.entry(word).or_insert(Wanted {
                    value,
                    by: BTreeMap::new(),
                    now: false,
                });
                wanted.now |= march.is_none_or(|march| spot[march] < variant.patch[march] as isize);
                let lane = std::mem::take(&mut row[variant.lane_axis]);
                let lanes = wanted.by.entry(row).or_insert((lane, lane));
                *lanes = (lanes.0.min(lane), lanes.1.max(lane));
            }
        }
        march.inspect(|&march| self.plan_window(march));
    }

    /// Keeps the words from the first to the last that a step needs along each line. All but those
    /// that the step before had no use for are in the window.
    fn plan_window(&mut self, march: usize) {
        let line = |(slot, at): &Word| {
            (
                *slot,
                at.iter()
                    .enumerate()
                    .map(|(axis, &at)| if axis == march { 0 } else { at })
                    .collect::<Spot>(),
            )
        };
        let mut lasts = BTreeMap::<Word, isize>::new();
        for word in self.loads.wanted.iter().filter(|(_, wanted)| wanted.now).map(|(word, _)| word)
        {
            lasts.insert(line(word), word.1[march]);
        }
        self.loads
            .wanted
            .retain(|word, _| lasts.get(&line(word)).is_some_and(|&last| word.1[march] <= last));
        let (rows, mut steady_bytes, mut window) =
            (self.variant.patch[march] as isize, 0, BTreeMap::new());
        for (word, wanted) in
            self.loads.wanted.iter().filter(|(word, _)| self.wandering(word.0).is_empty())
        {
            let moves = self.depends[usize::from(wanted.value)].has(march);
            steady_bytes += if moves { 0 } else { self.bytes_of(word) };
            let is_kept = if moves {
                word.1[march] + rows <= lasts[&line(word)]
            } else {
                steady_bytes <= STEADY_BYTES
            };
            if is_kept {
                window.insert(word.clone(), (window.len(), moves));
            }
        }
        self.loads.window = window;
    }

    /// Loads the window for the first step of a walk, and gives its fields.
    pub(super) fn fill_window(&mut self, roots: &[Value]) -> String {
        self.plan_loads(&self.needed(roots));
        let mut fields = String::new();
        for (word, (number, _)) in std::mem::take(&mut self.loads.window) {
            let (name, kind) = (
                self.fetch(0, &word),
                type_name(self.program.dtype(self.loads.wanted[&word].value)),
            );
            self.line(format!("state.window{number} = {name};"));
            let _ = write!(fields, " Pack<{kind}, {}> window{number};", self.lanes_of(word.0));
        }
        fields
    }

    /// Leaves the window as the next step needs it.
    pub(super) fn move_window(&mut self) {
        let Frame::Stencil { march, .. } = self.variant.frame else { return };
        // Each line is in rising order, so a field is read before it is replaced.
        for (mut word, (number, _)) in
            self.loads.window.clone().into_iter().filter(|(_, (_, moves))| *moves)
        {
            word.1[march] += self.variant.patch[march] as isize;
            let name = self.fetch(0, &word);
            self.line(format!("state.window{number} = {name};"));
        }
    }

    /// Makes the loads whose addresses need no value, as far as there are registers for them.
    pub(super) fn load_early(&mut self) {
        let is_early = |word: &&Word| {
            self.wandering(word.0).is_empty() && !self.loads.window.contains_key(*word)
        };
        let (words, mut bytes): (Vec<Word>, usize) =
            (self.loads.wanted.keys().filter(is_early).cloned().collect(), 0);
        for (u, word) in (0..self.unroll).flat_map(|u| words.iter().map(move |word| (u, word))) {
            bytes += self.bytes_of(word);
            // What only the window needs has no first use to wait for, and must come before any store.
            if bytes <= EARLY_BYTES || !self.loads.wanted[word].now {
                self.fetch(u, word);
            }
        }
    }

    /// The expression for a load's value at a spot.
    pub(super) fn load(&mut self, u: usize, value: Value, slot: Slot, spot: &Spot) -> String {
        let (word, number) = self.word(value, slot, spot);
        format!("{}.lane[{number}]", self.fetch(u, &word))
    }

    /// The variable that has a word.
    fn fetch(&mut self, u: usize, word: &Word) -> String {
        if let Some((number, _)) = self.loads.window.get(word) {
            return format!("state.window{number}");
        }
        if let Some(name) = self.loads.names.get(&(u, word.clone())) {
            return name.clone();
        }
        let (slot, mut by) = word.clone();
        let (lane_axis, lanes) = (self.variant.lane_axis, self.lanes_of(slot));
        let (dtype, wanted) =
            (self.program.dtype(self.loads.wanted[word].value), self.condition(u, word));
        let (kind, borders) = (type_name(dtype), self.variant.borders(self.program, slot));
        let border = borders.into_iter().flatten().find(|border| border.axis == lane_axis);
        let text = match (self.variant.reach(slot).width, border) {
            (Width::Packed { phase, even }, Some(border)) => {
                let first = self.unbounded(
                    u,
                    border,
                    std::mem::take(&mut by[lane_axis]) * lanes as isize - phase as isize,
                );
                let (row, len) =
                    (self.place(u, slot, &by, Some(lane_axis)), self.value(u, border.len, &by));
                let row = self.pointer(slot, dtype, &row);
                format!(
                    "get_near_edge<{kind}, {lanes}, {:?}, {even}>({wanted}, {row}, {first}, {len})",
                    border.edge
                )
            }
            (width, _) => {
                // A distance that is known here is added last, so that it becomes part of the instruction.
                let skipped = match width {
                    Width::Packed { phase, .. } => {
                        std::mem::take(&mut by[lane_axis]) * lanes as isize - phase as isize
                    }
                    _ => self.lane_step(slot).map_or(0, |_| std::mem::take(&mut by[lane_axis])),
                };
                format!(
                    "get<{kind}, {lanes}>({wanted}, {} + {skipped})",
                    self.address(u, slot, dtype, &by)
                )
            }
        };
        let name = self.declare("const auto", &text);
        self.loads.names.insert((u, word.clone()), name.clone());
        name
    }

    /// The condition that some spot in the kernel's shape needs a word.
    fn condition(&self, u: usize, word: &Word) -> String {
        let by = &self.loads.wanted[word].by;
        // Along every axis but the lanes', a spot is inside if any that lies further on is.
        let is_implied = |row: &Spot, &(first, last): &(isize, isize)| {
            by.iter().any(|(other, lanes)| {
                other != row
                    && other.iter().zip(row).all(|(other, own)| other <= own)
                    && lanes.0 <= first
                    && last <= lanes.1
            })
        };
        let tests = by.iter().filter(|(row, lanes)| !is_implied(row, lanes)).map(
            |(row, &(first, last))| {
                let mut spot = row.clone();
                spot[self.variant.lane_axis] = first;
                self.has(u, &spot, (last - first + 1) as usize)
            },
        );
        let inside = tests.collect::<Vec<_>>().join(" | ");
        // A patch that is not live repeats another's, whose indices may have been overwritten since.
        if self.wandering(word.0).is_empty() { inside } else { format!("live[{u}] && ({inside})") }
    }
}
