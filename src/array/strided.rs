//! Uploads and downloads of host data that has gaps, or another order.

use std::ops::Range;

use super::{DeviceArray, View, transfer};
use crate::element::{self, Element};
use crate::error::{Error, Result};
use crate::id::{AllocKind, Site};
use crate::layout::{self, Dims, Layout};
use crate::runtime::{Device, Queue};

/// The most bytes that are packed on the host at once.
const PIECE_BYTES: usize = 16 << 20;

impl<T: Element> DeviceArray<T> {
    /// A copy of host data whose element `[i, j]` is `values[i * strides[0] + j * strides[1]]`,
    /// and likewise for any number of axes.
    ///
    /// It fails as [`new`](Self::new) does, and with [`Error::InvalidArgument`] unless there is a
    /// stride for each axis and every element lies within `values`.
    ///
    /// ```
    /// use ndcuda::prelude::*;
    ///
    /// // Two rows of two pixels, each padded to three.
    /// let image = [1_u8, 2, 0, 3, 4, 0];
    /// let x = DeviceArray::from_strided(&Devices::all()?[0], [2, 2], [3, 1], &image)?;
    /// assert_eq!(x.to_vec()?, [1, 2, 3, 4]);
    ///
    /// let mut column_major = [0; 4];
    /// x.copy_to_strided([1, 2], &mut column_major)?;
    /// assert_eq!(column_major, [1, 3, 2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "pitch")]
    #[track_caller]
    pub fn from_strided(
        device: &Device,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[usize]>,
        values: &[T],
    ) -> Result<Self> {
        let (shape, strides, site) = (shape.as_ref(), strides.as_ref(), Site::here("from_strided"));
        layout::check_shape(site.op, shape, T::DTYPE)?;
        let host = StridedSource::new(site.op, shape, strides, values.len())?;
        let to = View::uninit_for(device, Queue::Upload, AllocKind::Device, T::DTYPE, shape, site)?;
        host.upload(&to, values, site).map(|()| Self::from_data(to))
    }

    /// Overwrites the array with host data that lies as in [`from_strided`](Self::from_strided).
    ///
    /// It fails, and writes nothing, for strides that `from_strided` refuses.
    #[doc = crate::expr::example!(
        "let mut x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
        "x.copy_from_strided([2], &[3, 0, 4])?;"
        "assert_eq!(x.to_vec()?, [3, 4]);"
    )]
    #[track_caller]
    pub fn copy_from_strided(&mut self, strides: impl AsRef<[usize]>, values: &[T]) -> Result<()> {
        let site = Site::here("copy_from_strided");
        let host = StridedSource::new(site.op, self.shape(), strides.as_ref(), values.len())?;
        host.upload(&self.data, values, site)
    }

    /// Copies the array to host data that lies as in [`from_strided`](Self::from_strided). The
    /// gaps keep their values. Of elements that share a position, the last is kept.
    ///
    /// It fails, and writes nothing, for strides that `from_strided` refuses.
    #[doc = crate::expr::example!(
        "let x = DeviceArray::from_slice(device, [2], &[1, 2])?;"
        "let mut values = [9; 3];"
        "x.copy_to_strided([2], &mut values)?;"
        "assert_eq!(values, [1, 9, 2]);"
    )]
    #[track_caller]
    pub fn copy_to_strided(&self, strides: impl AsRef<[usize]>, values: &mut [T]) -> Result<()> {
        let site = Site::here("copy_to_strided");
        let host = StridedSource::new(site.op, self.shape(), strides.as_ref(), values.len())?;
        host.download(&self.data, values, site)
    }
}

/// Positions that all lie within a host slice, as rows of evenly spaced elements.
struct StridedSource<'a> {
    outer_shape: &'a [usize],
    outer_strides: &'a [usize],
    row_len: usize,
    step: usize,
}

impl<'a> StridedSource<'a> {
    fn new(op: &'static str, shape: &'a [usize], strides: &'a [usize], len: usize) -> Result<Self> {
        let last = || {
            shape.iter().zip(strides).try_fold(0_usize, |last, (&len, &stride)| {
                last.checked_add((len - 1).checked_mul(stride)?)
            })
        };
        if strides.len() != shape.len()
            || !(shape.contains(&0) || last().is_some_and(|last| last < len))
        {
            let reason =
                format!("shape {shape:?} with strides {strides:?} does not fit {len} values");
            return Err(Error::invalid(op, reason));
        }
        let (&row_len, outer_shape) = shape.split_last().unwrap_or((&1, &[]));
        let (&step, outer_strides) = strides.split_last().unwrap_or((&1, &[]));
        Ok(Self { outer_shape, outer_strides, row_len, step })
    }

    /// Calls `run` with the position and length of each part of a row in a row-major range.
    fn for_each_run(&self, range: Range<usize>, mut run: impl FnMut(usize, usize)) {
        let (mut row, mut column) = (range.start / self.row_len, range.start % self.row_len);
        let mut index = Dims::from_slice(self.outer_shape);
        for at in index.iter_mut().rev() {
            (*at, row) = (row % *at, row / *at);
        }
        let mut left = range.len();
        while left > 0 {
            let start: usize = index.iter().zip(self.outer_strides).map(|(at, by)| at * by).sum();
            let len = left.min(self.row_len - column);
            run(start + column * self.step, len);
            layout::advance(&mut index, self.outer_shape);
            (left, column) = (left - len, 0);
        }
    }

    fn upload<T: Element>(&self, to: &View, values: &[T], site: Site) -> Result<()> {
        let mut packed = Vec::new();
        for (range, piece) in pieces(to) {
            packed.clear();
            packed.reserve(range.len());
            self.for_each_run(range, |start, len| match self.step {
                1 => packed.extend_from_slice(&values[start..start + len]),
                step => packed.extend((0..len).map(|at| values[start + at * step])),
            });
            transfer::upload(&piece, element::as_bytes(&packed), site)?;
        }
        Ok(())
    }

    fn download<T: Element>(&self, from: &View, values: &mut [T], site: Site) -> Result<()> {
        let mut packed = Vec::new();
        for (range, piece) in pieces(from) {
            packed.resize(range.len(), T::default());
            transfer::download_into(&piece, &mut packed, site)?;
            let mut rest = &packed[..];
            self.for_each_run(range, |start, len| {
                let run;
                (run, rest) = rest.split_at(len);
                match self.step {
                    1 => values[start..start + len].copy_from_slice(run),
                    step => (0..len).for_each(|at| values[start + at * step] = run[at]),
                }
            });
        }
        Ok(())
    }
}

/// Consecutive ranges of a contiguous view, each with a view of its own.
fn pieces(whole: &View) -> impl Iterator<Item = (Range<usize>, View)> {
    let (len, size) = (whole.layout.len(), PIECE_BYTES / whole.dtype.size());
    (0..len).step_by(size).map(move |start| {
        let range = start..len.min(start + size);
        let offset = whole.layout.offset + start as isize;
        let piece = whole.with_layout(Layout { offset, ..Layout::contiguous(&[range.len()]) });
        (range, piece)
    })
}
