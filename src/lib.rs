//! N-dimensional arrays for several GPUs and many threads.
//!
//! Safe code may create, share, use and drop any array on any thread, and never think about
//! contexts, streams or frees. Without a GPU the same program runs on the CPU.
//!
//! ```
//! use ndcuda::prelude::*;
//!
//! let devices = Devices::all()?;
//! let mut x = DeviceArray::<f64>::new_unified(&devices[0], [256, 256])?;
//! x.host_slice_mut()?.fill(1.0);
//!
//! // Every device transforms the same array, on a thread of its own.
//! let peaks = devices.par_map(|device| x.fft(..).eval_on(device)?.abs().max(..).item())?;
//! assert!(peaks.iter().all(|peak| (peak - 65536.0).abs() < 1e-6));
//! # Ok::<(), ndcuda::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Choose devices, and loop over them | [`Devices`], [`Device`] |
//! | Make arrays, and move their data | [`DeviceArray`], [`ShardedArray`], [`Array`] |
//! | Compute | [`Expr`], and the traits [`Views`], [`Maths`], [`Reductions`], [`NanReductions`], [`Fourier`], [`Filters`], [`Sorting`], [`Selection`], [`Products`] and, with the feature `linalg`, `LinearAlgebra` |
//! | Plan whole steps and loops | [`fuse`], [`iterate`], [`explain`] |
//! | Work on data larger than the devices | [`Devices::map_chunks`], [`Chunks`] |
//! | Draw random numbers | [`Generator`] |
//! | Run your own kernels, or share memory | [`Module`], [`Device::with_stream`], [`DlpackTensor`] |
//! | Understand a failure | [`Error`], [`Device::memory_report`] |
//!
//! The manual is in the package's `docs` folder. Generic code can reach members of the traits'
//! private supertraits, which these pages do not show. They are not API, and can change.

mod array;
mod backend;
mod element;
mod error;
mod expr;
mod graph;
mod id;
mod interop;
mod ir;
mod layout;
#[cfg(doctest)]
mod misuse;
mod plan;
pub mod prelude;
mod profile;
mod runtime;
mod scope;
mod sharded;
mod shared_sort;
mod streaming;
mod sync;

pub use array::{Array, DeviceArray, Sharded, ShardedArray, Single};
pub use element::{Bits, Complex, Element, Float, Integer, Number, Ordered, Real, f16};
pub use error::{Error, Result};
#[cfg(feature = "linalg")]
pub use expr::LinearAlgebra;
pub use expr::{
    Alternative, Filters, Multiplicand, NanReductions, On, ParAxisIterMut, broadcast_arrays,
    expr_fn, meshgrid, next_fast_len,
};
pub use expr::{
    AssignTuple, Axes, AxisIterMut, EvalTuple, Expr, Fft, Fourier, Generator, IntoExprs, Keep,
    Maths, NewAxis, Norm, Operand, Pad, Place, Position, Products, Promote, ReduceAxes, Reductions,
    Selection, Slice, Sorting, ViewMut, Views, concatenate, einsum, scan, solve_tridiagonal, stack,
};
pub use expr::{AxisIndex, Turn, Turns, iterate, iterate_while};
pub use id::{AllocKind, Backend, DeviceId};
#[cfg(feature = "npy")]
pub use interop::npy::{NpyFile, NpyWriter};
#[cfg(feature = "npz")]
pub use interop::npy::{NpzFile, NpzWriter};
pub use interop::{
    Arguments, ByValue, DlpackTensor, Grid, Loan, Module, Refused, STRIDED_HEADER, Strided,
};
pub use layout::MAX_RANK;
pub use runtime::{
    CudaLibrary, Device, Devices, LiveAllocation, MemoryReport, MemoryStats, ReclaimerStats,
    TrialTimes, WorkStats,
};
pub use scope::{explain, fuse};
pub use sharded::{Shard, ShardMut, Split};
pub use streaming::{BoxError, ChunkSink, ChunkSource, Chunks, IntoChunkSink};

/// The examples in the manual run as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[cfg_attr(all(feature = "ndarray", feature = "npy"), doc = include_str!("../docs/data.md"))]
#[doc = include_str!("../docs/expressions.md")]
#[doc = include_str!("../docs/fft.md")]
#[doc = include_str!("../docs/filters.md")]
#[cfg_attr(feature = "linalg", doc = include_str!("../docs/linalg.md"))]
#[doc = include_str!("../docs/loops.md")]
#[doc = include_str!("../docs/memory.md")]
#[doc = include_str!("../docs/performance.md")]
#[doc = include_str!("../docs/sharding.md")]
#[doc = include_str!("../docs/sorting.md")]
#[doc = include_str!("../docs/steps.md")]
#[cfg_attr(feature = "npy", doc = include_str!("../docs/streaming.md"))]
#[cfg_attr(feature = "mpi", doc = include_str!("../docs/mpi.md"))]
struct Manual;
