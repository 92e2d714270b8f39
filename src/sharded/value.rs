//! A global value as lazy graphs on its devices, and how a device reads what others have of it.

use std::sync::Arc;

use super::Team;
use super::exchange::Message;
use super::local::{self, in_memory, overlap};
use crate::array::{Region, Shards, Spread, View};
use crate::element::DType;
use crate::error::Result;
use crate::expr::Evaluated;
use crate::graph::{Args, Node, NodeRef};
use crate::layout::{self, Dims};
use crate::plan;

#[derive(Clone)]
pub(super) struct Value {
    pub dtype: DType,
    pub shape: Dims,
    pub spread: Spread,
    /// The region of each of this process's devices.
    pub parts: Vec<NodeRef>,
    /// Whether the parts are new arrays that nothing else owns, which a result can take over.
    pub fresh: bool,
}

impl Value {
    pub fn of(shards: &Shards) -> Self {
        let parts = shards.parts.iter().cloned();
        Self::stored(&shards.shape, shards.spread.clone(), parts, false)
    }

    pub fn stored(
        shape: &[usize],
        spread: Spread,
        views: impl IntoIterator<Item = View>,
        fresh: bool,
    ) -> Self {
        let parts: Vec<_> = views.into_iter().map(Node::array).collect();
        Self { dtype: parts[0].dtype, shape: Dims::from_slice(shape), spread, parts, fresh }
    }

    pub fn len(&self) -> usize {
        layout::count(&self.shape)
    }
}

impl Team<'_> {
    /// A value from a graph for each device, given its position in this process's lists and the
    /// shape of its region. Devices that have no elements are not asked.
    pub(super) fn build(
        &self,
        dtype: DType,
        shape: &[usize],
        spread: Spread,
        mut part: impl FnMut(usize, Dims) -> Result<NodeRef>,
    ) -> Result<Value> {
        let parts = self.places().map(|place| match spread.shape(shape, place) {
            shape if shape.contains(&0) => self.zeros(dtype, &shape),
            shape => part(self.slot(place), shape),
        });
        let parts = parts.collect::<Result<_>>()?;
        Ok(Value { dtype, shape: Dims::from_slice(shape), spread, parts, fresh: false })
    }

    /// Computes a value, so that it can be read several times.
    pub(super) fn settle(&self, value: Value) -> Result<Value> {
        if value.parts.iter().all(|part| in_memory(part).is_some()) {
            return Ok(value);
        }
        let fresh = value.parts.iter().all(|part| in_memory(part).is_none());
        let mut views = Vec::new();
        for (place, part) in self.places().zip(value.parts) {
            views.extend(self.compute(place, &[part])?);
        }
        Ok(Value::stored(&value.shape, value.spread, views, fresh))
    }

    /// The same, unless computing it again is cheaper than storing it.
    pub(super) fn settle_if_costly(&self, value: Value) -> Result<Value> {
        if value.parts.iter().any(local::is_costly) { self.settle(value) } else { Ok(value) }
    }

    /// The same elements under another spread.
    pub(super) fn respread(&self, value: &Value, spread: &Spread) -> Result<Value> {
        if value.spread == *spread {
            return Ok(value.clone());
        }
        let parts = self.fetch(value, |place| spread.region(&value.shape, place))?;
        let fresh = value.fresh && self.count() == 1;
        Ok(Value { spread: spread.clone(), parts, fresh, shape: value.shape.clone(), ..*value })
    }

    /// Gives each device the region of `value` that it wants. What it has already stays lazy; the
    /// rest is computed by its holders and sent.
    pub(super) fn fetch(
        &self,
        value: &Value,
        wanted: impl Fn(usize) -> Region,
    ) -> Result<Vec<NodeRef>> {
        let Some((axis, held)) = value.spread.along() else {
            let parts = self.places().zip(&value.parts);
            return parts.map(|(place, part)| self.crop(part, &wanted(place))).collect();
        };
        let wanted: Vec<Region> = (0..self.count()).map(wanted).collect();
        // What `to` wants of the part of `from`.
        let piece = |from: usize, to: usize| {
            let mut region = wanted[to].clone();
            region[axis] = overlap(&region[axis], &held[from]);
            Some(region).filter(|region| !local::is_empty(region))
        };
        let moves = wanted.iter().zip(held).any(|(region, held)| {
            !local::is_empty(region) && overlap(&region[axis], held).len() < region[axis].len()
        });

        let (mut sent, mut received, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        for (place, part) in self.places().zip(&value.parts) {
            let mut own = piece(place, place).map(|region| self.crop(part, &region)).transpose()?;
            let others = || (0..self.count()).filter(|&other| moves && other != place);
            let going: Vec<_> = others().filter_map(|to| Some((to, piece(place, to)?))).collect();
            if !going.is_empty() {
                let views = self.pack(place, part, &going, &mut own)?;
                let ends = going.iter().zip(views);
                sent.extend(ends.map(|(&(to, _), view)| Message { from: place, to, view }));
            }
            let mut pieces: Vec<_> = own.map(|own| (held[place].start, own)).into_iter().collect();
            for (from, region) in others().filter_map(|from| Some((from, piece(from, place)?))) {
                let view = self.inbox(place, value.dtype, &local::lengths(&region))?;
                pieces.push((held[from].start, Node::array(view.clone())));
                received.push(Message { from, to: place, view });
            }
            pieces.sort_by_key(|(start, _)| *start);
            parts.push(match pieces.is_empty() {
                true => self.zeros(value.dtype, &local::lengths(&wanted[place]))?,
                false => {
                    let pieces = pieces.into_iter().map(|(_, piece)| piece);
                    Node::concat(self.site.op, axis, pieces.collect())?
                }
            });
        }
        if moves {
            self.exchange(sent, received)?;
        }
        Ok(parts)
    }

    /// Computes the regions of `part` that other devices want, and `own` with them if computing it
    /// later would repeat costly work.
    fn pack(
        &self,
        place: usize,
        part: &NodeRef,
        going: &[(usize, Region)],
        own: &mut Option<NodeRef>,
    ) -> Result<Vec<View>> {
        // Often all want the same region, which is then computed once.
        let runs = || going.chunk_by(|one, next| one.1 == next.1);
        let mut nodes = runs().map(|run| self.crop(part, &run[0].1)).collect::<Result<Args>>()?;
        let keep = own.take_if(|_| local::is_costly(part));
        let kept =
            keep.map(|node| match node.shape == part.shape && nodes[0].shape == part.shape {
                true => 0,
                false => {
                    nodes.push(node);
                    nodes.len() - 1
                }
            });
        let views = self.compute(place, &nodes)?;
        if let Some(at) = kept {
            *own = Some(Node::array(views[at].clone()));
        }
        Ok(runs().zip(&views).flat_map(|(run, view)| run.iter().map(|_| view.clone())).collect())
    }

    /// A new array for each value, with one call to the planner on each device.
    pub(super) fn arrays(&self, values: &[Value]) -> Result<Evaluated<Arc<Shards>>> {
        let is_taken = |at: usize| {
            let first = &values[at].parts[0];
            values[at].fresh
                && !values[..at].iter().any(|other| Arc::ptr_eq(&other.parts[0], first))
        };
        let (taken, lazy): (Vec<_>, Vec<_>) = (0..values.len()).partition(|&at| is_taken(at));
        let mut parts = vec![Vec::new(); values.len()];
        for (slot, device) in self.devices.iter().enumerate() {
            for &at in &taken {
                parts[at].extend(in_memory(&values[at].parts[slot]).cloned());
            }
            if !lazy.is_empty() {
                let roots: Args = lazy.iter().map(|&at| values[at].parts[slot].clone()).collect();
                for (&at, view) in lazy.iter().zip(plan::eval(&roots, Some(device), self.site)?) {
                    parts[at].push(view);
                }
            }
        }
        let arrays = values.iter().zip(parts);
        Ok(arrays.map(|(value, parts)| self.array(&value.shape, &value.spread, parts)).collect())
    }

    pub(crate) fn array(&self, shape: &[usize], spread: &Spread, parts: Vec<View>) -> Arc<Shards> {
        let (devices, shape) = (self.devices.clone(), Dims::from_slice(shape));
        Arc::new(Shards { devices, dtype: parts[0].dtype, shape, spread: spread.clone(), parts })
    }
}
