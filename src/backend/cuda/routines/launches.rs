//! The kernels of one routine as plain data. Nothing here calls the driver.

use std::fmt::Write;

use smallvec::SmallVec;

use crate::element::{Class, DType};
use crate::ir::Address;

/// A file in `device/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum DeviceFile {
    ShortSort,
    RadixSort,
    Select,
    Compact,
    #[cfg(feature = "linalg")]
    Matrices,
    #[cfg(feature = "linalg")]
    SmallMatrices,
}

/// All that decides a module.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct RoutineCode {
    file: DeviceFile,
    constants: Vec<(&'static str, usize)>,
}

impl RoutineCode {
    pub fn new(file: DeviceFile, constants: &[(&'static str, usize)]) -> Self {
        Self { file, constants: constants.to_vec() }
    }

    /// Adds the constants of `keys.cuh`.
    pub fn with_keys(mut self, dtype: DType, descending: bool) -> Self {
        self.constants.extend([
            ("BYTES", dtype.size()),
            ("SIGNED", (dtype.class() == Class::Signed).into()),
            ("REAL", dtype.is_float().into()),
            ("DESCENDING", descending.into()),
        ]);
        self
    }

    /// Adds the constants of `entries.cuh`, but for `THREADS`.
    #[cfg(feature = "linalg")]
    pub fn with_entries(mut self, dtype: DType) -> Self {
        let (bytes, complex) = (dtype.real().size(), dtype.is_complex().into());
        self.constants.extend([("REAL_BYTES", bytes), ("COMPLEX", complex)]);
        self
    }

    pub fn source(&self) -> String {
        const KEYS: &str = include_str!("device/keys.cuh");
        #[cfg(feature = "linalg")]
        const ENTRIES: &str = include_str!("device/entries.cuh");
        let mut source = include_str!("device/common.cuh").to_owned();
        for (name, value) in &self.constants {
            writeln!(source, "#define {name} {value}").expect("a string takes any text");
        }
        source.extend(match self.file {
            DeviceFile::ShortSort => [KEYS, include_str!("device/short_sort.cuh")],
            DeviceFile::RadixSort => [KEYS, include_str!("device/radix_sort.cuh")],
            DeviceFile::Select => [KEYS, include_str!("device/select.cuh")],
            DeviceFile::Compact => [KEYS, include_str!("device/compact.cuh")],
            #[cfg(feature = "linalg")]
            DeviceFile::Matrices => [
                ENTRIES,
                concat!(include_str!("device/matrices.cuh"), include_str!("device/checks.cuh")),
            ],
            #[cfg(feature = "linalg")]
            DeviceFile::SmallMatrices => [ENTRIES, include_str!("device/small_matrices.cuh")],
        });
        source
    }
}

/// One launch of a kernel.
pub(super) struct RoutineLaunch {
    pub code: RoutineCode,
    pub entry: &'static str,
    pub blocks: usize,
    pub threads: usize,
    /// The fields of its `Params`.
    pub params: SmallVec<[u64; 16]>,
}

impl RoutineLaunch {
    pub fn new(
        code: &RoutineCode,
        entry: &'static str,
        [blocks, threads]: [usize; 2],
        addresses: &[Address],
        numbers: &[usize],
    ) -> Self {
        let params = addresses.iter().copied().chain(numbers.iter().map(|&x| x as u64)).collect();
        Self { code: code.clone(), entry, blocks, threads, params }
    }
}

/// Launches to make in order, and the scratch memory that they share.
pub(super) struct LaunchList {
    pub list: Vec<RoutineLaunch>,
    pub multiprocessors: usize,
    scratch: Address,
    pub scratch_bytes: usize,
    /// How much of the scratch memory, from its start, is cleared before the first launch.
    pub zeroed_bytes: usize,
}

impl LaunchList {
    pub fn new(multiprocessors: usize, scratch: Address) -> Self {
        Self { list: Vec::new(), multiprocessors, scratch, scratch_bytes: 0, zeroed_bytes: 0 }
    }

    /// A part of the scratch memory, with any contents.
    pub fn reserve(&mut self, bytes: usize) -> Address {
        let start = self.scratch_bytes;
        self.scratch_bytes = start.saturating_add(bytes.next_multiple_of(256));
        self.scratch.wrapping_add(start as Address)
    }

    /// The same, full of zeros. All earlier parts are cleared too, so these should come first.
    pub fn zeros(&mut self, bytes: usize) -> Address {
        let start = self.reserve(bytes);
        self.zeroed_bytes = self.scratch_bytes;
        start
    }

    /// `size` is the number of blocks, and of threads in each.
    pub fn launch(
        &mut self,
        code: &RoutineCode,
        entry: &'static str,
        size: [usize; 2],
        addresses: &[Address],
        numbers: &[usize],
    ) {
        self.list.push(RoutineLaunch::new(code, entry, size, addresses, numbers));
    }

    /// Cuts rows into parts, so that each multiprocessor gets about `each` parts. It gives their
    /// number in a row, and their length, which is a multiple of `unit` and fits in 31 bits.
    pub fn parts(&self, rows: usize, len: usize, each: usize, unit: usize) -> (usize, usize) {
        let wanted = (self.multiprocessors * each).div_ceil(rows);
        let chunk = len.div_ceil(wanted).min(1 << 30).next_multiple_of(unit);
        (len.div_ceil(chunk), chunk)
    }
}
