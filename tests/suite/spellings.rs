//! Every Rust spelling in `docs/numpy.md` compiles, and builds or runs without an error.

use ndcuda::prelude::*;

use crate::common::private_device;

/// Runs each block, and gives their text.
macro_rules! spellings {
    ($({ $code:expr })*) => {
        [$({
            // An expression that could not be built shows its error.
            let shown = format!("{:?}", $code);
            assert!(!shown.contains("error"), "{}: {shown}", stringify!($code));
            stringify!($code)
        }),*]
    };
}

#[test]
fn the_table_has_only_spellings_that_work() -> ndcuda::Result<()> {
    let (d, path) = (&private_device(), &tempfile::NamedTempFile::new().unwrap());
    let host = ndarray::Array2::from_shape_fn((4, 4), |(i, j)| (4 * i + j) as f64);
    let x = DeviceArray::from_ndarray(d, &host)?;
    let (mut y, z, v) = (x.t().eval()?, x.fft(0).eval()?, x.sum(0).eval()?);
    let i = DeviceArray::from_slice(d, [3], &[2_i64, 0, 2])?;
    let mut rng = Generator::new(7);
    let working = spellings! {
        { DeviceArray::<f64>::new(d, [2, 3])? }
        { DeviceArray::full(d, [2, 3], 1.5)? } { DeviceArray::<f64>::eye(d, 3)? }
        { DeviceArray::from_slice(d, [2], &[1, 2])? }
        { DeviceArray::arange(d, 0, 9, 2)? }
        { DeviceArray::linspace(d, 0.0, 1.0, 5)? }
        { x.write_npy(path)? } { DeviceArray::<f64>::read_npy(d, path)? }
        { rng.uniform::<f64>(d, [5])? } { rng.normal::<f64>(d, [5])? }
        { rng.integers(d, [5], 0..10)? }
        { x.shape() } { x.ndim() } { x.len() }
        { x.slice(s![1.., ..;2]) } { x.index_axis(0, -1) }
        { v.insert_axis(1) } { x.slice(s![..1, ..]).squeeze(0) }
        { x.t() } { x.permuted_axes([1, 0]) }
        { x.reshape([2, 8]) } { x.ravel() }
        { v.broadcast([3, 4]) }
        { x.flip(0) } { x.roll(1, 2) }
        { concatenate(0, [&x, &y]) } { stack(-1, [&x, &y]) }
        { v.pad([(1, 2)], Pad::Edge) }
        { v.windows(0, 3, 1) }
        { v.gather([&i]) } { x.gather([&i, &i]) }
        { 2.0 * &x + &y } { x.pow(3.0) } { x.floor_divide(&y) }
        { x.sqrt() } { y.atan2(&x) } { x.clip(0.0, 1.0) }
        { x.greater(1.0) & !x.equal(&y) }
        { x.less(&y).select(&x, 0.0) }
        { x.cast::<f32>() }
        { x.complex(&y) } { z.re() } { z.im() } { z.arg() }
        { x.sum(..) } { x.max([0, 1]) } { x.mean(Keep(-1)) }
        { x.std_ddof(0, 1) } { x.argmin(1) } { x.cumsum(0) }
        { z.norm_sqr().sum(..).sqrt() }
        { x.matmul(&y) } { x.dot(&v) } { z.vdot(&z) }
        { x.fft(-1) } { z.ifft([-2, -1]) } { x.rfft(..) }
        { z.irfft(-1, 6) }
        { x.fft(Fft::over(-1).lengths([8]).norm(Norm::Ortho)) }
        { v.fftfreq(0, 0.1) } { z.fftshift(..) }
        { DeviceArray::linspace_exclusive(d, 0.0, 1.0, 5)? }
        { x.zeros_like()? } { x.full_like(1.0)? }
        { x.reshape_infer([-1, 2]) } { x.moveaxis(0, -1) }
        { v.tile([2]) } { x.repeat(0, 2) }
        { x.gather(exprs![&i, &i + 1]) }
        { x.take(1, &i) } { x.extract(x.greater(1.0))? } { x.nonzero()? }
        { x.nanmean(0) } { x.cumprod(0) } { x.diff(-1) }
        { x.sort(-1) } { x.argsort(0) }
        { x.median(..) } { x.quantile(0, 0.9) }
        { v.searchsorted(&x) } { x.isin(&v) }
        { i.unique()? } { i.unique()?.searchsorted(&i).eval()? }
        { x.histogram(8, 0.0..=1.0) } { i.bincount(4) }
        { x.gaussian_filter(.., 2.0, Pad::Symmetric) }
        { x.median_filter(.., 3, Pad::Edge) }
        { x.convolve(-1, &v, Pad::Wrap) }
        { x.interpolate([&v, &v], Pad::Edge) }
        { x.dct(2, ..) } { x.idst(1, -1) }
        { (2.0 * &x).eval()? } { x.view().eval()? } { x.sum(..).item()? }
        { y.assign(&x)? } { y.update(|y| y + &x)? }
        { y.slice_mut(s![0, ..])?.assign(&v)? }
        { y.update(|y| y.less(0.0).select(0.0, &y))? }
        { y.add_at([&i], 1.0)? }
        { DeviceArray::from_ndarray(d, &host)? } { x.to_ndarray()? }
        { (2.0 * &x).eval_on(d)? }
        { x.to_device(d)? } { x.device() }
        { DeviceArray::<f64>::new_pinned(d, [4])? }
        { DeviceArray::<u8>::new_unified(d, [32])? }
        { d.synchronize()? }
        { d.memory().live_bytes } { d.reclaim()? }
        { d.set_memory_limit(Some(1 << 30)) }
    };
    let bare = |code: &str| code.replace([' ', '\n', '\\'], "");
    let mut working = working.map(bare).to_vec();
    working.push(bare("let mut rng = Generator::new(7)"));

    let rows = include_str!("../../docs/numpy.md").lines().filter(|line| line.starts_with("| `"));
    let column = rows.map(|row| row.split_once("` | ").unwrap().1);
    let mut listed: Vec<_> =
        column.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(bare).collect();
    listed.sort();
    working.sort();
    assert_eq!(listed, working);
    Ok(())
}
