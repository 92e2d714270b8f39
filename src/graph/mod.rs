//! Computations with no static types.
//!
//! An expression is a [`Node`], which owns its arguments. A call flattens its nodes into a
//! [`Graph`], which is plain data, and [`Bindings`], which are the arrays and constants.

mod flat;
mod flatten;
mod node;
pub(crate) mod ops;

pub(crate) use flat::{Graph, GraphNode, Input, NodeId, Root, Source};
pub(crate) use flatten::{Bindings, Flattener, Goal};
pub(crate) use node::{Args, Kind, Node, NodeRef};
pub(crate) use ops::{Operation, Signature};
