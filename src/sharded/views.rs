//! Views, reshapes and joins of values that are split.

use std::ops::Range;

use super::value::Value;
use super::{Team, local, rule};
use crate::array::{Region, Spread};
use crate::error::Result;
use crate::graph::Node;
use crate::layout::{self, IndexMap};

/// The map of one region of a view, from the smallest region of the source that it reads.
pub(super) fn localise(map: &IndexMap, region: &[Range<usize>]) -> (IndexMap, Region) {
    let ranges = region.iter().cloned().enumerate();
    let mut map = ranges.fold(map.clone(), |map, (axis, range)| map.narrow(axis, range));
    let reach = |axis| match map.reach(axis) {
        reach if reach.is_empty() => 0..0,
        reach => reach.start as usize..reach.end as usize,
    };
    let source: Region = (0..map.origin.len()).map(reach).collect();
    map.origin.iter_mut().zip(&source).for_each(|(index, range)| *index -= range.start as isize);
    (map, source)
}

impl Team<'_> {
    pub(super) fn remap(&self, source: &Value, map: &IndexMap, spread: Spread) -> Result<Value> {
        let local = |place| localise(map, &spread.region(&map.shape, place));
        let parts = self.fetch(source, |place| local(place).1)?;
        self.build(source.dtype, &map.shape, spread.clone(), |slot, _| {
            self.view(&parts[slot], local(self.places().start + slot).0)
        })
    }

    /// Source and result are both a matrix whose rows run from the split axis to the last, so a
    /// reshape only moves the boundaries between devices along those rows.
    pub(super) fn reshaped(&self, mut source: Value, shape: &[usize]) -> Result<Value> {
        let split = source.spread.axis().unwrap_or(0);
        let (from, to) = rule::reshape(&source.shape, split, shape);
        if from != split {
            source = self.respread(&source, &Spread::even(&source.shape, from, self.count()))?;
        }
        let matrix = [layout::count(&shape[..to]), layout::count(&shape[to..])];
        let columns = |spread: &Spread, shape: &[usize]| match spread.along() {
            None => Spread::Copies,
            Some((axis, ranges)) => {
                let inner = layout::count(&shape[axis + 1..]);
                let ranges = ranges.iter().map(|range| range.start * inner..range.end * inner);
                Spread::Along { axis: 1, ranges: ranges.collect() }
            }
        };
        let spread = Spread::even(shape, to, self.count());
        let (held, wanted) = (columns(&source.spread, &source.shape), columns(&spread, shape));
        let relaid = |value: &Value, shape: &[usize], spread| {
            self.build(value.dtype, shape, spread, |slot, to| self.reshape(&value.parts[slot], &to))
        };
        if held != wanted {
            source = self.respread(&relaid(&source, &matrix, held)?, &wanted)?;
        }
        relaid(&source, shape, spread)
    }

    pub(super) fn concat(
        &self,
        node: &Node,
        args: &[Value],
        axis: usize,
        spread: Spread,
    ) -> Result<Value> {
        let (mut fetched, mut start) = (Vec::new(), 0);
        for arg in args {
            let within = start..start + arg.shape[axis];
            start = within.end;
            fetched.push(self.fetch(arg, |place| {
                let mut region = spread.region(&node.shape, place);
                region[axis] = local::overlap(&region[axis], &within);
                region
            })?);
        }
        self.build(node.dtype, &node.shape, spread, |slot, _| {
            let parts = fetched.iter().map(|parts| &parts[slot]).filter(|part| part.len() > 0);
            Node::concat(self.site.op, axis, parts.cloned().collect())
        })
    }
}
