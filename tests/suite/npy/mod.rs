//! NumPy's files. Every fixture is built here, from bytes.

#[cfg(feature = "npz")]
mod archive;
mod converting;
mod reading;
mod sharded;
mod slabs;
mod writing;

use std::io::Write;

use ndcuda::prelude::*;
use tempfile::NamedTempFile;

use crate::common::device;

/// A file's bytes, given its header's dictionary.
fn with_header(version: u8, dictionary: &str, data: &[u8]) -> Vec<u8> {
    let len = (dictionary.len() as u32 + 1).to_le_bytes();
    let len = &len[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], len, dictionary.as_bytes(), b"\n", data].concat()
}

fn npy(descr: &str, fortran: bool, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let shape: String = shape.iter().map(|len| format!("{len}, ")).collect();
    let text = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}");
    with_header(1, &text, data)
}

fn saved(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn read<T: Element>(bytes: &[u8]) -> ndcuda::Result<DeviceArray<T>> {
    DeviceArray::read_npy(&device(), saved(bytes))
}

/// The little-endian bytes of some numbers.
macro_rules! le {
    ($($value:expr),*) => { [$($value),*].map(|value| value.to_le_bytes()).concat() };
}
use le;

/// A file whose every element is its own row-major position, as a `u32`.
fn counting(shape: &[usize], fortran: bool) -> Vec<u8> {
    let len = shape.iter().product::<usize>() as u32;
    let array = ndarray::ArrayD::from_shape_vec(shape, (0..len).collect()).unwrap();
    let in_order = if fortran { array.t() } else { array.view() };
    let mut data = Vec::new();
    in_order.iter().for_each(|value| data.extend(value.to_le_bytes()));
    npy("<u4", fortran, shape, &data)
}

fn counts(values: &[u32]) -> bool {
    values.iter().copied().eq(0..values.len() as u32)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: ndcuda::Result<T>, words: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::InvalidFile { .. }), "{error:?}");
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
}
