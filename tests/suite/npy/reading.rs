use ndcuda::NpyFile;

use super::*;
use crate::common::private_device;

#[test]
fn both_orders_and_byte_orders_give_the_same_array() {
    let expected: Vec<_> = (0..6).map(|i| Complex::new(i as f32, -0.5 * i as f32)).collect();
    for (fortran, order) in [(false, [0, 1, 2, 3, 4, 5]), (true, [0, 3, 1, 4, 2, 5])] {
        let parts = order.map(|i| [expected[i].re, expected[i].im]).concat();
        for (descr, bytes) in
            [("<c8", f32::to_le_bytes as fn(f32) -> [u8; 4]), (">c8", f32::to_be_bytes)]
        {
            let data: Vec<u8> = parts.iter().copied().flat_map(bytes).collect();
            let x = read::<Complex<f32>>(&npy(descr, fortran, &[2, 3], &data)).unwrap();
            assert_eq!((x.shape(), &x.to_vec().unwrap()), (&[2, 3][..], &expected));
        }
    }
}

#[test]
fn headers_from_other_writers_are_understood() {
    for (version, header) in [
        (2, "{'descr': '<i4', 'fortran_order': False, 'shape': (1, 2), }"),
        (3, "{'descr': '<i4', 'fortran_order': False, 'shape': (1, 2), }       "),
        (1, "{'descr': '<i4', 'fortran_order': False, 'shape': (1L, 2L), }"),
        (1, "{\"shape\":(1,2,),\"fortran_order\":False,\"descr\":\"<i4\"}"),
        (1, " {'descr': '=i4',\r\n\t'fortran_order': False,\n 'shape': ( 1 , 2 )}"),
        (1, "{'descr': 'int32', 'fortran_order': True, 'shape': (1, 2)}"),
    ] {
        // NumPy ignores what follows the elements, too.
        let x = read::<i32>(&with_header(version, header, &le![7, -8, 99_i32])).unwrap();
        assert_eq!((x.shape(), x.to_vec().unwrap()), (&[1, 2][..], vec![7, -8]), "{header}");
    }
}

#[test]
fn arrays_with_no_axes_or_no_elements_load() {
    for fortran in [false, true] {
        let x = read::<f64>(&npy("<f8", fortran, &[], &le![2.5_f64])).unwrap();
        assert_eq!((x.ndim(), x.item().unwrap()), (0, 2.5));
        for shape in [[0, 3], [1 << 40, 0]] {
            assert_eq!(read::<f64>(&npy("<f8", fortran, &shape, &[])).unwrap().shape(), shape);
        }
    }
}

#[test]
fn any_nonzero_byte_is_true() {
    let x = read::<bool>(&npy("|b1", false, &[4], &[0, 1, 2, 255])).unwrap();
    let bytes: Vec<u8> = x.to_vec().unwrap().into_iter().map(u8::from).collect();
    assert_eq!(bytes, [0, 1, 1, 1]);
}

#[test]
fn a_large_fortran_file_needs_no_second_copy_on_the_device() {
    let (device, shape) = (private_device(), [1100, 3, 2001]);
    let x = DeviceArray::<u32>::read_npy(&device, saved(&counting(&shape, true))).unwrap();
    // Beside the array there is one chunk, and the pinned buffers that it passes through.
    assert!(device.memory().peak_bytes < 2 * 4 * x.len(), "{:?}", device.memory());
    assert!(x.shape() == shape && counts(&x.to_vec().unwrap()));
}

#[test]
fn a_wrong_type_names_both_types() {
    let file = npy("<f8", false, &[1], &le![1.0_f64]);
    assert_refused(read::<f32>(&file), "holds float64 (f64), not f32; `read_npy_converted`");
    assert_refused(read::<u64>(&file), "holds float64 (f64), not u64");
    assert_refused(read::<i32>(&npy("<i2", false, &[1], &[0; 2])), "holds int16 (i16), not i32");
}

#[test]
fn types_that_arrays_lack_are_refused_by_name() {
    for (descr, name) in [
        ("'|O'", "pickled Python objects"),
        ("'<U8'", "Unicode strings (\"<U8\")"),
        ("'|S3'", "byte strings"),
        ("'<M8[ns]'", "datetime64"),
        ("'<f16'", "long doubles"),
        ("'<i3'", "unknown type (\"<i3\")"),
        ("[('a', '<i4'), ('é', '<f4', (2,))]", "structured"),
        ("[('a', [('b', [('c', '<i4')])])]", "structured"),
    ] {
        let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': (1,)}}");
        assert_refused(NpyFile::open(saved(&with_header(3, &header, &[0; 64]))), name);
    }
}

#[test]
fn a_file_that_holds_less_than_it_claims_is_refused_before_any_allocation() {
    let (device, whole) = (private_device(), counting(&[2, 3], false));
    let read = |bytes: &[u8]| DeviceArray::<u32>::read_npy(&device, saved(bytes));
    assert_refused(read(&[]), "empty");
    for len in 1..whole.len() {
        assert_refused(read(&whole[..len]), "cut off");
    }
    assert_refused(read(&npy("<u4", false, &[1 << 28], &[0; 8])), "1073741824 bytes, but only 8");
    assert_refused(read(&npy("<u4", false, &[1 << 32, 1 << 32], &[])), "over the limit");
    assert_refused(read(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{"), "header of 4294967295 bytes");
    assert_eq!(device.memory().peak_bytes, 0);
}

#[test]
fn malformed_headers_are_explained() {
    let with_shape = |shape: &str| {
        let header = format!("{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}");
        read::<u8>(&with_header(1, &header, &[0; 8]))
    };
    for shape in ["(-1,)", "(1.5,)", "3", "None", "(99999999999999999999999,)"] {
        assert_refused(with_shape(shape), "'shape' is not valid");
    }
    assert_refused(with_shape(&format!("({})", "1,".repeat(33))), "33 axes");
    assert_refused(with_shape(&"(".repeat(60_000)), "nested");
    assert_refused(with_shape(&format!("({})", "1,".repeat(30_000))), "over 2048 characters");
    assert_refused(with_shape(&format!(r"{{'\N{{'}}': {}", "[".repeat(40))), "backslash");
    assert_eq!(with_shape(&format!("({}8,)", " ".repeat(60_000))).unwrap().shape(), [8]);
    assert_refused(with_shape("(1,"), "not a Python dictionary");
    assert_refused(read::<u8>(&with_header(1, "{'descr': '|u1'}", &[])), "no 'fortran_order'");
    assert_refused(read::<u8>(&with_header(4, "{}", &[])), "version 4.0");
    assert_refused(read::<u8>(b"1,2,3\n4,5,6\n"), "not an .npy file");
    assert_refused(read::<u8>(b"PK\x03\x04 and so on"), "NpzFile");
    assert_refused(NpyFile::open(std::env::temp_dir()), "a folder");
    let Err(Error::Io { error, .. }) = NpyFile::open("no such file.npy") else { panic!() };
    assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
}

#[test]
fn a_damaged_header_never_claims_more_than_the_file_holds() {
    let (mut random, whole) = (fastrand::Rng::with_seed(1), counting(&[2, 3], true));
    let (file, mut opened) = (saved(&[]), 0);
    for _ in 0..3000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            let marks = b"0123456789(){}[],:'\"\\ -+.Ljexub\xff\n";
            bytes[random.usize(6..whole.len() - 24)] = marks[random.usize(..marks.len())];
        }
        std::fs::write(&file, &bytes).unwrap();
        match NpyFile::open(&file) {
            Ok(file) => {
                assert!(file.shape().iter().product::<usize>() <= bytes.len());
                opened += 1;
            }
            Err(error) => assert!(matches!(error, Error::InvalidFile { .. }), "{error:?}"),
        }
    }
    assert!(opened > 0);
}
