//! From the IR to CUDA C++, launch geometry and packed parameters. Nothing here calls the driver.
//!
//! | Step | Files | What it makes |
//! |---|---|---|
//! | 1 | `schedule/` | A [`Variant`]: all that the source may know about shapes, strides and alignment |
//! | 2 | `geometry` | The grids and blocks, and the numbers that tell a thread which indices are its own |
//! | 3 | `params`, `launches` | The layout of the kernel's one parameter, and its bytes |
//! | 4 | `emit/`, `source` | The C++, if no cache has this program with this variant |
//!
//! Each *kind* of kernel, such as a map or a reduction, has a hand-written outer part in `device/`.
//! That part finds a thread's indices, and calls functions that `emit/` writes for the program.
//! The planner has made the choices for a tiled kernel, and `layers/` takes the place of steps 1 and 4.
//! So does `bands/`, for a kernel that has those.
//!
//! # Words
//!
//! | Word | Meaning |
//! |---|---|
//! | patch | The box of indices that a thread works on at once, such as 1 × 4 |
//! | lane axis | The axis along which neighbouring threads have neighbouring patches |
//! | lanes | A patch's indices along the lane axis |
//! | pack | Elements that lie side by side, and are loaded or stored by one aligned instruction |
//! | phase | The position in its pack of the element for a patch's first lane |
//! | skew | How far before index 0 the first patch starts, so that the stores are aligned |
//! | offset | The distance of an element from its operand's base, counted in elements |
//! | border | A move of an operand that is a roll or a pad of one of the kernel's axes |
//! | indirect | Said of any other move, such as a gather's, and of an operand that has one |
//! | leader | The operand through whose address all the neighbours in a stencil are loaded |
//! | march | A stencil thread's loop along one axis |
//! | window | The loads that a marching thread keeps in registers for its later steps |
//! | panel | A staged value of a [product](crate::ir::StagedProduct), in shared memory |
//! | team | The threads that hold one line of a Fourier transform between them |
//!
//! For example, take `y = x.roll(0, 1) * 2` for a million `f32`. It is a map, whose patches have four
//! lanes. `y` is stored in packs of phase 0. `x` has a border, and since index 0 reads element -1, its
//! phase is 3. So a thread loads two packs of `x`, and uses one element of the first and three of the
//! second. A roll by 5 has the same variant, and needs no new source.

mod bands;
mod emit;
mod geometry;
mod launches;
mod layers;
mod masks;
mod names;
mod params;
mod product;
mod radices;
mod recurrence;
mod schedule;
mod sharing;
mod source;
mod target;
#[cfg(test)]
mod tests;
mod tiling;
mod traversal;
mod usage;
mod values;
mod variant;

pub(super) use geometry::{EntryPoint, Launch};
pub(crate) use launches::Launches;
pub(super) use names::entry_names;
pub(super) use schedule::schedule;
pub(super) use source::source;
pub(crate) use target::Target;
pub(super) use target::{PLAIN_SHARED_BYTES, WARP};
pub(super) use traversal::LastTraversal;
pub(crate) use variant::Variant;
