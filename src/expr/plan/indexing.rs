//! Reading and adding at indices that are themselves computed.

use smallvec::smallvec;

use super::Planner;
use super::lower::{Launch, Lowering, Stall};
use super::schedule::{Id, Stored};
use crate::array::{View, transfer};
use crate::element::{DType, Scalar};
use crate::error::{Error, Result};
use crate::ir::{Binary, Op, Output, Value};
use crate::layout::{Dims, IndexMap, Layout, Step};

/// Index arrays of one shape for the leading axes of a view.
struct Picks<'a> {
    indices: &'a [Id],
    /// The indices' shape, then the view's remaining axes.
    shape: &'a [usize],
    /// How many axes the indices have.
    rank: usize,
    view: &'a View,
}

impl Picks<'_> {
    /// The view's elements for index zero of the leading axes, in the kernel's shape.
    fn start(&self) -> View {
        let layout = &self.view.layout;
        let mut strides = smallvec![0; self.rank];
        strides.extend(layout.strides[self.indices.len()..].iter().copied());
        self.view.with_layout(Layout {
            shape: Dims::from_slice(self.shape),
            strides,
            offset: layout.offset,
        })
    }

    /// How far from there the picked element lies. `shape` starts with the indices' axes.
    fn offset(&self, lowering: &mut Lowering, shape: &[usize]) -> Result<Value, Stall> {
        let mut map = IndexMap::identity(&shape[..self.rank]);
        map.shape = Dims::from_slice(shape);
        map.steps.resize(shape.len(), Step::STILL);
        let map = lowering.intern(map);
        let mut offset = lowering.scalar(Scalar::new(0_i64))?;
        for (axis, &id) in self.indices.iter().enumerate() {
            let index = lowering.value(id, map)?;
            let len = lowering.scalar(Scalar::new(self.view.shape()[axis] as i64))?;
            let index = lowering.push(Op::Checked(index, len), DType::I64)?;
            let stride = lowering.scalar(Scalar::new(self.view.layout.strides[axis] as i64))?;
            let step = lowering.binary(Binary::Mul, index, stride)?;
            offset = lowering.binary(Binary::Add, offset, step)?;
        }
        Ok(offset)
    }
}

impl Planner<'_> {
    pub(super) fn gather(&mut self, id: Id) -> Result<Stored> {
        let (node, args) = (self.entries[id].node, self.entries[id].args.clone());
        let source = match self.resolve(args[0]) {
            Some(stored) => stored,
            None => Stored { view: self.copy_of(args[0])?, scale: 1.0, temporary: true },
        };
        let rank = node.args[1].shape.len();
        let picks = Picks { indices: &args[1..], shape: &node.shape, rank, view: &source.view };
        let result = self.output(id)?;
        let launch = self.compile(&node.shape, |lowering| {
            let offset = picks.offset(lowering, &node.shape)?;
            let from = lowering.fetched(&picks.start())?;
            let value = lowering.push(Op::Fetch(from, offset), node.dtype)?;
            let value = lowering.scaled(value, source.scale)?;
            let to = lowering.target(&result.view)?;
            lowering.output(Output::Store { value, to });
            Ok(())
        })?;
        self.run_checked("gather", launch, picks.indices).map(|_| result)
    }

    /// Adds the last root to `view` at the indices that the other roots hold.
    pub(super) fn scatter(&mut self, view: &View) -> Result<()> {
        let mut indices = self.roots.clone();
        let Some(values) = indices.pop() else { return Ok(()) };
        let (index_shape, shape) =
            (&self.entries[indices[0]].node.shape, &self.entries[values].node.shape);
        if index_shape.contains(&0) {
            return Ok(());
        }
        let picks = Picks { indices: &indices, shape, rank: index_shape.len(), view };
        // The indices get a pass of their own, so that a bad one is found before anything is added.
        let check =
            self.compile(index_shape, |lowering| picks.offset(lowering, index_shape).map(drop))?;
        let fault = self.run_checked(self.site.op, check, &indices)?;
        if shape.contains(&0) {
            return Ok(());
        }
        let mut launch = self.compile(shape, |lowering| {
            let offset = picks.offset(lowering, shape)?;
            let value = lowering.value(values, Lowering::IDENTITY)?;
            let when = lowering.scalar(Scalar::new(true))?;
            let to = lowering.target(&picks.start())?;
            lowering.output(Output::Scatter { value, offset, when, add: true, to });
            Ok(())
        })?;
        launch.fault = Some(fault.memory);
        self.launch(&mut launch)
    }

    /// Runs a kernel and waits for its verdict on the indices. It gives back the clean flag.
    fn run_checked(&self, op: &'static str, mut launch: Launch, indices: &[Id]) -> Result<View> {
        let fault = self.temporary(DType::I64, &[2])?;
        transfer::zero(&fault, self.site)?;
        launch.fault = Some(fault.memory.clone());
        self.launch(&mut launch)?;
        // The fields of an `IndexFault`.
        let mut report = [0_i64; 2];
        transfer::download_into(&fault, &mut report, self.site)?;
        let [len @ (1..), bits] = report else { return Ok(fault) };
        let unsigned = indices.iter().all(|&id| self.entries[id].node.dtype == DType::U64);
        let index = if unsigned { i128::from(bits as u64) } else { i128::from(bits) };
        Err(Error::IndexOutOfRange { op, index, len: len as usize })
    }
}
