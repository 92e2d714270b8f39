//! Loads, each shared by all the indices and operands that have an element in it.
//!
//! A load is made only if some index that needs it lies in the kernel's shape, so it never leaves its
//! array by more than the rest of an aligned pack.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::super::values::type_name;
use super::super::variant::{KernelKind, Stride, Width};
use super::emitter::{Delta, Emitter, LoadKey, LoadUse, deltas};
use crate::ir::{Op, Slot, Value};

/// The most bytes that a thread loads before it needs the first of them.
const EARLY_BYTES: usize = 320;
/// The most bytes that a window holds of operands that do not change along the march.
const STEADY_BYTES: usize = 192;

impl Emitter<'_> {
    /// The load that has a value's element at an index, and the element's position in that load.
    fn load_key(&self, value: Value, slot: Slot, at: &Delta) -> (LoadKey, isize) {
        let (operand, lane_axis) = (self.variant.operand(slot), self.variant.lane_axis);
        let (_, _, first) = self.key(0, value, at);
        let mut at: Delta = first.iter().zip(&operand.shift).map(|(at, by)| at + by).collect();
        if let Some(step) = self.lane_step(slot) {
            at[lane_axis] = step * at[lane_axis] + operand.rest;
        }
        let mut number = 0;
        if let Width::Packed { phase, .. } = operand.width {
            let (offset, lanes) = (at[lane_axis] + phase as isize, self.variant.lanes() as isize);
            (at[lane_axis], number) = (offset.div_euclid(lanes), offset.rem_euclid(lanes));
        }
        ((operand.leader, at), number)
    }

    /// The distance from one lane's element to the next one's, if the source knows it.
    fn lane_step(&self, slot: Slot) -> Option<isize> {
        let (variant, lane_axis) = (self.variant, self.variant.lane_axis);
        let Stride::Fixed(step) = variant.strides(slot)[lane_axis] else { return None };
        let is_packed = matches!(variant.operand(slot).width, Width::Packed { .. });
        let moves = variant.indirect_moves(self.program, slot);
        let is_regular = is_packed || !moves.iter().any(|&by| self.analysis.varies(by, lane_axis));
        (step != 0 && is_regular).then_some(step)
    }

    fn is_direct(&self, key: &LoadKey) -> bool {
        self.variant.operand(key.0).borders.iter().all(Option::is_some)
    }

    fn load_bytes(&self, key: &LoadKey) -> usize {
        self.variant.pack_len(key.0) * self.program.dtype(self.loads.uses[key].value).size()
    }

    /// Finds the loads that some values need, and which of them are in a stencil's window.
    pub fn plan_loads(&mut self, values: &[Value]) {
        let (variant, mut extent) = (self.variant, self.variant.patch.clone());
        let march = match variant.kind {
            KernelKind::Stencil { march, has_window: true, .. } => Some(march),
            _ => None,
        };
        if let Some(march) = march {
            extent[march] += variant.stencil_span(march);
        }
        let deltas = deltas(&extent);
        for &value in values {
            let Op::Load(slot) = self.program.op(value) else { continue };
            for at in deltas.iter().filter(|_| variant.operand(slot).width != Width::Staged) {
                let (key, mut row) = (self.load_key(value, slot, at).0, at.clone());
                let unused = LoadUse { value, rows: BTreeMap::new(), is_needed_now: false };
                let used = self.loads.uses.entry(key).or_insert(unused);
                used.is_needed_now |=
                    march.is_none_or(|march| at[march] < variant.patch[march] as isize);
                let lane = std::mem::take(&mut row[variant.lane_axis]);
                let lanes = used.rows.entry(row).or_insert((lane, lane));
                *lanes = (lanes.0.min(lane), lanes.1.max(lane));
            }
        }
        march.inspect(|&march| self.plan_window(march));
    }

    /// Decides which loads a step of the march inherits from the step before it.
    ///
    /// Loads that differ only along the march form a *track*. If a step takes one row, and needs rows
    /// -1, 0 and 1 of a track, then rows -1 and 0 are in the window, and only row 1 is loaded afresh.
    fn plan_window(&mut self, march: usize) {
        let track = |key: &LoadKey| {
            let mut track = key.clone();
            track.1[march] = 0;
            track
        };
        let mut last_rows = BTreeMap::<LoadKey, isize>::new();
        for (key, _) in self.loads.uses.iter().filter(|(_, used)| used.is_needed_now) {
            last_rows.insert(track(key), key.1[march]);
        }
        self.loads
            .uses
            .retain(|key, _| last_rows.get(&track(key)).is_some_and(|&last| key.1[march] <= last));
        let (rows, mut steady_bytes, mut window) =
            (self.variant.patch[march] as isize, 0, BTreeMap::new());
        for (key, used) in self.loads.uses.iter().filter(|(key, _)| self.is_direct(key)) {
            let moves = self.analysis.varies(used.value, march);
            steady_bytes += if moves { 0 } else { self.load_bytes(key) };
            let is_kept = match moves {
                true => key.1[march] + rows <= last_rows[&track(key)],
                false => steady_bytes <= STEADY_BYTES,
            };
            if is_kept {
                window.insert(key.clone(), (window.len(), moves));
            }
        }
        self.loads.window = window;
    }

    /// Loads the window for the first step of a march, and gives the fields of `State` that hold it.
    pub fn fill_window(&mut self, roots: &[Value]) -> String {
        self.plan_loads(&self.needed(roots));
        let mut fields = String::new();
        for (key, (number, _)) in std::mem::take(&mut self.loads.window) {
            let name = self.fetch(0, &key);
            self.line(format!("state.window{number} = {name};"));
            let kind = type_name(self.program.dtype(self.loads.uses[&key].value));
            let _ =
                write!(fields, " Pack<{kind}, {}> window{number};", self.variant.pack_len(key.0));
        }
        fields
    }

    /// Leaves the window as the next step of the march needs it.
    pub fn advance_window(&mut self) {
        let KernelKind::Stencil { march, .. } = self.variant.kind else { return };
        // Each track is in rising order, so a field is read before it is replaced.
        for (mut key, (number, moves)) in self.loads.window.clone() {
            if moves {
                key.1[march] += self.variant.patch[march] as isize;
                let name = self.fetch(0, &key);
                self.line(format!("state.window{number} = {name};"));
            }
        }
    }

    /// Writes the first wave: the loads whose addresses need no other value, as far as there are
    /// registers for them.
    pub fn load_early(&mut self) {
        let is_early =
            |key: &&LoadKey| self.is_direct(key) && !self.loads.window.contains_key(*key);
        let keys: Vec<LoadKey> = self.loads.uses.keys().filter(is_early).cloned().collect();
        let mut bytes = 0;
        for (u, key) in self.patches.clone().flat_map(|u| keys.iter().map(move |key| (u, key))) {
            let LoadUse { value, is_needed_now, .. } = self.loads.uses[key];
            let owner = self.key(u, value, &key.1).0;
            if self.loads.names.contains_key(&(owner, key.clone())) {
                continue;
            }
            bytes += self.load_bytes(key);
            // What only the window needs has no first use to wait for, and must come before any store.
            if bytes <= EARLY_BYTES || !is_needed_now {
                self.fetch(owner, key);
            }
        }
    }

    /// The expression for a loaded value at an index of a patch.
    pub fn load(&mut self, u: usize, value: Value, slot: Slot, at: &Delta) -> String {
        let (key, number) = self.load_key(value, slot, at);
        format!("{}.lane[{number}]", self.fetch(u, &key))
    }

    /// The variable that has the result of a load. If there is none yet, this writes the load.
    fn fetch(&mut self, u: usize, key: &LoadKey) -> String {
        if let Some((number, _)) = self.loads.window.get(key) {
            return format!("state.window{number}");
        }
        if let Some(name) = self.loads.names.get(&(u, key.clone())) {
            return name.clone();
        }
        let (slot, mut by) = key.clone();
        let (operand, lane_axis) = (self.variant.operand(slot), self.variant.lane_axis);
        let dtype = self.program.dtype(self.loads.uses[key].value);
        let (kind, lanes, wanted) =
            (type_name(dtype), self.variant.pack_len(slot), self.is_wanted(u, key));
        // A distance that is known here is added last, so that it becomes part of the instruction.
        let skipped = match operand.width {
            Width::Packed { phase, .. } => {
                std::mem::take(&mut by[lane_axis]) * lanes as isize - phase as isize
            }
            _ => self.lane_step(slot).map_or(0, |_| std::mem::take(&mut by[lane_axis])),
        };
        let border = operand.borders.iter().flatten().find(|along| along.axis == lane_axis);
        let text = if let (Width::Packed { even, .. }, Some(&along)) = (operand.width, border) {
            let first = self.unbounded(u, along, skipped);
            let row = self.offset(u, slot, &by, Some(lane_axis));
            let (row, len) = (self.pointer(slot, dtype, row), self.value(u, along.border.len, &by));
            let edge = along.border.edge;
            format!(
                "get_near_edge<{kind}, {lanes}, {edge:?}, {even}>({wanted}, {row}, {first}, {len})"
            )
        } else {
            format!(
                "get<{kind}, {lanes}>({wanted}, {} + {skipped})",
                self.address(u, slot, dtype, &by)
            )
        };
        let name = self.declare(&format!("Pack<{kind}, {lanes}>"), &text);
        self.loads.names.insert((u, key.clone()), name.clone());
        name
    }

    /// The condition that a load is needed by some index that lies in the kernel's shape.
    fn is_wanted(&self, u: usize, key: &LoadKey) -> String {
        if self.is_stage() {
            return self.live(u);
        }
        let rows = &self.loads.uses[key].rows;
        // If a row lies in the shape, so do all rows before it, and testing those is enough.
        let is_implied = |row: &Delta, &(first, last): &(isize, isize)| {
            rows.iter().any(|(other, lanes)| {
                other != row
                    && other.iter().zip(row).all(|(other, own)| other <= own)
                    && lanes.0 <= first
                    && last <= lanes.1
            })
        };
        let test = |(row, &(first, last)): (&Delta, &(isize, isize))| {
            let mut at = row.clone();
            at[self.variant.lane_axis] = first;
            self.is_inside(u, &at, (last - first + 1) as usize)
        };
        let tests = rows.iter().filter(|(row, lanes)| !is_implied(row, lanes)).map(test);
        let inside = tests.collect::<Vec<_>>().join(" | ");
        // A patch that is not live repeats a live one, so its direct loads are harmless. But the
        // indices of a gather may have been overwritten by that live patch.
        if self.is_direct(key) { inside } else { format!("{} && ({inside})", self.live(u)) }
    }
}
