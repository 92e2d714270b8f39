//! `gather` and `add_at` by global index.
//!
//! When the indexed axis is split, the indices go round the devices in turn, each with its values,
//! and every device serves those that fall in its range. So none holds more than a share of them.

use std::ops::Range;

use smallvec::smallvec;

use super::local::integer;
use super::value::Value;
use super::{Team, rule};
use crate::array::{Spread, View, transfer};
use crate::element::DType;
use crate::error::Result;
use crate::graph::{Args, Node, NodeRef};
use crate::id::AllocKind;
use crate::ir::{Binary, Fold, Unary};
use crate::layout::{IndexMap, Layout};
use crate::plan;

impl Team<'_> {
    /// Checks indices against the whole of `shape`, by gathering from one byte that stands for it.
    fn check_indices(&self, shape: &[usize], indices: &[Value]) -> Result<()> {
        let spread = rule::first_split(indices);
        let indices = self.respread_all(indices, &spread)?;
        for (slot, place) in self.places().enumerate() {
            let indices: Args = indices.iter().map(|index| index.parts[slot].clone()).collect();
            if indices[0].len() > 0 {
                let byte =
                    View::uninit(self.device(place), AllocKind::Device, DType::U8, &[], self.site)?;
                transfer::zero(&byte, self.site)?;
                let strides = smallvec![0; indices.len()];
                let layout = Layout { strides, ..Layout::contiguous(&shape[..indices.len()]) };
                let source = Node::array(byte.with_layout(layout));
                self.compute(place, &[Node::gather(self.site.op, source, indices)?])?;
            }
        }
        Ok(())
    }

    fn respread_all(&self, values: &[Value], spread: &Spread) -> Result<Vec<Value>> {
        values.iter().map(|value| self.respread(value, spread)).collect()
    }

    /// Checked index arrays, with a leading axis so that there is one to split, and the spread
    /// that shares them out.
    fn shared_out(&self, shape: &[usize], indices: &[Value]) -> Result<(Vec<Value>, Spread)> {
        let indices = indices.iter().map(|index| self.with_leading_axis(index));
        let indices = indices.collect::<Result<Vec<_>>>()?;
        let index_shape = &indices[0].shape;
        let spread = match rule::first_split(&indices) {
            Spread::Copies => {
                let axis = rule::longest(index_shape, 0..index_shape.len()).unwrap_or(0);
                Spread::even(index_shape, axis, self.count())
            }
            spread => spread,
        };
        let shares = indices.iter().map(|index| match index.spread {
            // It is read where it lies, on every turn.
            Spread::Copies => self.settle_if_costly(index.clone()),
            _ => self.settle(self.respread(index, &spread)?),
        });
        let shares = shares.collect::<Result<Vec<_>>>()?;
        self.check_indices(shape, &self.respread_all(&shares, &spread)?)?;
        Ok((shares, spread))
    }

    /// Runs `serve` for each turn, with the indices that each device has then and their spread.
    fn go_round(
        &self,
        (indices, mut spread): (Vec<Value>, Spread),
        mut serve: impl FnMut(&[Value], &Spread) -> Result<()>,
    ) -> Result<()> {
        for _ in 0..self.count() {
            serve(&self.respread_all(&indices, &spread)?, &spread)?;
            spread = spread.rotated();
        }
        Ok(())
    }

    /// Turns the indices for an axis of length `len` into those of a device that has `range` of
    /// it, and says which are its own, with `rank` axes. The others become harmless ones.
    fn localise_index(
        &self,
        index: &mut NodeRef,
        len: usize,
        range: &Range<usize>,
        rank: usize,
    ) -> Result<NodeRef> {
        let signed = Node::cast(self.site.op, index.clone(), DType::I64)?;
        let global = self.binary(Binary::Rem, &signed, &integer(len))?;
        let offset = self.binary(Binary::Sub, &global, &integer(range.start))?;
        // Wrapped, not clamped, so that atomic adds of nothing do not crowd onto one element.
        *index = self.binary(Binary::Rem, &offset, &integer(range.len()))?;
        let own = self.binary(Binary::Eq, index, &offset)?;
        let map = IndexMap::identity(&own.shape);
        self.view(&own, (own.shape.len()..rank).fold(map, IndexMap::insert))
    }

    pub(super) fn gather(
        &self,
        node: &Node,
        mut args: Vec<Value>,
        spread: Spread,
    ) -> Result<Value> {
        let (op, indexed) = (self.site.op, args.len() - 1);
        let Some(axis) = args[0].spread.axis().filter(|&axis| axis < indexed) else {
            let wanted = if args[0].spread == Spread::Copies { &spread } else { &Spread::Copies };
            let indices = self.respread_all(&args[1..], wanted)?;
            args.splice(1.., indices);
            return self.settle(self.each(node, &args, spread)?);
        };
        let source = self.settle_if_costly(args.remove(0))?;
        let shape = [&[1], &node.shape[..]].concat();
        let mut found: Option<Value> = None;
        self.go_round(self.shared_out(&source.shape, &args)?, |indices, spread| {
            let before = found.take().map(|found| self.respread(&found, spread)).transpose()?;
            let after = self.build(node.dtype, &shape, spread.clone(), |slot, part_shape| {
                let before = match &before {
                    Some(before) => before.parts[slot].clone(),
                    None => self.zeros(node.dtype, &part_shape)?,
                };
                let range = &source.spread.region(&source.shape, self.places().start + slot)[axis];
                if range.is_empty() {
                    return Ok(before);
                }
                let mut indices: Args = indices.iter().map(|x| x.parts[slot].clone()).collect();
                let len = source.shape[axis];
                let own = self.localise_index(&mut indices[axis], len, range, shape.len())?;
                let picked = Node::gather(op, source.parts[slot].clone(), indices)?;
                Node::select(op, own, picked, before)
            })?;
            found = Some(self.settle(after)?);
            Ok(())
        })?;
        let found = found.expect("there is a turn for each device");
        let found = self.respread(&found, &spread.moved(|axis| axis + 1))?;
        self.build(node.dtype, &node.shape, spread, |slot, shape| {
            self.reshape(&found.parts[slot], &shape)
        })
    }

    /// `operands` are the index arrays, then the values.
    pub(super) fn add_at(&self, destination: &NodeRef, mut operands: Vec<Value>) -> Result<()> {
        let (target, has_leading_axis) = self.target(destination)?;
        let mut values = operands.remove(operands.len() - 1);
        let mut indices = operands;
        let add = |to: &NodeRef, indices: &[Value], values: &Value, slot: usize| {
            let indices = indices.iter().map(|index| index.parts[slot].clone()).collect();
            match values.parts[slot].clone() {
                values if values.len() == 0 && self.count() > 1 => Ok(()),
                values => plan::add_at(to, indices, values, self.site),
            }
        };
        if has_leading_axis {
            let shape = &indices[0].shape;
            let zeros = |_, shape: crate::layout::Dims| self.zeros(DType::I64, &shape);
            indices.insert(0, self.build(DType::I64, shape, Spread::Copies, zeros)?);
        }
        if self.count() == 1 {
            return add(&target.parts[0], &indices, &values, 0);
        }
        if values.len() == 0 {
            return self.check_indices(&target.shape, &indices);
        }

        let (indexed, index_rank) = (indices.len(), indices[0].shape.len());
        if target.spread.axis().is_some_and(|axis| axis >= indexed) {
            let indices = indices.iter().map(|x| self.settle(self.respread(x, &Spread::Copies)?));
            let indices = indices.collect::<Result<Vec<_>>>()?;
            let spread = target.spread.moved(|axis| axis - indexed + index_rank);
            let values = self.respread(&values, &spread)?;
            self.check_indices(&target.shape, &indices)?;
            self.agree("write", 0)?;
            let mut parts = target.parts.iter().enumerate();
            return parts.try_for_each(|(slot, to)| add(to, &indices, &values, slot));
        }

        let (indices, spread) = self.shared_out(&target.shape, &indices)?;
        values = self.settle_if_costly(self.with_leading_axis(&values)?)?;
        let Some(axis) = target.spread.axis() else {
            // Atomic adds round differently each time, so each copy cannot do them for itself.
            let (indices, values) =
                (self.respread_all(&indices, &spread)?, self.respread(&values, &spread)?);
            let terms = self.partials(target.dtype, &target.shape, &spread, |slot| {
                let nothing = self.nothing(target.dtype, &target.shape)?;
                let term =
                    Node::array(self.compute(self.places().start + slot, &[nothing])?.remove(0));
                add(&term, &indices, &values, slot).map(|()| term)
            })?;
            let sums = self.all_reduce(Fold::Sum, terms, &target.parts[0])?;
            return target.parts.iter().zip(&sums.parts).try_for_each(|(to, sum)| {
                plan::assign(
                    std::slice::from_ref(to),
                    &[self.binary(Binary::Add, to, sum)?],
                    self.site,
                )
            });
        };
        self.agree("write", 0)?;
        self.go_round((indices, spread), |indices, spread| {
            let current = self.respread(&values, spread)?;
            for (slot, place) in self.places().enumerate() {
                let (to, given) = (&target.parts[slot], current.parts[slot].clone());
                if to.len() == 0 || given.len() == 0 {
                    continue;
                }
                let mut indices: Args = indices.iter().map(|x| x.parts[slot].clone()).collect();
                let (len, range) =
                    (target.shape[axis], &target.spread.region(&target.shape, place)[axis]);
                let own = self.localise_index(&mut indices[axis], len, range, given.shape.len())?;
                let added = Node::select(self.site.op, own, given, self.nothing(to.dtype, &[])?)?;
                plan::add_at(to, indices, added, self.site)?;
            }
            Ok(())
        })
    }

    /// What changes no number that it is added to: for floats that is -0, as -0 + 0 is 0.
    fn nothing(&self, dtype: DType, shape: &[usize]) -> Result<NodeRef> {
        Ok(Node::unary(Unary::Neg, self.zeros(dtype, shape)?))
    }
}
