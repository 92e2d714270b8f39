use std::io::Cursor;

use ndcuda::NpzFile;
use zip::CompressionMethod::{self, Deflated, Stored};
use zip::write::{SimpleFileOptions, ZipWriter};

use super::*;

fn npz(method: CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// Where the archive's directory describes its first member.
fn first_entry(archive: &[u8]) -> usize {
    archive.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap()
}

#[test]
fn members_load_one_by_one() -> ndcuda::Result<()> {
    let (grid, text) = (counting(&[30, 40], true), npy("|S3", false, &[], b"csr"));
    let zeros = npy("|u1", false, &[1 << 22], &vec![0; 1 << 22]);
    for method in [Stored, Deflated] {
        let members = [("format.npy", &text[..]), ("grid.npy", &grid), ("zeros.npy", &zeros)];
        let file = saved(&npz(method, &members));
        let mut archive = NpzFile::open(&file)?;
        assert!(archive.names().eq(["format", "grid", "zeros"]));
        assert_refused(archive.array("format"), "array \"format\": it holds byte strings");
        assert_refused(archive.array("x"), "no array \"x\", but [\"format\", \"grid\", \"zeros\"]");
        assert!(counts(&archive.array("grid")?.read(&device())?.to_vec()?));
        let sum = archive.array("grid.npy")?.converted().read::<f64>(&device())?.sum(..).item()?;
        assert_eq!(sum, 1199.0 * 600.0);
        assert_eq!(archive.array("zeros")?.read::<u8>(&device())?.len(), 1 << 22);
    }
    Ok(())
}

#[test]
fn damage_is_noticed() {
    let load = |bytes: &[u8]| NpzFile::open(saved(bytes))?.array("x")?.read::<u32>(&device());
    let boastful = npy("<u4", false, &[1 << 28], &[0; 8]);
    for method in [Stored, Deflated] {
        let whole = npz(method, &[("x.npy", &counting(&[100], false))]);
        assert_refused(load(&whole[..whole.len() / 2]), "cut off");
        let mut flipped = whole.clone();
        flipped[first_entry(&whole) - 20] ^= 1;
        assert_refused(load(&flipped), "array \"x\"");

        let mut archive = npz(method, &[("x.npy", &boastful)]);
        assert_refused(load(&archive), "but only 8");
        // The directory now backs the header's claim, first with one size and then with both.
        let entry = first_entry(&archive);
        for size in [entry + 24, entry + 20] {
            archive[size..size + 4].copy_from_slice(&le![1_u32 << 31]);
            assert_refused(load(&archive), "claims 2147483648 bytes");
        }
    }
    assert_refused(load(&counting(&[100], false)), "not an .npz file");
}

#[test]
fn written_archives_come_back() -> ndcuda::Result<()> {
    let (file, x) = (saved(&[]), DeviceArray::arange(&device(), 0, 5000_u16, 1)?);
    let split =
        ShardedArray::from_slice(&crate::common::devices(), [3], Split::axis(0), &[1_i8, 2, 3])?;
    let plain = || {
        ndcuda::NpzWriter::new()
            .array("x", &x)
            .array("état/0", -&split)
            .array("sum", (&x * 0).sum(..))
    };
    let mut sizes = Vec::new();
    for writer in [plain(), plain().compressed()] {
        writer.write(&file)?;
        let mut archive = NpzFile::open(&file)?;
        assert_eq!(Vec::from_iter(archive.names()), ["x", "état/0", "sum"]);
        assert_eq!(archive.array("x")?.read::<u16>(&device())?.to_vec()?, x.to_vec()?);
        assert_eq!(archive.array("état/0")?.read::<i8>(&device())?.to_vec()?, [-1, -2, -3]);
        assert_eq!(archive.array("sum")?.read::<u64>(&device())?.shape(), [0; 0]);
        sizes.push(std::fs::metadata(&file).unwrap().len());
    }
    assert!(sizes[1] < sizes[0]);
    Ok(())
}

#[test]
fn a_failed_archive_leaves_the_old_file() {
    let (file, x) = (saved(b"old"), crate::oracle::vector(&[7_i32]));
    let refused = |name: &str, value: Expr<i32>, words: &str| {
        let written = ndcuda::NpzWriter::new().array("x", &x).array(name, value).write(&file);
        crate::oracle::fails(written, &[words]);
        assert_eq!(std::fs::read(&file).unwrap(), b"old");
    };
    for name in ["", "../x", "/x", "a\\b", "c:x", "a\0b"] {
        refused(name, x.view(), "not a plain relative path");
    }
    refused("x", x.view(), "used twice");
    refused(&"n".repeat(2000), x.view(), "2000 bytes");
    refused("y", x.flip(3), "axis 3");
    refused("y", x.gather([&x]), "index 7");
}

/// What arrives at the other end of a pipe that `writer` writes to, and how the call ended.
#[cfg(target_os = "linux")]
fn piped(writer: ndcuda::NpzWriter) -> (Vec<u8>, ndcuda::Result<()>) {
    use std::io::Read;
    use std::os::fd::AsRawFd;

    let (mut from, to) = std::io::pipe().unwrap();
    let reader = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        from.read_to_end(&mut bytes).map(|_| bytes).unwrap()
    });
    let written = writer.write(format!("/dev/fd/{}", to.as_raw_fd()));
    drop(to);
    (reader.join().unwrap(), written)
}

#[test]
#[cfg(target_os = "linux")]
fn a_pipe_gets_a_whole_archive_or_one_that_does_not_open() -> ndcuda::Result<()> {
    let x = DeviceArray::arange(&device(), 0, 50_000_i32, 1)?;
    let plain = || ndcuda::NpzWriter::new().array("x", &x).array("y", -&x);
    for writer in [plain(), plain().compressed()] {
        let (bytes, written) = piped(writer);
        written?;
        let mut archive = NpzFile::open(saved(&bytes))?;
        assert_eq!(archive.array("x")?.read::<i32>(&device())?.to_vec()?, x.to_vec()?);
        assert_eq!(archive.array("y")?.read::<i32>(&device())?.to_vec()?, (-&x).to_vec()?);
    }
    let (bytes, written) = piped(plain().array("z", x.gather([&x + 1])));
    crate::oracle::fails(written, &["index 50000"]);
    assert_refused(NpzFile::open(saved(&bytes)), "cut off");
    Ok(())
}

/// The test runs itself again, to see what that process prints.
#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error_and_nothing_is_printed() {
    const CHILD: &str = "NDCUDA_TEST_FULL_ARCHIVE";
    if std::env::var_os(CHILD).is_some() {
        let x = DeviceArray::<f64>::new(&Device::host().unwrap(), [1000]).unwrap();
        let new = ndcuda::NpzWriter::new;
        for writer in [new(), new().array("x", &x), new().array("x", &x).compressed()] {
            crate::oracle::fails(writer.write("/dev/full"), &["No space left"]);
        }
        return println!("all three failed");
    }
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--nocapture", "a_full_disk_is_an_error_and_nothing_is_printed"])
        .env(CHILD, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("all three failed") && output.stderr.is_empty(), "{output:?}");
}
