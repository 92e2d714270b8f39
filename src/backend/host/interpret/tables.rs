//! Sharing a scatter that adds, such as a histogram, among threads.
//!
//! The tiles are cut into parts by the kernel's shape alone. The first part adds to the targets, and
//! each other one to *tables* of its own, which are then added to the targets in order.

use std::ops::Range;

use super::launch::Launch;
use super::memory;
use super::registers::CacheLine;
use super::worker::Worker;
use crate::backend::host::faults::Faults;
use crate::backend::host::threads;
use crate::element::{DType, with_type};
use crate::ir::{Address, Output, Slot};
use crate::sync::Mutex;

/// There are no more parts than this, and each has at least this many terms for each element of its
/// tables. So clearing and adding those costs little.
const MOST_PARTS: usize = 8;
const TERMS_FOR_ELEMENT: usize = 2;
/// All tables together have at most this many bytes, as the memory limit does not count them.
const MOST_BYTES: usize = 8 << 20;

/// Memory that one or more of the sinks add to.
#[derive(PartialEq)]
struct Target {
    base: Address,
    offsets: Range<isize>,
    dtype: DType,
}

impl Target {
    fn bytes(&self) -> usize {
        self.offsets.len() * self.dtype.size()
    }

    /// Adds the elements of a table that are not zero. The others may lie in gaps of the target.
    ///
    /// # Safety
    ///
    /// A part has made the table, and nothing else is using the target.
    unsafe fn add(&self, table: &[CacheLine]) {
        let start = memory::address(self.base, self.offsets.start as i64, self.dtype.size());
        macro_rules! adding {
            (|$total:ident, $term:ident| $sum:expr) => {{
                for at in 0..self.offsets.len() {
                    // SAFETY: the table has an element for each offset. One that is not zero has been
                    // added to, so the target has it too.
                    unsafe {
                        let (to, $term) = ((start as *mut T).wrapping_add(at), *table.as_ptr().cast::<T>().add(at));
                        if $term != T::default() {
                            let $total = *to;
                            *to = $sum;
                        }
                    }
                }
                Some(())
            }};
        }
        let done = match self.dtype.is_float() {
            true => with_type!(self.dtype, T in float => adding!(|total, term| total + term)),
            false => {
                with_type!(self.dtype.unsigned(), T in unsigned => adding!(|total, term| total.wrapping_add(term)))
            }
        };
        done.expect("a scatter adds numbers");
    }
}

/// Runs a kernel whose sinks scatter. Unless all of them add, it stays on this thread.
///
/// # Safety
///
/// That of [`Compiled::run`](super::Compiled::run).
pub(super) unsafe fn run(launch: &Launch, faults: &Faults) {
    let (kernel, tiles, mut targets) = (launch.kernel, launch.counts[0], Vec::<Target>::new());
    let number_of = |output: &Output| {
        let Output::Scatter { add: true, to, .. } = *output else { return None };
        let base = kernel.operands[usize::from(to)].base;
        let own =
            Target { base, offsets: kernel.offsets(to), dtype: kernel.program.stored(*output) };
        let number = targets.iter().position(|known| *known == own).unwrap_or(targets.len());
        targets.extend((number == targets.len()).then_some(own));
        Some((to, number))
    };
    let slots: Option<Vec<(Slot, usize)>> = kernel.program.outputs.iter().map(number_of).collect();
    let terms = kernel.shape.iter().product::<usize>().saturating_mul(kernel.program.outputs.len());
    let [elements, bytes] = [|own: &Target| own.offsets.len(), Target::bytes]
        .map(|size| targets.iter().map(size).sum::<usize>().max(1));
    let limits = [
        MOST_PARTS,
        tiles,
        threads::parts_in(launch.nanos),
        terms / TERMS_FOR_ELEMENT / elements,
        1 + MOST_BYTES / bytes,
    ];
    // A power of two shares out evenly among the usual numbers of cores.
    let parts = 1 << slots.as_ref().and(limits.into_iter().min()).unwrap_or(1).max(1).ilog2();

    let all = Mutex::new(vec![Vec::new(); parts]);
    threads::share(parts, launch.nanos, &|claims| {
        let mut worker = Worker::new(launch);
        for part in claims.flatten() {
            let table =
                |own: &Target| vec![CacheLine::ZERO; own.bytes().div_ceil(size_of::<CacheLine>())];
            let mut tables = Vec::from_iter(targets.iter().filter(|_| part > 0).map(table));
            let starts =
                Vec::from_iter(tables.iter_mut().map(|table| table.as_mut_ptr() as Address));
            let stand_in = |&(slot, number): &(Slot, usize)| {
                let Target { offsets, dtype, .. } = &targets[number];
                Some((
                    slot,
                    memory::address(*starts.get(number)?, -offsets.start as i64, dtype.size()),
                ))
            };
            worker.stand_ins = slots.iter().flatten().filter_map(stand_in).collect();
            for tile in threads::even_part(tiles, parts, part) {
                // SAFETY: the caller's promise. Only the first part writes the targets, and a table
                // has all the offsets of its target.
                unsafe { worker.run(tile) };
                faults.take(tile, &mut worker.fault);
            }
            all.lock()[part] = tables;
        }
    });
    for tables in all.lock().iter() {
        // SAFETY: the caller's promise. All parts have ended.
        targets.iter().zip(tables).for_each(|(target, table)| unsafe { target.add(table) });
    }
}
