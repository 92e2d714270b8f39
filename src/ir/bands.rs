//! Kernels that share an axis of *rows*, as the layers of one kernel that takes a *band* of rows at a time.
//!
//! A block of threads takes band after band. It copies the band's part of each input into a *panel* in
//! its shared memory, while it still works on the band before. It then runs the layers in turn, and
//! what one gives to later ones stays in a panel too. For example, `(v / w.matmul(h)).matmul(h.t())`
//! with 400,000 rows has these layers:
//!
//! | Layer | Shape for one band | Reads | Writes |
//! |---|---|---|---|
//! | The quotient | `[32, 224]` | The panels of `v`, `w` and `h` | A panel |
//! | The outer product | `[32, 12, 224]` | That panel, and that of `h` | The result |
//!
//! Each layer is an ordinary kernel without moves. It can also reduce *across* the rows. Its threads then
//! keep their totals from band to band, and a second launch merges those of all the blocks.
//!
//! Where a row would be too long, as between all pairs of two sets, the layers can share a second axis
//! of *columns*, which none of them reduces. Each block then keeps to one *strip* of the columns.

use std::ops::Range;

use smallvec::SmallVec;

use super::{ALIGNMENT, Binary, Fold, Kernel, Op, Output, Slot, Value};
use crate::element::DType;
use crate::layout::{AxisSet, Dims, Strides};

/// A thread adds up at most this many terms before it adds their sum to a [long one](Kernel::needs_long_sum).
pub(crate) const SHORT_SUM: usize = 64;
/// The operands of a stream in memory lie at most this many elements apart.
const STREAM_SPAN: isize = 1 << 12;

#[derive(Clone, Debug, Default)]
pub(crate) struct Bands {
    /// The rows in a band, and the columns in a strip if there are any. Both are powers of two.
    pub band: Dims,
    /// The threads in a block, and how many blocks should fit on a multiprocessor.
    pub threads: usize,
    pub resident: usize,
    /// How many blocks share the bands of a strip.
    pub splits: usize,
    pub shared_bytes: usize,
    pub panels: Vec<Panel>,
    /// One for each of [`Program::layers`](super::Program::layers).
    pub layers: Vec<BandLayer>,
    /// What [`Kernel::words`] gives.
    pub words: usize,
    /// Whether indices and offsets need 64 bits.
    pub is_wide: bool,
}

/// A band's part of an array, in shared memory. It is some *runs* of neighbouring elements.
#[derive(Clone, Debug)]
pub(crate) struct Panel {
    pub dtype: DType,
    /// The length of a run, and the axes along which the runs lie, from the one where they are closest.
    pub run: usize,
    pub axes: SmallVec<[PanelAxis; 3]>,
    /// Whether the runs lie end to end along the first axis, both here and in memory.
    pub is_joined: bool,
    /// Where it starts in the shared memory, and the size of one copy of it.
    pub start: usize,
    pub bytes: usize,
    pub supply: Supply,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PanelAxis {
    pub len: usize,
    /// The distance between neighbours in memory, and that in shared memory, both in elements.
    pub step: isize,
    pub pitch: usize,
    /// This is 0 if the axis is the rows, and 1 if it is the columns.
    pub banded: Option<usize>,
}

/// Where the elements of a panel come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Supply {
    /// Layers compute them. If they `are_stored`, they go to memory too.
    Computed { are_stored: bool },
    /// They are copied, `pack` at a time, from `offset` elements past the base of the kernel's operand.
    Copied { slot: usize, offset: isize, pack: usize, refill: Refill },
}

/// When a panel gets the elements for the next band.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refill {
    Never,
    /// It has two copies, and one is filled while the other is read.
    Ahead,
    /// After the layer with this number, which is the last to read it.
    After(usize),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct BandLayer {
    pub shape: Dims,
    /// As [`Kernel::inner`].
    pub inner: usize,
    /// Its axis of rows, and that of columns if it has one.
    pub banded: Dims,
    /// Its part of the kernel's operands and scalars. Its program numbers them from 0.
    pub operands: Range<usize>,
    pub scalars: Range<usize>,
    /// For each of its operands, where that lies in a panel, if it does.
    pub places: Vec<Option<PanelPlace>>,
    /// One for each axis.
    pub spread: Spread,
    /// This is `None` unless tensor cores add up its products.
    pub tensor: Option<TensorAxes>,
}

/// The axes of a product of `f64` that tensor cores compute. A warp multiplies 8 × 4 elements by 4 × 8.
/// Bits 2 to 4 of a thread's number give its place `down` the result, and bits 0 and 1 its pair of
/// places `across` it. The factors lie in other threads, as [`Self::of_factors`] says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TensorAxes {
    pub down: usize,
    pub across: usize,
    pub depth: usize,
}

impl TensorAxes {
    /// The bits of a thread's number for the sides of 8 and of 4 threads.
    pub const MASKS: [u32; 2] = [0b11100, 0b11];

    /// The spread of the factors, given that of the results.
    pub fn of_factors(self, spread: &[AxisSpread]) -> Spread {
        let (mut own, [eight, four]) = (Spread::from_slice(spread), Self::MASKS);
        let AxisSpread { each, mask, bits, rounds, .. } = own[self.across];
        own[self.across] = AxisSpread {
            each: each / 2,
            pack: 1,
            mask: mask & !four | eight,
            bits: bits + 1,
            rounds,
        };
        let AxisSpread { each, mask, bits, rounds, .. } = own[self.depth];
        own[self.depth] = AxisSpread {
            each: each / 4,
            pack: each / 4,
            mask: mask | four,
            bits: bits + 2,
            rounds,
        };
        own
    }
}

/// An operand's element at index 0 of a band, and its strides, within a panel.
#[derive(Clone, Debug)]
pub(crate) struct PanelPlace {
    pub panel: usize,
    pub offset: isize,
    pub strides: Strides,
}

pub(crate) type Spread = SmallVec<[AxisSpread; 4]>;

/// How a block covers an axis of a layer. In each *round*, a thread takes `each` indices, in packs.
/// For example, with 2 threads that take 4 each in packs of 2, the first has 0, 1, 4 and 5, and then 8,
/// 9, 12 and 13. Its *patch* is the box of its indices along all the axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AxisSpread {
    pub each: usize,
    pub pack: usize,
    /// The bits of a thread's number that give its place along the axis, and how many those are.
    pub mask: u32,
    pub bits: u32,
    pub rounds: usize,
}

/// Operands of one layer that have the same strides in one array, and so can share packs.
#[derive(Clone, Debug)]
pub(crate) struct BandStream {
    /// This is `None` for operands in memory.
    pub panel: Option<usize>,
    pub writes: bool,
    pub dtype: DType,
    pub strides: Strides,
    /// Each operand, with its offset from the start of the panel or from an aligned address.
    pub operands: Vec<(Slot, isize)>,
    /// The most elements for which the offsets and the dense axis are multiples of that many, and for which they make
    /// whole aligned packs.
    aligned: usize,
    filled: usize,
}

impl AxisSpread {
    /// The indices that all the threads take in one round.
    pub fn span(self) -> usize {
        self.each << self.bits
    }

    /// How far one of a thread's indices lies past its first.
    pub fn distance(self, number: usize) -> usize {
        ((number / self.pack * self.pack) << self.bits) + number % self.pack
    }
}

impl BandStream {
    /// How many elements one instruction moves. Every lane of such a pack is needed.
    pub fn width(&self, spread: &[AxisSpread]) -> usize {
        let suits = |&width: &usize| {
            let is_whole = |by: isize| by % width as isize == 0;
            let mut uneven = self.strides.iter().zip(spread).filter(|(by, _)| !is_whole(**by));
            match (uneven.next(), uneven.next()) {
                (None, _) => self.filled >= width,
                (Some((1, along)), None) => along.pack % width == 0 && self.aligned >= width,
                _ => false,
            }
        };
        packs(self.dtype).find(suits).unwrap_or(1)
    }
}

/// The numbers of elements that one instruction can move, from the most down.
pub(crate) fn packs(dtype: DType) -> impl Iterator<Item = usize> {
    (0..=(ALIGNMENT / dtype.size()).min(4).ilog2()).rev().map(|bits| 1 << bits)
}

impl Bands {
    /// How many bands and how many strips cover the kernel's shape.
    pub fn counts(&self, shape: &[usize]) -> [usize; 2] {
        [0, 1].map(|at| shape.get(at).map_or(1, |len| len.div_ceil(self.band[at])))
    }
}

impl BandLayer {
    /// Its shape for one band of this size.
    pub fn lens(&self, band: &[usize]) -> Dims {
        let mut lens = self.shape.clone();
        self.banded.iter().zip(band).for_each(|(&axis, &len)| lens[axis] = len);
        lens
    }

    pub fn outer(&self) -> usize {
        self.shape.len() - self.inner
    }

    /// Whether it reduces across the rows.
    pub fn is_across(&self) -> bool {
        self.banded[0] >= self.outer()
    }

    /// How many terms a thread takes for each result, in one band.
    pub fn terms(&self) -> usize {
        self.spread[self.outer()..].iter().map(|axis| axis.each * axis.rounds).product()
    }

    /// Its loads and stores. `kernel` is the layer by itself.
    pub fn streams(&self, kernel: &Kernel, panels: &[Panel]) -> Vec<BandStream> {
        let (program, mut streams) = (&kernel.program, Vec::<BandStream>::new());
        let operand = |slot: Slot| &kernel.operands[usize::from(slot)];
        for (slot, dtype) in program.memory_operands() {
            let output = program.outputs.iter().find(|output| output.target() == slot);
            if self.is_across() && matches!(output, Some(Output::Reduce { .. })) {
                continue;
            }
            let (writes, size) = (output.is_some(), dtype.size() as isize);
            let mut join = |panel: Option<usize>, strides: &Strides, offset: isize| {
                let known = streams.iter_mut().find_map(|own| {
                    let (leader, first) = own.operands[0];
                    let apart =
                        operand(slot).base.wrapping_sub(operand(leader).base) as isize / size;
                    let is_near = operand(slot).allocation == operand(leader).allocation
                        && apart.abs() < STREAM_SPAN;
                    let is_alike = (own.panel, own.writes, own.dtype) == (panel, writes, dtype)
                        && own.strides == *strides;
                    let offset = if panel.is_some() { offset } else { first + apart };
                    (is_alike && (panel.is_some() || is_near)).then_some((own, offset))
                });
                match known {
                    Some((stream, offset)) => stream.operands.push((slot, offset)),
                    None => {
                        let (strides, operands) = (strides.clone(), vec![(slot, offset)]);
                        let (aligned, filled) = (1, 1);
                        streams.push(BandStream {
                            panel,
                            writes,
                            dtype,
                            strides,
                            operands,
                            aligned,
                            filled,
                        });
                    }
                }
            };
            let place = self.places[usize::from(slot)].as_ref();
            place.inspect(|place| join(Some(place.panel), &place.strides, place.offset));
            let is_stored = |place: &PanelPlace| {
                writes && panels[place.panel].supply == Supply::Computed { are_stored: true }
            };
            if place.is_none_or(is_stored) {
                let phase = (operand(slot).base % ALIGNMENT as u64) as isize / size;
                join(None, &operand(slot).strides, phase);
            }
        }
        for stream in &mut streams {
            let offsets = Vec::from_iter(stream.operands.iter().map(|own| own.1));
            let most = |test: &dyn Fn(isize, isize) -> bool| {
                let holds = |&width: &usize| offsets.iter().all(|&at| test(at, width as isize));
                packs(stream.dtype).find(holds).unwrap_or(1)
            };
            let dense = stream
                .strides
                .iter()
                .position(|&by| by == 1)
                .map_or(0, |axis| self.shape[axis] as isize);
            stream.aligned = most(&|at, width| (at | dense) % width == 0);
            stream.filled =
                most(&|at, width| (1..width).all(|lane| offsets.contains(&(at ^ lane))));
        }
        streams
    }
}

impl Kernel {
    /// One layer of a kernel that has bands, as a kernel by itself.
    pub fn band_layer(&self, number: usize) -> Self {
        let layer = &self.bands.as_ref().expect("the kernel has bands").layers[number];
        Self {
            program: self.program.layers[number].clone(),
            shape: layer.shape.clone(),
            inner: layer.inner,
            operands: self.operands[layer.operands.clone()].into(),
            scalars: self.scalars[layer.scalars.clone()].into(),
            max_position: self.max_position,
            ..Self::default()
        }
    }

    /// The factors of a reduction's terms, if it is a sum of products of floats.
    pub fn factors(&self, fold: Fold, terms: Value) -> Option<[Value; 2]> {
        let Op::Binary(Binary::Mul, a, b) = self.program.op(terms) else { return None };
        (fold == Fold::Sum && self.program.dtype(terms).is_float()).then_some([a, b])
    }

    /// Whether the rounding error of a reduction would grow with its length, and must not. That of a
    /// product of matrices may, as in BLAS. `varying` is what [`Self::varying`] gives.
    pub fn needs_long_sum(&self, fold: Fold, terms: Value, varying: &[AxisSet]) -> bool {
        let is_shared =
            |factor: &Value| varying[usize::from(*factor)] != varying[usize::from(terms)];
        let is_product = self.factors(fold, terms).is_some_and(|own| own.iter().all(is_shared));
        matches!(fold, Fold::Sum | Fold::SumExp)
            && self.program.dtype(terms).is_float()
            && !is_product
    }
}
