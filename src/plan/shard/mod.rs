//! From a graph over sharded arrays to one plan for all of a process's devices.
//!
//! The call is first divided into *stages*. In a stage each device computes one graph, its *job*,
//! which is planned as a call on one device. What other devices need of a job's results is stored
//! straight into their memory, or copied afterwards.
//!
//! | File | What it decides |
//! |---|---|
//! | `rule` | The documented split of each result |
//! | `choose` | The splits of the values in between |
//! | `walk`, with `fft`, `halved`, `long`, `fold`, `index`, `gather`, `scatter`, `product`, `selection` and `windows` | Each device's graph for each node |
//! | `fetch`, `transpose` | What moves, and in which stage |
//! | `store` | What a stage keeps for later ones |
//! | `costs` | The times that those choices compare |
//! | `assemble` | The flat graphs |
//! | `link` | The one plan: its copies, exchanges and waits, and its memory |

mod assemble;
mod builder;
mod call;
mod choose;
mod costs;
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
mod roots;
mod rule;
mod scatter;
mod selection;
mod sharing;
mod store;
mod transpose;
mod value;
mod walk;
mod windows;

pub(crate) use call::{Links, ShardedOutputs};
pub(crate) use explain::explain;
pub(crate) use nodes::{cropping, lengths};
pub(crate) use offsets::take_offsets;
pub(crate) use rule::is_whole_along;

use crate::error::Result;
use crate::graph::Graph;
use crate::id::Site;
use crate::ir::Plan;

/// The plan for the graph of a sharded call.
pub(crate) fn plan(graph: &Graph, links: &Links, site: Site) -> Result<(Plan, ShardedOutputs)> {
    let call = graph.sharded.as_deref().expect("the call is sharded");
    let mut builder = builder::Builder::new(site.op, graph, call, links);
    let results = builder.call()?;
    let (stages, outputs) = builder.assemble(results)?;
    let (plan, stages) = link::link(call, links, stages).map_err(|error| error.into_error(site))?;
    Ok((plan, ShardedOutputs { stages, ..outputs }))
}
