//! Sums of products, however they were spelled.
//!
//! A contraction and the sum of a product both come here, and leave in one of two forms. The library
//! computes an item that is a `Contraction`. A generated kernel computes a product and its sum, which
//! fusion can then join with the work around them. The cost model chooses between the two.

use smallvec::smallvec;

use super::builder::Builder;
use crate::graph::Operation;
use crate::graph::ops::{Concat, Contraction, Effort, Map, Reduce};
use crate::ir::{Binary, Fold, Unary};
use crate::layout::{AxisSet, IndexMap, MAX_RANK};
use crate::plan::cost::route::{Factor, Product};
use crate::plan::cost::{self, GeneratedProduct};
use crate::plan::items::{Id, Ids, Items, What};

const MULTIPLY: Operation = Operation::Map(Map::Binary(Binary::Mul));
/// A product is *thin* if shared memory has room for its shortest side, times this many rows.
const THIN_ROWS: usize = 256;

/// The contraction that an item is, if it is thin enough to be a layer of a kernel with bands.
pub(super) fn thin(items: &Items, id: Id) -> Option<Contraction> {
    let &Operation::Contraction(product) = items[id].operation()? else { return None };
    let [x, y] = [0, 1].map(|side| &items[items[id].args[side]].shape);
    let own =
        |one: &[usize], other: &[usize]| AxisSet::of(one.len(), |axis| other[axis] == 1).count(one);
    let side = own(x, y).min(own(y, x)).min(product.summed.count(x));
    let fits = side.saturating_mul(THIN_ROWS * items[id].dtype.size())
        <= items.tuning.shared_bytes as usize;
    (fits && items.tuning.stages_products).then_some(product)
}

/// The `live` items with each thin contraction as a product and its sum, and the new number of each. The
/// library is faster at these by themselves, but cannot do the work around them.
pub(super) fn generated(old: &Builder, live: &[bool]) -> (Builder, Vec<Id>) {
    let (mut new, mut ids) = (old.emptied(), vec![Id::MAX; live.len()]);
    for id in (0..live.len()).filter(|&id| live[id]) {
        let mut args: Ids = old.items[id].args.iter().map(|&arg| ids[arg]).collect();
        let Some(Contraction { summed: axes, conjugated }) = thin(&old.items, id) else {
            ids[id] = new.carry_over(old, id, args);
            continue;
        };
        for (arg, _) in args.iter_mut().zip(conjugated).filter(|own| own.1) {
            *arg = new.apply(Operation::Map(Map::Unary(Unary::Conj)), smallvec![*arg]);
        }
        let terms = new.apply(MULTIPLY, args);
        ids[id] = new.apply(Operation::Reduce(Reduce { fold: Fold::Sum, axes }), smallvec![terms]);
    }
    (new, ids)
}

impl Builder {
    /// The sum over some axes of the product of two items.
    pub(super) fn contraction(&mut self, factors: Ids, summed: AxisSet) -> Id {
        let terms = self.apply(MULTIPLY, factors);
        self.summed(terms, summed)
    }

    fn summed(&mut self, terms: Id, axes: AxisSet) -> Id {
        self.operation(&Operation::Reduce(Reduce { fold: Fold::Sum, axes }), smallvec![terms])
    }

    /// A faster form of the sum of `terms`, if they are a product of matrices and there is one.
    ///
    /// A product with a vector has none. It reads each element of its matrix once, which a generated
    /// kernel does as fast as the memory allows.
    pub(super) fn matrix_product(&mut self, terms: Id, summed: AxisSet) -> Option<Id> {
        let shape = self.items[terms].shape.clone();
        let factors = self.factors(terms).filter(|_| self.items[terms].dtype.is_float())?;
        let factors = factors.map(|factor| self.broadcast(factor, &shape));
        let repeats = factors.map(|factor| self.items[factor].repeats());
        let has_own_axes = |side: usize| {
            repeats[1 - side].iter().any(|axis| !summed.has(axis) && !repeats[side].has(axis))
        };
        if !has_own_axes(0) || !has_own_axes(1) {
            return None;
        }

        // Where one factor only repeats along a summed axis, the other can be summed first.
        let first = repeats[1].and(summed);
        let second =
            AxisSet::of(shape.len(), |at| repeats[0].and(summed).has(at) && !first.has(at));
        let alone = [first, second];
        let factors = [0, 1].map(|side| {
            let still = repeats[side].iter().filter(|&axis| !alone[side].has(axis));
            let factor = self.narrowed(factors[side], still.collect());
            self.summed(factor, alone[side])
        });
        let product = match first.or(second).is_empty() {
            true => self.library_product(factors, summed)?,
            false => self.contraction(Ids::from_buf(factors), summed),
        };
        Some(self.broadcast(product, &summed.collapse(&shape)))
    }

    /// The two factors of a product, which may have been broadcast since.
    fn factors(&self, terms: Id) -> Option<[Id; 2]> {
        let (item, core) = (&self.items[terms], &self.items[self.items.under_view(terms)]);
        let only_broadcasts = item.as_view().is_none_or(|map| {
            let identity = IndexMap::identity(&core.shape);
            IndexMap::broadcast(&core.shape, &item.shape)
                .is_some_and(|own| own.then(&identity) == *map)
        });
        (core.operation() == Some(&MULTIPLY) && only_broadcasts)
            .then(|| [core.args[0], core.args[1]])
    }

    /// The library's product of two matrices that repeat along no axis, if that is the faster.
    fn library_product(&mut self, factors: [Id; 2], summed: AxisSet) -> Option<Id> {
        let types = factors.map(|factor| self.items[factor].dtype);
        let read = factors.map(|id| self.bytes_read(id));
        let is_mixed = types[0] != types[1];
        if is_mixed && self.items[factors[0]].shape.len() == MAX_RANK {
            return None;
        }
        let factors = factors.map(|factor| if is_mixed { self.with_parts(factor) } else { factor });
        let [(x, is_x_conjugated), (y, is_y_conjugated)] =
            factors.map(|factor| self.without_conjugate(factor));
        let (items, conjugated) = (&self.items, [is_x_conjugated, is_y_conjugated]);
        let described = [(x, is_x_conjugated), (y, is_y_conjugated)].map(|(id, is_conjugated)| {
            Factor::of(items, id, self.will_be_in_memory(id), is_conjugated)
        });
        let product = Product::new(items[x].dtype, described, summed);
        let route = product.route(&[], None, &items.tuning);

        // A factor can be far larger than what it is made from, as windows are. A copy of it is not
        // made for speed if it would take much of the device's memory.
        let is_too_large = |&(side, _): &(usize, _)| {
            let bytes = items[[x, y][side]].bytes();
            bytes / 2 > read[side] && cost::is_much_memory(bytes, &items.tuning)
        };
        let moved = (read[0] + read[1] + route.out.len() * items[x].dtype.size()) as f64;
        let generated =
            GeneratedProduct { dtype: items[x].dtype, lens: product.sides(), moved, between: 0 };
        let is_faster = route.micros < generated.micros(&items.tuning);
        if !is_faster || route.copies.iter().any(is_too_large) {
            return None;
        }
        let product =
            self.apply(Operation::Contraction(Contraction { summed, conjugated }), smallvec![x, y]);
        Some(if is_mixed { self.of_parts(product) } else { product })
    }

    /// A factor of real numbers, with one more axis at the end. That has the two parts of a complex
    /// factor. A real matrix times a complex one is then a real product, which takes half the work.
    fn with_parts(&mut self, factor: Id) -> Id {
        let (shape, is_complex) =
            (self.items[factor].shape.clone(), self.items[factor].dtype.is_complex());
        let factor = self.view(factor, &IndexMap::identity(&shape).insert(shape.len()));
        if !is_complex {
            return factor;
        }
        let parts = [Unary::Re, Unary::Im]
            .map(|part| self.apply(Operation::Map(Map::Unary(part)), smallvec![factor]));
        self.apply(Operation::Concat(Concat { axis: shape.len() }), Ids::from_buf(parts))
    }

    /// The complex numbers whose parts lie along the last axis of an item.
    fn of_parts(&mut self, id: Id) -> Id {
        let shape = self.items[id].shape.clone();
        let parts = [0, 1]
            .map(|part| self.view(id, &IndexMap::identity(&shape).fix(shape.len() - 1, part)));
        self.apply(Operation::Map(Map::Binary(Binary::Complex)), Ids::from_buf(parts))
    }

    /// If an item is a conjugate, or a view of one, the same view of what is conjugated.
    fn without_conjugate(&mut self, id: Id) -> (Id, bool) {
        let core = &self.items[self.items.under_view(id)];
        if core.operation() != Some(&Operation::Map(Map::Unary(Unary::Conj))) {
            return (id, false);
        }
        let (plain, map) = (core.args[0], self.items[id].as_view().cloned());
        (map.map_or(plain, |map| self.view(plain, &map)), self.items[plain].dtype.is_complex())
    }

    /// Whether an item is a view of one of the caller's arrays, or of what a step of its own stores.
    fn will_be_in_memory(&self, mut id: Id) -> bool {
        while self.items[id].operation().is_some() && !self.items[id].is_computed() {
            id = self.items[id].args[0];
        }
        matches!(self.items[id].what, What::Input(_)) || self.items.effort(id) == Some(Effort::Pass)
    }

    /// About how many bytes of memory a kernel reads in order to compute all of an item.
    fn bytes_read(&self, mut id: Id) -> usize {
        let mut bytes = self.items[id].bytes();
        loop {
            let item = &self.items[id];
            bytes = bytes.min(self.items.layout(id).extent().len() * item.dtype.size());
            match item.args.iter().max_by_key(|&&arg| self.items[arg].len()) {
                Some(&largest) if self.items.effort(id) != Some(Effort::Pass) => id = largest,
                _ => return bytes,
            }
        }
    }
}
