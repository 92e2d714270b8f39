//! The work of other contexts that a block's values were computed from.
//!
//! When a GPU faults, streams of other GPUs that wait for it carry on, and compute from memory that
//! was never written. Nothing on those GPUs shows an error. So each write remembers its *sources*:
//! the writes by other contexts, not yet known to have run, that it read, and the sources of those
//! in turn. The host waits for the sources before it reads the values, and so meets the fault.
//!
//! For example, GPU 0 writes `x`, GPU 1 computes `y` from `x`, and GPU 2 computes `z` from `y`. The
//! sources of `z` are then the writes of `x` and of `y`. Each is forgotten once it is known to have
//! run, so a program on one device never has any.
//!
//! A list of sources never changes, so blocks share it. Most work passes on the one list that it
//! read, and a kernel that stores into seven peers gives them all the same.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Point, Points};
use crate::layout::ByteRegion;

/// Past this many lists, a block merges them into one, which stands for all of its bytes.
const MAX_LISTS: usize = 32;

/// Some sources, with only the latest of each stream.
pub(in crate::runtime) type SourceList = Arc<[Point]>;

/// The sources that a piece of work has met in the blocks that it reads.
#[derive(Default)]
pub(in crate::runtime) struct Gathered {
    lists: SmallVec<[SourceList; 4]>,
    points: Points,
}

impl Gathered {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lists.is_empty() && self.points.is_empty()
    }

    pub fn add(&mut self, point: &Point) {
        keep_latest(&mut self.points, point);
    }

    /// All of them that are not known to have run, as one list. It is `None` if there are none.
    pub fn merged(&self) -> Option<SourceList> {
        if let ([only], []) = (&self.lists[..], &self.points[..]) {
            return Some(only.clone());
        }
        let mut latest = SmallVec::<[&Point; 16]>::new();
        for point in self.lists.iter().flat_map(|list| list.iter()).chain(&self.points) {
            match latest.iter_mut().find(|known| Arc::ptr_eq(&known.stream, &point.stream)) {
                Some(known) if known.ticket < point.ticket => *known = point,
                None if !point.has_run() => latest.push(point),
                Some(_) | None => {}
            }
        }
        (!latest.is_empty()).then(|| latest.iter().map(|&point| point.clone()).collect())
    }
}

/// A block's sources, each list with the bytes that depend on it.
#[derive(Default)]
pub(super) struct Sources(Vec<(SourceList, ByteRegion)>);

impl Sources {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, list: SourceList, region: ByteRegion) {
        self.0.push((list, region));
        if self.0.len() > MAX_LISTS {
            let mut all = Gathered::default();
            self.gather(&ByteRegion::WHOLE, &mut all);
            if self.0.len() > MAX_LISTS / 2 {
                self.0 = Vec::from_iter(all.merged().map(|list| (list, ByteRegion::WHOLE)));
            }
        }
    }

    /// Forgets the sources of all bytes within a region.
    pub fn forget(&mut self, region: &ByteRegion) {
        self.0.retain(|(_, bytes)| !region.contains(bytes));
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds the sources of a region to those found, and forgets the lists that have wholly run.
    pub fn gather(&mut self, region: &ByteRegion, found: &mut Gathered) {
        self.0.retain(|(list, bytes)| {
            let is_open = !list.iter().all(Point::has_run);
            if is_open
                && bytes.overlaps(region)
                && !found.lists.iter().any(|known| Arc::ptr_eq(known, list))
            {
                found.lists.push(list.clone());
            }
            is_open
        });
    }

    /// The sources of a region that are not known to have run.
    pub fn unfinished(&self, region: &ByteRegion) -> impl Iterator<Item = &Point> {
        let lists = self.0.iter().filter(|(_, bytes)| bytes.overlaps(region));
        lists.flat_map(|(list, _)| list.iter()).filter(|point| !point.has_run())
    }
}

impl Point {
    fn has_run(&self) -> bool {
        self.stream.has_run(self.ticket)
    }
}

/// Adds a point to a list that has only the latest of each stream.
pub(super) fn keep_latest(points: &mut Points, point: &Point) {
    match points.iter_mut().find(|known| Arc::ptr_eq(&known.stream, &point.stream)) {
        Some(known) => known.ticket = known.ticket.max(point.ticket),
        None => points.push(point.clone()),
    }
}
