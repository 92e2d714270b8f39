//! Many devices at work on one array, on data that none of them can hold, and for tasks that must not block.
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use ndcuda::prelude::*;
use ndcuda::{Chunks, NpyFile, NpyWriter, Result};

fn parts(devices: &Devices) -> Result<()> {
    // In a per-device loop, work on unified or pinned memory runs on the closure's device.
    let mut x = DeviceArray::<f32>::new_unified(&devices[0], [4 * devices.len(), 64])?;
    let before = Vec::from_iter(devices.iter().map(|device| device.work().kernels));
    devices.par_zip(x.axis_chunks_iter_mut(0, 4)?, |_, mut part| part.update(|part| part + 1.0))?;
    assert!(devices.iter().zip(before).all(|(device, kernels)| device.work().kernels > kernels));

    // Anywhere else, `on` names the device.
    let last = &devices[devices.len() - 1];
    x.slice_mut(s![..2, ..])?.on(last).update(|rows| rows * 3.0)?;
    assert_eq!(x.max(..).on(last).item()?, 3.0);
    assert_eq!((&x + 1.0).on(last).eval()?.device(), last);

    // The host can fill one part while devices work on others.
    x.index_axis_mut(0, 3)?.host_slice_mut()?.fill(7.0);
    assert_eq!(x.max(..).item()?, 7.0);

    // Shards follow the devices' weights, across a transform too.
    let weighted = devices.weighted((0..devices.len()).map(|place| if place == 0 { 3 } else { 1 }))?;
    let side = 2 * (devices.len() + 2);
    let spectrum = ShardedArray::<f64>::new(&weighted, [side, side], Split::axis(0))?.fft(..).eval()?;
    assert_eq!(spectrum.shards().next().map(|shard| shard.len()), Some(6 * side));
    Ok(())
}

fn streaming(devices: &Devices) -> Result<()> {
    let file = |name: &str| std::env::temp_dir().join(format!("{name}-{}.npy", std::process::id()));
    let (input, output, shape) = (file("frames"), file("corrected"), [101, 32, 32]);

    // A file is written and read a slab at a time. It appears at its path on `finish`.
    let writer = NpyWriter::<u16>::create(&input, shape)?;
    for first in (0..101).step_by(40) {
        let frames = DeviceArray::full(&devices[0], [40.min(101 - first), 32, 32], 6 + first as u16)?;
        writer.write(s![first..first + frames.shape()[0], .., ..], &frames)?;
    }
    assert!(!input.exists());
    writer.finish()?;
    let row = NpyFile::open(&input)?.slice(s![39..41, 0, 0]).read::<u16>(&devices[0])?;
    assert_eq!(row.to_vec()?, [6, 46]);

    // One call reads, uploads, computes, downloads and writes, all overlapped, on whichever device is free.
    // The first closure makes each device's own state.
    let corrected = NpyWriter::<f32>::create(&output, shape)?;
    devices.map_chunks(
        &NpyFile::open(&input)?,
        &corrected,
        Chunks::axis(0),
        |device| DeviceArray::full(device, [32, 32], 2.0_f32),
        |flat, raw: Expr<u16>| (raw.cast::<f32>() / flat).rfft([1, 2]).irfft([1, 2], 32),
    )?;
    corrected.finish()?;

    // Arrays in host memory are sources and sinks too, and a halo serves stencils along the chunks' axis.
    let volume = DeviceArray::<f32>::read_npy(&devices[0], &output)?.to_kind(AllocKind::HostPinned)?;
    let mut rises = DeviceArray::<f32>::new_pinned(&devices[0], shape)?;
    let chunks = Chunks::axis(0).size(8).halo(1, Pad::Edge);
    devices.map_chunks(&volume, &mut rises, chunks, |_| Ok(()), |_, v| v.slice(s![2.., .., ..]) - v.slice(s![..-2, .., ..]))?;
    assert!((rises.mean([1, 2]).sum(..).item()? - 80.0).abs() < 1e-2);
    [input, output].iter().for_each(|path| drop(std::fs::remove_file(path)));
    Ok(())
}

/// Futures need no particular runtime, and hold up no thread.
async fn request(device: Device) -> Result<Vec<f64>> {
    let x = DeviceArray::full(&device, [4], 2.0)?.square().eval()?;
    x.ready().await?;
    assert!(x.is_ready()? && x.sum(..).item_async().await? == 16.0);
    x.sqrt().to_vec_async().await
}

fn block_on<F: Future + Send>(future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Waker::from(Arc::new(Unpark(thread::current()))), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

fn main() -> Result<()> {
    let devices = Devices::all()?;
    parts(&devices)?;
    streaming(&devices)?;
    assert_eq!(block_on(request(devices[0].clone()))?, [2.0; 4]);
    println!("devices: ok");
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
