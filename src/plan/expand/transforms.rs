//! Splitting a Fourier transform into *passes*, one for each axis that a kernel can transform, and the
//! rewrites that spare those passes work.
//!
//! Forward passes go from the last axis to the first, and inverse ones back. So a forward transform
//! ends on the axis that an inverse starts on, and the two passes along that axis can share a kernel.
//! For example, `(x.fft(..) * k).ifft(..)` on a matrix takes three kernels, not four: the rows, then
//! the columns both ways with the product between them, then the rows again.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::builder::{Builder, Route};
use super::compositions::Composition;
use crate::element::Scalar;
use crate::graph::Operation;
use crate::graph::ops::{ArgReduce, Extension, Factor, LaterResult, Reduce, Transform};
use crate::ir::{Direction, Form, Line, SECTOR_BYTES};
use crate::layout::{self, AxisSet, Dims, IndexMap};
use crate::plan::items::{Id, Ids, What};
use crate::shared_sort::SharedSort;

/// A pass sums its own lines only if they are at least this long. The totals of shorter lines would
/// take nearly as long to store as the lines themselves.
const REDUCED_LEN: usize = 16;
/// A block takes about as long for a line of this many points as the further kernels of a composed line
/// would, so only longer ones are worth planning.
const SPREAD_POINTS: usize = 2048;

impl Builder {
    pub(super) fn transform(&mut self, transform: &Transform, mut id: Id) -> Id {
        if self.wastes_sectors(transform, id) && self.takes(Route::Library) {
            let id = self.apply(Operation::Fft(Arc::new(transform.clone())), smallvec![id]);
            self.items.library_transforms.insert(self.items.under_view(id));
            return id;
        }
        let mut passes = self.passes(transform, id);
        if transform.form.direction() == Direction::Inverse {
            passes.reverse();
        }
        // Scaling first keeps the later passes from overflowing.
        passes[0].scale = transform.scale;
        for (number, pass) in passes.iter().enumerate() {
            let later = passes[number + 1..].iter().flat_map(|pass| pass.axes.iter().copied());
            id = self.unpadded(pass, id, later.collect());
            if number + 1 < passes.len() {
                self.inner_passes.insert(id);
            }
        }
        id
    }

    /// Whether the graph is on a route, which would change one of its transforms.
    fn takes(&mut self, route: Route) -> bool {
        if !self.other_routes.contains(&route) {
            self.other_routes.push(route);
        }
        self.route == route
    }

    /// Whether a transform has rows so short that one thread takes each, or columns that are too long to
    /// be taken side by side.
    fn wastes_sectors(&self, transform: &Transform, arg: Id) -> bool {
        let (item, tuning) = (&self.items[arg], self.items.tuning);
        transform.axes.iter().any(|&axis| {
            let line = Line { dtype: item.dtype.complex(), len: item.shape[axis] };
            tuning.transforms(line)
                && match layout::count(&item.shape[axis + 1..]) {
                    1 => transform.axes.len() == 1 && line.bytes() < 2 * SECTOR_BYTES,
                    _ => tuning.lines_held(line, false) == 0,
                }
        })
    }

    /// How the lines of `arg` are composed, if they are.
    fn composition(&mut self, arg: Id, axis: usize, line: Line) -> Option<Composition> {
        let (item, tuning) = (&self.items[arg], self.items.tuning);
        let is_row = layout::count(&item.shape[axis + 1..]) == 1;
        let is_sparse = 2 * item.len() < item.shape[axis] * tuning.multiprocessors as usize
            && line.points() > SPREAD_POINTS;
        let is_slow = !tuning.transforms(line) || tuning.lines_held(line, is_row) == 0 || is_sparse;
        let is_wanted =
            tuning.composes_transforms && is_slow && item.len() >= tuning.least_points as usize;
        let how = is_wanted.then(|| Composition::of(line, &tuning))?;
        // A composed line has an axis more, and up to five times the points.
        let fits = item.shape.len() < layout::MAX_RANK && item.len() < layout::MAX_SIZE >> 8;
        how.filter(|_| fits && self.takes(Route::Composed))
    }

    /// The parts of a transform of `arg`, in the order in which a forward transform runs them. Each is
    /// a pass, but for at most one, which has all the axes that are left to the library.
    fn passes(&mut self, transform: &Transform, arg: Id) -> Vec<Transform> {
        let (item, tuning) = (self.items[arg].clone(), self.items.tuning);
        let (shape, full) = (&item.shape, Form::Full(transform.form.direction()));
        let halved = transform.axes.last().copied().filter(|_| transform.form != full);
        let form = |axis: usize| if Some(axis) == halved { transform.form } else { full };
        let line = |axis: usize| Line::of(form(axis), item.dtype.complex(), shape[axis]);
        let mut axes = transform.axes.clone();
        axes.retain(|axis| shape[*axis] > 1 || Some(*axis) == halved);

        if item.len() < tuning.least_points as usize {
            return vec![transform.clone()];
        }
        let is_own = AxisSet::from_iter(axes.iter().copied().filter(|&axis| {
            self.composition(arg, axis, line(axis)).is_some() || tuning.transforms(line(axis))
        }));

        // The library is slow on a middle axis alone, so it gets the axes inside that one too.
        let first = axes.iter().copied().filter(|&axis| !is_own.has(axis)).min();
        let is_inside = |axis: usize| {
            first.is_some_and(|first| axis > first && layout::count(&shape[..first]) > 1)
        };
        let (mut own, library): (Dims, Dims) =
            axes.into_iter().partition(|&axis| is_own.has(axis) && !is_inside(axis));
        if own.is_empty() {
            return vec![transform.clone()];
        }
        own.order_by_key(|&axis| (Some(axis) != halved, Reverse(axis)));
        let part =
            |axes: Dims| Transform { form: form(axes[axes.len() - 1]), axes, scale: Factor::ONE };
        let mut passes: Vec<_> = own.iter().map(|&axis| part(smallvec![axis])).collect();
        if !library.is_empty() {
            passes.insert(usize::from(Some(own[0]) == halved), part(library));
        }
        passes
    }

    /// Applies a pass to an argument that may be padded with zeros. A line of zeros stays zero, so the
    /// padding along the `others` axes, which later passes transform, is added after this pass.
    fn unpadded(&mut self, pass: &Transform, arg: Id, others: AxisSet) -> Id {
        let (mut core, mut pads) = (arg, Vec::new());
        while let Some(Operation::Extend(pad)) = self.items[core].operation()
            && pad.zeros
        {
            pads.push(pad.clone());
            core = self.items[core].args[0];
        }
        let (after, before): (Vec<_>, Vec<_>) =
            pads.into_iter().rev().partition(|pad| others.has(pad.axis));
        let arg = if after.is_empty() { arg } else { self.padded(core, before) };
        let (item, axis) = (&self.items[arg], pass.axes[0]);
        let line = Line::of(pass.form, item.dtype.complex(), item.shape[axis]);
        let result = match (pass.axes.len() == 1).then(|| self.composition(arg, axis, line)) {
            Some(Some(how)) => self.composed(pass, arg, line.len, how),
            _ => self.apply(Operation::Fft(Arc::new(pass.clone())), smallvec![arg]),
        };
        self.padded(result, after)
    }

    pub(super) fn padded(&mut self, id: Id, pads: Vec<Arc<Extension>>) -> Id {
        pads.into_iter().fold(id, |id, pad| {
            let dtype = self.items[id].dtype;
            let zero = self.leaf(What::Constant(Scalar::zero(dtype)), dtype, &[]);
            self.apply(Operation::Extend(pad), smallvec![id, zero])
        })
    }

    /// A view of an item that has no other reader, if that item is a pass. It need not transform the
    /// lines that the view leaves out, as in `x.fft(1).slice(s![..10, ..])`.
    pub(super) fn view_of_pass(&mut self, id: Id, map: &IndexMap) -> Option<Id> {
        if self.items.pass(id).is_none() || layout::count(&map.shape) == 0 {
            return None;
        }
        let reach = |axis: usize| map.reach(axis).start as usize..map.reach(axis).end as usize;
        let (kept, mut map): (SmallVec<[_; 4]>, _) =
            ((0..map.origin.len()).map(reach).collect(), map.clone());
        map.origin.iter_mut().zip(&kept).for_each(|(at, kept)| *at -= kept.start as isize);
        let cropped = self.cropped(id, kept, true);
        Some(self.view(cropped, &map))
    }

    /// The box `kept` of an item. If the item is a pass, and `may` be replaced as nothing else reads it,
    /// the box is computed from just those lines of the pass's argument that it needs.
    fn cropped(&mut self, mut id: Id, mut kept: SmallVec<[Range<usize>; 4]>, may: bool) -> Id {
        if let Some((axis, _)) = self.items.pass(id).filter(|_| may) {
            let (arg, operation) = (self.items[id].args[0], self.items[id].operation().cloned());
            let mut lines = kept.clone();
            lines[axis] = 0..self.items[arg].shape[axis];
            let arg = self.cropped(arg, lines, self.inner_passes.contains(&arg));
            id = self.apply(operation.expect("a pass is an operation"), smallvec![arg]);
            for (_, kept) in kept.iter_mut().enumerate().filter(|(other, _)| *other != axis) {
                *kept = 0..kept.len();
            }
        }
        let whole = IndexMap::identity(&self.items[id].shape);
        let map =
            kept.into_iter().enumerate().fold(whole, |map, (axis, kept)| map.narrow(axis, kept));
        self.view(id, &map)
    }

    /// The arguments to give an operation. A reduction over a pass's axis and others is done in two
    /// stages, so it gets the totals of the lines, which the pass's own kernel can find. For example,
    /// `x.fft(1).abs().max(..)` stores one maximum for each row, and never the spectrum.
    pub(super) fn line_totals(&mut self, operation: &Operation, args: Ids) -> Ids {
        let shape = &self.items[args[0]].shape;
        let Some(&axis) = self.pass_axes.get(&args[0]) else { return args };
        let splits = |axes: AxisSet| {
            axes.has(axis) && shape[axis] >= REDUCED_LEN && axes.count(shape) > shape[axis]
        };
        let (axes, dtype) = (AxisSet::from_iter([axis]), self.items[args[0]].dtype);
        match *operation {
            Operation::Reduce(reduce) if splits(reduce.axes) => {
                smallvec![self.apply(Operation::Reduce(Reduce { axes, ..reduce }), args)]
            }
            Operation::ArgReduce(search) if splits(search.axes) => {
                let indices = self.apply(Operation::ArgReduce(ArgReduce { axes, ..search }), args);
                let extremes = LaterResult::new(1, dtype, self.items[indices].shape.clone());
                smallvec![self.apply(Operation::LaterResult(extremes), smallvec![indices]), indices]
            }
            _ => args,
        }
    }
}
