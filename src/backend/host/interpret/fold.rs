//! Reductions and scans, fed tile by tile.
//!
//! Accumulators come in chunks, so that they are vectors. In a fold by columns each column has one lane.
//! In a fold by rows each row has a whole chunk, so that no addition waits for the one before, and its
//! lanes are merged at the end.

use std::slice;

use super::accumulator::{Accumulator, Best, Exponentials, Product, Summed};
use super::block::{LANES, Rows, in_registers, vectorised};
use super::lanes::{Chunk, Lanes, Records};
use super::real::Ranked;
use crate::element::{DType, with_type};
use crate::ir::{Address, Extreme, Fold};

/// The arguments of a [`Folder`]'s functions.
#[derive(Clone, Copy)]
pub(super) struct Folding {
    /// A list of chunks.
    pub accumulators: Address,
    pub values: Rows,
    /// What goes with each value: its `i64` in an arg-reduction, or its factor in a dot product.
    pub seconds: Rows,
    /// A register for results.
    pub out: Rows,
    pub rows: usize,
    pub columns: usize,
    /// Whether each column has an accumulator, rather than each row.
    pub by_columns: bool,
}

/// One kind of fold on one type.
///
/// Its functions need the addresses to hold as many elements of its types as [`Folding`] says,
/// with `accumulators` and `out` overlapping nothing else. So do the unsafe functions below.
#[derive(Clone, Copy)]
pub(super) struct Folder {
    /// The size of a chunk of its accumulators, which has room for as many results too.
    pub chunk_bytes: usize,
    pub start: unsafe fn(&Folding),
    /// Takes in a tile. A scan also leaves a result for each value in `out`.
    pub step: unsafe fn(&Folding),
    /// Takes in a list of accumulators that have seen later tiles.
    pub merge: unsafe fn(&Folding, Address),
    /// Leaves a list of results, one for each outer index, at the start of `out`. A scan has none.
    pub finish: Option<unsafe fn(&Folding)>,
}

/// Evaluates an `Option` with `$name` standing for the accumulator that sums a type.
macro_rules! with_sum {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_type!($dtype.unsigned(), T in unsigned float => {
            type $name = <T as Summed>::Sum;
            $body
        })
        .filter(|_| $dtype != DType::Bool)
    };
}

macro_rules! with_ranked {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_type!(in_registers($dtype), $name in integer real => $body)
    };
}

pub(super) fn reduce(fold: Fold, dtype: DType) -> Option<Folder> {
    fn of<A: Accumulator>() -> Option<Folder> {
        // SAFETY: by the contract of `Folder`.
        Some(Folder::of::<Lanes<A>>(|folding| unsafe {
            step::<Lanes<A>, _, ()>(
                folding,
                #[inline(always)]
                |total, value, ()| total.add(value),
            )
        }))
    }
    match fold {
        Fold::Sum => with_sum!(dtype, A => of::<A>()),
        Fold::Prod => with_type!(dtype.unsigned(), T in unsigned float => of::<Product<T>>())
            .filter(|_| dtype != DType::Bool),
        Fold::Min => with_ranked!(dtype, T => of::<Best<T, false>>()),
        Fold::Max => with_ranked!(dtype, T => of::<Best<T, true>>()),
        Fold::SumExp if dtype == DType::C32 => of::<Exponentials<f32>>(),
        Fold::SumExp => of::<Exponentials<f64>>().filter(|_| dtype == DType::C64),
    }
}

/// The sum of the products of two values. It rounds each product, as a step of its own would.
pub(super) fn dot(dtype: DType) -> Option<Folder> {
    with_type!(dtype, T in real => {
        type Sums = Lanes<<T as Summed>::Sum>;
        // SAFETY: by the contract of `Folder`.
        Some(Folder::of::<Sums>(|folding| unsafe {
            step::<Sums, T, T>(folding, #[inline(always)] |total, a, b| total.add(a * b))
        }))
    })
}

pub(super) fn scan(dtype: DType) -> Option<Folder> {
    // Its list has one accumulator for each outer index, and no chunks.
    unsafe fn start<A: Accumulator>(folding: &Folding) {
        // SAFETY: by the contract of `Folder`.
        unsafe { list(folding.accumulators, folding.outer()) }.fill(A::EMPTY);
    }
    let merge = |_: &Folding, _| unreachable!("a scan is not cut into parts");
    with_sum!(dtype, A => {
        let chunk_bytes = LANES * size_of::<A>();
        Some(Folder { chunk_bytes, start: start::<A>, step: scan_tile::<A>, merge, finish: None })
    })
}

pub(super) fn arg_reduce(extreme: Extreme, dtype: DType) -> Option<Folder> {
    fn of<T: Ranked, const MAX: bool>() -> Folder {
        // SAFETY: by the contract of `Folder`.
        Folder::of::<Records<T, MAX>>(|folding| unsafe {
            step::<Records<T, MAX>, T, i64>(
                folding,
                #[inline(always)]
                |best, value, index| Records::<T, MAX>::merge(best, (value, index)),
            )
        })
    }
    with_ranked!(dtype, T => Some(match extreme {
        Extreme::Min => of::<T, false>(),
        Extreme::Max => of::<T, true>(),
    }))
}

impl Folder {
    fn of<C: Chunk>(step: unsafe fn(&Folding)) -> Self {
        const { assert!(size_of::<C>() >= LANES * size_of::<C::Result>()) };
        let chunk_bytes = size_of::<C>();
        Self { chunk_bytes, start: start::<C>, step, merge: merge::<C>, finish: Some(finish::<C>) }
    }
}

impl Folding {
    fn outer(&self) -> usize {
        if self.by_columns { self.columns } else { self.rows }
    }

    #[inline(always)]
    unsafe fn chunks<'a, C>(&self, at: Address) -> &'a mut [C] {
        // SAFETY: by the contract of `Folder`.
        unsafe { list(at, if self.by_columns { self.columns.div_ceil(LANES) } else { self.rows }) }
    }
}

#[inline(always)]
unsafe fn list<'a, T>(at: Address, len: usize) -> &'a mut [T] {
    // SAFETY: by the contract of `Folder`.
    unsafe { slice::from_raw_parts_mut(at as *mut T, len) }
}

unsafe fn start<C: Chunk>(folding: &Folding) {
    // SAFETY: by the contract of `Folder`. The scratch memory is initialised, and any bits are numbers.
    for chunk in unsafe { folding.chunks::<C>(folding.accumulators) } {
        (0..LANES).for_each(|lane| chunk.set(lane, C::EMPTY));
    }
}

unsafe fn merge<C: Chunk>(folding: &Folding, later: Address) {
    // SAFETY: by the contract of `Folder`.
    let [own, later] = [folding.accumulators, later].map(|at| unsafe { folding.chunks::<C>(at) });
    for (own, later) in own.iter_mut().zip(later) {
        (0..LANES).for_each(|lane| own.set(lane, C::merge(own.get(lane), later.get(lane))));
    }
}

unsafe fn finish<C: Chunk>(folding: &Folding) {
    /// Merges the lanes of each chunk into its first.
    #[inline(always)]
    fn merge_lanes<C: Chunk>(chunks: &mut [C]) {
        #[inline(always)]
        fn halve<C: Chunk, const HALF: usize>(chunks: &mut [C]) {
            for own in chunks {
                let mut lane = 0;
                while lane < HALF {
                    own.set(lane, C::merge(own.get(lane), own.get(lane + HALF)));
                    lane += 1;
                }
            }
        }
        halve::<C, { LANES / 2 }>(chunks);
        halve::<C, { LANES / 4 }>(chunks);
        halve::<C, { LANES / 8 }>(chunks);
        halve::<C, { LANES / 16 }>(chunks);
    }
    // SAFETY: by the contract of `Folder`.
    let (chunks, out) = unsafe {
        (folding.chunks::<C>(folding.accumulators), list(folding.out.address, folding.outer()))
    };
    if folding.by_columns {
        for (out, chunk) in out.chunks_mut(LANES).zip(chunks) {
            out.iter_mut().enumerate().for_each(|(lane, out)| *out = C::result(chunk.get(lane)));
        }
    } else {
        // Only the large accumulators, such as sums of exponentials, have much arithmetic to merge.
        if const { size_of::<C::Lane>() > 16 } {
            vectorised(
                #[inline(always)]
                || merge_lanes(chunks),
            );
        } else {
            merge_lanes(chunks);
        }
        out.iter_mut().zip(chunks).for_each(|(out, chunk)| *out = C::result(chunk.get(0)));
    }
}

/// Whole chunks of values are vectorised, and then what is left of each row is taken in. `add`
/// takes in a value and its second, which is `()` if there is none.
#[inline(always)]
unsafe fn step<C: Chunk, V: Copy, S: Copy>(
    folding: &Folding,
    add: impl Fn(C::Lane, V, S) -> C::Lane + Copy,
) {
    let Folding { values, seconds, rows, columns, by_columns, .. } = *folding;
    // SAFETY: by the contract of `Folder`.
    let (chunks, whole) = (unsafe { folding.chunks::<C>(folding.accumulators) }, columns / LANES);
    // Each chunk of accumulators takes a line of chunks of values, which runs down or across the tile.
    let (lines, len) = if by_columns { (whole, rows) } else { (rows, whole) };
    let [across, along] = if by_columns { [(0, LANES), (1, 0)] } else { [(1, 0), (0, LANES)] };
    let own = &mut chunks[..lines];
    vectorised(
        #[inline(always)]
        move || {
            for (line, kept) in own.iter_mut().enumerate() {
                let (mut chunk, mut row, mut column) = (*kept, line * across.0, line * across.1);
                for _ in 0..len {
                    // SAFETY: by the contract of `Folder`.
                    let (values, seconds) =
                        unsafe { (values.chunk(row, column), seconds.chunk(row, column)) };
                    let mut lane = 0;
                    while lane < LANES {
                        chunk.set(lane, add(chunk.get(lane), values[lane], seconds[lane]));
                        lane += 1;
                    }
                    (row, column) = (row + along.0, column + along.1);
                }
                *kept = chunk;
            }
        },
    );
    for row in 0..if columns > whole * LANES { rows } else { 0 } {
        let chunk = &mut chunks[if by_columns { whole } else { row }];
        for (lane, column) in (whole * LANES..columns).enumerate() {
            // SAFETY: by the contract of `Folder`.
            let (value, second) = unsafe { (values.get(row, column), seconds.get(row, column)) };
            chunk.set(lane, add(chunk.get(lane), value, second));
        }
    }
}

unsafe fn scan_tile<A: Accumulator>(folding: &Folding) {
    let Folding { values, out, rows, columns, by_columns, .. } = *folding;
    // SAFETY: by the contract of `Folder`.
    unsafe {
        let totals = list::<A>(folding.accumulators, folding.outer());
        let add = |total: A, row: usize, column: usize| {
            let total = total.add(values.get(row, column));
            *out.at(row, column) = total.result();
            total
        };
        for row in 0..rows {
            match by_columns {
                true => totals
                    .iter_mut()
                    .enumerate()
                    .for_each(|(column, total)| *total = add(*total, row, column)),
                false => {
                    totals[row] =
                        (0..columns).fold(totals[row], |total, column| add(total, row, column))
                }
            }
        }
    }
}
