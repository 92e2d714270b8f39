//! Index arithmetic that is done while planning, by fusion and by lowering alike.
//!
//! A kernel reads an item at a *point*: a term for each of the item's axes. Views only add and
//! multiply terms. Rolls, pads, reshapes and gathers also make new *atoms*, which the kernel has to
//! compute, but only if they have not cancelled out by the time that a term reaches memory.

use std::ops::{Add, Mul, Range};

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::items::{Item, Items, What};
use crate::graph::ops::Extension;
use crate::ir::{Edge, Line, LineSide, Value};
use crate::layout::{self, IndexMap};

/// A constant plus multiples of atoms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Term {
    pub constant: isize,
    /// Atoms in rising order, each with a factor that is not 0.
    pub parts: SmallVec<[(usize, isize); 2]>,
}

pub(super) type IndexTerms = SmallVec<[Term; 3]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Atom {
    /// The kernel's index along the axis that has the atom's number.
    Axis,
    /// In a pass, the index along the line, in a stage that works at these indices.
    Line(LineRange),
    /// The graph's parameter with this number, which counts the steps of a far roll.
    Parameter(usize),
    Bounded(Edge, Term, usize),
    Quotient(Term, usize),
    /// A position that the kernel has computed from data.
    Given(Value),
    /// For fusion, the index along this axis of the kernel, in a stage where the axis has another
    /// length. For example, the argument of an `rfft` is twice as long as its result.
    Stretched(usize),
    /// For fusion, an index that only lowering can work out, such as the number of a sum's term.
    /// Atoms with the same key are the same index.
    Unknown(u64),
}

/// The indices of a line at which a stage of a pass works.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct LineRange {
    pub side: LineSide,
    pub indices: Range<usize>,
}

impl LineRange {
    pub fn whole(line: Line, side: LineSide) -> Self {
        Self { side, indices: 0..line.len_of(side) }
    }
}

/// How far an index is ahead of the atom that it follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shift {
    pub constant: isize,
    /// Under a far roll: the number of its parameter, how many values that has, and its factor.
    parameter: Option<(usize, usize, isize)>,
    /// Whether the index goes on from 0 when it passes the end of its axis.
    pub wraps: bool,
}

impl Shift {
    pub fn is_zero(self) -> bool {
        self.constant == 0 && self.parameter.is_none()
    }
}

/// The atoms of one kernel, each with how many values it can take. Those of a line start where its
/// range does, and all others at 0.
pub(super) struct Atoms {
    list: Vec<(Atom, usize)>,
    /// The position in `list` of each atom that is not an axis.
    numbers: FxHashMap<(Atom, usize), usize>,
}

impl Term {
    pub fn constant(constant: isize) -> Self {
        Self { constant, parts: SmallVec::new() }
    }

    fn atom(atom: usize) -> Self {
        Self { constant: 0, parts: smallvec![(atom, 1)] }
    }

    /// The sum of a point's terms, each times its axis's stride.
    pub fn offset(point: &[Term], strides: &[isize]) -> Self {
        point
            .iter()
            .zip(strides)
            .fold(Self::default(), |sum, (term, &stride)| sum + &(term.clone() * stride))
    }
}

impl Add<&Term> for Term {
    type Output = Self;

    fn add(mut self, other: &Self) -> Self {
        self.constant += other.constant;
        for &(atom, factor) in &other.parts {
            match self.parts.binary_search_by_key(&atom, |part| part.0) {
                Ok(at) => self.parts[at].1 += factor,
                Err(at) => self.parts.insert(at, (atom, factor)),
            }
        }
        self.parts.retain(|part| part.1 != 0);
        self
    }
}

impl Add<isize> for Term {
    type Output = Self;

    fn add(self, constant: isize) -> Self {
        Self { constant: self.constant + constant, ..self }
    }
}

impl Mul<isize> for Term {
    type Output = Self;

    fn mul(self, factor: isize) -> Self {
        let parts =
            self.parts.iter().filter(|_| factor != 0).map(|&(atom, own)| (atom, own * factor));
        Self { constant: self.constant * factor, parts: parts.collect() }
    }
}

/// The point of a view's source.
pub(super) fn through(point: &[Term], map: &IndexMap) -> IndexTerms {
    let mut source: IndexTerms = map.origin.iter().map(|&index| Term::constant(index)).collect();
    for (term, step) in point.iter().zip(&map.steps).filter(|(_, step)| step.by != 0) {
        source[step.axis] = term.clone() * step.by + &source[step.axis];
    }
    source
}

/// The point of an argument of this shape that is broadcast.
pub(super) fn narrowed(point: &[Term], shape: &[usize]) -> IndexTerms {
    let own = point[point.len() - shape.len()..].iter().zip(shape);
    own.map(|(term, &len)| if len == 1 { Term::default() } else { term.clone() }).collect()
}

impl Atoms {
    pub fn new(shape: &[usize]) -> Self {
        Self {
            list: shape.iter().map(|&len| (Atom::Axis, len)).collect(),
            numbers: FxHashMap::default(),
        }
    }

    pub fn get(&self, atom: usize) -> &Atom {
        &self.list[atom].0
    }

    /// The index along one of the kernel's axes.
    pub fn axis(&self, axis: usize) -> Term {
        if self.list[axis].1 == 1 { Term::default() } else { Term::atom(axis) }
    }

    /// The kernel's axis that a term runs along, and its step, if there is nothing else to it.
    pub fn along(&self, term: &Term) -> Option<(usize, isize)> {
        let [(atom, step)] = term.parts[..] else { return None };
        (self.list[atom].0 == Atom::Axis).then_some((atom, step))
    }

    /// The index of the kernel that a term follows, and how many values that takes.
    pub fn walked(&self, term: &Term) -> Option<(usize, usize)> {
        let [(atom, _)] = term.parts[..] else { return None };
        matches!(self.get(atom), Atom::Axis | Atom::Line(_)).then_some((atom, self.list[atom].1))
    }

    /// Reads an index into an axis of length `len` as one atom plus a shift, if it is a crop or a
    /// roll of that atom. For example, `i + 3` and `wrap(i + 3)` are both `i` with a shift of 3.
    pub fn shift(&self, term: &Term, len: usize) -> Option<(usize, Shift)> {
        let [(atom, 1)] = term.parts[..] else { return None };
        let Atom::Bounded(Edge::Wrap, inner, own) = self.get(atom) else {
            let shift = Shift { constant: term.constant, parameter: None, wraps: false };
            return (term.constant >= 0 && self.is_inside(term, len)).then_some((atom, shift));
        };
        let (moving, uniform) = self.split_uniform(inner);
        let [(atom, 1)] = moving.parts[..] else { return None };
        let (constant, parameter) = match uniform.parts[..] {
            [] => (uniform.constant.rem_euclid(len as isize), None),
            [(own, factor)] => {
                let (Atom::Parameter(number), count) = self.list[own] else { return None };
                (uniform.constant, Some((number, count, factor)))
            }
            _ => return None,
        };
        let is_whole = term.constant == 0 && *own == len && self.list[atom].1 == len;
        is_whole.then_some((atom, Shift { constant, parameter, wraps: true }))
    }

    /// The distance of a shift, which may have been found in another kernel.
    pub fn distance(&mut self, shift: Shift) -> Term {
        let steps = shift.parameter.map_or_else(Term::default, |(number, count, factor)| {
            self.make(Atom::Parameter(number), count) * factor
        });
        steps + shift.constant
    }

    /// Splits a term into the part that can differ from index to index, and the part that is the
    /// same throughout a launch.
    fn split_uniform(&self, term: &Term) -> (Term, Term) {
        let is_uniform = |part: &(usize, isize)| matches!(self.get(part.0), Atom::Parameter(_));
        let (uniform, moving) = term.parts.iter().copied().partition(is_uniform);
        (Term { constant: 0, parts: moving }, Term { constant: term.constant, parts: uniform })
    }

    /// Whether a term can change as an atom does.
    pub fn may_follow(&self, term: &Term, atom: usize) -> bool {
        term.parts.iter().any(|&(own, _)| match self.get(own) {
            Atom::Axis | Atom::Line(_) => own == atom,
            Atom::Bounded(_, inner, _) | Atom::Quotient(inner, _) => self.may_follow(inner, atom),
            Atom::Parameter(_) => false,
            Atom::Given(_) | Atom::Stretched(_) | Atom::Unknown(_) => true,
        })
    }

    /// No value of the term is below the first of these, or above the second.
    pub fn range(&self, term: &Term) -> (isize, isize) {
        term.parts.iter().fold((term.constant, term.constant), |(low, high), &(atom, factor)| {
            let (atom, count) = &self.list[atom];
            let start = if let Atom::Line(range) = atom { range.indices.start } else { 0 };
            let [first, last] =
                [start, start + count - 1].map(|at| (at as isize).saturating_mul(factor));
            (low.saturating_add(first.min(last)), high.saturating_add(first.max(last)))
        })
    }

    pub fn is_inside(&self, term: &Term, len: usize) -> bool {
        let (low, high) = self.range(term);
        low >= 0 && high < len as isize
    }

    pub fn make(&mut self, atom: Atom, count: usize) -> Term {
        if count == 1 {
            return Term::default();
        }
        Term::atom(*self.numbers.entry((atom, count)).or_insert_with_key(|entry| {
            self.list.push(entry.clone());
            self.list.len() - 1
        }))
    }

    /// The index along one of the kernel's axes, in a stage where that axis has length `len`.
    pub fn stretched(&mut self, axis: usize, len: usize) -> Term {
        if self.list[axis].1 == len {
            self.axis(axis)
        } else {
            self.make(Atom::Stretched(axis), len)
        }
    }

    /// The kernel's axis that a term follows one index at a time, if it is a crop or a roll of it.
    pub fn walking<'a>(&'a self, mut term: &'a Term) -> Option<usize> {
        loop {
            let mut moving =
                term.parts.iter().filter(|part| !matches!(self.get(part.0), Atom::Parameter(_)));
            let (Some(&(atom, 1)), None) = (moving.next(), moving.next()) else { return None };
            match self.get(atom) {
                Atom::Axis => return Some(atom),
                Atom::Stretched(axis) => return Some(*axis),
                Atom::Bounded(Edge::Wrap, inner, _) => term = inner,
                _ => return None,
            }
        }
    }

    /// How far a roll or a pad moves its argument's elements along the axis.
    pub fn displacement(&mut self, items: &Items, item: &Item, extension: &Extension) -> Term {
        if extension.step == 0 {
            return Term::constant(extension.before as isize);
        }
        let What::Parameter(number) = items[item.args[1]].what else {
            unreachable!("the steps of a far roll are a scalar")
        };
        let steps = self.make(Atom::Parameter(number), extension.shifts);
        steps * extension.step as isize + extension.before as isize
    }

    /// The index of its argument that a roll or a pad reads for an `index` of its own: first as it
    /// is, which can be outside the argument, and then brought inside.
    pub fn extended(
        &mut self,
        items: &Items,
        item: &Item,
        extension: &Extension,
        index: &Term,
    ) -> (Term, Term) {
        let Extension { axis, before, len, edge, .. } = *extension;
        let own = items[item.args[0]].shape[axis];
        // A roll by nearly the whole axis is a short one the other way.
        let back = if len == own && 2 * before > len { len } else { 0 };
        let index = self.displacement(items, item, extension) * -1 + index + back as isize;
        (index.clone(), self.bounded(edge.unwrap_or(Edge::Clamp), index, own))
    }

    /// An index that is brought into an axis.
    ///
    /// One that runs along a kernel's axis keeps its atom even if it is inside anyway. A backend
    /// then sees that the centre of a stencil, and its neighbours, are read in one way.
    pub fn bounded(&mut self, edge: Edge, term: Term, len: usize) -> Term {
        if edge == Edge::Wrap
            && let Some(index) = self.single_roll(&term, len)
        {
            return self.make(Atom::Bounded(edge, index, len), len);
        }
        match self.along(&term) {
            _ if term.parts.is_empty() => {
                Term::constant(edge.apply(term.constant as i64, len as i64) as isize)
            }
            None if self.is_inside(&term, len) => term,
            _ => self.make(Atom::Bounded(edge, term, len), len),
        }
    }

    /// If a term that is about to be wrapped is itself a roll plus a shift, the index of the one roll
    /// that does both. For example, `wrap(i + 1) + 2` gives `i + 3`.
    fn single_roll(&self, term: &Term, len: usize) -> Option<Term> {
        let (outer, shift) = self.split_uniform(term);
        let [(atom, 1)] = outer.parts[..] else { return None };
        let Atom::Bounded(Edge::Wrap, inner, own) = self.get(atom) else { return None };
        let (mut index, signed) = (inner.clone() + &shift, len as isize);
        index.constant = (index.constant + signed / 2).rem_euclid(signed) - signed / 2;
        // `Edge::Wrap` adds or subtracts the length only once.
        let (low, high) = self.range(&index);
        let fits = -signed <= low && high < 2 * signed;
        (*own == len && fits && self.is_inside(&self.split_uniform(inner).0, len)).then_some(index)
    }

    /// An index that is inside an axis, as a term whose range is at most `slack` times the axis's.
    ///
    /// A remainder such as `i - 64 * (i / 64)` has a far wider range than its values, and a stride or
    /// a further reshape multiplies that. Left alone, its factors would soon overflow.
    pub fn tamed(&mut self, term: Term, len: usize, slack: usize) -> Term {
        let (low, high) = self.range(&term);
        match low.unsigned_abs().max(high.unsigned_abs()) <= (len - 1) * slack {
            true => term,
            false => self.make(Atom::Bounded(Edge::Clamp, term, len), len),
        }
    }

    /// A term that is not negative over `by`, rounded down, which is known to be under `count`.
    fn quotient(&mut self, term: &Term, by: usize, count: usize) -> Term {
        // Whatever is a multiple of `by` divides exactly, and the rest may be too small to matter.
        let (whole, rest): (SmallVec<_>, _) =
            term.parts.iter().copied().partition(|part| part.1 % by as isize == 0);
        let (low, high) = self.range(&Term { constant: term.constant, parts: rest });
        if low.div_euclid(by as isize) == high.div_euclid(by as isize) {
            let parts =
                whole.into_iter().map(|(atom, factor)| (atom, factor / by as isize)).collect();
            return Term { constant: low.div_euclid(by as isize), parts };
        }
        self.make(Atom::Quotient(term.clone(), by), count)
    }

    /// The point of the same element, in row-major order, under the shape `to`.
    pub fn reshaped(
        &mut self,
        point: &[Term],
        from: &[usize],
        to: &[usize],
        slack: usize,
    ) -> IndexTerms {
        let flat = Term::offset(point, &layout::Layout::contiguous(from).strides);
        // Each index is the number of whole slices before the element, less those of outer axes.
        let mut outer = Term::default();
        let index = |axis: usize| {
            let slices =
                self.quotient(&flat, layout::count(&to[axis + 1..]), layout::count(&to[..=axis]));
            let index =
                std::mem::replace(&mut outer, slices.clone()) * -(to[axis] as isize) + &slices;
            self.tamed(index, to[axis], slack)
        };
        (0..to.len()).map(index).collect()
    }
}
