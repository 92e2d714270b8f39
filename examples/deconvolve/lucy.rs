//! Richardson-Lucy deconvolution of a stack of images, which streams through all the devices.

use ndcuda::prelude::*;
use ndcuda::{BoxError, ChunkSource, Chunks, IntoChunkSink};

/// The least brightness that is divided by, relative to the frame's greatest. Below it lies only
/// the rounding error of the FFTs.
const FLOOR: f32 = 1e-6;

/// A point-spread function of standard deviation `sigma`, in pixels.
pub fn gaussian(device: &Device, sigma: f32) -> ndcuda::Result<DeviceArray<f32>> {
    let radius = (4.0 * sigma).ceil();
    let offsets = DeviceArray::arange(device, -radius, radius + 0.5, 1.0)?;
    let line = ((offsets / sigma).square() * -0.5).exp();
    (line.insert_axis(1) * &line).eval()
}

/// Convolution with a point-spread function, for stacks of frames of one size on one device.
pub struct Blur {
    /// The spectrum of the function, for a frame with its margins.
    transfer: DeviceArray<Complex<f32>>,
    /// An FFT joins opposite edges, so frames get mirrored margins that keep those apart.
    margins: [usize; 2],
    size: [usize; 2],
}

impl Blur {
    /// The middle element of `psf`, or the one after if there are two, is its origin.
    pub fn new(
        device: &Device,
        psf: &DeviceArray<f32>,
        size: [usize; 2],
    ) -> Result<Self, BoxError> {
        let &[height @ (1..), width @ (1..)] = psf.shape() else {
            let shape = psf.shape();
            return Err(
                format!("the PSF must be 2-d and not empty, but has shape {shape:?}").into()
            );
        };
        let psf = psf.to_device(device)?;
        let total = psf.sum(..).item()?;
        if !total.is_normal() || psf.min(..).item()? < 0.0 {
            return Err("the PSF must be finite, nowhere negative and not all zero".into());
        }
        let (rows, columns) = (size[0] + 2 * height, size[1] + 2 * width);
        let padded =
            (psf / total).pad([(0, rows - height), (0, columns - width)], Pad::Constant(0.0));
        let centred = padded.roll(0, rows - height / 2).roll(1, columns - width / 2);
        Ok(Self { transfer: centred.rfft(..).eval()?, margins: [height, width], size })
    }

    /// What the optics make of sharp frames.
    pub fn apply<'a>(&'a self, frames: Expr<'a, f32>) -> Expr<'a, f32> {
        self.cropped(self.filtered(self.padded(frames), self.transfer.view()))
    }

    /// An estimate of the sharp frames. Negative pixels count as 0.
    pub fn undo<'a>(&self, frames: &Expr<'a, f32>, steps: u32) -> ndcuda::Result<Expr<'a, f32>> {
        let peaks = frames.max(Keep([1, 2])).maximum(f32::MIN_POSITIVE).eval()?;
        let seen = self.padded(frames.maximum(0.0) / &peaks).eval()?;
        let mut estimate = seen.view().eval()?;
        for _ in 0..steps {
            estimate.update(|estimate| {
                let expected = self.filtered(estimate.clone(), self.transfer.view());
                let ratio = &seen / expected.maximum(FLOOR);
                estimate * self.filtered(ratio, self.transfer.conj()).maximum(0.0)
            })?;
        }
        Ok(self.cropped(estimate.into()) * peaks)
    }

    fn filtered<'a>(&self, frames: Expr<'a, f32>, gain: Expr<'a, Complex<f32>>) -> Expr<'a, f32> {
        (frames.rfft([1, 2]) * gain).irfft([1, 2], self.size[1] + 2 * self.margins[1])
    }

    fn padded<'a>(&self, frames: Expr<'a, f32>) -> Expr<'a, f32> {
        let [top, left] = self.margins;
        frames.pad([(0, 0), (top, top), (left, left)], Pad::Reflect)
    }

    fn cropped<'a>(&self, frames: Expr<'a, f32>) -> Expr<'a, f32> {
        let ([top, left], [rows, columns]) = (self.margins, self.size);
        frames.slice(s![.., top..top + rows, left..left + columns])
    }
}

/// What is done to each frame.
pub struct Recipe<'a> {
    pub psf: &'a DeviceArray<f32>,
    pub steps: u32,
    /// Whether the result has the input to its left, and so is twice as wide.
    pub shows_input: bool,
}

impl Recipe<'_> {
    /// The shape of the results for a stack of this shape.
    pub fn result_shape(&self, stack: &[usize]) -> Result<[usize; 3], BoxError> {
        let &[frames @ (1..), rows @ (1..), columns @ (1..)] = stack else {
            return Err(
                format!("the input must be an image or a stack, but has shape {stack:?}").into()
            );
        };
        Ok([frames, rows, if self.shows_input { 2 * columns } else { columns }])
    }

    /// Streams the frames of `stack`, which is `[frames, rows, columns]`, into `sink`.
    pub fn restore(
        &self,
        devices: &Devices,
        stack: &dyn ChunkSource<f32>,
        sink: impl IntoChunkSink<f32>,
        progress: impl FnMut(usize, usize) + Send,
    ) -> Result<(), BoxError> {
        self.result_shape(stack.shape())?;
        let size = [stack.shape()[1], stack.shape()[2]];
        Ok(devices.try_map_chunks(
            stack,
            sink,
            Chunks::axis(0).progress(progress),
            |device| Blur::new(device, self.psf, size),
            |blur, frames, _| {
                if !frames.isfinite().all(..).item()? {
                    return Err("the input holds NaN or infinity".into());
                }
                let sharp = blur.undo(&frames, self.steps)?;
                Ok(if self.shows_input { concatenate(2, [frames, sharp]) } else { sharp })
            },
        )?)
    }
}
