//! Filters: transforms along the last axis, elementwise work and an inverse, in one kernel.
//!
//! The kernel also takes the elementwise work before the transforms and after the inverse. It
//! writes nothing but its last node, so whatever other nodes read too is left out of it.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use smallvec::{SmallVec, smallvec};

use super::Planner;
use super::lower::{Launch, Lowering, Stall};
use super::schedule::{self, Entries, Entry, Id, Stored};
use crate::array::View;
use crate::element::{DType, Scalar};
use crate::error::Result;
use crate::expr::graph::{Form, Kind, Node, Transform};
use crate::ir::{Direction, Fourier, Op, Output, Value};
use crate::layout::IndexMap;

/// A thread has registers for its part of this many spectra.
const MAX_SPECTRA: usize = 2;
/// How far past an inverse the search for work to fuse goes.
const LOOKAHEAD: usize = 256;

/// Finds the filters for whose type and length of signal `fuses` holds. The last node of each is
/// cut, in place of its transforms.
#[inline]
pub(super) fn mark(entries: &mut Entries, fuses: impl Fn(DType, usize) -> bool) {
    // The nodes that come after a transform in some filter's kernel.
    let mut taken = Vec::new();
    for id in (0..entries.len()).rev() {
        let node = entries[id].node;
        let forward = match row_form(node) {
            Some(Form::Full(Direction::Inverse)) => Form::Full(Direction::Forward),
            Some(Form::FromHalf { .. }) => Form::ToHalf,
            _ => continue,
        };
        if node.len() == 0 || !fuses(node.dtype, node.shape[node.shape.len() - 1]) {
            continue;
        }
        let (spectra, between) = spectra(entries, id, forward);
        if spectra.is_empty() {
            continue;
        }
        taken.resize(entries.len(), false);
        let after = followers(entries, id, &taken);
        between.iter().chain(&after).for_each(|&id| taken[id] = true);
        spectra.iter().chain([&id]).for_each(|&id| entries[id].cut = false);
        let last = &mut entries[after[after.len() - 1]];
        (last.cut, last.filter) = (true, true);
    }
    if !taken.is_empty() {
        schedule::update_after(entries);
    }
}

/// The form of a transform along the last axis alone.
#[inline]
fn row_form(node: &Node) -> Option<Form> {
    match &node.kind {
        Kind::Fft(transform) if transform.axes[..] == [node.shape.len() - 1] => {
            Some(transform.form)
        }
        _ => None,
    }
}

fn is_map_over(entry: &Entry, shape: &[usize]) -> bool {
    matches!(entry.node.kind, Kind::Map(_)) && entry.node.shape[..] == *shape
}

/// The `forward` transforms that only `inverse` reads, and the elementwise nodes on the way.
fn spectra(
    entries: &Entries,
    inverse: Id,
    forward: Form,
) -> (SmallVec<[Id; 2]>, SmallVec<[Id; 8]>) {
    let node = entries[inverse].node;
    let (mut spectra, mut between) = (SmallVec::new(), SmallVec::new());
    // How often the nodes found so far read each other one. Readers come out before what they read.
    let mut reads = BTreeMap::from([(entries[inverse].args[0], 1)]);
    while let Some((id, count)) = reads.pop_last() {
        let entry = &entries[id];
        if count < entry.readers {
            continue;
        }
        if is_map_over(entry, &node.args[0].shape) && !entry.cut {
            between.push(id);
            entry.args.iter().for_each(|&arg| *reads.entry(arg).or_default() += 1);
        } else if row_form(entry.node) == Some(forward)
            && entry.node.args[0].shape == node.shape
            && entry.node.dtype == node.dtype.complex()
            && spectra.len() < MAX_SPECTRA
        {
            spectra.push(id);
        }
    }
    (spectra, between)
}

/// `inverse`, and the most elementwise nodes after it of which others read only the last.
fn followers(entries: &Entries, inverse: Id, taken: &[bool]) -> SmallVec<[Id; 8]> {
    let shape = &entries[inverse].node.shape;
    let mut found: SmallVec<[Id; 8]> = smallvec![inverse];
    let (mut unseen_reads, mut closed) = (entries[inverse].readers as usize, 1);
    for (id, entry) in entries.iter().enumerate().skip(inverse + 1).take(LOOKAHEAD) {
        let reads = entry.args.iter().filter(|arg| found.binary_search(arg).is_ok()).count();
        if reads == 0 {
            continue;
        }
        if !is_map_over(entry, shape) || taken[id] {
            break;
        }
        found.push(id);
        if unseen_reads == reads {
            closed = found.len();
        }
        if entry.cut {
            break;
        }
        unseen_reads = unseen_reads - reads + entry.readers as usize;
    }
    found.truncate(closed);
    found
}

impl Planner<'_> {
    /// Runs the filter that ends at a node: into its destination if that is safe, even in place.
    pub(super) fn filter(&mut self, id: Id) -> Result<Stored> {
        let node = self.entries[id].node;
        let target = self.entries[id].target.as_ref().map(|target| target.view.clone());
        let mut temporary = target.is_none();
        let mut view = target.map_or_else(|| self.temporary(node.dtype, &node.shape), Ok)?;
        let mut launch = self.compile_filter(id, &view)?;
        self.release_args(id);
        if !temporary && (self.is_needed(&view) || !launch.can_overwrite(&[&view])) {
            (view, temporary) = (self.temporary(node.dtype, &node.shape)?, true);
            launch.redirect(&view);
        }
        self.launch(&mut launch)?;
        Ok(Stored { view, scale: 1.0, temporary })
    }

    fn compile_filter(&mut self, id: Id, view: &View) -> Result<Launch> {
        let mut launch = self.compile(view.shape(), |lowering| {
            lowering.fuses_transforms = true;
            let value = lowering.value(id, Lowering::IDENTITY)?;
            let to = lowering.target(view)?;
            lowering.output(Output::Store { value, to });
            Ok(())
        })?;
        // If the work was too much for one kernel, the library may have done every transform.
        let values = &launch.kernel.program.values;
        launch.kernel.inner =
            values.iter().any(|instr| matches!(instr.op, Op::Transform(..))).into();
        Ok(launch)
    }
}

impl Lowering<'_, '_> {
    /// The value of one of the filter's transforms. Only elementwise nodes of its own shape read
    /// it, so it is always wanted at the kernel's own indices.
    pub(super) fn transform(
        &mut self,
        entry: &Entry,
        transform: &Transform,
    ) -> Result<Value, Stall> {
        let dtype = entry.node.dtype;
        let (kind, map, wanted) = match transform.form {
            Form::Full(direction) => (Fourier::Full(direction), Self::IDENTITY, dtype),
            Form::ToHalf => (Fourier::ToHalf, Self::IDENTITY, dtype.real()),
            Form::FromHalf { .. } => {
                let half = self.intern(IndexMap::identity(&entry.node.args[0].shape));
                (Fourier::FromHalf, half, dtype.complex())
            }
        };
        let mut signal = self.value(entry.args[0], map)?;
        if self.dtype(signal) != wanted {
            signal = self.push(Op::Cast(signal), wanted)?;
        }
        let scale = (transform.scale != 1.0).then(|| Scalar::real(dtype, transform.scale));
        let scale = scale.map(|scale| self.scalar(scale)).transpose()?;
        self.push(Op::Transform(kind, signal, scale), dtype)
    }
}
