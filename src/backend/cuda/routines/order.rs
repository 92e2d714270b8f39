//! The launches that sort, select and compact.

use super::launches::{DeviceFile, LaunchList, RoutineCode};
use crate::backend::cuda::codegen::WARP;
use crate::element::DType;
use crate::ir::{Address, Routine, RoutineCall};
use crate::layout;

const THREADS: usize = 256;
const NULL: Address = 0;

/// The most elements that a thread of a short sort holds, and one of a short selection.
const SORT_ITEMS: usize = Routine::SHORT_ROW / THREADS;
const SELECT_ITEMS: usize = 32;
/// The most threads that select from one short row.
const SELECT_THREADS: usize = 512;

/// The bytes of `Search` in `keys.cuh`.
const SEARCH_BYTES: usize = 32;

/// The rows of a call's first argument.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    dtype: DType,
    count: usize,
    len: usize,
    from: Address,
    descending: bool,
}

/// What a sort writes. Those that are not wanted are null.
pub(super) struct SortTargets {
    pub values: Address,
    pub places: Address,
    /// An argument whose elements are moved to `places`, instead of their own places.
    pub carried: Address,
}

/// Which element of each row a selection finds, counted from 0 in sorted order.
#[derive(Clone, Copy)]
pub(super) enum Rank {
    Middle,
    Fixed(usize),
    /// The address of an `i64` for each row.
    OfEachRow(Address),
}

impl Rows {
    pub fn of(call: &RoutineCall, from: Address, descending: bool) -> Self {
        let (batch, core) = call.shape(0);
        let (count, len) = (layout::count(batch), layout::count(core));
        Self { dtype: call.operands[0].dtype, count, len, from, descending }
    }

    fn code(self, file: DeviceFile, constants: &[(&'static str, usize)]) -> RoutineCode {
        RoutineCode::new(file, constants).with_keys(self.dtype, self.descending)
    }

    /// Whether a place in a row needs 64 bits, if two are to be spare.
    fn is_wide(self) -> bool {
        self.len >= (1 << 30) - (1 << 16)
    }
}

impl LaunchList {
    pub fn sort(&mut self, rows: Rows, to: &SortTargets) {
        if rows.len > Routine::SHORT_ROW {
            return self.radix_sort(rows, to);
        }
        let padded = rows.len.next_power_of_two();
        let items = padded.min(SORT_ITEMS);
        let constants =
            [("THREADS", THREADS), ("ITEMS", items), ("INDEXED", (to.places != NULL).into())];
        self.launch(
            &rows.code(DeviceFile::ShortSort, &constants),
            "sort",
            [rows.count.div_ceil(THREADS * items / padded), THREADS],
            &[rows.from, to.carried, to.values, to.places],
            &[rows.count, rows.len, (padded / items).ilog2() as usize],
        );
    }

    fn radix_sort(&mut self, rows: Rows, to: &SortTargets) {
        const DIGITS: usize = 256;
        let (passes, indexed) = (rows.dtype.size(), to.places != NULL);
        let index_bytes = if rows.is_wide() { 8 } else { 4 };
        // A tile and its counts fit in the 48 KiB of shared memory that every GPU gives a block.
        let (threads, blocks, items) =
            match (passes.max(if indexed { index_bytes } else { 0 }), indexed) {
                (8, _) => (384, 2, 10),
                (_, true) => (384, 2, 16),
                (_, false) => (384, 2, 20),
            };
        let code = rows.code(
            DeviceFile::RadixSort,
            &[
                ("THREADS", threads),
                ("BLOCKS", blocks),
                ("ITEMS", items),
                ("INDEXED", indexed.into()),
                ("WIDE", rows.is_wide().into()),
            ],
        );
        let (total, tiles) = (rows.count * rows.len, rows.len.div_ceil(threads * items));
        let tickets = self.zeros(4 * passes);
        let totals = self.zeros(rows.count * passes * DIGITS * index_bytes);
        let status: Vec<_> =
            (0..passes).map(|_| self.zeros(rows.count * tiles * DIGITS * index_bytes)).collect();

        // The passes write two buffers in turn. The last writes the result, which until then is the
        // second buffer.
        let mut buffers = |result: Address, bytes: usize| {
            let spare = if passes > 1 { self.reserve(total * bytes) } else { NULL };
            [spare, if result == NULL && passes > 2 { self.reserve(total * bytes) } else { result }]
        };
        let values = buffers(to.values, passes);
        let indices = if indexed { buffers(to.places, index_bytes) } else { [NULL; 2] };

        let (parts, chunk) = self.parts(rows.count, rows.len, 4, 8 * threads);
        let addresses = [rows.from, NULL, NULL, NULL, NULL, NULL, totals, NULL, NULL];
        self.launch(
            &code,
            "count",
            [rows.count * parts, threads],
            &addresses,
            &[rows.len, parts, chunk, 0],
        );
        let mut from = [rows.from, NULL];
        for (pass, status) in status.into_iter().enumerate() {
            let next = if pass + 1 == passes {
                [to.values, NULL]
            } else {
                [values[pass % 2], indices[pass % 2]]
            };
            self.launch(
                &code,
                "sweep",
                [rows.count * tiles, threads],
                &[
                    from[0], next[0], from[1], next[1], to.carried, to.places, totals, status,
                    tickets,
                ],
                &[rows.len, tiles, 0, pass],
            );
            from = next;
        }
    }

    /// Finds the element of a rank in each row, and writes it and the next to `to`. If that is null,
    /// it gives the address of each row's finished `Search` instead.
    pub fn select(
        &mut self,
        call: &RoutineCall,
        rows: Rows,
        rank: Rank,
        skips_nan: bool,
        to: Address,
    ) -> Address {
        let (rank, ranks) = match rank {
            Rank::Middle => ((rows.len - 1) / 2, NULL),
            Rank::Fixed(rank) => (rank, NULL),
            Rank::OfEachRow(ranks) => (0, ranks),
        };
        let [batch, core] = call.strided_axes();
        let (warp_rows, is_short) =
            (rows.len <= WARP * SELECT_ITEMS, rows.len <= SELECT_THREADS * SELECT_ITEMS);
        let (items, threads) = match (warp_rows, is_short) {
            (true, _) => (rows.len.div_ceil(WARP).next_power_of_two(), THREADS),
            (_, true) => (SELECT_ITEMS, SELECT_THREADS),
            _ => (0, THREADS),
        };
        let code = rows.code(
            DeviceFile::Select,
            &[
                ("BATCH_AXES", batch.len()),
                ("CORE_AXES", core.len()),
                ("WIDE", rows.is_wide().into()),
                ("THREADS", threads),
                ("ITEMS", items),
                ("WARP_ROWS", warp_rows.into()),
                ("OWN_RANKS", (ranks != NULL).into()),
                ("SKIPS_NAN", skips_nan.into()),
            ],
        );
        let axes = || batch.iter().chain(&core).flat_map(|&(len, stride)| [len, stride as usize]);
        let numbers = |pass: [usize; 4]| {
            Vec::from_iter([rows.count, rows.len, rank].into_iter().chain(pass).chain(axes()))
        };
        // Long rows are shared among blocks only if there are too few to fill the GPU. So the counts
        // that blocks share, which take 16 KiB for each row, are never those of many rows.
        let (parts, chunk) = self.parts(rows.count, rows.len, 24, 16 * THREADS);
        if is_short || parts == 1 {
            let searches = if to == NULL { self.reserve(rows.count * SEARCH_BYTES) } else { NULL };
            let (entry, size) = match (warp_rows, is_short) {
                (true, _) => ("select_short", [rows.count.div_ceil(THREADS / WARP), THREADS]),
                (_, true) => {
                    ("select_short", [rows.count, rows.len.div_ceil(items).next_multiple_of(WARP)])
                }
                _ => ("select_long", [rows.count, THREADS]),
            };
            let addresses = [rows.from, ranks, to, searches, NULL];
            self.launch(&code, entry, size, &addresses, &numbers([0; 4]));
            return searches;
        }

        const DIGIT_BITS: usize = 11;
        let searches = self.zeros(rows.count * SEARCH_BYTES);
        let addresses =
            [rows.from, ranks, to, searches, self.zeros(rows.count * (8 << DIGIT_BITS))];
        for high in (1..=8 * rows.dtype.size()).rev().step_by(DIGIT_BITS) {
            let numbers = numbers([parts, chunk, high.saturating_sub(DIGIT_BITS), high]);
            self.launch(&code, "count", [rows.count * parts, THREADS], &addresses, &numbers);
            self.launch(&code, "pick", [rows.count, THREADS], &addresses, &numbers);
        }
        searches
    }

    /// Packs the elements that a mask chooses, or with `searches`, those up to each row's key. The
    /// addresses are of the values to read, the values to write and the places to write.
    pub fn compact(
        &mut self,
        rows: Rows,
        searches: Address,
        room: usize,
        value_bytes: usize,
        [from, values, places]: [Address; 3],
    ) {
        let groups = if searches == NULL { 1 } else { 2 };
        let constants = [("THREADS", THREADS), ("VALUE_BYTES", value_bytes), ("GROUPS", groups)];
        let code = rows.code(DeviceFile::Compact, &constants);
        let (parts, chunk) = self.parts(rows.count, rows.len, 128, 2048);
        let starts = if parts > 1 { self.reserve(rows.count * groups * parts * 8) } else { NULL };
        let addresses = [rows.from, searches, from, values, places, starts];
        let numbers = [rows.count, rows.len, room, parts, chunk];
        let size = [(rows.count * parts).div_ceil(THREADS / WARP), THREADS];
        if parts > 1 {
            let threads = parts.next_multiple_of(WARP).min(1024);
            self.launch(&code, "count", size, &addresses, &numbers);
            self.launch(&code, "add_up", [rows.count * groups, threads], &addresses, &numbers);
        }
        self.launch(&code, "pack", size, &addresses, &numbers);
    }
}
