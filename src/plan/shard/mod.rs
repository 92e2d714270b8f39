//! From a graph over sharded arrays to one program for all devices, with no device and no address.
//!
//! A program is a row of stages. In a stage each device runs one graph, through the planner of a
//! single device; what others need of it is stored straight into their memory, or copied afterwards.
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

use std::sync::Arc;

pub(crate) use call::{
    Aim, GlobalArray, GlobalGraph, Links, PartFacts, ShardedCall, ShardedOutputs,
};
pub(crate) use explain::explain;
pub(crate) use nodes::{cropping, lengths};
use once_cell::sync::Lazy;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};
pub(crate) use rule::is_whole_along;
use rustc_hash::FxBuildHasher;

use crate::error::Result;
use crate::id::Site;
use crate::ir::Plan;

pub(crate) type ShardedProgram = (Arc<Plan>, ShardedOutputs);

/// About the most memory that the cached programs take.
const CACHED_BYTES: u64 = 64 << 20;

#[derive(Clone)]
struct Footprint;

impl Weighter<ShardedCall, Arc<ShardedProgram>> for Footprint {
    fn weight(&self, call: &ShardedCall, program: &Arc<ShardedProgram>) -> u64 {
        (4 * size_of_val(&call.graph.nodes[..]) + program.0.footprint()) as u64
    }
}

static PROGRAMS: Lazy<Cache<ShardedCall, Arc<ShardedProgram>, Footprint, FxBuildHasher>> =
    Lazy::new(|| {
        Cache::with(32, CACHED_BYTES, Footprint, FxBuildHasher, DefaultLifecycle::default())
    });

/// The program for a call. `links` is asked only if that has to be made, and also says whether its
/// answer will last.
pub(crate) fn program(
    site: Site,
    call: &ShardedCall,
    links: impl FnOnce() -> Result<(Links, bool)>,
) -> Result<Arc<ShardedProgram>> {
    if let Some(program) = PROGRAMS.get(call) {
        return Ok(program);
    }
    let (links, lasts) = links()?;
    let program = tracing::debug_span!("shard", nodes = call.graph.nodes.len()).in_scope(|| {
        let mut builder = builder::Builder::new(site.op, call, &links);
        let results = builder.call()?;
        let (stages, outputs) = builder.assemble(results)?;
        let (plan, stages) = link::link(call, &links, stages).map_err(|x| x.into_error(site))?;
        Ok::<_, crate::Error>(Arc::new((Arc::new(plan), ShardedOutputs { stages, ..outputs })))
    })?;
    if lasts {
        PROGRAMS.insert(call.clone(), program.clone());
    }
    Ok(program)
}
