//! The one parameter of every generated kernel: its C declaration, and its bytes for a launch.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::geometry::{Geometry, Launch};
use super::passes::Tiling;
use super::variant::{Frame, Link, Stride, Variant, Width};
use super::walk::Walk;
use crate::backend::{Failure, Outcome};
use crate::element::DType;
use crate::ir::{Address, Kernel, Op, Program, Slot, Value};

/// The limit on older GPUs.
const MAX_BYTES: usize = 4096;

/// The bytes of a `Params` struct, on the stack.
#[repr(C, align(8))]
pub(crate) struct Params {
    bytes: [MaybeUninit<u8>; MAX_BYTES],
    len: usize,
}

impl Params {
    pub fn as_ptr(&self) -> *const c_void {
        self.bytes.as_ptr().cast()
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        let room = &mut self.bytes[self.len..self.len + bytes.len()];
        // SAFETY: the two slices are as long as each other, and one is borrowed mutably.
        unsafe { room.as_mut_ptr().copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len()) };
        self.len += bytes.len();
    }
}

/// One of the strides and jumps among the parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Given {
    Stride { layout: usize, axis: usize },
    Jump { slot: Slot, number: usize },
}

/// What a module's kernels take: only what their code uses.
#[derive(Clone, Debug, Default)]
pub(super) struct Fields {
    /// The operands whose bases are passed, that of the first output first.
    bases: Vec<Slot>,
    scalars: Vec<(Slot, DType)>,
    given: Vec<Given>,
    checks: bool,
}

impl Fields {
    pub fn new(program: &Program, variant: &Variant) -> Self {
        let mut fields = Self { checks: program.checks(), ..Self::default() };
        let mut needed = vec![false; program.values.len()];
        let mut need = |needed: &mut [bool], slot: Slot| {
            let leader = variant.reach(slot).leader;
            add(&mut fields.bases, leader);
            for axis in
                (0..variant.rank()).filter(|&axis| variant.strides(leader)[axis] == Stride::Given)
            {
                add(
                    &mut fields.given,
                    Given::Stride { layout: variant.reach(leader).layout, axis },
                );
            }
            for (number, (by, border)) in
                program.moves_of(leader).zip(variant.borders(program, leader)).enumerate()
            {
                add(&mut fields.given, Given::Jump { slot: leader, number });
                border.inspect(|border| add(&mut fields.bases, border.start));
                needed[usize::from(border.map_or(by, |border| border.len))] = true;
            }
        };
        for output in &program.outputs {
            output.values().for_each(|value| needed[usize::from(value)] = true);
            need(&mut needed, output.target());
        }
        let mut scalars = Vec::new();
        for (value, instr) in program.values.iter().enumerate().rev() {
            match instr.op {
                Op::Load(slot) if variant.reach(slot).width == Width::Staged => {
                    need(&mut needed, slot)
                }
                _ if !needed[value] && !matches!(instr.op, Op::Checked(..) | Op::Folded(..)) => {}
                Op::Load(slot) | Op::Index(slot) => need(&mut needed, slot),
                Op::Scalar(slot) => add(&mut scalars, (slot, instr.dtype)),
                op => program
                    .inputs(op)
                    .into_iter()
                    .for_each(|input: Value| needed[usize::from(input)] = true),
            }
        }
        Self { scalars, ..fields }
    }

    /// The C expression for an operand's base.
    pub fn base(&self, slot: Slot) -> String {
        format!("p.base[{}]", position(&self.bases, slot))
    }

    pub fn given(&self, given: Given) -> String {
        format!("p.given[{}]", position(&self.given, given))
    }

    /// Where a scalar starts in `Params::scalar`; for none, the length of that array.
    pub fn scalar_word(&self, slot: Option<Slot>) -> usize {
        let before = self.scalars.iter().take_while(|scalar| Some(scalar.0) != slot);
        before.map(|scalar| scalar.1.size().div_ceil(8)).sum()
    }

    fn bytes(&self, variant: &Variant) -> usize {
        let loops = usize::from(loops(variant));
        let words = self.bases.len() + self.scalar_word(None) + usize::from(self.checks) + loops;
        let positions = self.given.len() + 3 * variant.rank() + 2 + 4 * loops + extra(variant);
        (8 * words + positions * if variant.wide { 8 } else { 4 }).next_multiple_of(8)
    }

    /// The struct that [`Launches::each`] fills. The wider fields come first, so it has no gaps.
    pub fn declaration(&self, variant: &Variant) -> String {
        let array = |name: &str, len: usize| {
            if len == 0 { String::new() } else { format!("{name}[{len}];") }
        };
        let only =
            |wanted: bool, field: &str| if wanted { field.to_owned() } else { String::new() };
        let fields = [
            array("char* base", self.bases.len()),
            array("u64 scalar", self.scalar_word(None)),
            only(self.checks, "u64* fault;"),
            only(loops(variant), "char* scratch;"),
            "Pos backwards;".to_owned(),
            array("Pos given", self.given.len()),
            "Pos len[RANK], steps[RANK], magic[RANK], outer;".to_owned(),
            only(loops(variant), "Pos inner, splits, chunk, along;"),
            array("Pos extra", extra(variant)),
        ];
        let body: String = fields
            .iter()
            .filter(|field| !field.is_empty())
            .map(|field| format!("    {field}\n"))
            .collect();
        format!(
            "struct Params {{\n{body}}};\nstatic_assert(sizeof(Params) == {}, \"\");\n",
            self.bytes(variant)
        )
    }
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

fn position<T: PartialEq>(list: &[T], item: T) -> usize {
    list.iter().position(|known| *known == item).expect("the fields have all that the code uses")
}

fn loops(variant: &Variant) -> bool {
    match variant.frame {
        Frame::Passes { link, .. } => link == Link::Tickets,
        frame => !matches!(frame, Frame::Map | Frame::Tile { .. }),
    }
}

fn extra(variant: &Variant) -> usize {
    variant.tilings.len() * Tiling::parameter_count(variant.outer)
}

/// How a GPU runs one kernel, with all that stays the same from launch to launch worked out.
#[derive(Clone, Debug)]
pub(crate) struct Launches {
    pub variant: Variant,
    pub scratch_bytes: usize,
    pub walk: Walk,
    pub(super) fields: Fields,
    /// The parameters after the addresses and the scalars.
    positions: Vec<u8>,
    /// Or why the kernel cannot be launched.
    launches: Result<SmallVec<[Launch; 2]>, String>,
}

impl Launches {
    pub(super) fn new(kernel: &Kernel, variant: Variant, geometry: &Geometry, walk: Walk) -> Self {
        let fields = Fields::new(&kernel.program, &variant);
        let given = fields.given.iter().map(|given| match *given {
            Given::Stride { layout, axis } => {
                let slot = variant.reaches.iter().position(|reach| reach.layout == layout);
                kernel.operands[slot.expect("each layout is an operand's")].strides[axis] as usize
            }
            Given::Jump { slot, number } => {
                kernel.operands[usize::from(slot)].jumps[number] as usize
            }
        });
        let magics = geometry.steps.iter().map(|&steps| magic(steps as u64, variant.wide) as usize);
        let looping = [geometry.inner, geometry.splits, geometry.chunk, geometry.along];
        let all = given
            .chain(kernel.shape.iter().chain(&geometry.steps).copied())
            .chain(magics)
            .chain([geometry.outer]);
        // Places wrap, so a negative stride needs only its low bits.
        let bytes = |value: usize| {
            (value as u64).to_le_bytes().into_iter().take(if variant.wide { 8 } else { 4 })
        };
        let all = all.chain(looping.into_iter().filter(|_| loops(&variant)));
        let positions = all.chain(geometry.extra.iter().copied()).flat_map(bytes).collect();

        let launches = match fields.bytes(&variant) {
            bytes if bytes > MAX_BYTES => Err(format!(
                "a kernel with {} operands over {} axes needs {bytes} bytes of parameters, and the limit is {MAX_BYTES}",
                kernel.operands.len(),
                variant.rank(),
            )),
            _ if geometry.launches.iter().any(|launch| launch.grid[0] > i32::MAX as usize) => {
                Err(format!("the shape {:?} is too large to launch", kernel.shape))
            }
            _ => Ok(geometry.launches.clone()),
        };
        Self { variant, scratch_bytes: geometry.scratch_bytes, walk, fields, positions, launches }
    }

    #[inline]
    pub fn list(&self) -> Outcome<&[Launch]> {
        self.launches.as_deref().map_err(|reason| Failure::Unsupported(reason.clone()))
    }

    /// Whether the module has [`Entry::Assist`](super::Entry::Assist).
    pub fn assists(&self) -> bool {
        matches!(
            self.variant.frame,
            Frame::Reduce
                | Frame::Stencil { .. }
                | Frame::LongScan
                | Frame::Passes { link: Link::Tickets, .. }
        )
    }

    /// Calls `launch` for each launch that the kernel takes, in order. Going `backwards` changes
    /// no result.
    #[inline]
    pub fn each(
        &self,
        kernel: &Kernel,
        scratch: Address,
        backwards: bool,
        mut launch: impl FnMut(Launch, &Params) -> Outcome<()>,
    ) -> Outcome<()> {
        let launches = self.list()?;
        let mut params = Params { bytes: [const { MaybeUninit::uninit() }; MAX_BYTES], len: 0 };
        for &slot in &self.fields.bases {
            params.push(&kernel.operands[usize::from(slot)].base.to_le_bytes());
        }
        for &(slot, dtype) in &self.fields.scalars {
            let (low, high) = kernel.scalars[usize::from(slot)].padded().split_at(8);
            params.push(low);
            if dtype.size() > 8 {
                params.push(high);
            }
        }
        if self.fields.checks {
            params.push(&kernel.fault.to_le_bytes());
        }
        if loops(&self.variant) {
            params.push(&scratch.to_le_bytes());
        }
        params.push(&u64::from(backwards).to_le_bytes()[..if self.variant.wide { 8 } else { 4 }]);
        params.push(&self.positions);
        launches.iter().try_for_each(|&one| launch(one, &params))
    }
}

/// The multiplier with which the device code's `divide` divides by `divisor`.
pub(super) fn magic(divisor: u64, wide: bool) -> u64 {
    let excess = divisor.next_power_of_two() - divisor;
    if wide {
        ((u128::from(excess) << 64) / u128::from(divisor)) as u64 + 1
    } else {
        (excess << 32) / divisor + 1
    }
}

#[cfg(test)]
mod tests {
    use super::magic;

    #[test]
    fn magic_numbers_divide_exactly() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (bits, wide) in [(32, false), (64, true)] {
            let top = (1u64 << (bits - 1)) - 1;
            for _ in 0..20_000 {
                let divisor = (rng.u64(1..=top) >> rng.u32(..bits - 1)).max(1);
                let (magic, shift) = (magic(divisor, wide), divisor.next_power_of_two().ilog2());
                let multiple = top / divisor * divisor;
                for n in [0, divisor - 1, divisor, multiple - 1, multiple, top, rng.u64(..=top)] {
                    let high = ((u128::from(n) * u128::from(magic)) >> bits) as u64;
                    assert_eq!((high + n) >> shift, n / divisor, "{n} / {divisor}");
                }
            }
        }
    }
}
