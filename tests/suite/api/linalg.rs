//! Dense linear algebra, with the feature `linalg`. Leading axes are a batch, as in numpy.linalg.
use ndcuda::Result;
use ndcuda::prelude::*;

fn main() -> Result<()> {
    let device = &Devices::all()?[0];
    let a = DeviceArray::from_slice(device, [2, 2], &[2.0_f64, 1.0, 1.0, 2.0])?;
    let b = DeviceArray::from_slice(device, [2], &[3.0_f64, 0.0])?;
    let same = |found: Expr<f64>, expected: &[f64]| -> Result<()> {
        let found = found.to_vec()?;
        assert!(found.len() == expected.len() && found.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-12));
        Ok(())
    };
    same(a.solve(&b), &[2.0, -1.0])?;
    same(a.inv().matmul(&a), &[1.0, 0.0, 0.0, 1.0])?;
    same(stack(0, [a.view(), &a * 2.0]).det(), &[3.0, 12.0])?;
    let lower = a.cholesky();
    same(lower.matmul(lower.t()), &a.to_vec()?)?;

    // Results that belong together come from one factorisation.
    let (values, vectors) = a.eigh();
    same(values.view(), &[1.0, 3.0])?;
    same((&vectors * &values).matmul(vectors.t()), &a.to_vec()?)?;
    let (u, s, vh) = a.svd();
    same((&u * &s).matmul(&vh), &a.to_vec()?)?;
    let (q, r) = a.qr();
    same(q.matmul(&r), &a.to_vec()?)?;

    assert!((&a * 0.0).solve(&b).eval().unwrap_err().to_string().contains("singular"));
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
