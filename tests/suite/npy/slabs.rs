//! Reading and writing parts of files.

use ndcuda::{Chunks, NpyFile, NpyWriter, Result, Slice};

use super::*;
use crate::common::devices;
use crate::support::fails_with;

fn random_slice(random: &mut fastrand::Rng, len: usize) -> Slice {
    let start = random.usize(..len);
    match random.u8(..5) {
        0 => Slice::from(start),
        1 => Slice::from(..),
        _ => Slice::from(start / 2..random.usize(start..=len))
            .step_by([1, -1, 2, -3][random.usize(..4)]),
    }
}

#[test]
fn any_slice_of_a_file_is_that_slice_of_its_array() -> Result<()> {
    // The long axis makes gaps both larger and smaller than those that are read past.
    let (shape, devices, mut random) = ([5, 4, 1200], devices(), fastrand::Rng::with_seed(3));
    for fortran in [false, true] {
        let saved = saved(&counting(&shape, fortran));
        let file = NpyFile::open(&saved)?;
        let whole =
            ndarray::Array3::from_shape_fn(shape, |(a, b, c)| ((a * 4 + b) * 1200 + c) as u32);
        let whole = DeviceArray::from_slice(&Device::host()?, shape, whole.as_slice().unwrap())?;
        for case in 0..15 {
            let mut slices = shape.map(|len| random_slice(&mut random, len)).to_vec();
            slices.insert(random.usize(..4), NewAxis.into());
            let (part, expected) = (file.slice(&slices), whole.slice(&slices));
            assert_eq!(part.shape(), expected.shape()?);
            let (axis, expected) = (random.usize(..part.shape().len()), expected.to_vec()?);
            let got = match case % 3 {
                0 => part.read::<u32>(&devices[0])?.to_vec()?,
                1 => part.read_sharded::<u32>(&devices, Split::axis(axis))?.to_vec()?,
                _ => {
                    let mut out = DeviceArray::new_pinned(&devices[0], part.shape())?;
                    let chunks = Chunks::axis(axis).size(part.shape()[axis] / 2 + 1);
                    let part = part.converted();
                    devices.map_chunks(
                        &part,
                        &mut out,
                        chunks,
                        |_| Ok(()),
                        |_, x: Expr<f64>| x.cast(),
                    )?;
                    out.to_vec()?
                }
            };
            assert!(got == expected, "case {case}, Fortran {fortran}, axis {axis}: {slices:?}");
        }
    }
    Ok(())
}

#[test]
fn slices_compose_and_a_bad_one_fails_when_it_is_read() -> Result<()> {
    let saved = saved(&counting(&[4, 3], false));
    let file = NpyFile::open(&saved)?;
    let twice = file.slice(s![..;-1, 1..]).slice(s![1..3, 0]);
    assert_eq!(twice.read::<u32>(&device())?.to_vec()?, [7, 4]);
    let bad = file.slice(s![..5, ..]).slice(s![0, 0]).read::<u32>(&device());
    fails_with(bad, &["NpyFile::slice", "index 5", "slabs.rs"]);
    Ok(())
}

#[cfg(feature = "npz")]
#[test]
fn a_member_of_an_archive_is_sliced_or_streamed_once() -> Result<()> {
    let (file, x) = (NamedTempFile::new().unwrap(), read::<u32>(&counting(&[9, 2], false))?);
    ndcuda::NpzWriter::new().compressed().array("x", &x).write(&file)?;
    let mut archive = ndcuda::NpzFile::open(&file)?;
    {
        let member = archive.array("x")?;
        assert_eq!(member.slice(s![2..;-3, 1]).read::<u32>(&device())?.to_vec()?, [17, 11, 5]);
        fails_with(member.read::<u32>(&device()), &["only once"]);
    }
    let (mut y, chunks) = (DeviceArray::new(&device(), [9, 2])?, Chunks::axis(0).size(2));
    devices().map_chunks(&archive.array("x")?, &mut y, chunks, |_| Ok(()), |_, x| x)?;
    assert!(counts(&y.to_vec()?));
    Ok(())
}

#[test]
fn a_writer_finishes_exactly_when_its_parts_cover_the_file() -> Result<()> {
    let (file, mut random, mut finished) = (saved(b"old"), fastrand::Rng::with_seed(8), 0);
    let zero = DeviceArray::<i32>::new(&Device::host()?, [])?;
    for _ in 0..40 {
        let (writer, before) =
            (NpyWriter::create(&file, [3, 2, 3])?, std::fs::read(&file).unwrap());
        let mut expected = ndarray::Array3::<i32>::zeros([3, 2, 3]);
        for value in 1..random.i32(1..16) {
            let [a, b, c] =
                [3, 2, 3].map(|len| random.usize(..len) / 2..random.usize(len - 1..=len));
            expected.slice_mut(ndarray::s![a.clone(), b.clone(), c.clone()]).fill(value);
            writer.write(s![a, b, c], &zero + value)?;
        }
        if let Some(((a, b, c), _)) = expected.indexed_iter().find(|(_, value)| **value == 0) {
            assert_refused(writer.finish(), &format!("element {:?} of", [a, b, c]));
            assert_eq!(std::fs::read(&file).unwrap(), before);
        } else {
            writer.finish()?;
            let got = DeviceArray::<i32>::read_npy(zero.device(), &file)?.to_vec()?;
            assert_eq!(got, expected.as_slice().unwrap());
            finished += 1;
        }
    }
    assert!((5..35).contains(&finished), "{finished}");
    Ok(())
}

#[test]
fn threads_write_their_columns_and_refused_writes_spoil_nothing() -> Result<()> {
    let (folder, devices) = (tempfile::tempdir().unwrap(), devices());
    let path = folder.path().join("x.npy");
    let writer = NpyWriter::<u32>::create(&path, [3, 8])?;
    devices.par_map_items(0..6, |device, column| {
        writer.write(s![.., column], DeviceArray::arange(device, 0, 24, 8)? + column as u32)
    })?;
    let rest = ShardedArray::from_slice(&devices, [3, 2], Split::axis(0), &[6, 7, 14, 15, 22, 23])?;
    writer.write(s![.., -2..], &rest)?;
    fails_with(writer.write(s![.., ..4;2], &rest), &["with a step"]);
    fails_with(writer.write(s![.., 7..9], &rest), &["index 9"]);
    fails_with(writer.write(s![.., ..3], &rest), &["[3, 2]", "[3, 3]"]);
    assert!(!path.exists());
    writer.finish()?;
    assert!(counts(&DeviceArray::read_npy(&devices[0], &path)?.to_vec()?));

    drop(NpyWriter::<u8>::create(&path, [5])?);
    NpyWriter::<u8>::create(folder.path().join("empty.npy"), [5, 0])?.finish()?;
    assert_eq!(NpyFile::open(&path)?.shape(), [3, 8]);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 2);
    Ok(())
}
