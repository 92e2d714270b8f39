//! Fitting a contraction to the library's matrix product.
//!
//! The axes of a contraction are of four kinds. The *depth* is summed, only the first factor has the
//! *rows*, only the second has the *columns*, and both have the *batch*. The library takes one length
//! and one stride of each kind, and needs a stride of 1 in each matrix. So neighbouring axes are merged
//! into *runs*, the axes that are left over take a call for each of their indices, and a factor can be
//! copied first. This file tries the ways of doing that, and asks the cost model for the fastest.
//!
//! `expand` uses the answer to decide whether the library is worth calling, and `lower` to call it.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::library;
use super::workload::time;
use crate::element::DType;
use crate::ir::{Address, BufferId, Gemm, Matrix, Tuning, Workload};
use crate::layout::{AxisSet, Dims, Layout};
use crate::plan::items::{Id, Items, What};
use crate::shared_sort::SharedSort;

/// What a factor is a view of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::plan) enum Origin {
    Buffer(BufferId, DType),
    Item(Id),
}

/// One of the two factors. It has length 1 along each axis that it does not vary along.
#[derive(Clone)]
pub(in crate::plan) struct Factor {
    pub origin: Origin,
    /// Where its elements lie in their origin, or would lie if that were stored densely.
    pub layout: Layout,
    /// Whether they really lie there, so that the library could read them without a copy.
    pub is_in_memory: bool,
    pub is_conjugated: bool,
}

/// A factor that is copied for the library, and the layout of the copy.
#[derive(Clone)]
pub(in crate::plan) struct Packed {
    pub factor: Factor,
    pub layout: Layout,
}

/// Where the library reads a factor.
#[derive(Clone)]
pub(in crate::plan) struct Reading {
    /// The number of its copy, among the earlier copies and then the new ones, if it has one.
    pub copy: Option<usize>,
    pub layout: Layout,
}

/// The copies to make before a product. Each has the number of its factor.
type NewCopies = Vec<(usize, Packed)>;

/// One way to have the library compute a contraction.
pub(in crate::plan) struct Route {
    pub copies: NewCopies,
    pub readings: [Reading; 2],
    /// The layout of the result, which is that of the target if it goes straight there.
    pub out: Layout,
    pub is_in_target: bool,
    pub calls: Calls,
    pub micros: f64,
}

/// The library's calls, as `Task::Gemm` has them.
pub(in crate::plan) struct Calls {
    pub gemm: Gemm,
    pub repeats: [Layout; 3],
    /// Whether the second factor is the library's left one, which gives the transposed result.
    pub is_swapped: bool,
}

/// A contraction whose rows, columns and depth are all longer than 1.
pub(in crate::plan) struct Product {
    dtype: DType,
    factors: [Factor; 2],
    /// The shape of its terms.
    shape: Dims,
    batch: AxisSet,
    /// The rows and the columns.
    free: [AxisSet; 2],
    depth: AxisSet,
}

/// Axes that can be taken as one, with its strides in the two factors and in the result.
#[derive(Clone, Copy, Default)]
struct Run {
    axes: AxisSet,
    len: usize,
    strides: [isize; 3],
}

impl Factor {
    /// An item as a factor, as far as that is known before anything has been stored.
    pub fn of(items: &Items, id: Id, is_in_memory: bool, is_conjugated: bool) -> Self {
        let origin = match &items[id].what {
            What::Input(elements) => Origin::Buffer(elements.buffer, elements.dtype),
            _ => Origin::Item(items.under_view(id)),
        };
        Self { origin, layout: items.layout(id), is_in_memory, is_conjugated }
    }

    /// Its long axes, in the order of memory.
    fn axes(&self) -> Dims {
        let Layout { shape, strides, .. } = &self.layout;
        let mut axes: Dims = (0..shape.len()).filter(|&axis| shape[axis] != 1).collect();
        axes.order_by_key(|&axis| Reverse((strides[axis], shape[axis])));
        axes
    }
}

impl Packed {
    /// Where a factor lies in this copy, if it has the same elements with its axes in any order.
    fn layout_of(&self, factor: &Factor) -> Option<Layout> {
        let (own, theirs) = (&self.factor.layout, &factor.layout);
        let (from, to) = (self.factor.axes(), factor.axes());
        let is_same = (self.factor.origin, own.offset, from.len())
            == (factor.origin, theirs.offset, to.len());
        let mut layout = is_same.then(|| Layout { offset: 0, ..theirs.clone() })?;
        for (from, to) in from.into_iter().zip(to) {
            if (own.shape[from], own.strides[from]) != (theirs.shape[to], theirs.strides[to]) {
                return None;
            }
            layout.strides[to] = self.layout.strides[from];
        }
        Some(layout)
    }
}

impl Product {
    pub fn new(dtype: DType, factors: [Factor; 2], depth: AxisSet) -> Self {
        let [x, y] = [0, 1].map(|side| &factors[side].layout.shape);
        let shape: Dims = x.iter().zip(y).map(|(&x, &y)| x.max(y)).collect();
        let kind = |long: [bool; 2], is_summed: bool| {
            AxisSet::of(shape.len(), |axis| {
                [x[axis] > 1, y[axis] > 1] == long && depth.has(axis) == is_summed
            })
        };
        let (batch, depth) = (kind([true; 2], false), kind([true; 2], true));
        let free = [kind([true, false], false), kind([false, true], false)];
        Self { dtype, factors, shape, batch, free, depth }
    }

    /// The lengths of the rows, the columns, the batch and the depth.
    pub fn sides(&self) -> [usize; 4] {
        [self.free[0], self.free[1], self.batch, self.depth].map(|axes| axes.count(&self.shape))
    }

    /// The fastest route. It can read the `earlier` copies, and write to a `target` with this layout.
    pub fn route(&self, earlier: &[Packed], target: Option<&Layout>, tuning: &Tuning) -> Route {
        let result = self.depth.collapse(&self.shape);
        let [rows, columns] = self.free;
        let dense = [[rows, columns], [columns, rows]].map(|[outer, inner]| {
            ordered(&result, self.batch.iter().chain(outer.iter()).chain(inner.iter()))
        });
        let temporaries = [Layout::contiguous(&result)].into_iter().chain(dense);
        let outs = target.cloned().map(|to| (to, true)).into_iter();
        let outs = Vec::from_iter(outs.chain(temporaries.map(|out| (out, false))));
        let bytes = |layout: &Layout| layout.len() as f64 * self.dtype.size() as f64;
        let copying = |layout: &Layout| time(&Workload::streaming(2.0 * bytes(layout)), tuning);

        let mut best: Option<Route> = None;
        for (copies, readings) in self.ways_to_read(earlier) {
            for (out, is_in_target) in &outs {
                let layouts = [&readings[0].layout, &readings[1].layout, out];
                let Some(calls) = self.calls(layouts) else { continue };
                let moved = layouts.into_iter().map(bytes).sum();
                let work = library::gemm(&calls.gemm, calls.repeats[0].len(), moved, tuning);
                let micros = time(&work, tuning)
                    + copies.iter().map(|copy| copying(&copy.1.layout)).sum::<f64>()
                    + if target.is_some() && !is_in_target { copying(out) } else { 0.0 };
                if best.as_ref().is_none_or(|best| micros < best.micros) {
                    let (copies, readings, out) = (copies.clone(), readings.clone(), out.clone());
                    let is_in_target = *is_in_target;
                    best = Some(Route { copies, readings, out, is_in_target, calls, micros });
                }
            }
        }
        best.expect("copies of both factors and a dense result suit the library")
    }

    /// The pairs of places where the factors can be read, each with the new copies that it needs. In
    /// `x.matmul(x.t())`, one copy can serve both factors.
    fn ways_to_read(&self, earlier: &[Packed]) -> Vec<(NewCopies, [Reading; 2])> {
        let mut ways = Vec::new();
        for (first, made) in self.readings(0, earlier.iter()) {
            for (second, more) in self.readings(1, earlier.iter().chain(&made)) {
                let copies = [made.clone(), more].into_iter().enumerate();
                let copies = copies.filter_map(|(side, copy)| Some((side, copy?)));
                ways.push((copies.collect(), [first.clone(), second]));
            }
        }
        ways
    }

    /// The places where one factor can be read: where it is, in a known copy, or in a new copy.
    fn readings<'a>(
        &self,
        side: usize,
        known: impl Iterator<Item = &'a Packed> + Clone,
    ) -> Vec<(Reading, Option<Packed>)> {
        let (factor, free, count) = (&self.factors[side], self.free[side], known.clone().count());
        let own = factor.is_in_memory.then(|| (None, factor.layout.clone()));
        let copied = known.enumerate();
        let copied = copied.filter_map(|(at, copy)| Some((Some(at), copy.layout_of(factor)?)));
        let old = own.into_iter().chain(copied);
        let mut readings =
            Vec::from_iter(old.map(|(copy, layout)| (Reading { copy, layout }, None)));

        // The axes of the depth must be in one order in both factors, which can be that of either.
        let depths = self.factors.each_ref().map(|factor| {
            Dims::from_iter(factor.axes().into_iter().filter(|&axis| self.depth.has(axis)))
        });
        // Of copies that the model finds equal the first is taken, so the one that transposes is last.
        let is_along_free = factor.axes().last().is_some_and(|&axis| free.has(axis));
        for depth in &depths[..1 + usize::from(depths[0] != depths[1])] {
            for is_free_last in [is_along_free, !is_along_free] {
                let mut core = [free.iter().collect(), depth.clone()];
                core.rotate_left(usize::from(is_free_last));
                let order = self.batch.iter().chain(core.into_iter().flatten());
                let layout = ordered(&factor.layout.shape, order);
                let copy = Packed { factor: factor.clone(), layout: layout.clone() };
                readings.push((Reading { copy: Some(count), layout }, Some(copy)));
            }
        }
        readings
    }

    /// The fewest calls for factors and a result that lie so, if the library can take them at all.
    fn calls(&self, layouts: [&Layout; 3]) -> Option<Calls> {
        let [depth] = self.runs(self.depth, layouts)[..] else { return None };
        let [rows, columns] = self.free.map(|axes| self.runs(axes, layouts));
        let pairs =
            rows.iter().flat_map(|&rows| columns.iter().map(move |&columns| [rows, columns]));
        let fitting = pairs.flat_map(|free| [false, true].map(|is_swapped| (free, is_swapped)));
        let fitting = fitting.filter_map(|(free, is_swapped)| {
            let (left, right) = (usize::from(is_swapped), usize::from(!is_swapped));
            let matrices = [
                self.matrix(layouts, left, [free[left], depth])?,
                self.matrix(layouts, right, [depth, free[right]])?,
                self.matrix(layouts, 2, [free[left], free[right]]).filter(|out| !out.transposed)?,
            ];
            Some(([free[left], free[right]], [left, right, 2], matrices))
        });
        let ([rows, columns], operands, mut matrices) =
            fitting.max_by_key(|([rows, columns], ..)| rows.len * columns.len)?;

        let taken = rows.axes.or(columns.axes).or(depth.axes);
        let others = AxisSet::of(self.shape.len(), |axis| self.shape[axis] > 1 && !taken.has(axis));
        let mut others = self.runs(others, layouts);
        let rising = (0..others.len()).filter(|&at| others[at].strides.iter().all(|&by| by >= 0));
        let batch = rising.max_by_key(|&at| others[at].len).map(|at| others.remove(at));
        let batch = batch.unwrap_or(Run { len: 1, ..Run::default() });
        for (matrix, operand) in matrices.iter_mut().zip(operands) {
            matrix.batch_stride = batch.strides[operand] as usize;
        }
        let repeats = operands.map(|operand| Layout {
            shape: others.iter().map(|run| run.len).collect(),
            strides: others.iter().map(|run| run.strides[operand]).collect(),
            offset: 0,
        });
        let ([left, right, out], dtype) = (matrices, self.dtype);
        let [batch, rows, depth, columns] = [batch, rows, depth, columns].map(|run| run.len);
        let gemm = Gemm { dtype, batch, rows, depth, columns, left, right, out };
        Some(Calls { gemm, repeats, is_swapped: operands[0] == 1 })
    }

    /// The first matrix of a factor, or as operand 2 of the result, with these rows and columns.
    fn matrix(&self, layouts: [&Layout; 3], operand: usize, sides: [Run; 2]) -> Option<Matrix> {
        let conjugated = self.factors.get(operand).is_some_and(|factor| factor.is_conjugated);
        let base = (layouts[operand].offset * self.dtype.size() as isize) as Address;
        [false, true].into_iter().find_map(|transposed| {
            let (outer, inner) = (sides[usize::from(transposed)], sides[usize::from(!transposed)]);
            let leading = usize::try_from(outer.strides[operand]).ok()?;
            let suits =
                inner.strides[operand] == 1 && leading >= inner.len && (transposed || !conjugated);
            suits.then_some(Matrix { base, transposed, conjugated, leading, batch_stride: 0 })
        })
    }

    /// Merges some long axes wherever all three layouts allow.
    fn runs(&self, axes: AxisSet, layouts: [&Layout; 3]) -> SmallVec<[Run; 2]> {
        let alone = |axis: usize| Run {
            axes: [axis].into_iter().collect(),
            len: self.shape[axis],
            strides: layouts.map(|own| if own.shape[axis] == 1 { 0 } else { own.strides[axis] }),
        };
        let mut runs: SmallVec<[Run; 2]> = axes.iter().map(alone).collect();
        runs.order_by_key(|run| [2, 0].map(|operand| run.strides[operand].unsigned_abs()));
        runs.dedup_by(|outer, inner| {
            let follows = outer.strides == inner.strides.map(|by| by * inner.len as isize);
            if follows {
                (inner.axes, inner.len) = (inner.axes.or(outer.axes), inner.len * outer.len);
            }
            follows
        });
        runs
    }
}

/// A dense layout with the long axes in this order, the outermost first.
fn ordered(shape: &[usize], order: impl Iterator<Item = usize>) -> Layout {
    Layout::ordered(shape, Dims::from_iter(order).into_iter())
}
