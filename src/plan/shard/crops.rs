//! Computing a region of a device's graph from just the regions of its arguments that it reads.

use super::builder::Builder;
use super::nodes::{self, Crops, independent_axes, key, overlap, wanted};
use crate::array::Region;
use crate::error::Result;
use crate::graph::NodeRef;

/// A crop is followed through at most this many nodes in a row, as that recurses.
pub(super) const DEEPEST: usize = 256;

impl Builder<'_> {
    /// A region of a node. The crop goes on to the arguments of each node that it `passes`, along the
    /// axes on which that node's elements are independent.
    pub fn cropped(
        &self,
        (node, region): (&NodeRef, &Region),
        passes: &impl Fn(&NodeRef) -> bool,
        depth: usize,
        known: &mut Crops,
    ) -> Result<NodeRef> {
        let (axes, whole) = (independent_axes(node), nodes::whole(&node.shape));
        let pick = |axis: usize| if axes.has(axis) { &region[axis] } else { &whole[axis] }.clone();
        let computed: Region = (0..region.len()).map(pick).collect();
        if computed == whole || depth == DEEPEST || node.args.is_empty() || !passes(node) {
            return self.crop(node, region);
        }
        let name = (key(node), computed.clone());
        if !known.contains_key(&name) {
            let mut below = |x, region| self.cropped((x, &region), passes, depth + 1, known);
            let made = match node.as_view() {
                // The view's own crops stay above its source, which other views may share.
                Some(map) => {
                    let (source, all) = (&node.args[0], wanted(node, &whole, &node.args[0]));
                    let (mut map, mut read) = nodes::localise(map, &computed);
                    for (axis, read) in read.iter_mut().enumerate().filter(|x| *x.1 == all[x.0]) {
                        map.origin[axis] += read.start as isize;
                        *read = 0..source.shape[axis];
                    }
                    self.view(&below(source, read)?, map)?
                }
                None => {
                    let args = node.args.iter().map(|x| below(x, wanted(node, &computed, x)));
                    self.rebuild(node, &nodes::lengths(&computed), args.collect::<Result<_>>()?)?
                }
            };
            known.insert(name.clone(), (node.clone(), made));
        }
        let rest: Region = region.iter().zip(&computed).map(|(x, y)| overlap(x, y)).collect();
        self.crop(&known[&name].1, &rest)
    }
}
