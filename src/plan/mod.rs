//! From a graph to a plan, by *phases* that see no address, and know a device only by its `Tuning`.
//!
//! `call` has the entry points. They have `slices` take out far offsets, find a plan in the `cache` or have
//! `phases` make one, and hand it to the runtime. `shard` divides a call on sharded arrays into graphs for
//! single devices, and has a glossary of its own. Every choice that is about speed asks `cost` for times.
//!
//! # Words
//!
//! | Word | Meaning |
//! |---|---|
//! | Root | A value that the call is for |
//! | Destination | The caller's array, or view of one, that a root is written to |
//! | Far | Said of an offset or a shift of more than 16 elements. It is a parameter, and not in the key |
//! | Way | One of several algorithms that a graph offers for a value. The fastest is taken before the phases |
//! | Item | A node of the planner's own graph, with its type and shape |
//! | Outlet | A root's item, together with where it goes |
//! | Component | An item that stands for one index of a short axis of another, as `x[:, 0]` does for `x` |
//! | Spelling | One way to write a graph: as the caller did, or with rewrites that pay only sometimes |
//! | Stack | A concatenation whose parts have length 1 along its axis |
//! | Long axis | An axis whose length is not 1. Kernels have no others |
//! | Position | An index from data that has been checked, and counts from the start of its axis |
//! | Stored | Said of an item that gets memory. Any other is computed in each kernel that reads it |
//! | Group | Stored items, its *members*, that one kernel should compute together |
//! | Use | One way in which a group's kernel reads an item: at which indices, and how often |
//! | Term | An index, as a constant plus multiples of *atoms* |
//! | Atom | One of a kernel's own indices, or an index that it computes, such as `wrap(i - 1)` |
//! | Unrolled | Said of a reduction whose terms one thread adds up in straight-line code |
//! | Folded | Said of a reduction over rows that is done inside the kernel that reads it |
//! | Pass | A Fourier transform along one axis in a generated kernel, with the work around it |
//! | Line | The elements along a pass's axis, at one index of the other axes |
//! | Stage | The elementwise work of a pass before, between or after its transforms |
//! | Chain | Several passes in one launch, which takes the array *plane* by plane |
//! | Layer | One of several kernels that a block runs in turn on its *tile*, and on a *halo* around that |
//! | Band | Some rows that a block takes through several layers, with their values in *panels* |
//! | Step | One kernel, library call, copy or wait in a plan |
//! | Touch | One read or write of memory by a step |
//! | Buffer | The memory of one stored value |
//! | Temporary | An allocation that a run makes. Buffers can share one, and a result is one too |
//! | Commit | The first step that writes a destination. From there on a call cannot be refused |
//!
//! # An example
//!
//! Take `x` to be 2048 × 2048 `f64`, on a GeForce, where `f64` is slow.
//!
//! ```text
//! s = x.sin().exp()
//! d = s.roll(0, 1) + s.roll(0, -1)
//! (d / d.sum(..)).eval()
//! ```
//!
//! 1. **`expand`** makes the items: `x`, the sine, `s`, two rolls, `d`, the sum and the quotient, which
//!    gets the outlet. A transform would become a pass for each axis here, and work on a broadcast
//!    value would be done before the broadcast.
//! 2. **`fuse`** visits the items from the root down, and decides which are stored.
//!    - The quotient is the root, so it starts a group. Its kernel uses `d` at the indices `(i, j)`.
//!    - The sum has too many terms to unroll, and one block would be slow to fold them all. So it is
//!      stored, by a second group, which also uses `d` at `(i, j)`.
//!    - `d` now has two uses. The cost model finds it faster to store than to compute twice. It joins
//!      the group of the sum, which has each of its elements at hand anyway.
//!    - The rolls only change the indices, so `s` is used at `(wrap(i - 1), j)` and `(wrap(i + 1), j)`.
//!      That would be two sines and two exponentials for each element, so `s` is stored too.
//!    - The sine has one use, and is computed in the kernel of `s`.
//! 3. **`lower`** writes a kernel for each group, and gives each stored value a buffer of its own.
//!
//!    | Step | Kernel | Reads | Writes |
//!    |---|---|---|---|
//!    | 1 | `sin, exp, store` | `x` | `s` |
//!    | 2 | `add, store, sum` | `s`, twice | `d` and the sum |
//!    | 3 | `div, store` | `d` and the sum | The result |
//!
//! 4. **`order`** puts the steps in the order that keeps the fewest buffers alive. Here there is only one.
//! 5. **`tile`** looks for kernels that read each other at neighbours. Where memory is slow enough, it
//!    would make steps 1 and 2 the layers of one kernel, which keeps `s` in shared memory. Just before it,
//!    **`band`** does the same for products and reductions, and the kernels that go through their rows.
//! 6. **`hazards`** looks for a destination that is written while it is still being read. If it finds
//!    one, the phases start again, with that root going through a temporary. Here there is none.
//! 7. **`buffers`** sees that step 3 reads `d` for the last time, at the indices where it writes. So
//!    `d` lives in the result's memory, and the peak is two arrays and not three.
//! 8. **`chain`** would join neighbouring passes into one launch. Here there are none.
//!
//! Last, `cost` predicts each step's time, which `explain` prints, and in a debug build `verify` checks
//! the finished plan.

pub(crate) mod band;
mod buffers;
mod cache;
mod call;
mod chain;
mod cost;
mod expand;
mod explain;
mod fuse;
mod hazards;
mod items;
mod joined;
mod lower;
mod order;
mod phases;
mod placement;
pub(crate) mod shard;
mod slices;
mod spellings;
mod terms;
#[cfg(test)]
pub(crate) mod tests;
mod tile;
mod verify;

pub(crate) use cache::{Bound, BoundPlan, Planned, shared};
pub(crate) use call::{
    Unsettled, Workspace, assign, contiguous, describe, eval, explain, find, for_download, goals,
    last_run, peak_bytes, planned_for, run_planned, with_workspace,
};
pub(crate) use joined::{Binding, LoopMemory, can_join, join};
pub(crate) use phases::plan;
pub(crate) use placement::Placement;
pub(crate) use slices::without_offsets;
