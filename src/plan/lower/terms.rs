//! Index arithmetic that is done while planning.
//!
//! A kernel reads an item at a *point*: a term for each of the item's axes. Views only add and
//! multiply terms. Rolls, pads, reshapes and gathers also make new *atoms*, which the kernel has to
//! compute, but only if they have not cancelled out by the time that a term reaches memory.

use std::ops::{Add, Mul};

use smallvec::{SmallVec, smallvec};

use crate::ir::{Edge, Value, Window};
use crate::layout::{self, IndexMap};

/// A constant plus multiples of atoms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Term {
    pub constant: isize,
    /// Atoms in rising order, each with a factor that is not 0.
    pub parts: SmallVec<[(usize, isize); 2]>,
}

pub(super) type Point = SmallVec<[Term; 3]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Atom {
    /// The kernel's index along the axis that has the atom's number.
    Axis,
    /// In a pass, the index along the line, in a stage with this window.
    Line(Window),
    Bounded(Edge, Term, usize),
    Quotient(Term, usize),
    /// A position that the kernel has computed from data.
    Given(Value),
}

/// The atoms of one kernel, each with how many values it can take: those of its window, or else
/// from 0 up.
pub(super) struct Atoms(Vec<(Atom, usize)>);

impl Term {
    pub fn constant(constant: isize) -> Self {
        Self { constant, parts: SmallVec::new() }
    }

    fn atom(atom: usize) -> Self {
        Self { constant: 0, parts: smallvec![(atom, 1)] }
    }

    /// The sum of a point's terms, each times its axis's stride.
    pub fn place(point: &[Term], strides: &[isize]) -> Self {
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
pub(super) fn through(point: &[Term], map: &IndexMap) -> Point {
    let mut source: Point = map.origin.iter().map(|&index| Term::constant(index)).collect();
    for (term, step) in point.iter().zip(&map.steps).filter(|(_, step)| step.by != 0) {
        source[step.axis] = term.clone() * step.by + &source[step.axis];
    }
    source
}

/// The point of an argument of this shape that is broadcast.
pub(super) fn narrowed(point: &[Term], shape: &[usize]) -> Point {
    let own = point[point.len() - shape.len()..].iter().zip(shape);
    own.map(|(term, &len)| if len == 1 { Term::default() } else { term.clone() }).collect()
}

impl Atoms {
    pub fn new(shape: &[usize]) -> Self {
        Self(shape.iter().map(|&len| (Atom::Axis, len)).collect())
    }

    pub fn get(&self, atom: usize) -> &Atom {
        &self.0[atom].0
    }

    /// The index along one of the kernel's axes.
    pub fn axis(&self, axis: usize) -> Term {
        if self.0[axis].1 == 1 { Term::default() } else { Term::atom(axis) }
    }

    /// The kernel's axis that a term runs along, and its step, if there is nothing else to it.
    pub fn along(&self, term: &Term) -> Option<(usize, isize)> {
        let [(atom, step)] = term.parts[..] else { return None };
        (self.0[atom].0 == Atom::Axis).then_some((atom, step))
    }

    /// The index of the kernel that a term follows, and how many values that takes.
    pub fn walked(&self, term: &Term) -> Option<(usize, usize)> {
        let [(atom, _)] = term.parts[..] else { return None };
        matches!(self.get(atom), Atom::Axis | Atom::Line(_)).then_some((atom, self.0[atom].1))
    }

    /// An index into an axis of length `len` as an atom, how far ahead of that it is, and whether
    /// it wraps round.
    pub fn shift(&self, term: &Term, len: usize) -> Option<(usize, usize, bool)> {
        let [(atom, 1)] = term.parts[..] else { return None };
        let Atom::Bounded(Edge::Wrap, inner, own) = self.get(atom) else {
            let start = term.constant.try_into().ok().filter(|_| self.is_inside(term, len))?;
            return Some((atom, start, false));
        };
        let [(atom, 1)] = inner.parts[..] else { return None };
        let is_whole = term.constant == 0 && *own == len && self.0[atom].1 == len;
        is_whole.then(|| (atom, inner.constant.rem_euclid(len as isize) as usize, true))
    }

    /// Whether a term can change as an atom does.
    pub fn may_follow(&self, term: &Term, atom: usize) -> bool {
        term.parts.iter().any(|&(own, _)| match self.get(own) {
            Atom::Axis | Atom::Line(_) => own == atom,
            Atom::Bounded(_, inner, _) | Atom::Quotient(inner, _) => self.may_follow(inner, atom),
            Atom::Given(_) => true,
        })
    }

    /// No value of the term is below the first of these, or above the second.
    pub fn range(&self, term: &Term) -> (isize, isize) {
        term.parts.iter().fold((term.constant, term.constant), |(low, high), &(atom, factor)| {
            let (atom, count) = &self.0[atom];
            let start = if let Atom::Line(window) = atom { window.indices.start } else { 0 };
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
        let entry = (atom, count);
        Term::atom(self.0.iter().position(|known| *known == entry).unwrap_or_else(|| {
            self.0.push(entry);
            self.0.len() - 1
        }))
    }

    /// An index that is brought into an axis.
    ///
    /// One that runs along a kernel's axis keeps its atom even if it is inside anyway. A backend
    /// then sees that the centre of a stencil, and its neighbours, are read in one way.
    pub fn bounded(&mut self, edge: Edge, term: Term, len: usize) -> Term {
        // A roll of a roll is one roll.
        if let (Edge::Wrap, [(atom, 1)]) = (edge, &term.parts[..])
            && let Atom::Bounded(Edge::Wrap, inner, own) = self.get(*atom)
            && *own == len
        {
            let (moving, len) = (Term { constant: 0, ..inner.clone() }, len as isize);
            let shift = (inner.constant + term.constant + len / 2).rem_euclid(len) - len / 2;
            if self.is_inside(&moving, *own) {
                return self.make(Atom::Bounded(edge, moving + shift, *own), *own);
            }
        }
        match self.along(&term) {
            _ if term.parts.is_empty() => {
                Term::constant(edge.apply(term.constant as i64, len as i64) as isize)
            }
            None if self.is_inside(&term, len) => term,
            _ => self.make(Atom::Bounded(edge, term, len), len),
        }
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
    ) -> Point {
        let flat = Term::place(point, &layout::Layout::contiguous(from).strides);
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
