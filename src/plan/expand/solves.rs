//! Solving for a batch in which the matrix repeats.

use std::sync::Arc;

use smallvec::smallvec;

use super::builder::Builder;
use crate::graph::Operation;
use crate::graph::ops::Reshape;
use crate::ir::MatrixRoutine;
use crate::layout::{self, AxisSet, Dims, IndexMap};
use crate::plan::items::{Id, Ids};
use crate::shared_sort::SharedSort;

impl Builder {
    /// A `solve` that factorises each different matrix once.
    ///
    /// The batch axes along which the matrix repeats become further columns of the right-hand side.
    /// For example, one matrix with `b` of `[512, n, 2]` is solved for `[1, n, 1024]`. This comes
    /// after sharding, so each device does it for its own part of `b`.
    pub(super) fn solve(&mut self, operation: &Operation, args: Ids) -> Id {
        let (repeats, shape) = (self.items[args[0]].repeats(), self.items[args[1]].shape.clone());
        let (rows, mut len) = (shape.len() - 2, layout::count(&shape[shape.len() - 2..]));
        let fits = |&axis: &usize| {
            len *= shape[axis];
            len <= MatrixRoutine::MAX_ELEMENTS
        };
        let shared = (0..rows).rev().filter(|&axis| shape[axis] > 1 && repeats.has(axis));
        let shared: AxisSet = shared.take_while(fits).collect();
        if shared.is_empty() {
            return self.apply(operation.clone(), args);
        }

        let others = (0..=rows).filter(|&axis| !shared.has(axis));
        let order = Dims::from_iter(others.chain(shared.iter()).chain([rows + 1]));
        let beside = IndexMap::permute(&shape, order.iter().copied());
        let mut wide: Dims = shared.collapse(&shape);
        wide[rows + 1] *= shared.count(&shape);
        let b = self.view(args[1], &beside);
        let b = self.reshaped(b, &wide);
        let [a, numbers] = [args[0], args[2]].map(|arg| self.narrowed(arg, shared));
        let x = self.apply(operation.clone(), smallvec![a, b, numbers]);

        let x = self.reshaped(x, &beside.shape);
        let mut back = Dims::from_iter(0..order.len());
        back.order_by_key(|&at| order[at]);
        self.view(x, &IndexMap::permute(&beside.shape, back.iter().copied()))
    }

    pub(super) fn reshaped(&mut self, id: Id, shape: &[usize]) -> Id {
        match IndexMap::split(&self.items[id].shape, shape) {
            Some(map) => self.view(id, &map),
            None => {
                let reshape =
                    Operation::Reshape(Arc::new(Reshape { shape: layout::copied(shape) }));
                self.apply(reshape, smallvec![id])
            }
        }
    }
}
