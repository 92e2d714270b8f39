use std::fs;
use std::path::Path;

use super::*;

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn small() -> DeviceArray<i32> {
    DeviceArray::from_slice(&device(), [3], &[1, -2, 3]).unwrap()
}

/// The bytes that `numpy.save` writes for `small`.
fn small_file() -> Vec<u8> {
    let header = "{'descr': '<i4', 'fortran_order': False, 'shape': (3,), }";
    with_header(1, &format!("{header:117}"), &le![1, -2, 3_i32])
}

#[test]
fn a_file_has_the_bytes_that_numpy_writes() {
    let file = saved(&[9; 1000]);
    small().write_npy(&file).unwrap();
    assert_eq!(fs::read(&file).unwrap(), small_file());
}

#[test]
fn every_type_and_odd_shape_comes_back() -> ndcuda::Result<()> {
    fn check<T: Element>(value: T, name: &str) -> ndcuda::Result<()> {
        let file = saved(&[]);
        for shape in [&[][..], &[0], &[2, 0, 3], &[2, 1, 3], &[1; 32]] {
            let values = vec![value; shape.iter().product()];
            DeviceArray::from_slice(&device(), shape, &values)?.write_npy(&file)?;
            let opened = ndcuda::NpyFile::open(&file)?;
            assert_eq!((opened.dtype(), opened.shape()), (name, shape));
            assert_eq!(opened.read::<T>(&device())?.to_vec()?, values);
        }
        Ok(())
    }
    check(true, "bool")?;
    check(200_u8, "uint8")?;
    check(i8::MIN, "int8")?;
    check(i16::MIN, "int16")?;
    check(u16::MAX, "uint16")?;
    check(ndcuda::f16::MAX, "float16")?;
    check(i32::MIN, "int32")?;
    check(u32::MAX, "uint32")?;
    check(i64::MIN, "int64")?;
    check(u64::MAX, "uint64")?;
    check(0.1_f32, "float32")?;
    check(0.1_f64, "float64")?;
    check(Complex::new(1.0_f32, -2.0), "complex64")?;
    check(Complex::new(1.0_f64, -2.0), "complex128")
}

#[test]
fn expressions_and_large_arrays_are_written() -> ndcuda::Result<()> {
    let (file, x) = (saved(&[]), DeviceArray::arange(&device(), 0, 4_400_000_u32, 1)?);
    x.reshape([2, 2_200_000]).write_npy(&file)?;
    assert!(counts(&DeviceArray::read_npy(&device(), &file)?.to_vec()?));
    (x.slice(s![..6]).reshape([2, 3]).t() + 1).write_npy(&file)?;
    assert_eq!(DeviceArray::<u32>::read_npy(&device(), &file)?.to_vec()?, [1, 4, 2, 5, 3, 6]);
    Ok(())
}

#[test]
fn a_refused_write_changes_nothing() {
    let (folder, x) = (tempfile::tempdir().unwrap(), small());
    let path = folder.path().join("x.npy");
    fs::write(&path, "old").unwrap();
    assert!(matches!(x.reshape([2]).write_npy(&path), Err(Error::ShapeMismatch { .. })));
    for bad in [folder.path().join("missing/x.npy"), folder.path().into(), "".into()] {
        assert!(matches!(x.write_npy(bad), Err(Error::Io { .. })));
    }
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(names(folder.path()), ["x.npy"]);
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
    use std::process::Command;

    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn links_and_permissions_survive() {
        let folder = tempfile::tempdir().unwrap();
        let [real, link, plain] = ["real", "link", "plain"].map(|name| folder.path().join(name));
        symlink("real", &link).unwrap();
        small().write_npy(&link).unwrap();
        fs::write(&plain, "").unwrap();
        assert_eq!(mode(&real), mode(&plain));

        fs::write(&real, "old").unwrap();
        fs::set_permissions(&real, fs::Permissions::from_mode(0o662)).unwrap();
        small().write_npy(&link).unwrap();
        assert!(link.is_symlink());
        assert_eq!((fs::read(&real).unwrap(), mode(&real)), (small_file(), 0o662));
        assert_eq!(names(folder.path()), ["link", "plain", "real"]);
    }

    #[test]
    fn a_pipe_is_written_to_and_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        assert_refused(ndcuda::NpyFile::open(&pipe), "a pipe");
        let reader = std::thread::spawn({
            let pipe = pipe.clone();
            move || fs::read(pipe).unwrap()
        });
        small().write_npy(&pipe).unwrap();
        assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());
        assert_eq!(reader.join().unwrap(), small_file());
    }

    /// The test runs itself again in a process whose files cannot grow, as on a full disk.
    #[test]
    fn a_write_that_fails_half_way_leaves_the_old_file_whole() {
        const TARGET: &str = "NDCUDA_TEST_FULL_DISK";
        if let Some(path) = std::env::var_os(TARGET) {
            let x = DeviceArray::<f64>::new(&Device::host().unwrap(), [100_000]).unwrap();
            return println!("{}", x.write_npy(path).unwrap_err());
        }
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("x.npy");
        fs::write(&path, "old").unwrap();
        let output = Command::new("sh")
            .args(["-c", "trap '' XFSZ; ulimit -f 16; exec \"$@\"", "sh"])
            .arg(std::env::current_exe().unwrap())
            .args(["--nocapture", "a_write_that_fails_half_way"])
            .env(TARGET, &path)
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && printed.contains("x.npy: File too large"), "{output:?}");
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(names(folder.path()), ["x.npy"]);
    }
}
