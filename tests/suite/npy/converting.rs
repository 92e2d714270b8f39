use super::*;

fn converted<T: Element>(descr: &str, size: usize, data: &[u8]) -> ndcuda::Result<Vec<T>> {
    let file = saved(&npy(descr, false, &[data.len() / size], data));
    DeviceArray::read_npy_converted(&device(), file)?.to_vec()
}

#[test]
fn narrow_types_widen_exactly() -> ndcuda::Result<()> {
    assert_eq!(converted::<f32>("|i1", 1, &[0x80, 0x7f])?, [-128.0, 127.0]);
    assert_eq!(converted::<f64>("|u1", 1, &[0, 255])?, [0.0, 255.0]);
    assert_eq!(converted::<i32>("<i2", 2, &le![i16::MIN, 258])?, [-32768, 258]);
    assert_eq!(converted::<u32>(">u2", 2, &[1, 2, 0xff, 0xff])?, [258, 65535]);
    assert_eq!(converted::<f32>("|b1", 1, &[0, 7])?, [0.0, 1.0]);
    assert_eq!(converted::<i64>("<u4", 4, &le![u32::MAX])?, [4_294_967_295]);
    assert_eq!(converted::<u64>("<i8", 8, &le![i64::MAX])?, [i64::MAX as u64]);
    Ok(())
}

#[test]
fn half_precision_keeps_its_special_values() -> ndcuda::Result<()> {
    let bits = le![0x3c00_u16, 0xc100, 0x7bff, 0x0001, 0xfc00, 0x8000, 0x7e00];
    let values = converted::<f32>("<f2", 2, &bits)?;
    assert_eq!(values[..5], [1.0, -2.5, 65504.0, 1.0 / 16_777_216.0, f32::NEG_INFINITY]);
    assert!(values[5] == 0.0 && values[5].is_sign_negative() && values[6].is_nan());
    Ok(())
}

#[test]
fn floats_get_the_nearest_value() -> ndcuda::Result<()> {
    let doubles = le![0.1, 1e-60, f64::INFINITY, -3.0];
    assert_eq!(converted::<f32>("<f8", 8, &doubles)?, [0.1, 0.0, f32::INFINITY, -3.0]);
    assert_eq!(converted::<f64>("<u8", 8, &le![u64::MAX])?, [18_446_744_073_709_551_616.0]);
    let pairs = [Complex::new(0.1, 0.0), Complex::new(f32::INFINITY, -3.0)];
    assert_eq!(converted::<Complex<f32>>("<c16", 16, &doubles)?, pairs);
    assert_eq!(converted::<Complex<f64>>("|i1", 1, &[1, 0xfe])?, [1.0, -2.0].map(Complex::from));
    Ok(())
}

#[test]
fn values_that_do_not_fit_are_refused() {
    assert_eq!(converted::<u8>("<f8", 8, &le![255.0_f64, -0.0]).unwrap(), [255, 0]);
    assert_eq!(converted::<bool>("<i4", 4, &le![1_i32, 0]).unwrap(), [true, false]);
    assert_refused(
        converted::<u8>("<i2", 2, &le![1_i16, 256]),
        "int16 value 256 does not fit in u8",
    );
    assert_refused(converted::<ndcuda::f16>("<u2", 2, &le![65520_u16]), "does not fit in f16");
    assert_refused(converted::<u64>("|i1", 1, &[0xff]), "value -1 ");
    assert_refused(converted::<i64>("<u8", 8, &le![u64::MAX]), "18446744073709551615");
    assert_refused(converted::<i64>("<f8", 8, &le![2_f64.powi(63)]), "does not fit in i64");
    assert_refused(converted::<i32>("<f4", 4, &le![1.5_f32]), "value 1.5 ");
    assert_refused(converted::<i32>("<f4", 4, &le![f32::NAN]), "value NaN ");
    assert_refused(converted::<f32>("<f8", 8, &le![1e39_f64]), "value 1e39 does not fit in f32");
    assert_refused(converted::<bool>("|u1", 1, &[2]), "value 2 does not fit in bool");
    assert_refused(converted::<f64>("<c8", 8, &[0; 8]), "complex64 (Complex<f32>), not f64");
}

#[test]
fn conversion_works_across_chunks_in_fortran_order() -> ndcuda::Result<()> {
    let file = saved(&counting(&[601, 1000], true));
    let values = DeviceArray::<Complex<f64>>::read_npy_converted(&device(), file)?.to_vec()?;
    assert!(values.into_iter().eq((0..601_000).map(|i| Complex::new(f64::from(i), 0.0))));
    Ok(())
}
