//! Writing to sharded arrays and their views.

use std::sync::Arc;

use super::global::array_of;
use super::local::in_memory;
use super::value::Value;
use super::{Team, rule};
use crate::array::Spread;
use crate::error::{Error, Result};
use crate::graph::{Args, NodeRef};
use crate::plan;

impl Team<'_> {
    /// A destination's elements where they lie, as a `Kind::Array` on each device that has any.
    ///
    /// If they all have one index on the split axis, one device has them all. The value then has
    /// a leading axis of length 1 to say so, which the flag reports.
    pub(super) fn target(&self, destination: &NodeRef) -> Result<(Value, bool)> {
        let unsupported = || {
            let reason = "this view cannot be written in a sharded array, as several of its axes \
                          run along the split one; `resplit` the array first";
            Error::unsupported(self.site.op, reason)
        };
        let array = Value::of(array_of(destination).ok_or_else(unsupported)?);
        let Some(map) = destination.as_view() else { return Ok((array, false)) };
        let split = array.spread.along().filter(|_| self.count() > 1 && destination.len() > 0);
        let Some((axis, ranges)) = split else {
            let spread = Spread::Copies;
            let parts = match array.spread == spread || self.count() == 1 {
                true => array.parts.iter().map(|part| self.view(part, map.clone())).collect(),
                false => array.parts.iter().map(|_| self.zeros(array.dtype, &map.shape)).collect(),
            };
            let (parts, shape): (Result<_>, _) = (parts, map.shape.clone());
            return Ok((Value { shape, spread, parts: parts?, ..array }, false));
        };
        let (map, along, by, leading) = match map.moving(axis).collect::<Vec<_>>()[..] {
            [] => (map.clone().insert(0), 0, 1, true),
            [only] => (map.clone(), only, map.steps[only].by, false),
            _ => return Err(unsupported()),
        };
        let preimage = |range| rule::preimage(range, map.origin[axis], by, map.shape[along]);
        let spread = Spread::Along { axis: along, ranges: ranges.iter().map(preimage).collect() };
        Ok((self.remap(&array, &map, spread)?, leading))
    }

    /// Gives a value an axis of length 1 in front.
    pub(super) fn with_leading_axis(&self, value: &Value) -> Result<Value> {
        let shape = [&[1], &value.shape[..]].concat();
        self.build(value.dtype, &shape, value.spread.moved(|axis| axis + 1), |slot, shape| {
            self.reshape(&value.parts[slot], &shape)
        })
    }

    /// All that moves between devices does so before any of them writes, and the planner keeps
    /// each device's own reads ahead of its writes. So every read sees the old contents.
    pub(super) fn assign(&self, destinations: &[NodeRef], values: Vec<Value>) -> Result<()> {
        let mut writes = vec![(Args::new(), Args::new()); self.devices.len()];
        for (destination, value) in destinations.iter().zip(values) {
            let (target, has_leading_axis) = self.target(destination)?;
            let value = if has_leading_axis { self.with_leading_axis(&value)? } else { value };
            let parts = target.parts.into_iter().zip(self.respread(&value, &target.spread)?.parts);
            for ((to, part), (targets, values)) in parts.zip(&mut writes) {
                // A transform may have been done in the destination already.
                let is_done = in_memory(&to).zip(in_memory(&part)).is_some_and(|(to, part)| {
                    Arc::ptr_eq(&to.memory, &part.memory) && to.layout == part.layout
                });
                if to.len() > 0 && !is_done {
                    targets.push(to);
                    values.push(part);
                }
            }
        }
        self.agree("write", 0)?;
        let mut writes = writes.into_iter().filter(|(targets, _)| !targets.is_empty());
        writes.try_for_each(|(targets, values)| plan::assign(&targets, &values, self.site))
    }
}
