//! Transforms inside a kernel.
//!
//! A kernel is first written as a plain one. If it then wants a transform along one of its axes, it
//! stalls, and is written again as a [pass](crate::ir::Pass) along that axis.

use super::kernel::{KernelBuilder, PassProgress};
use super::stall::{Built, LinePlacement, Stall};
use crate::element::Scalar;
use crate::graph::ops::{Factor, Reduce, Transform};
use crate::ir::{Edge, LinePart, LineSide, MAX_TRANSFORMS, Op, StageSink, Value, most_held};
use crate::layout::{self};
use crate::plan::items::Id;
use crate::plan::terms::{Atom, IndexTerms, LineRange, Term};

impl KernelBuilder<'_> {
    /// Starts on an output of this shape, and gives the output's index along each of its axes.
    pub fn enter(&mut self, shape: &[usize], placement: Option<LinePlacement>) -> IndexTerms {
        let mut own = self.own_point();
        if let Some(LinePlacement { axis, side, shift, .. }) = placement {
            let first = if shift.wraps { 0 } else { shift.constant as usize };
            let along = self.open(LineRange { side, indices: first..first + shape[axis] });
            let mut index = self.atoms.distance(shift) * -1 + &along;
            if shift.wraps {
                index = self.atoms.bounded(Edge::Wrap, index, shape[axis]);
            }
            own.pop();
            own.insert(axis, index);
        }
        own
    }

    /// Goes on to a stage that works at these indices, and gives the index along the line there.
    fn open(&mut self, range: LineRange) -> Term {
        let count = range.indices.len();
        self.progress.iter_mut().for_each(|progress| progress.range = range.clone());
        self.atoms.make(Atom::Line(range), count)
    }

    /// In a pass, the part of the line that the current stage works at. If it is a crop that the
    /// kernel does not have yet, this adds it.
    pub fn line_part(&mut self) -> Option<LinePart> {
        let (PassProgress { pass, range, .. }, crops) =
            (self.progress.as_ref()?, &mut self.call.kernel.crops);
        let crop = (*range != LineRange::whole(pass.line, range.side)).then(|| {
            crops.iter().position(|known| *known == range.indices).unwrap_or_else(|| {
                crops.push(range.indices.clone());
                crops.len() - 1
            })
        });
        Some(LinePart { side: range.side, crop })
    }

    /// The value of a transform. A kernel can compute it only if the transformed axis runs along the
    /// kernel's lines, and no other axis does.
    pub fn transform(&mut self, id: Id, transform: &Transform, point: &[Term]) -> Built<Value> {
        let (items, [from, side]) = (self.lowering.items, transform.form.sides());
        let (item, (axis, line)) = (&items[id], items.pass(id).ok_or(Stall::Missing(id))?);
        let (atom, shift) =
            self.atoms.shift(&point[axis], item.shape[axis]).ok_or(Stall::Missing(id))?;
        if point
            .iter()
            .enumerate()
            .any(|(other, term)| other != axis && self.atoms.may_follow(term, atom))
        {
            return Err(Stall::Missing(id));
        }
        let range = match (&self.progress, self.atoms.get(atom)) {
            (None, Atom::Axis) if self.open_axes.has(atom) => {
                return Err(Stall::Pass(LinePlacement { axis: atom, line, side, shift }));
            }
            (Some(PassProgress { pass, .. }), Atom::Line(range))
                if pass.line == line && range.side == side && shift.is_zero() =>
            {
                range.clone()
            }
            _ => return Err(Stall::Missing(id)),
        };

        let mut source = IndexTerms::from(point);
        source[axis] = self.open(LineRange::whole(line, from));
        let argument = self.value(item.args[0], &source)?;
        self.open(range);
        let wanted = if from == LineSide::Signal { line.dtype } else { line.dtype.complex() };
        let argument = self.cast(argument, wanted)?;
        let scale = (transform.scale != Factor::ONE)
            .then(|| Scalar::real(item.dtype, transform.scale.get()));
        let scale = scale.map(|scale| self.constant(scale)).transpose()?;
        let known = self.call.kernel.program.values.len();
        let value = self.push(Op::Transform(transform.form, argument, scale), item.dtype)?;
        let progress = self.progress.as_mut().expect("the kernel is a pass");
        progress.transformed.extend((usize::from(value) == known).then_some(id));
        match progress.transformed.len() > MAX_TRANSFORMS {
            true => Err(Stall::Full(Some(progress.transformed[MAX_TRANSFORMS / 2]))),
            false => Ok(value),
        }
    }

    /// A reduction along the line, such as the mean of each row before a transform. It must have as
    /// many terms as the stage has indices, and be the same at each of them.
    pub fn folded_in_pass(
        &mut self,
        id: Id,
        reduce: Reduce,
        point: &[Term],
        range: LineRange,
    ) -> Built<Value> {
        let arg = self.lowering.items[id].args[0];
        let (shape, index) = (&self.lowering.items[arg].shape, self.open(range.clone()));
        let axis = reduce.axes.iter().find(|&axis| shape[axis] == range.indices.len());
        let is_same = !point.iter().any(|term| self.atoms.may_follow(term, index.parts[0].0));
        let Some(axis) = axis.filter(|&axis| is_same && reduce.axes.count(shape) == shape[axis])
        else {
            return Err(Stall::Missing(id));
        };
        let mut source = IndexTerms::from(point);
        source[axis] = index + -(range.indices.start as isize);
        let term = self.value(arg, &source)?;
        let value = self.push(Op::Folded(reduce.fold, term), self.dtype(term))?;
        let part = self.line_part().expect("the kernel is a pass");
        let (kernel, Some(PassProgress { pass, .. })) = (&self.call.kernel, &mut self.progress)
        else {
            unreachable!("the kernel is a pass")
        };
        match pass.folds.iter().find(|known| known.0 == value) {
            Some(&(_, known)) if kernel.indices(pass.line, known) != range.indices => {
                return Err(Stall::Missing(id));
            }
            Some(_) => {}
            None => pass.folds.push((value, part)),
        }
        Ok(value)
    }

    /// Completes the kernel's pass, if it has one, and tells each touch its stage.
    pub fn finish_pass(&mut self) -> Built {
        let Some(PassProgress { mut pass, transformed, .. }) = self.progress.take() else {
            return Ok(());
        };
        let program = &self.call.kernel.program;
        pass.values = 0..program.values.len() as Value;
        let stages = pass.stages(program);
        let &first = transformed.first().ok_or(Stall::NoPass)?;
        let items = self.lowering.items;
        let is_dense = items
            .pass(first)
            .is_some_and(|(axis, _)| layout::count(&items[first].shape[axis + 1..]) == 1);
        if most_held(program, &stages) > items.tuning.lines_held(pass.line, is_dense).max(1) {
            return Err(Stall::Full(Some(first)));
        }

        let (mut last_stages, mut computed) =
            (vec![0; self.call.kernel.operands.len()], vec![false; pass.values.len()]);
        for (number, stage) in stages.iter().enumerate() {
            for &value in &stage.values {
                computed[usize::from(value)] = true;
                if let Op::Load(slot) = program.op(value) {
                    last_stages[usize::from(slot)] = number;
                }
            }
            if let StageSink::Outputs(outputs) = &stage.sink {
                outputs.iter().for_each(|&at| {
                    last_stages[usize::from(program.outputs[at].target())] = number
                });
            }
        }
        for &(slot, touch) in &self.call.operands {
            self.touches[touch].stage = last_stages[usize::from(slot)];
        }
        // A pass computes only what its outputs need, and so may leave an index unchecked.
        let checks =
            pass.values.clone().filter(|&value| matches!(program.op(value), Op::Checked(..)));
        if checks.filter(|&value| computed[usize::from(value)]).count() < self.checked.len() {
            self.checked.clear();
        }
        self.call.kernel.program.passes.push(pass);
        Ok(())
    }
}
