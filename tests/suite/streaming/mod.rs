//! `map_chunks`.

mod failures;
#[cfg(feature = "npy")]
mod files;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ndcuda::prelude::*;
use ndcuda::{BoxError, ChunkSink, ChunkSource, Chunks, Result, Slice};

use crate::common::{device, devices, private_device};
use crate::support::{becomes, fails_with};

const KINDS: [AllocKind; 2] = [AllocKind::HostPinned, AllocKind::Device];

/// An array whose elements are their own row-major positions.
fn counting(device: &Device, shape: &[usize]) -> DeviceArray<i32> {
    let len = shape.iter().product::<usize>() as i32;
    DeviceArray::from_slice(device, shape, &Vec::from_iter(0..len)).unwrap()
}

fn along<'a>(x: &Expr<'a, i32>, axis: usize, range: Range<usize>) -> Expr<'a, i32> {
    let mut slices = vec![Slice::from(..); x.ndim().unwrap()];
    slices[axis] = range.into();
    x.slice(slices)
}

/// Rows of two elements that show their row's number, as a source and as a sink. It calls `see` with
/// the rows of each read and write.
struct Rows<F> {
    shape: [usize; 2],
    is_sequential: bool,
    see: F,
}

fn rows<F: Fn(Range<usize>) -> Result<(), BoxError>>(
    len: usize,
    in_order: bool,
    see: F,
) -> Rows<F> {
    Rows { shape: [len, 2], is_sequential: in_order, see }
}

fn numbers(rows: &Range<usize>) -> Vec<i32> {
    rows.clone().flat_map(|row| [row as i32; 2]).collect()
}

impl<F: Fn(Range<usize>) -> Result<(), BoxError> + Sync> ChunkSource<i32> for Rows<F> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read_region(&self, region: &[Range<usize>], out: &mut [i32]) -> Result<(), BoxError> {
        out.copy_from_slice(&numbers(&region[0]));
        (self.see)(region[0].clone())
    }

    fn is_sequential(&self) -> bool {
        self.is_sequential
    }
}

impl<F: Fn(Range<usize>) -> Result<(), BoxError> + Sync> ChunkSink<i32> for Rows<F> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn write_region(&self, region: &[Range<usize>], values: &[i32]) -> Result<(), BoxError> {
        assert_eq!((&region[1], values), (&(0..2), &numbers(&region[0])[..]));
        (self.see)(region[0].clone())
    }

    fn is_sequential(&self) -> bool {
        self.is_sequential
    }
}

#[test]
fn any_axis_size_and_halo_gives_what_the_whole_array_would() -> Result<()> {
    let (devices, mut random) = (devices(), fastrand::Rng::with_seed(25));
    let modes = [Pad::Constant(-7), Pad::Edge, Pad::Wrap, Pad::Reflect, Pad::Symmetric];
    // On a GPU each case compiles several kernels.
    for case in 0..if devices[0].backend() == ndcuda::Backend::Host { 40 } else { 5 } {
        let (shape, axis) = ([3, random.usize(1..9), 2], [1, 1, 0, 2][case % 4]);
        let (size, halo, mode) = (random.usize(1..5), random.usize(0..4), modes[case % 5]);
        let x = counting(&devices[0], &shape).to_kind(*random.choice(&KINDS).unwrap())?;
        let mut y =
            DeviceArray::new(&devices[0], shape)?.to_kind(*random.choice(&KINDS).unwrap())?;
        // The weights differ, so that each index of the halo shows in the result.
        let stencil = |x: Expr<i32>| {
            let len = x.shape()?[axis] - 2 * halo;
            let terms = (0..=2 * halo).map(|at| along(&x, axis, at..at + len) * (1 << at));
            terms.reduce(|sum, term| sum + term).unwrap().eval()
        };
        let chunks = Chunks::axis(axis).size(size).halo(halo, mode);
        devices.try_map_chunks(&x, &mut y, chunks, |_| Ok(()), |_, x, _| Ok(stencil(x)?.into()))?;
        let widths = [0, 1, 2].map(|at| if at == axis { (halo, halo) } else { (0, 0) });
        let expected = stencil(x.pad(widths, mode))?.to_vec()?;
        assert_eq!(y.to_vec()?, expected, "{shape:?} {axis} {size} {halo} {mode:?} {x:?} {y:?}");
    }
    Ok(())
}

#[test]
fn a_halo_that_the_result_keeps_is_cut_off() -> Result<()> {
    let (x, mut y) = (counting(&device(), &[7]), DeviceArray::new_pinned(&device(), [7])?);
    let chunks = Chunks::axis(-1).size(3).halo(1, Pad::Wrap);
    devices().map_chunks(&x, &mut y, chunks, |_| Ok(()), |_, x| x.roll(0, 1))?;
    assert_eq!(y.host_slice()?, [6, 0, 1, 2, 3, 4, 5]);
    Ok(())
}

#[test]
fn a_result_can_have_another_type_rank_and_axis() -> Result<()> {
    let (x, offset) = (counting(&device(), &[2, 5]), counting(&device(), &[2, 1]));
    let offset = offset.to_kind(AllocKind::HostPinned)?;
    let mut sums = DeviceArray::<f64>::new_pinned(&device(), [5])?;
    let chunks = Chunks::axis(1).size(2).sink_axis(0);
    devices().map_chunks(
        &x,
        &mut sums,
        chunks,
        |_| Ok(&offset),
        |offset, x| (x + *offset).cast::<f64>().sum(0),
    )?;
    assert_eq!(sums.host_slice()?, [6.0, 8.0, 10.0, 12.0, 14.0]);
    Ok(())
}

#[test]
fn empty_sources_are_streamed_too() -> Result<()> {
    let (none, mut out) = (counting(&device(), &[0, 3]), counting(&device(), &[0, 3]));
    devices().map_chunks(&none, &mut out, Chunks::axis(0), |_| Ok(()), |_, _| unreachable!())?;
    let mut sums = counting(&device(), &[3]);
    devices().map_chunks(
        &none,
        &mut sums,
        Chunks::axis(-1),
        |_| Ok(()),
        |_, x| x.cast::<f32>().sum(0).cast(),
    )?;
    assert_eq!(sums.to_vec()?, [0; 3]);
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_arrays_with_any_strides_are_sources_and_sinks() -> Result<()> {
    let x = ndarray::Array2::from_shape_fn((7, 5), |(row, column)| (10 * row + column) as i32);
    let mut y = ndarray::Array2::<i32>::zeros((7, 5));
    let (chunks, mut sink) = (Chunks::axis(1).size(3), y.view_mut().reversed_axes());
    devices().map_chunks(&x.t(), &mut sink, chunks, |_| Ok(()), |_, x| x * 2)?;
    assert_eq!(y, x * 2);
    Ok(())
}

#[test]
fn sequential_ends_get_their_chunks_in_order_and_progress_only_rises() -> Result<()> {
    let [read, written] = [(); 2].map(|()| Mutex::new(Vec::new()));
    let note = |seen: &Mutex<Vec<_>>, rows: Range<usize>| {
        // Early chunks are slow, so later ones would overtake them if they could.
        std::thread::sleep(std::time::Duration::from_millis(if rows.start < 4 { 5 } else { 0 }));
        seen.lock().unwrap().push(rows);
        Ok(())
    };
    let expected = Vec::from_iter((0..41).step_by(2).map(|start| start..41.min(start + 2)));
    for source_is_sequential in [true, false] {
        let source = rows(41, source_is_sequential, |rows| note(&read, rows));
        let (sink, mut reports) = (rows(41, true, |rows| note(&written, rows)), Vec::new());
        let chunks = Chunks::axis(0).size(2).progress(|done, all| reports.push((done, all)));
        devices().map_chunks(&source, &sink, chunks, |_| Ok(()), |_, x| x)?;
        let [mut read, written] = [&read, &written].map(|seen| seen.lock().unwrap().split_off(0));
        if !source_is_sequential {
            read.sort_by_key(|rows| rows.start);
        }
        assert_eq!((&read, &written), (&expected, &expected));
        assert!(reports.is_sorted_by(|earlier, later| earlier < later), "{reports:?}");
        assert_eq!((reports.len(), reports[20]), (21, (41, 41)));
    }
    Ok(())
}

#[test]
fn reading_runs_three_chunks_ahead_of_a_stuck_sink_and_no_further() -> Result<()> {
    let (read, written) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let source = rows(12, false, |_| {
        assert!(read.fetch_add(1, SeqCst) < written.load(SeqCst) + 3);
        Ok(())
    });
    let sink = rows(12, true, |rows| {
        becomes(12.min(rows.start + 3), || read.load(SeqCst));
        written.fetch_add(1, SeqCst);
        Ok(())
    });
    Devices::new([device()])?.map_chunks(
        &source,
        &sink,
        Chunks::axis(0).size(1),
        |_| Ok(()),
        |_, x| x,
    )?;
    assert_eq!(written.into_inner(), 12);
    Ok(())
}

#[test]
fn a_stuck_device_holds_only_its_own_three_chunks() -> Result<()> {
    let (devices, written) = (Devices::open("host:2")?, AtomicUsize::new(0));
    let sink = rows(30, false, |_| {
        written.fetch_add(1, SeqCst);
        Ok(())
    });
    let (source, on_first) = (rows(30, false, |_| Ok(())), AtomicUsize::new(0));
    let init = |device: &Device| Ok(*device == devices[0]);
    devices.map_chunks(&source, &sink, Chunks::axis(0).size(1), init, |&is_first, x| {
        if is_first {
            on_first.fetch_add(1, SeqCst);
            becomes(true, || written.load(SeqCst) >= 27);
        }
        x
    })?;
    assert!(on_first.into_inner() <= 3 && written.into_inner() == 30);
    Ok(())
}

#[test]
fn chunks_shrink_until_the_work_fits_under_the_memory_limit() -> Result<()> {
    let (limited, limit, len) = (private_device(), 256 << 10, 1 << 15);
    limited.set_memory_limit(Some(limit));
    let devices = Devices::new([limited.clone()])?;
    let (source, sink) = (rows(len, true, |_| Ok(())), rows(len, false, |_| Ok(())));
    // Sorting stores a value 32 times as large as the chunk. It is a temporary of the plan, or an
    // array that the closure makes.
    for is_eager in [false, true] {
        let lengths = Mutex::new(Vec::new());
        devices.try_map_chunks(
            &source,
            &sink,
            Chunks::axis(0),
            |_| Ok(()),
            |_, x, indices| {
                lengths.lock().unwrap().push(indices.len());
                let wide = x.insert_axis(2).broadcast([indices.len(), 2, 32]);
                let wide = (&wide + wide.indices(2).cast::<i32>()).sort(2);
                Ok(if is_eager { wide.eval()?.into() } else { wide }.index_axis(2, 0))
            },
        )?;
        let lengths = lengths.into_inner().unwrap();
        let last = lengths[lengths.len() - 1];
        assert!(lengths[0] > last && last >= 64, "{is_eager}: {lengths:?}");
    }
    assert!(limited.memory().peak_bytes <= limit);

    let fixed = devices.map_chunks(&source, &sink, Chunks::axis(0).size(len), |_| Ok(()), |_, x| x);
    fails_with(fixed, &["map_chunks", "out of memory"]);
    Ok(())
}
