//! From a graph over sharded arrays to one plan for all of a process's devices.
//!
//! The call is first divided into *stages*. In a stage each device computes one graph, its *job*,
//! which is planned as a call on one device. What other devices need of a job's results is stored
//! straight into their memory, or copied afterwards.
//!
//! | Word | Meaning |
//! |---|---|
//! | Global node | A node of the call's graph, which stands for elements on all devices |
//! | Sharding | Which elements of an array or node each device has: a range of one axis, or all |
//! | Place | A device's position among those of all processes |
//! | Value | A global node as a lazy graph for each device, which is that device's *part* |
//! | Region | A range of indices on each axis |
//! | Halo | The elements next to its shard that a device reads |
//! | Level | How many exchanges must come before something can be computed |
//! | Reach | How far the indices of a gather or scatter lie outside their own device's shard |
//! | Readback | A number that the host reads during a call, such as the greatest index |
//!
//! Take `(x.roll(0, 1) + &x).sum(..)`, where two devices each have four of the eight elements of
//! `x`.
//!
//! 1. `rule` says that the roll and the addition are split as `x` is, and that the sum is
//!    replicated. `choose` finds nothing quicker.
//! 2. `walk` gives the roll no value. For the addition, the second device reads its region `4..8`.
//! 3. `fetch` finds that this is `3..7` of `x`. The device has `4..7`, and requests element 3 as a
//!    halo. That is sent at level 0, so the addition has level 1.
//! 4. `fold` has each device sum its part and send the result to the first, which adds the two at
//!    level 2 and sends the total on. The result is stored at level 3.
//! 5. `assemble` makes a job of each device's writes at each level, and `link` makes one plan.
//!
//! | File | What it decides |
//! |---|---|
//! | `rule` | The documented split of each result |
//! | `choose` | The splits of the values in between |
//! | `walk`, with `fft`, `halved`, `long`, `fold`, `index`, `gather`, `scatter`, `product`, `selection` and `windows` | Each device's graph for each node |
//! | `fetch`, `transpose`, `runs`, `crops` | What moves, in which stage, and whether by stores |
//! | `store`, `reuse` | What a stage keeps for later ones, and which values have several readers |
//! | `costs` | The times that those choices compare |
//! | `assemble` | The flat graphs |
//! | `link` | The one plan: its copies, exchanges and waits, and its memory |

mod assemble;
mod builder;
mod call;
mod choose;
mod costs;
mod crops;
mod explain;
mod fetch;
mod fft;
mod fold;
mod gather;
mod halved;
mod index;
mod link;
mod local;
mod long;
mod nodes;
mod offsets;
mod product;
mod program;
mod reuse;
mod roots;
mod rule;
mod runs;
mod scatter;
mod selection;
mod store;
mod transpose;
mod value;
mod walk;
mod windows;

pub(crate) use call::{Links, ShardedOutputs};
pub(crate) use explain::explain;
pub(crate) use nodes::{Order, lengths};
pub(super) use nodes::{independent_axes, wanted, whole};
pub(crate) use offsets::take_offsets;
pub(crate) use rule::is_whole_along;
pub(super) use rule::split_alike;

use crate::error::Result;
use crate::graph::{Graph, Planner};
use crate::id::Site;
use crate::ir::Plan;

/// The plan for the graph of a sharded call.
pub(crate) fn plan(
    graph: &Graph,
    links: &Links,
    planner: Planner,
    site: Site,
) -> Result<(Plan, ShardedOutputs)> {
    let call = graph.sharded.as_deref().expect("the call is sharded");
    let mut builder = builder::Builder::new(site.op, graph, call, links);
    let results = builder.call(planner)?;
    let (stages, outputs) = builder.assemble(results)?;
    let (plan, stages) = link::link(call, links, planner, stages)?;
    Ok((plan, ShardedOutputs { stages, ..outputs }))
}
