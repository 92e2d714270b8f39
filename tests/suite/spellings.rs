//! Every Rust spelling in `docs/numpy.md` runs, and gives what NumPy gives for the spelling beside it.
//!
//! After a change to the table, run `python3 scripts/numpy_table.py > tests/suite/spellings.tsv`.

use ndcuda::Result;
use ndcuda::prelude::*;

use crate::common::private_device;

/// A shape, and the values in row-major order.
type Values = (Vec<usize>, Vec<Complex<f64>>);

/// What a spelling can give.
trait Outcome {
    /// A statement has no values of its own.
    fn values(&self) -> Result<Option<Values>>;
}

impl<T: Element> Outcome for Expr<'_, T> {
    fn values(&self) -> Result<Option<Values>> {
        self.eval()?.values()
    }
}

impl<T: Element> Outcome for DeviceArray<T> {
    fn values(&self) -> Result<Option<Values>> {
        Ok(Some((self.shape().to_vec(), self.cast::<Complex<f64>>().to_vec()?)))
    }
}

impl Outcome for Vec<DeviceArray<i64>> {
    fn values(&self) -> Result<Option<Values>> {
        stack(0, self.iter()).values()
    }
}

impl Outcome for &[usize] {
    fn values(&self) -> Result<Option<Values>> {
        Ok(Some((vec![self.len()], self.iter().map(|&n| (n as f64).into()).collect())))
    }
}

impl Outcome for usize {
    fn values(&self) -> Result<Option<Values>> {
        (*self as f64).values()
    }
}

impl Outcome for f64 {
    fn values(&self) -> Result<Option<Values>> {
        Ok(Some((Vec::new(), vec![self.into()])))
    }
}

impl Outcome for () {
    fn values(&self) -> Result<Option<Values>> {
        Ok(None)
    }
}

fn bare(code: &str) -> String {
    code.replace([' ', '\n', '\\'], "")
}

/// Compares what a spelling gave with its line in the file of NumPy's results.
fn check(code: &str, (shape, values): Values) {
    let mut lines =
        include_str!("spellings.tsv").lines().map(|line| Vec::from_iter(line.split('\t')));
    let line = lines.find(|line| bare(line[0]) == bare(code));
    let line = line.unwrap_or_else(|| panic!("spellings.tsv has no line for {code}"));
    assert_eq!(format!("{shape:?}"), line[1], "the shape of {code}");
    let expected = line[2].split(' ').map(|number| number.parse::<Complex<f64>>().unwrap());
    let agree = |(ours, numpy): (&Complex<f64>, Complex<f64>)| {
        let is_close = (ours - numpy).norm() <= 1e-13 * ours.norm().max(1.0);
        *ours == numpy || is_close && ours.is_finite() || ours.is_nan() && numpy.is_nan()
    };
    assert!(values.iter().zip(expected).all(agree), "{code} gives {values:?}, not {}", line[2]);
}

/// Checks each block against NumPy, and gives their text. A statement is judged by what it leaves
/// in `y`, which starts as the transpose of `x` for each.
macro_rules! as_in_numpy {
    ($x:ident, $y:ident: $({ $code:expr })*) => {
        [$({
            $y.assign($x.t())?;
            let values = $code.values()?;
            check(stringify!($code), values.or($y.values()?).unwrap());
            stringify!($code)
        }),*]
    };
}

/// The same for the spellings that NumPy has no value for. Each has a condition on its result.
macro_rules! such_that {
    ($({ $code:expr } => |$result:pat_param| $condition:expr,)*) => {
        [$({
            #[allow(clippy::let_unit_value, reason = "some spellings give `()`")]
            let $result = $code;
            assert!($condition, "{}: not {}", stringify!($code), stringify!($condition));
            stringify!($code)
        }),*]
    };
}

#[test]
fn every_row_of_the_table_gives_what_numpy_gives() -> Result<()> {
    let (d, path) = (&private_device(), &tempfile::NamedTempFile::new().unwrap());
    let element = |(i, j)| (((7 * (4 * i + j) + 3) % 16) as f64 - 2.0) / 7.0;
    let host = ndarray::Array2::from_shape_fn((4, 4), element);
    let x = DeviceArray::from_ndarray(d, &host)?;
    let (mut y, z) = (x.zeros_like()?, x.complex(x.t()).eval()?);
    let v = DeviceArray::from_slice(d, [4], &[0.25, 4.0 / 7.0, 1.0, 2.5])?;
    let i = DeviceArray::from_slice(d, [3], &[2_i64, 0, 2])?;
    let compared = as_in_numpy! { x, y:
        { DeviceArray::<f64>::new(d, [2, 3])? }
        { DeviceArray::full(d, [2, 3], 1.5)? } { DeviceArray::<f64>::eye(d, 3)? }
        { DeviceArray::from_slice(d, [2], &[1, 2])? }
        { DeviceArray::arange(d, 0, 9, 2)? }
        { DeviceArray::linspace(d, 0.0, 1.0, 5)? }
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
        { z.norm(..) } { v.slice(s![..3]).cross([0.0, 0.0, 1.0], -1) }
        { x.matmul(&y) } { x.dot(&v) } { z.vdot(&z) }
        { einsum("ij,kj->ik", [&x, &y]) } { (0..3).map(|k| x.slice_axis(1, k..k + 1)).sum::<Expr<f64>>() }
        { &scan(1, [0.0], [&x], |[peak], [x]| [peak.maximum(x)])[0] }
        { solve_tridiagonal(0, -1.0, 4.0, -1.0, &x) }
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
        { (2.0 * &x).eval()? } { x.copy()? } { x.sum(..).item()? }
        { y.assign(&x)? } { y.update(|y| y + &x)? }
        { y.slice_mut(s![0, ..])?.assign(&v)? }
        { y.update(|y| y.less(0.0).select(0.0, &y))? }
        { y.add_at([&i], 1.0)? }
        { y.assign_at([&i], 1.0)? } { y.assign_at_axis(1, &i, 1.0)? }
        { x.cis() } { i.abs().count_ones() }
        { x.gather(indices![i.cast::<u8>(), &i]) }
        { x.diagonal(1) } { x.trace(0) }
        { x.gradient(0, 0.1) } { x.sinc() } { x.i0() }
        { x.quantiles(.., [0.1, 0.9]) } { i.unique_counts()?.1 }
        { x.gaussian_derivative(.., 2.0, [0, 1], Pad::Symmetric) }
        { x.uniform_filter(.., 3, Pad::Symmetric) }
        { x.minimum_filter(.., 3, Pad::Symmetric) } { x.maximum_filter(-1, 3, Pad::Symmetric) }
        { x.correlate_dilated(-1, [1.0, 2.0, 1.0], 2, Pad::Symmetric) }
        { x.interpolate_nearest([&v, &v], Pad::Edge) }
        { x.interpolate_cubic([&v, &v], Pad::Reflect) }
        { x.softmax(1) } { x.logsumexp(..) }
        { x.erf() } { x.erfc() }
        { y.add_at_axis(1, &i, 1.0)? }
    };
    let (mut rng, mut again) = (Generator::new(7), Generator::new(7));
    let (zeros, is_x) = ([0.0; 4], |array: &DeviceArray<f64>| {
        array.to_ndarray().unwrap() == host.view().into_dyn()
    });
    let others = such_that! {
        { x.write_npy(path)? } => |()| std::fs::read(path).unwrap().starts_with(b"\x93NUMPY"),
        { DeviceArray::<f64>::read_npy(d, path)? } => |read| is_x(&read),
        { rng.uniform::<f64>(d, [5])? } => |u| u.to_vec()? == again.uniform::<f64>(d, [5])?.to_vec()?
            && (u.greater_equal(0.0) & u.less(1.0)).sum(..).item()? == 5,
        { rng.normal::<f64>(d, [5])? } => |n| n.abs().less(6.0).sum(..).item()? == 5,
        { rng.integers(d, [5], 0..10)? } => |n| (n.greater_equal(0) & n.less(10)).sum(..).item()? == 5,
        { DeviceArray::from_ndarray(d, &host)? } => |array| is_x(&array),
        { x.to_ndarray()? } => |array| array == host.view().into_dyn(),
        { (2.0 * &x).eval_on(d)? } => |twice| is_x(&(twice / 2.0).eval()?),
        { x.to_device(d)? } => |copy| is_x(&copy),
        { x.device() } => |device| device == d,
        { DeviceArray::<f64>::new_pinned(d, [4])? } => |array| array.kind() == AllocKind::HostPinned
            && array.to_vec()? == zeros,
        { DeviceArray::<u8>::new_unified(d, [32])? } => |array| array.kind() == AllocKind::Unified
            && array.to_vec()? == [0; 32],
        { d.synchronize()? } => |()| is_x(&x),
        { d.memory().live_bytes } => |bytes| bytes >= size_of_val(host.as_slice().unwrap()),
        { d.reclaim()? } => |_| d.memory().cached_bytes == 0,
        { d.set_memory_limit(Some(1 << 30)) } => |_| DeviceArray::<u8>::new(d, [2 << 30]).is_err(),
    };
    let working = compared.into_iter().chain(others).chain(["let mut rng = Generator::new(7)"]);
    let mut working = Vec::from_iter(working.map(bare));

    let rows = include_str!("../../docs/numpy.md").lines().filter(|line| line.starts_with("| `"));
    let column = rows.map(|row| row.split_once("` | ").unwrap().1);
    let mut listed: Vec<_> =
        column.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(bare).collect();
    listed.sort();
    working.sort();
    assert_eq!(listed, working);
    Ok(())
}
