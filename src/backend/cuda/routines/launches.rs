//! The kernels of one routine as plain data. Nothing here calls the driver.

use std::fmt::Write;

use smallvec::SmallVec;

use crate::element::{Class, DType};
use crate::ir::{Address, Kernel};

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
    #[cfg(feature = "linalg")]
    TinyMatrices,
    #[cfg(feature = "linalg")]
    BlockMatrices,
}

/// The text of a file that factorises batches, after what all of those need.
#[cfg(feature = "linalg")]
macro_rules! batched {
    ($file:literal) => {
        concat!(include_str!("device/batch.cuh"), include_str!($file))
    };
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
        const ENTRIES: &str =
            concat!(include_str!("device/entries.cuh"), include_str!("device/failures.cuh"));
        let mut source = String::from(concat!(
            include_str!("../codegen/device/overlap.cuh"),
            include_str!("device/common.cuh")
        ));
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
            DeviceFile::SmallMatrices => [ENTRIES, batched!("device/small_matrices.cuh")],
            #[cfg(feature = "linalg")]
            DeviceFile::TinyMatrices => [ENTRIES, batched!("device/tiny_matrices.cuh")],
            #[cfg(feature = "linalg")]
            DeviceFile::BlockMatrices => [ENTRIES, batched!("device/block_matrices.cuh")],
        });
        source
    }
}

/// One kernel of a routine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RoutineKernel {
    pub(super) code: RoutineCode,
    pub(super) entry: &'static str,
}

/// Launches are listed once for all runs, before any address is known. Until then the top byte of an
/// address says what it lies in, and the rest is an offset from there. A null address stays null.
const OFFSET_BITS: u32 = 56;
const SCRATCH: Address = 1 << OFFSET_BITS;

/// What stands for the address of an operand while launches are listed.
pub(super) fn unbound(operand: usize) -> Address {
    (operand as Address + 2) << OFFSET_BITS
}

/// One launch of a kernel.
#[derive(Clone, Debug)]
pub(in crate::backend::cuda) struct RoutineLaunch {
    /// The kernel's position in the list that its module was loaded for.
    pub kernel: usize,
    pub blocks: usize,
    pub threads: usize,
    /// The fields of its `Params`, and how many of the first of them are addresses.
    pub params: SmallVec<[u64; 20]>,
    addresses: usize,
}

impl RoutineLaunch {
    pub fn new(
        kernel: usize,
        [blocks, threads]: [usize; 2],
        addresses: &[Address],
        numbers: &[usize],
    ) -> Self {
        let params = addresses.iter().copied().chain(numbers.iter().map(|&x| x as u64)).collect();
        Self { kernel, blocks, threads, params, addresses: addresses.len() }
    }

    /// The same launch, with the addresses of one run.
    fn bound(&self, kernel: &Kernel, scratch: Address) -> Self {
        let mut launch = self.clone();
        for address in &mut launch.params[..self.addresses] {
            let base = match (*address >> OFFSET_BITS) as usize {
                0 => 0,
                1 => scratch,
                later => kernel.operands[later - 2].base,
            };
            *address = base.wrapping_add(*address % SCRATCH);
        }
        launch
    }
}

/// How a GPU runs a routine: its kernels, and the launches to make in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct RoutineLaunches {
    /// Each kernel is listed once. The list decides the module.
    pub kernels: Vec<RoutineKernel>,
    /// It is empty for a routine that calls a library, which makes its launches as it goes.
    pub(super) list: Vec<RoutineLaunch>,
    /// The scratch memory that the launches share, with any contents.
    pub scratch_bytes: usize,
}

impl RoutineLaunches {
    /// The source of each module that its kernels come from.
    pub fn sources(&self) -> impl Iterator<Item = String> {
        self.kernels.chunk_by(|one, next| one.code == next.code).map(|same| same[0].code.source())
    }

    /// The launches of one run, whose operands lie at the bases of those of `kernel`.
    pub(in crate::backend::cuda) fn bound(
        &self,
        kernel: &Kernel,
        scratch: Address,
    ) -> impl Iterator<Item = RoutineLaunch> {
        self.list.iter().map(move |launch| launch.bound(kernel, scratch))
    }
}

/// A [`RoutineLaunches`] in the making.
pub(super) struct LaunchList {
    made: RoutineLaunches,
    multiprocessors: usize,
    /// How much of the scratch memory, from its start, is cleared before the first launch.
    zeroed_bytes: usize,
}

impl LaunchList {
    pub fn new(multiprocessors: usize) -> Self {
        Self { made: RoutineLaunches::default(), multiprocessors, zeroed_bytes: 0 }
    }

    pub fn finish(mut self) -> RoutineLaunches {
        const THREADS: usize = 256;
        if self.zeroed_bytes > 0 {
            // Every file has this kernel, so it needs no module of its own.
            let code = self.made.kernels[self.made.kernels.len() - 1].code.clone();
            let words = self.zeroed_bytes / 16;
            self.launch(
                &code,
                "zero_scratch",
                [words.div_ceil(THREADS), THREADS],
                &[SCRATCH],
                &[words],
            );
            self.made.list.rotate_right(1);
        }
        self.made
    }

    /// A part of the scratch memory, with any contents.
    pub fn reserve(&mut self, bytes: usize) -> Address {
        let start = self.made.scratch_bytes;
        self.made.scratch_bytes = start.saturating_add(bytes.next_multiple_of(256));
        // No device has so much memory that the remainder would matter.
        SCRATCH + start as Address % SCRATCH
    }

    /// The same, full of zeros. All earlier parts are cleared too, so these should come first.
    pub fn zeros(&mut self, bytes: usize) -> Address {
        let start = self.reserve(bytes);
        self.zeroed_bytes = self.made.scratch_bytes;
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
        let (kernels, kernel) =
            (&mut self.made.kernels, RoutineKernel { code: code.clone(), entry });
        let at = kernels.iter().position(|known| *known == kernel).unwrap_or_else(|| {
            kernels.push(kernel);
            kernels.len() - 1
        });
        self.made.list.push(RoutineLaunch::new(at, size, addresses, numbers));
    }

    /// Cuts rows into parts, so that each multiprocessor gets about `each` parts. It gives their
    /// number in a row, and their length, which is a multiple of `unit` and fits in 31 bits.
    pub fn parts(&self, rows: usize, len: usize, each: usize, unit: usize) -> (usize, usize) {
        let wanted = (self.multiprocessors * each).div_ceil(rows);
        let chunk = len.div_ceil(wanted).min(1 << 30).next_multiple_of(unit);
        (len.div_ceil(chunk), chunk)
    }
}
