//! Computations with no static types.
//!
//! An expression is a [`Node`], which owns its arguments. A call flattens its nodes into a
//! [`Graph`], which is plain data, and [`Bindings`], which are the arrays and constants. A call
//! that matches the [`Pattern`] of an earlier one gets its bindings without that.

mod anchors;
mod flat;
mod flatten;
mod node;
pub(crate) mod ops;
mod pattern;
mod sharded;
mod spares;
mod ways;

pub(crate) use flat::{Graph, GraphNode, Input, NodeId, Root, Source};
pub(crate) use flatten::{Bindings, Flattener, Goal};
pub(crate) use node::{Args, Kind, Node, NodeRef};
pub(crate) use ops::{Operation, Signature};
pub(crate) use pattern::Pattern;
pub(crate) use sharded::{Aim, GlobalArray, PartFacts, ShardedCall};
pub(crate) use ways::{Planner, Ways};
