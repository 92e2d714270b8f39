//! Kernels with bands. A host device takes all the rows as one band, and runs the layers in turn.

use std::mem::MaybeUninit;

use super::layers::RunLayer;
use crate::ir::{Address, Bands, Kernel, Supply};

/// Runs a kernel that has these bands. A value that goes to no array gets scratch memory, in which it
/// lies as it would have in its buffer. Each layer's addresses are valid if the kernel's are.
pub(super) fn run(kernel: &Kernel, bands: &Bands, run_layer: RunLayer) {
    let mut layers =
        Vec::from_iter((0..bands.layers.len()).map(|number| kernel.band_layer(number)));
    let mut scratch = Vec::new();
    for (number, panel) in bands.panels.iter().enumerate() {
        if panel.supply != (Supply::Computed { are_stored: false }) {
            continue;
        }
        let places = bands.layers.iter().enumerate().flat_map(|(at, layer)| {
            let own = (0..).zip(&layer.places);
            own.filter(|own| own.1.as_ref().is_some_and(|place| place.panel == number))
                .map(move |own| (at, own.0))
        });
        // No run binds these operands, so each base is still a distance from the start of the buffer.
        let end = |(at, slot): (usize, u16)| {
            let base = layers[at].operands[usize::from(slot)].base as isize;
            base + layers[at].offsets(slot).end * panel.dtype.size() as isize
        };
        let bytes = places.clone().map(end).max().unwrap_or(0) as usize;
        let mut memory = Vec::<MaybeUninit<u128>>::with_capacity(bytes.div_ceil(size_of::<u128>()));
        for (at, slot) in places {
            layers[at].operands[usize::from(slot)].base += memory.as_mut_ptr() as Address;
        }
        scratch.push(memory);
    }
    for (number, mut layer) in layers.into_iter().enumerate() {
        layer.simplify();
        run_layer(number, &layer);
    }
}
