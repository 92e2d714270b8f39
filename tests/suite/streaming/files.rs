//! Streams from file to file, and the failures of disks.

use std::fs;
use std::path::{Path, PathBuf};

use ndcuda::{NpyFile, NpyWriter};

use super::*;

/// A folder with a file of `counting` elements, and an old file at the output's path.
fn prepared(shape: &[usize]) -> (tempfile::TempDir, PathBuf, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in.npy", "out.npy"].map(|name| folder.path().join(name));
    counting(&device(), shape).write_npy(&input).unwrap();
    fs::write(&output, "old").unwrap();
    (folder, input, output)
}

fn doubled(from: &NpyFile, to: &NpyWriter<i32>, chunks: Chunks<i32>) -> Result<()> {
    devices().map_chunks(from, to, chunks, |_| Ok(()), |_, x| x * 2)
}

#[track_caller]
fn assert_nothing_changed(output: &Path) {
    assert_eq!(fs::read(output).unwrap(), b"old");
    assert_eq!(fs::read_dir(output.parent().unwrap()).unwrap().count(), 2);
}

#[test]
fn a_file_streams_onto_its_own_path_along_each_axis() -> Result<()> {
    // The last case has several pieces in a chunk, for the threads that read and write.
    let small = (0..3).map(|axis| ([5, 7, 1100], Chunks::axis(axis).size([2, 3, 500][axis])));
    for (shape, chunks) in small.chain([([3, 1100, 512], Chunks::axis(0).size(2))]) {
        let (_folder, path, _) = prepared(&shape);
        let writer = NpyWriter::create(&path, shape)?;
        doubled(&NpyFile::open(&path)?, &writer, chunks)?;
        writer.finish()?;
        let values = DeviceArray::<i32>::read_npy(&device(), &path)?.to_vec()?;
        assert!(values.iter().zip(0..).all(|(&value, at)| value == 2 * at), "{shape:?}");
    }
    Ok(())
}

#[test]
fn a_file_that_is_cut_short_on_the_way_ends_the_stream() -> Result<()> {
    let (_folder, input, output) = prepared(&[200, 8]);
    let (source, writer) = (NpyFile::open(&input)?, NpyWriter::create(&output, [200, 8])?);
    let cut = |_, _| fs::File::options().write(true).open(&input).unwrap().set_len(5000).unwrap();
    let result = doubled(&source, &writer, Chunks::axis(0).size(1).progress(cut));
    fails_with(result, &["map_chunks", "in.npy", "cut off"]);
    fails_with(writer.finish(), &["out.npy", "was not saved", "has not been written"]);
    assert_nothing_changed(&output);
    Ok(())
}

#[test]
fn a_file_of_another_type_names_the_remedy() -> Result<()> {
    let (_folder, input, _) = prepared(&[3]);
    let (file, mut y) = (NpyFile::open(&input)?, DeviceArray::<f32>::new(&device(), [3])?);
    let result = devices().map_chunks(&file, &mut y, Chunks::axis(0), |_| Ok(()), |_, x| x);
    fails_with(result, &["map_chunks", "holds int32", "converted"]);
    devices().map_chunks(&file.converted(), &mut y, Chunks::axis(0), |_| Ok(()), |_, x| x)?;
    assert_eq!(y.to_vec()?, [0.0, 1.0, 2.0]);
    Ok(())
}

/// A limit on the size of files makes writes fail as a full disk does.
#[cfg(target_os = "linux")]
#[test]
fn a_disk_that_fills_up_ends_the_stream_or_keeps_it_from_starting() {
    crate::support::child::alone(|| {
        let (_folder, input, output) = prepared(&[200, 1 << 10]);
        let source = NpyFile::open(&input).unwrap();
        let writer = NpyWriter::create(&output, source.shape()).unwrap();
        let limit = libc::rlimit { rlim_cur: 400 << 10, rlim_max: 400 << 10 };
        // SAFETY: the calls follow their manuals, and this process has no other test.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &limit), 0);
        }
        let result = doubled(&source, &writer, Chunks::axis(0).size(8));
        assert!(matches!(result, Err(Error::Io { .. })), "{result:?}");
        fails_with(result, &["map_chunks", "out.npy", "File too large"]);
        fails_with(writer.finish(), &["was not saved", "a write to it has failed"]);
        assert!(devices().iter().all(|device| device.memory().live_bytes == 0));

        let again = NpyWriter::<i32>::create(&output, source.shape());
        fails_with(
            again.and_then(|writer| doubled(&source, &writer, Chunks::axis(0))),
            &["too large"],
        );
        fails_with(NpyWriter::<i32>::create("/dev/full", [1]), &["No space left"]);
        assert_nothing_changed(&output);
    });
}
