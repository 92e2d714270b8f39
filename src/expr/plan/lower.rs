//! Writing one kernel from fused nodes.
//!
//! Views are never computed. Each node is lowered under a map from the kernel's indices to its
//! own, and the maps pile up until they reach an array, where they become its strides.

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::schedule::{Entries, Id};
use super::small_map::SmallMap;
use crate::array::View;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::expr::graph::{Kind, Map};
use crate::id::Site;
use crate::ir::{
    Address, Binary, Kernel, MAX_OPERANDS, MAX_SCALARS, MAX_VALUES, Op, Operand, Output, Slot,
    Unary, Value,
};
use crate::layout::{self, Dims, IndexMap, Strides};
use crate::runtime::{Access, Allocation, Device, Prepared};

/// Operands times axes stay under this, so that a kernel's parameters fit in 4,096 bytes.
const MAX_OPERAND_WORDS: usize = 340;

/// A kernel that has views at all seldom has more maps than this.
const USUAL_MAPS: usize = 32;

/// Why a kernel could not be written as it stands.
pub(super) enum Stall {
    /// It is past a limit, and storing this node would make it smaller.
    Full(Option<Id>),
    /// It reads several parts of this concatenation. If that happens along just one of its axes,
    /// these are the axis and the positions where the part changes.
    Straddles(Id, Option<(usize, Dims)>),
    /// It reads a node that cannot be fused and has not been computed.
    Missing(Id),
}

/// A kernel, with the memory that it uses.
pub(super) struct Launch {
    pub kernel: Kernel,
    /// One for each operand.
    roles: SmallVec<[Role; 4]>,
    /// The scalars that are the graph's own constants, by slot. The addresses only identify them.
    pub constants: SmallVec<[(Slot, *const Scalar); 2]>,
    /// Where `Op::Checked` reports to.
    pub fault: Option<Arc<Allocation>>,
}

enum Role {
    Index(Value),
    Load(Arc<Allocation>, DType, Value),
    Fetch(Arc<Allocation>),
    Write(Arc<Allocation>),
}

impl Launch {
    /// Each operand that is in memory: its slot, its allocation and whether it is written.
    pub fn uses(&self) -> impl Iterator<Item = (usize, &Allocation, bool)> {
        self.roles.iter().enumerate().filter_map(|(slot, role)| match role {
            Role::Index(_) => None,
            Role::Load(memory, ..) | Role::Fetch(memory) => Some((slot, &**memory, false)),
            Role::Write(memory) => Some((slot, &**memory, true)),
        })
    }

    /// Runs the kernel and says how, unless it is empty.
    pub fn run(&mut self, device: &Device, site: Site) -> Result<Option<Prepared>> {
        self.kernel.fault = self.fault.as_ref().map_or(0, |fault| fault.address());
        let Some(mut prepared) = device.prepare_kernel(&mut self.kernel)? else { return Ok(None) };
        let accesses = self.uses().map(|(_, memory, written)| Access::new(memory, written));
        let accesses: SmallVec<[Access; 8]> =
            accesses.chain(self.fault.as_deref().map(Access::write)).collect();
        // SAFETY: each operand is a view's elements under a map that stays inside the view, its
        // computed offsets are checked, and its allocation is listed as read or written.
        unsafe { device.launch(&self.kernel, &mut prepared, &accesses, site)? };
        Ok(Some(prepared))
    }

    /// Sends the one output to another view of the kernel's shape.
    pub fn redirect(&mut self, view: &View) {
        let slot = usize::from(self.kernel.program.outputs[0].target());
        self.roles[slot] = Role::Write(view.memory.clone());
        self.kernel.operands[slot] =
            Operand { base: view.address(), strides: view.layout.strides.clone() };
    }

    /// Whether each read of a destination is at the index where this kernel writes it.
    pub fn can_overwrite(&self, destinations: &[&View]) -> bool {
        let operands = || self.roles.iter().zip(&self.kernel.operands);
        operands().all(|(role, operand)| {
            let Role::Load(memory, dtype, _) = role else { return !matches!(role, Role::Fetch(_)) };
            let read = span(operand.base, &self.kernel.shape, &operand.strides, *dtype);
            let overlaps = |view: &&View| {
                let written = span(view.address(), view.shape(), &view.layout.strides, view.dtype);
                Arc::ptr_eq(memory, &view.memory)
                    && read.start < written.end
                    && written.start < read.end
            };
            let writes = |role: &Role| matches!(role, Role::Write(to) if Arc::ptr_eq(to, memory));
            !destinations.iter().any(overlaps)
                || operands().any(|(role, other)| writes(role) && other == operand)
        })
    }
}

fn span(base: Address, shape: &[usize], strides: &[isize], dtype: DType) -> Range<Address> {
    let extent = layout::extent(0, shape, strides);
    let at = |position: isize| base.wrapping_add_signed(position as i64 * dtype.size() as i64);
    at(extent.start)..at(extent.end)
}

pub(super) struct Lowering<'p, 'g> {
    entries: &'p Entries<'g>,
    launch: Launch,
    max_operands: usize,
    /// Whether transforms that have not been computed become part of the kernel.
    pub fuses_transforms: bool,
    maps: Vec<IndexMap>,
    /// One for each map, to search by.
    digests: Vec<usize>,
    /// By node and map.
    values: SmallMap<(Id, usize), Value>,
    /// How many nodes are being lowered.
    depth: usize,
    /// The inner node that has added most to the kernel, and how much.
    largest: (usize, Option<Id>),
}

impl<'p, 'g> Lowering<'p, 'g> {
    /// The map of nodes that have the kernel's own indices.
    pub const IDENTITY: usize = usize::MAX;

    pub fn new(entries: &'p Entries<'g>, shape: &[usize], inner: usize) -> Self {
        let kernel = Kernel { shape: Dims::from_slice(shape), inner, ..Kernel::default() };
        let rank = shape.iter().filter(|&&len| len != 1).count();
        Self {
            entries,
            launch: Launch {
                kernel,
                roles: SmallVec::new(),
                constants: SmallVec::new(),
                fault: None,
            },
            max_operands: MAX_OPERANDS.min(MAX_OPERAND_WORDS / (rank + 2)),
            fuses_transforms: false,
            maps: Vec::new(),
            digests: Vec::new(),
            values: SmallMap::new(),
            depth: 0,
            largest: (0, None),
        }
    }

    pub fn finish(self) -> Launch {
        self.launch
    }

    /// The number for a map from the kernel's indices.
    pub fn intern(&mut self, map: IndexMap) -> usize {
        let digest = map.digest();
        let mut known = self.digests.iter().zip(&self.maps);
        known.position(|known| *known.0 == digest && *known.1 == map).unwrap_or_else(|| {
            if self.maps.is_empty() {
                self.maps.reserve(USUAL_MAPS);
                self.digests.reserve(USUAL_MAPS);
            }
            self.digests.push(digest);
            self.maps.push(map);
            self.maps.len() - 1
        })
    }

    fn then(&mut self, map: usize, inner: &IndexMap) -> usize {
        let composed = match self.maps.get(map) {
            Some(outer) => outer.then(inner),
            None => IndexMap::identity(&self.launch.kernel.shape).then(inner),
        };
        self.intern(composed)
    }

    /// A node's value at the indices that `map` gives.
    pub fn value(&mut self, id: Id, map: usize) -> Result<Value, Stall> {
        let entry = &self.entries[id];
        let map = if matches!(entry.node.kind, Kind::Scalar(_)) { Self::IDENTITY } else { map };
        if let Some(value) = self.values.get((id, map)) {
            return Ok(value);
        }
        let value = self.new_value(id, map)?;
        self.values.insert((id, map), value);
        Ok(value)
    }

    fn new_value(&mut self, id: Id, map: usize) -> Result<Value, Stall> {
        let entry = &self.entries[id];
        match (&entry.value, &entry.node.kind) {
            (Some(stored), _) => self.load(&stored.view, stored.scale, map),
            (_, Kind::Scalar(scalar)) => {
                let slot = self.launch.kernel.scalars.len() as Slot;
                self.launch.constants.push((slot, scalar));
                self.scalar(*scalar)
            }
            (_, Kind::Iota { .. }) => self.index_along(0, map),
            _ => match entry.node.elements() {
                Some(view) => self.load(view, 1.0, map),
                None => self.nested(id, map),
            },
        }
    }

    /// Lowers a node with arguments, and keeps track of what to store if the kernel fills up:
    /// a finished node that took much of its room, or else the innermost unfinished one.
    fn nested(&mut self, id: Id, map: usize) -> Result<Value, Stall> {
        let storable = self.depth > 0 && matches!(self.entries[id].node.kind, Kind::Map(_));
        let before = self.size();
        self.depth += 1;
        let value = self.compute(id, map);
        self.depth -= 1;
        match value {
            Ok(_) if storable => self.largest = self.largest.max((self.size() - before, Some(id))),
            Err(Stall::Full(None)) if storable => return Err(Stall::Full(Some(id))),
            Err(Stall::Full(None)) if self.depth == 0 => return Err(Stall::Full(self.largest.1)),
            _ => {}
        }
        value
    }

    /// The room taken so far, in which each limit alone comes to `MAX_VALUES`.
    fn size(&self) -> usize {
        let kernel = &self.launch.kernel;
        kernel.program.values.len()
            + kernel.operands.len() * MAX_VALUES / self.max_operands
            + kernel.scalars.len() * MAX_VALUES / MAX_SCALARS
    }

    fn full(&self) -> Stall {
        Stall::Full(self.largest.1.filter(|_| self.largest.0 >= MAX_VALUES / 4 || self.depth == 0))
    }

    fn compute(&mut self, id: Id, map: usize) -> Result<Value, Stall> {
        let entry = &self.entries[id];
        let op = match &entry.node.kind {
            Kind::View(inner) => {
                let map = self.then(map, inner);
                return self.value(entry.args[0], map);
            }
            &Kind::Concat { axis } => return self.part(id, axis, map),
            Kind::Map(Map::Unary(op)) => Op::Unary(*op, self.arg(id, 0, map)?),
            Kind::Map(Map::Binary(op)) => {
                Op::Binary(*op, self.arg(id, 0, map)?, self.arg(id, 1, map)?)
            }
            Kind::Map(Map::Select) => {
                Op::Select(self.arg(id, 0, map)?, self.arg(id, 1, map)?, self.arg(id, 2, map)?)
            }
            Kind::Map(Map::Cast) => Op::Cast(self.arg(id, 0, map)?),
            Kind::Fft(transform) if self.fuses_transforms => {
                return self.transform(entry, transform);
            }
            _ => return Err(Stall::Missing(id)),
        };
        self.push(op, entry.node.dtype)
    }

    /// An argument of an elementwise node, broadcast to that node's shape.
    fn arg(&mut self, id: Id, place: usize, mut map: usize) -> Result<Value, Stall> {
        let entry = &self.entries[id];
        let (arg, id) = (&entry.node.args[place], entry.args[place]);
        if arg.shape.iter().eq(&entry.node.shape) {
            // Its only reader comes here once for each map, so there is nothing to remember.
            if self.entries[id].readers == 1 && matches!(arg.kind, Kind::Map(_)) {
                return self.new_value(id, map);
            }
        } else if !matches!(arg.kind, Kind::Scalar(_)) {
            let spread =
                IndexMap::broadcast(&arg.shape, &entry.node.shape).ok_or(Stall::Full(None))?;
            map = self.then(map, &spread);
        }
        self.value(id, map)
    }

    /// The value of a concatenation, if the kernel stays within one of its parts.
    fn part(&mut self, id: Id, axis: usize, map: usize) -> Result<Value, Stall> {
        let entry = &self.entries[id];
        let mut map =
            self.maps.get(map).cloned().unwrap_or_else(|| IndexMap::identity(&entry.node.shape));
        let reach = map.reach(axis);
        let mut bounds: Strides = Strides::new();
        let mut start = 0;
        for (&part, node) in entry.args.iter().zip(&entry.node.args) {
            let end = start + node.shape[axis] as isize;
            if start <= reach.start && reach.end <= end {
                map.origin[axis] -= start;
                let map = self.intern(map);
                return self.value(part, map);
            }
            if reach.start < end && end < reach.end {
                bounds.push(end);
            }
            start = end;
        }
        let steps = map.steps.iter().zip(&map.shape).enumerate();
        let mut moving =
            steps.filter(|(_, (step, len))| step.axis == axis && step.by != 0 && **len > 1);
        let (Some((along, (step, _))), None) = (moving.next(), moving.next()) else {
            return Err(Stall::Straddles(id, None));
        };
        // The first index that lies on the far side of each bound.
        let cut = |bound: isize| match step.by {
            by @ 1.. => (bound - map.origin[axis]).unsigned_abs().div_ceil(by.unsigned_abs()),
            by => (map.origin[axis] - bound).unsigned_abs() / by.unsigned_abs() + 1,
        };
        let mut cuts: Dims = bounds.into_iter().map(cut).collect();
        cuts.sort_unstable();
        cuts.dedup();
        Err(Stall::Straddles(id, Some((along, cuts))))
    }

    /// The offset and strides that `map` makes of a source's strides.
    fn through(&self, map: usize, strides: &[isize]) -> (isize, Strides) {
        match self.maps.get(map) {
            Some(map) => map.strides(strides),
            None => {
                let axes = strides.iter().zip(&self.launch.kernel.shape);
                (0, layout::listed(axes.map(|(&stride, &len)| if len > 1 { stride } else { 0 })))
            }
        }
    }

    fn operand_of(&self, view: &View, map: usize) -> Operand {
        let (offset, strides) = self.through(map, &view.layout.strides);
        Operand { base: view.address_at(view.layout.offset + offset), strides }
    }

    fn add_operand(&mut self, operand: Operand, role: Role) -> Result<Slot, Stall> {
        if self.launch.roles.len() >= self.max_operands {
            return Err(self.full());
        }
        self.launch.kernel.operands.push(operand);
        self.launch.roles.push(role);
        Ok((self.launch.roles.len() - 1) as Slot)
    }

    fn next_value(&self) -> Value {
        self.launch.kernel.program.values.len() as Value
    }

    pub fn load(&mut self, view: &View, scale: f64, map: usize) -> Result<Value, Stall> {
        let operand = self.operand_of(view, map);
        let known =
            self.launch.roles.iter().zip(&self.launch.kernel.operands).find_map(
                |known| match known {
                    (Role::Load(memory, dtype, value), other)
                        if *other == operand
                            && *dtype == view.dtype
                            && Arc::ptr_eq(memory, &view.memory) =>
                    {
                        Some(*value)
                    }
                    _ => None,
                },
            );
        let value = match known {
            Some(value) => value,
            None => {
                let slot = self.add_operand(
                    operand,
                    Role::Load(view.memory.clone(), view.dtype, self.next_value()),
                )?;
                self.push(Op::Load(slot), view.dtype)?
            }
        };
        self.scaled(value, scale)
    }

    /// The index on one axis of the source of `map`.
    pub fn index_along(&mut self, axis: usize, map: usize) -> Result<Value, Stall> {
        let rank =
            self.maps.get(map).map_or(self.launch.kernel.shape.len(), |map| map.origin.len());
        let mut unit: Strides = smallvec![0; rank];
        unit[axis] = 1;
        let (offset, strides) = self.through(map, &unit);
        let operand = Operand { base: offset as Address, strides };
        let known =
            self.launch.roles.iter().zip(&self.launch.kernel.operands).find_map(
                |known| match known {
                    (Role::Index(value), other) if *other == operand => Some(*value),
                    _ => None,
                },
            );
        known.map_or_else(
            || {
                let slot = self.add_operand(operand, Role::Index(self.next_value()))?;
                self.push(Op::Index(slot), DType::I64)
            },
            Ok,
        )
    }

    /// The operand for a view of the kernel's shape that is written.
    pub fn target(&mut self, view: &View) -> Result<Slot, Stall> {
        self.add_operand(self.operand_of(view, Self::IDENTITY), Role::Write(view.memory.clone()))
    }

    /// The operand for a view of the kernel's shape that is read at computed offsets.
    pub fn fetched(&mut self, view: &View) -> Result<Slot, Stall> {
        self.add_operand(self.operand_of(view, Self::IDENTITY), Role::Fetch(view.memory.clone()))
    }

    pub fn output(&mut self, output: Output) {
        self.launch.kernel.program.outputs.push(output);
    }

    pub fn push(&mut self, op: Op, dtype: DType) -> Result<Value, Stall> {
        if self.launch.kernel.program.values.len() >= MAX_VALUES {
            return Err(self.full());
        }
        Ok(self.launch.kernel.program.push(op, dtype))
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.launch.kernel.program.dtype(value)
    }

    pub fn scalar(&mut self, scalar: Scalar) -> Result<Value, Stall> {
        let slot = self.launch.kernel.scalars.len();
        if slot >= MAX_SCALARS {
            return Err(self.full());
        }
        self.launch.kernel.scalars.push(scalar);
        self.push(Op::Scalar(slot as Slot), scalar.dtype)
    }

    pub fn unary(&mut self, op: Unary, x: Value) -> Result<Value, Stall> {
        self.push(Op::Unary(op, x), op.result(self.dtype(x)))
    }

    pub fn binary(&mut self, op: Binary, x: Value, y: Value) -> Result<Value, Stall> {
        self.push(Op::Binary(op, x, y), op.result(self.dtype(x), self.dtype(y)))
    }

    pub fn scaled(&mut self, value: Value, scale: f64) -> Result<Value, Stall> {
        if scale == 1.0 {
            return Ok(value);
        }
        let factor = self.scalar(Scalar::real(self.dtype(value), scale))?;
        self.binary(Binary::Mul, value, factor)
    }
}
