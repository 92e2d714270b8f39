//! A global value as the devices hold it, and the tables that remember what was made of such
//! values.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::nodes::{Crops, Key};
use crate::array::{Region, Sharding};
use crate::element::DType;
use crate::graph::{NodeId, NodeRef};
use crate::layout::{self, Dims};

/// The value of a global node: for each device, a lazy graph of its own region.
pub(super) struct Parts {
    pub dtype: DType,
    pub shape: Dims,
    pub sharding: Sharding,
    pub parts: Vec<NodeRef>,
    /// Whether each part is the whole of a new buffer, which a new array can then take over.
    pub fresh: bool,
}

pub(super) type Value = Rc<Parts>;

impl Parts {
    pub fn len(&self) -> usize {
        layout::count(&self.shape)
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }
}

/// The regions of one value that devices need and do not hold.
pub(super) struct Requests {
    pub value: Value,
    /// The level at which their holders send them.
    pub level: usize,
    /// Each region, with the place of the device that needs it and the leaf that stands for it.
    pub regions: Vec<(usize, Region, NodeRef)>,
}

/// What `fetch` has done so far, so that nothing is read or sent twice.
#[derive(Default)]
pub(super) struct Fetched {
    pub requests: Vec<Requests>,
    /// The position in `requests` for each value and earliest level.
    pub positions: FxHashMap<(*const Parts, usize), usize>,
    /// The graphs for regions of global nodes that have no value, by place and earliest level.
    pub regions: FxHashMap<(Key, [usize; 2], Region), NodeRef>,
    /// The graphs for regions of the nodes of replicated values.
    pub cropped: Crops,
    /// Rolls and pads, rewritten as concatenations of views.
    pub concatenations: FxHashMap<Key, NodeRef>,
    /// The values of global nodes under other shardings than their own.
    pub resharded: FxHashMap<(Key, Sharding), Value>,
}

/// What the gathers and scatters of one call share. Each entry holds the value that its key is a
/// part of, so that no other node can get that address.
#[derive(Default)]
pub(super) struct Indexed {
    /// The index arrays that the host checks, by their first part and the length of the axis.
    pub checked: FxHashMap<(Key, usize), Value>,
    /// How many gathers read each global node that any does.
    pub gathers: FxHashMap<Key, usize>,
    /// The node whose probe measures an index array against some shards.
    pub probed: FxHashMap<(Key, Sharding), (Value, NodeId)>,
    /// Shards with their halos, by the shard, its place and the halo's width.
    pub padded: FxHashMap<(Key, usize, usize), (Value, NodeRef)>,
}
