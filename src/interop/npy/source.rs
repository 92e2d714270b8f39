//! A file as the source of `map_chunks`.

use std::ops::Range;

use rayon::prelude::*;

use super::NpyFile;
use super::file::file_order;
use super::positional::{PIECE, pieces, runs};
use crate::array::transfer;
use crate::element::{DType, Element};
use crate::error::Result;
use crate::layout::{IndexMap, Layout};
use crate::streaming::ends::check_region;
use crate::streaming::{BoxError, ChunkSource};

/// Several threads read each region. An array in an `.npz` file is read by one, and can only be cut
/// along the axis that is outermost in the file, with no halo.
impl<T: Element> ChunkSource<T> for NpyFile<'_> {
    fn shape(&self) -> &[usize] {
        self.shape()
    }

    fn read_region(&self, region: &[Range<usize>], out: &mut [T]) -> Result<(), BoxError> {
        let file = self.checked(T::DTYPE, "map_chunks")?;
        let layout =
            file.layout.mapped(&check_region("read_region", file.shape(), region, out.len())?);
        let out = ZeroedOnFailure(out);
        // SAFETY: the bytes are the slice's, which has no padding. A read that succeeds leaves valid
        // elements, and after any other end `ZeroedOnFailure` makes them valid before they are seen.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(out.0.as_mut_ptr().cast(), size_of_val(out.0))
        };
        file.read_in_any_order(&layout, T::DTYPE, bytes)?;
        std::mem::forget(out);
        if layout.extent().end == file.layout.extent().end {
            file.finish()?;
        }
        Ok(())
    }

    fn is_sequential(&self) -> bool {
        self.contents.is_sequential()
    }
}

/// A read that fails halfway can leave a file's raw bytes behind, which need not be valid `bool`s.
struct ZeroedOnFailure<'a, T: Element>(&'a mut [T]);

impl<T: Element> Drop for ZeroedOnFailure<'_, T> {
    fn drop(&mut self) {
        self.0.fill(T::default());
    }
}

impl NpyFile<'_> {
    /// Fills `out` with the elements of `layout`, in row-major order. If the file has them in
    /// another, they are read in the file's order and then put in their places.
    fn read_in_any_order(&self, layout: &Layout, dtype: DType, out: &mut [u8]) -> Result<()> {
        let (stored, size) = (self.in_file_order(layout), dtype.size());
        let flips = self.backward_axes().fold(IndexMap::identity(&layout.shape), IndexMap::flip);
        let order = file_order(&self.header, layout.shape.len());
        let places = Layout::ordered(&layout.shape, order).mapped(&flips);
        if places.is_contiguous() {
            return self.read_in_parallel(&stored, dtype, out);
        }
        let mut read = transfer::reserved_vec(out.len(), self.origin.op)?;
        read.resize(out.len(), 0);
        self.read_in_parallel(&stored, dtype, &mut read)?;
        split(&places, size, PIECE / size, out).into_par_iter().for_each(|(piece, out)| {
            let (run, starts) = runs(&piece, size);
            for (start, to) in starts.zip(out.chunks_exact_mut(run)) {
                to.copy_from_slice(&read[start as usize..][..run]);
            }
        });
        Ok(())
    }

    fn read_in_parallel(&self, layout: &Layout, dtype: DType, out: &mut [u8]) -> Result<()> {
        let most = PIECE / dtype.size().max(self.header.kind.size);
        let pieces = split(layout, dtype.size(), most, out);
        let read = |(piece, out): (Layout, &mut [u8])| self.read_elements(&piece, dtype, out);
        match self.contents.is_sequential() {
            true => pieces.into_iter().try_for_each(read),
            false => pieces.into_par_iter().try_for_each(read),
        }
    }
}

/// The pieces of a layout, each with its part of `out`, where an element has `size` bytes.
fn split<'a>(
    layout: &Layout,
    size: usize,
    most: usize,
    mut out: &'a mut [u8],
) -> Vec<(Layout, &'a mut [u8])> {
    let with_bytes =
        |piece: Layout| out.split_off_mut(..piece.len() * size).map(|out| (piece, out));
    pieces(layout, most).filter_map(with_bytes).collect()
}
