//! Matrix products, with transposed and broadcast operands used where they lie.

use std::ops::Range;

use smallvec::smallvec;

use super::jobs::{OutputJob, Supply};
use super::state::{Lowered, Lowering, StoredValue};
use crate::ir::{Address, Elements, Gemm, Matrix, Task, Touch};
use crate::layout::{self, IndexMap, Layout};
use crate::plan::items::Id;

/// Batch axes that one stride cannot describe take a library call for each of their indices. If
/// that is more calls than this, an operand that is about as small as the result is copied instead.
const FEW_CALLS: usize = 8;

impl Lowering<'_> {
    pub(super) fn matmul(&mut self, id: Id, direct: bool) -> Lowered<StoredValue> {
        let item = &self.items[id];
        let rank = item.shape.len() - 2;
        let mut sides = [self.matrices(item.args[0])?, self.matrices(item.args[1])?];
        let scale = sides[0].scale * sides[1].scale;
        let fits =
            scale == 1.0 && self.targets.get(&id).is_some_and(|to| to.layout.is_contiguous());
        let out = self.output(id, direct && fits);

        let calls = |sides: &[StoredValue; 2]| {
            let run = batch_run([&sides[0].elements, &sides[1].elements, &out]);
            layout::count(&item.shape[..rank]) / layout::count(&item.shape[run])
        };
        for side in 0..2 {
            let StoredValue { elements, scale } = sides[side].clone();
            if calls(&sides) > FEW_CALLS
                && batch_run([&elements]) != (0..rank)
                && elements.layout.len() <= 2 * item.len()
            {
                let copy = self.temporary(item.dtype, elements.shape());
                self.run_jobs(vec![OutputJob::store(
                    Supply::Stored(elements.into()),
                    copy.clone(),
                )])?;
                sides[side] = StoredValue { elements: copy, scale };
            }
        }

        let [left, right] = sides.map(|side| side.elements);
        let run = batch_run([&left, &right, &out]);
        let [a, b, c] = [&left, &right, &out].map(|elements| Matrix {
            batch_stride: batch_stride(elements, &run).expect("the run was chosen for this"),
            ..as_matrix(elements).expect("each was made to suit the library")
        });
        let (batch, depth) = (layout::count(&item.shape[run.clone()]), left.shape()[rank + 1]);
        let (rows, columns) = (item.shape[rank], item.shape[rank + 1]);
        let gemm =
            Gemm { dtype: item.dtype, batch, rows, depth, columns, left: a, right: b, out: c };
        let others = IndexMap::permute(&item.shape, (0..rank).filter(|axis| !run.contains(axis)));
        let repeats = [&left, &right, &out]
            .map(|elements| Layout { offset: 0, ..elements.layout.mapped(&others) });
        let touches = smallvec![
            Touch::read(left, false),
            Touch::read(right, false),
            Touch::write(out.clone(), false)
        ];
        self.emit(Task::Gemm { gemm, repeats: Box::new(repeats) }, touches);
        Ok(StoredValue { elements: out, scale })
    }

    /// An operand whose matrices the library can take. One that has to be copied is copied once
    /// along the batch axes that it is broadcast over.
    fn matrices(&mut self, id: Id) -> Lowered<StoredValue> {
        if let Some(stored) =
            self.resolve(id).filter(|stored| as_matrix(&stored.elements).is_some())
        {
            return Ok(stored);
        }
        let item = &self.items[id];
        let narrow = item
            .repeats()
            .iter()
            .fold(IndexMap::identity(&item.shape), |map, axis| map.narrow(axis, 0..1));
        let copy = self.temporary(item.dtype, &narrow.shape);
        let mut job = OutputJob::store(Supply::Item(id), copy.clone());
        job.map = job.map.then(&narrow);
        self.run_jobs(vec![job])?;
        Ok(copy
            .mapped(
                &IndexMap::broadcast(&narrow.shape, &item.shape)
                    .expect("it was narrowed from this"),
            )
            .into())
    }
}

/// The neighbouring batch axes with the most matrices, along which each operand has one stride.
fn batch_run<const N: usize>(operands: [&Elements; N]) -> Range<usize> {
    let shape = operands[0].shape();
    let runs = (0..=shape.len() - 2).flat_map(|end| (0..=end).map(move |start| start..end));
    let even =
        runs.filter(|run| operands.iter().all(|operand| batch_stride(operand, run).is_some()));
    even.max_by_key(|run| (layout::count(&shape[run.clone()]), run.len())).unwrap_or(0..0)
}

fn batch_stride(elements: &Elements, run: &Range<usize>) -> Option<usize> {
    let Layout { shape, strides, .. } = &elements.layout;
    let batch = Layout {
        shape: shape[run.clone()].into(),
        strides: strides[run.clone()].into(),
        offset: 0,
    };
    usize::try_from(batch.reshaped(&[batch.len()])?.strides[0]).ok()
}

/// The first matrix of a batch.
fn as_matrix(elements: &Elements) -> Option<Matrix> {
    let (shape, strides) = (elements.shape(), &elements.layout.strides);
    let rank = shape.len() - 2;
    // The stride of an axis of length 1 means nothing.
    let matrix = |transposed: bool, outer: usize, inner: usize| {
        let leading =
            if shape[outer] == 1 { shape[inner] } else { usize::try_from(strides[outer]).ok()? };
        let suits = (shape[inner] == 1 || strides[inner] == 1) && leading >= shape[inner];
        suits.then_some(Matrix {
            base: elements.start() as Address,
            transposed,
            leading,
            batch_stride: 0,
        })
    };
    matrix(false, rank, rank + 1).or_else(|| matrix(true, rank + 1, rank))
}
