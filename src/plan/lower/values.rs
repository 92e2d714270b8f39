//! An item's value at a point, inside a kernel.
//!
//! Rearrangements are never computed. They change the point at which their argument is wanted,
//! until that reaches memory, where it becomes an operand's strides and moves.

use super::kernel::KernelBuilder;
use super::stall::{Built, Stall};
use crate::element::{Class, DType, Scalar};
use crate::graph::Operation;
use crate::graph::ops::{Extension, Known, Map, Reduce};
use crate::ir::{Binary, Edge, Fold, Op, Value};
use crate::layout::{self, AxisSet, Dims};
use crate::plan::items::{Id, Item, What};
use crate::plan::terms::{self, Atom, IndexTerms, Term};

/// The most parts of a concatenation that a kernel computes at each index, in order to pick one.
const MAX_CHOICES: usize = 8;

impl<'l> KernelBuilder<'l> {
    fn item(&self, id: Id) -> &'l Item {
        &self.lowering.items[id]
    }

    pub fn value(&mut self, id: Id, point: &[Term]) -> Built<Value> {
        let (item, key) = (self.item(id), (id, IndexTerms::from(point)));
        if let Some(&value) = self.known.get(&key) {
            return Ok(value);
        }
        let value = match (self.lowering.resolve(id), &item.what) {
            (Some(stored), _) => self.load(&stored, point)?,
            (_, What::Input(_)) => unreachable!("an input is in memory"),
            (_, &What::Parameter(number)) => self.parameter(number, item.dtype)?,
            (_, &What::Constant(scalar)) => self.constant(scalar)?,
            (_, What::Iota) => self.index(&point[0])?,
            (_, What::Operation(operation)) => self.nested(id, operation, point)?,
        };
        self.known.insert(key, value);
        Ok(value)
    }

    /// Lowers an operation, and keeps track of what to store if the kernel fills up: a finished
    /// item that took much of its room, or else the innermost unfinished one.
    fn nested(&mut self, id: Id, operation: &Operation, point: &[Term]) -> Built<Value> {
        // A view takes no room, but a reshape that gets here does.
        let storable = self.depth > 0 && self.item(id).as_view().is_none();
        let before = self.size();
        self.depth += 1;
        let value = self.operation(id, operation, point);
        self.depth -= 1;
        match value {
            Ok(_) if storable => self.largest = self.largest.max((self.size() - before, Some(id))),
            Err(Stall::Full(None)) if storable => return Err(Stall::Full(Some(id))),
            Err(Stall::Full(None)) if self.depth == 0 => return Err(Stall::Full(self.largest.1)),
            _ => {}
        }
        value
    }

    fn operation(&mut self, id: Id, operation: &Operation, point: &[Term]) -> Built<Value> {
        let (item, choice) = (self.item(id), self.lowering.choices[id]);
        let arg = item.args[0];
        match operation {
            Operation::Map(map) => self.map(id, *map, point),
            Operation::View(map) => self.value(arg, &terms::through(point, map)),
            Operation::Concat(concat) => self.concat(id, concat.axis, point),
            Operation::Fft(transform) => self.transform(id, transform, point),
            Operation::Reshape(_) => {
                let (to, slack) = (&self.item(arg).shape, self.lowering.items.slack);
                let source = self.atoms.reshaped(point, &item.shape, to, slack);
                self.value(arg, &source)
            }
            Operation::Extend(extension) => self.extended(item, extension, point),
            Operation::Gather(_) => {
                let source = self.picked(arg, &item.args[1..], point)?;
                self.value(arg, &source)
            }
            Operation::Reduce(reduce) if choice.unrolled => self.unrolled(arg, *reduce, point),
            Operation::Reduce(reduce) if choice.folded => self.folded(id, *reduce, point),
            Operation::Reduce(_)
            | Operation::ArgReduce(_)
            | Operation::Cumsum(_)
            | Operation::Recurrence(_)
            | Operation::AddAt(_)
            | Operation::Contraction(_)
            | Operation::Routine(_)
            | Operation::LaterResult(_) => Err(Stall::Missing(id)),
            Operation::Either(_) => unreachable!("a way has been taken"),
        }
    }

    fn map(&mut self, id: Id, map: Map, point: &[Term]) -> Built<Value> {
        let (item, mut args) = (self.item(id), [0; 3]);
        for (value, &arg) in args.iter_mut().zip(&item.args) {
            *value = self.value(arg, &terms::narrowed(point, &self.item(arg).shape))?;
        }
        let [a, b, c] = args;
        match map {
            Map::Unary(op) => self.unary(op, a),
            Map::Binary(op) => self.binary(op, a, b),
            Map::Select => self.select(a, b, c),
            Map::Cast(dtype) => self.cast(a, dtype),
            Map::Position { known: Known::Position, .. } => self.cast(a, DType::I64),
            Map::Position { known: Known::InRange, len, .. } => {
                let op = Op::Wrapped(self.cast(a, DType::I64)?, self.length(len)?);
                self.push(op, DType::I64)
            }
            Map::Position { known: Known::Passed, len, .. } => self.clamped_position(a, len),
            Map::Position { known: Known::Nothing, len, purpose } => {
                self.checked.push((id, point.into()));
                let op = Op::Checked(a, self.length(len)?, purpose);
                self.push(op, DType::I64)
            }
        }
    }

    /// The position for an index that is in range, and some position for any other. It is worked out in
    /// 32 bits where those are enough, as a GPU then has half the work.
    fn clamped_position(&mut self, index: Value, len: usize) -> Built<Value> {
        let is_narrow = self.dtype(index).size() <= 4 && i32::try_from(len).is_ok();
        let number =
            |n: usize| if is_narrow { Scalar::new(n as u32) } else { Scalar::new(n as u64) };
        let mut position = self.cast(index, number(0).dtype)?;
        if self.dtype(index).class() != Class::Unsigned {
            // A negative index is now huge, and adding the length wraps it round to its position.
            let len = self.constant(number(len))?;
            let from_end = self.binary(Binary::Add, position, len)?;
            position = self.binary(Binary::Min, position, from_end)?;
        }
        let last = self.constant(number(len.saturating_sub(1)))?;
        let position = self.binary(Binary::Min, position, last)?;
        self.cast(position, DType::I64)
    }

    /// The point of `source` that some positions pick for a point of a gather.
    pub fn picked(&mut self, source: Id, positions: &[Id], point: &[Term]) -> Built<IndexTerms> {
        let (own, rest) = point.split_at(self.item(positions[0]).shape.len());
        let mut picked = IndexTerms::new();
        for (&position, &len) in positions.iter().zip(&self.item(source).shape) {
            let value = self.value(position, own)?;
            picked.push(self.atoms.make(Atom::Given(value), len));
        }
        picked.extend(rest.iter().cloned());
        Ok(picked)
    }

    fn extended(&mut self, item: &Item, extension: &Extension, point: &[Term]) -> Built<Value> {
        let (Extension { axis, edge, .. }, arg) = (*extension, item.args[0]);
        let own = self.item(arg).shape[axis];
        let (mut source, index) = (IndexTerms::from(point), &point[axis]);
        let (index, inside) = self.atoms.extended(self.lowering.items, item, extension, index);
        source[axis] = inside;
        let value = self.value(arg, &source)?;
        if edge.is_some() || self.atoms.is_inside(&index, own) {
            return Ok(value);
        }
        let (inside, outside) = (self.inside(&index, own)?, self.value(item.args[1], &[])?);
        self.select(inside, value, outside)
    }

    fn inside(&mut self, index: &Term, len: usize) -> Built<Value> {
        let op = Op::Inside(self.position(index)?, self.length(len)?);
        self.push(op, DType::Bool)
    }

    fn concat(&mut self, id: Id, axis: usize, point: &[Term]) -> Built<Value> {
        let (item, starts) = (self.item(id), &self.lowering.starts[&id]);
        let (low, high) = self.atoms.range(&point[axis]);
        let part_at = |index: isize| {
            starts.partition_point(|&start| {
                start as isize <= index.clamp(0, item.shape[axis] as isize - 1)
            }) - 1
        };
        let (first, last) = (part_at(low), part_at(high));
        let len = |part: usize| starts[part + 1] - starts[part];
        let mut source = IndexTerms::from(point);
        if first == last {
            let index = point[axis].clone() + -(starts[first] as isize);
            source[axis] = self.atoms.tamed(index, len(first), self.lowering.items.slack);
            return self.value(item.args[first], &source);
        }

        // Pieces of one shape share a kernel, in which each computes only its own part.
        let count = last - first + 1;
        if let Some((along, by)) = self.atoms.along(&point[axis]).filter(|_| count <= self.pieces)
            && (count > MAX_CHOICES || (first..last).all(|part| len(part) == len(last)))
        {
            // The first index that lies on the far side of each bound.
            let cut =
                |&bound: &usize| match (bound as isize - point[axis].constant, by.unsigned_abs()) {
                    (distance, step) if by > 0 => distance.unsigned_abs().div_ceil(step),
                    (distance, step) => distance.unsigned_abs() / step + 1,
                };
            let mut cuts: Dims = starts[first + 1..=last].iter().map(cut).collect();
            cuts.sort_unstable();
            cuts.dedup();
            return Err(Stall::Split(along, cuts));
        }
        if count > MAX_CHOICES {
            return Err(Stall::Missing(id));
        }
        self.note_choice(&point[axis], &starts[first..=last + 1]);
        let mut picked = None;
        for (part, &start) in (first..=last).zip(&starts[first..]) {
            let index = point[axis].clone() + -(start as isize);
            source[axis] = self.atoms.bounded(Edge::Clamp, index.clone(), len(part));
            let value = self.value(item.args[part], &source)?;
            picked = Some(match picked {
                Some(earlier) => {
                    let inside = self.inside(&index, len(part))?;
                    self.select(inside, value, earlier)?
                }
                None => value,
            });
        }
        picked.ok_or(Stall::Missing(id))
    }

    /// A reduction as a tree of operations on its terms.
    fn unrolled(&mut self, arg: Id, Reduce { fold, axes }: Reduce, point: &[Term]) -> Built<Value> {
        let shape = &self.item(arg).shape;
        let lens: Dims = axes.iter().map(|axis| shape[axis]).collect();
        let (mut index, mut source) = (Dims::from_elem(0, lens.len()), IndexTerms::from(point));
        // Totals of 2^k terms each, the largest first.
        let mut totals: Vec<Value> = Vec::new();
        let chained = self.chained_product(arg).filter(|_| fold == Fold::Sum);
        for number in 0..layout::count(&lens) {
            axes.iter()
                .zip(&index)
                .for_each(|(axis, &at)| source[axis] = Term::constant(at as isize));
            if let Some(op) = chained {
                let sum = self.plus_product(totals.pop(), op, arg, &source)?;
                totals.push(sum);
                layout::advance(&mut index, &lens);
                continue;
            }
            let mut total = self.value(arg, &source)?;
            for earlier in
                totals.split_off(totals.len() - number.trailing_ones() as usize).into_iter().rev()
            {
                total = self.binary(fold.join(), earlier, total)?;
            }
            totals.push(total);
            layout::advance(&mut index, &lens);
        }
        let last = totals.pop().expect("a reduction over nothing is a constant");
        let total = totals
            .into_iter()
            .rev()
            .try_fold(last, |total, earlier| self.binary(fold.join(), earlier, total))?;
        // Like any other, a sum starts from 0, which turns -0 into 0.
        match fold == Fold::Sum && self.dtype(total).is_float() && chained != Some(Binary::Mul) {
            true => {
                let zero = self.constant(Scalar::zero(self.dtype(total)))?;
                self.binary(Binary::Add, total, zero)
            }
            false => Ok(total),
        }
    }

    /// The operation of an item, if it is a product that this kernel computes, and whose sum is better
    /// taken term after term than as a tree. A device that has fused multiply-adds does that for all.
    fn chained_product(&self, id: Id) -> Option<Binary> {
        let &Operation::Map(Map::Binary(op)) = self.item(id).operation()? else { return None };
        let fuses = self.lowering.items.tuning.stages_products && self.item(id).dtype.is_float();
        let is_chained = op == Binary::Weigh || (op == Binary::Mul && fuses);
        (is_chained && self.lowering.resolve(id).is_none()).then_some(op)
    }

    /// A sum so far, plus such an item at a point. Where a weight is zero it skips the addition,
    /// which a GPU does for nothing. Making the product zero would cost it another instruction.
    fn plus_product(
        &mut self,
        sum: Option<Value>,
        op: Binary,
        id: Id,
        point: &[Term],
    ) -> Built<Value> {
        let [x, weight] = [0, 1].map(|place| {
            let arg = self.item(id).args[place];
            self.value(arg, &terms::narrowed(point, &self.item(arg).shape))
        });
        let (x, weight, dtype) = (x?, weight?, self.item(id).dtype);
        let sum = match sum {
            Some(sum) => sum,
            None if op == Binary::Weigh => return self.binary(op, x, weight),
            None => self.constant(Scalar::zero(dtype))?,
        };
        let more = if self.lowering.items.tuning.stages_products {
            self.push(Op::MulAdd(x, weight, sum), dtype)?
        } else {
            let product = self.binary(Binary::Mul, x, weight)?;
            self.binary(Binary::Add, sum, product)?
        };
        if op == Binary::Mul {
            return Ok(more);
        }
        let counts = self.cast(weight, DType::Bool)?;
        self.select(counts, more, sum)
    }

    /// A reduction whose result the same kernel uses. It has to be over the kernel's own inner axes.
    fn folded(&mut self, id: Id, Reduce { fold, axes }: Reduce, point: &[Term]) -> Built<Value> {
        if let Some(progress) = &self.progress {
            return self.folded_in_pass(id, Reduce { fold, axes }, point, progress.range.clone());
        }
        let (arg, kernel) = (self.item(id).args[0], &self.call.kernel);
        let shape = &self.item(arg).shape;
        let long: AxisSet = AxisSet::of(shape.len(), |axis| shape[axis] != 1);
        let inner = &kernel.shape[kernel.shape.len() - kernel.inner..];
        let is_own = long.and(axes).iter().map(|axis| shape[axis]).eq(inner.iter().copied());
        if !is_own
            || point
                .iter()
                .flat_map(|term| &term.parts)
                .any(|part| part.0 >= kernel.shape.len() - kernel.inner)
        {
            return Err(Stall::Missing(id));
        }
        let (mut source, first) = (IndexTerms::from(point), kernel.shape.len() - kernel.inner);
        long.and(axes)
            .iter()
            .zip(first..)
            .for_each(|(axis, own)| source[axis] = self.atoms.axis(own));
        let value = self.value(arg, &source)?;
        self.push(Op::Folded(fold, value), self.dtype(value))
    }
}
