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

use std::sync::Arc;

use super::{Point, Points};
use crate::layout::ByteRegion;

/// Past this many entries, a block keeps one for each stream, which stands for all of its bytes.
const MAX_SOURCES: usize = 64;

/// A block's sources, each with the bytes that depend on it.
#[derive(Default)]
pub(super) struct Sources(Vec<(Point, ByteRegion)>);

impl Sources {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, source: &Point, region: ByteRegion) {
        self.0.retain(|(known, _)| !known.has_run());
        let is_same = |(known, bytes): &&mut (Point, ByteRegion)| {
            Arc::ptr_eq(&known.stream, &source.stream) && *bytes == region
        };
        match self.0.iter_mut().find(is_same) {
            Some((known, _)) => known.ticket = known.ticket.max(source.ticket),
            None => self.0.push((source.clone(), region)),
        }
        if self.0.len() > MAX_SOURCES {
            let mut latest = Points::new();
            self.collect(&ByteRegion::WHOLE, &mut latest);
            self.0 = latest.into_iter().map(|point| (point, ByteRegion::WHOLE)).collect();
        }
    }

    /// Forgets the sources of bytes that have all been given new values.
    pub fn forget(&mut self, region: &ByteRegion) {
        self.0.retain(|(_, bytes)| !region.contains(bytes));
    }

    /// Adds the sources of a region that are not known to have run to a list.
    pub fn collect(&self, region: &ByteRegion, found: &mut Points) {
        let open =
            self.0.iter().filter(|(point, bytes)| !point.has_run() && bytes.overlaps(region));
        open.for_each(|(point, _)| keep_latest(found, point));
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
