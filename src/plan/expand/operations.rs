//! The items that each of a graph's operations becomes.

use smallvec::smallvec;

use super::builder::Builder;
use crate::element::Scalar;
use crate::graph::Operation;
use crate::graph::ops::{Concat, Knowledge, Map, Reduce};
use crate::ir::{Fold, Indexing, MatrixRoutine, Routine};
use crate::layout;
use crate::plan::items::{Id, Ids, What};

impl Builder {
    /// Adds the items for an operation, and gives the one that has its result.
    pub(super) fn operation(&mut self, operation: &Operation, mut args: Ids) -> Id {
        let (dtype, shape) = operation.family().result(&self.items.signatures(&args), 0);
        let from_nothing = self.items[args[0]].len() == 0;
        if layout::count(&shape) == 0 && !matches!(operation, Operation::AddAt(_)) {
            return self.leaf(What::Constant(Scalar::zero(dtype)), dtype, &shape);
        }
        if let Some(result) = self.on_matrix(operation, &args) {
            return result;
        }
        match operation {
            Operation::View(map) => return self.view(args[0], map),
            Operation::Concat(Concat { .. }) => {
                args.retain(|part| self.items[*part].len() > 0);
                if let [part] = args[..] {
                    return part;
                }
            }
            Operation::Gather(gather) => self.positions(&mut args, gather.0, Indexing::Gather),
            Operation::AddAt(add_at) => {
                let values = args.remove(args.len() - 1);
                self.positions(&mut args, add_at.0, Indexing::Scatter);
                if self.items[values].len() == 0 {
                    return args[0];
                }
                args.push(values);
            }
            Operation::Reduce(Reduce { fold, axes }) => match fold.of_nothing() {
                Some(value) if from_nothing => return self.filled(value, dtype, &shape),
                _ if axes.count(&self.items[args[0]].shape) == 1 => return args[0],
                _ if *fold == Fold::Sum => {
                    if let Some(product) = self.matrix_product(args[0], *axes) {
                        return product;
                    }
                }
                _ => {}
            },
            Operation::Fft(transform) => return self.transform(transform, args[0]),
            Operation::Contraction(product) => return self.contraction(args, product.summed),
            Operation::Routine(routine) if **routine == Routine::Matrix(MatrixRoutine::Solve) => {
                return self.solve(operation, args);
            }
            Operation::Map(_)
            | Operation::Reshape(_)
            | Operation::Extend(_)
            | Operation::ArgReduce(_)
            | Operation::Cumsum(_)
            | Operation::Recurrence(_)
            | Operation::Routine(_)
            | Operation::LaterResult(_) => {}
            Operation::Either(_) => unreachable!("a way has been taken"),
        }
        let args = self.line_totals(operation, args);
        self.apply(operation.clone(), args)
    }

    /// Replaces the arrays of indices, which follow the indexed array in `args`, by their *positions*:
    /// the same indices, checked and counted from the start of the axis.
    fn positions(&mut self, args: &mut Ids, knowledge: Knowledge, purpose: Indexing) {
        for axis in 0..args.len() - 1 {
            let (len, known) = (self.items[args[0]].shape[axis], knowledge.along(axis));
            let position = Operation::Map(Map::Position { len, known, purpose });
            args[axis + 1] = self.apply(position, smallvec![args[axis + 1]]);
        }
    }
}
