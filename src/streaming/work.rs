//! Computing one chunk, from a slot's input to its output.

use std::ops::Range;

use super::cut::{Cut, power_of_two_below};
use super::{BoxError, OP, guarded};
use crate::array::View;
use crate::error::{Error, Result};
use crate::graph::{Node, NodeRef};
use crate::id::Site;
use crate::layout::IndexMap;
use crate::plan;

/// The user's closure, with its device's state: from a chunk and its indices to the result.
pub(super) type Closure<'a> = &'a dyn Fn(NodeRef, Range<usize>) -> Result<NodeRef, BoxError>;

/// One device's work on its chunks.
///
/// How much memory the work needs is known only once the closure has built its expression. So the
/// chunks that are copied keep their size, and where the plan's peak is too high, the closure is
/// given parts of them. No element is read twice for that, and none is made up for a trial.
pub(super) struct ChunkWork<'a> {
    pub cut: &'a Cut,
    pub closure: Closure<'a>,
    /// The most indices that the closure is given at once. It only shrinks.
    pub most: usize,
    /// The bytes that a plan's temporaries may take.
    pub spare: usize,
    pub site: Site,
}

impl ChunkWork<'_> {
    /// Writes the result for `chunk` to `output`. `input` has the chunk's elements with its halo.
    pub fn run(&mut self, input: &NodeRef, output: &View, chunk: &Range<usize>) -> Result<()> {
        let Cut { source, sink, halo, .. } = self.cut;
        let mut done = 0;
        while done < chunk.len() {
            let len = self.most.min(chunk.len() - done);
            let part = Node::narrow(OP, input.clone(), source.axis, done..done + len + 2 * halo)?;
            let to = IndexMap::identity(output.shape()).narrow(sink.axis, done..done + len);
            let indices = chunk.start + done..chunk.start + done + len;
            match self.attempt(part, output.mapped(&to), indices) {
                Ok(None) => done += len,
                Ok(Some(fewer)) => self.most = power_of_two_below(fewer),
                Err(Error::OutOfMemory { .. }) if self.can_shrink(len) => {
                    self.most = power_of_two_below(len - 1);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn can_shrink(&self, len: usize) -> bool {
        self.cut.fixed.is_none() && len > 1
    }

    /// Queues the work on some indices, or gives the smaller number of them that should fit.
    fn attempt(&self, part: NodeRef, to: View, indices: Range<usize>) -> Result<Option<usize>> {
        let during = || format!("working on indices {indices:?}");
        let value = guarded(during, || (self.closure)(part, indices.clone()))?;
        let value = self.without_halo(value, &indices)?;
        if self.can_shrink(indices.len()) {
            let peak = plan::peak_bytes(&to, &value, self.site)?;
            if peak > self.spare {
                return Ok(Some(
                    (indices.len() as u128 * self.spare as u128 / peak as u128) as usize,
                ));
            }
        }
        plan::assign(&[Node::array(to)], &[value], self.site).map(|()| None)
    }

    /// The closure's result in the shape that the sink has for it.
    fn without_halo(&self, value: NodeRef, indices: &Range<usize>) -> Result<NodeRef> {
        let (Cut { sink, halo, .. }, len) = (self.cut, indices.len());
        if value.shape == sink.shape_of(len) {
            return Ok(value);
        }
        if value.shape == sink.shape_of(len + 2 * halo) {
            return Node::narrow(OP, value, sink.axis, *halo..halo + len);
        }
        let why = format!(
            "the first is the result for indices {indices:?}, and the second their part of the sink"
        );
        Err(Error::misfit(OP, &value.shape, &sink.shape_of(len), &why))
    }
}
