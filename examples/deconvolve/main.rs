//! Sharpens a stack of images of any length. It streams from its file, a few frames at a time,
//! through whichever device is free.

mod lucy;

use std::fs::{self, File};
use std::io::BufWriter;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use lucy::{Blur, Recipe};
use ndcuda::prelude::*;
use ndcuda::{BoxError, ChunkSink, ChunkSource, NpyFile, NpyWriter};
use rayon::prelude::*;

/// Deconvolves images by Richardson-Lucy, and writes each as a 16-bit PNG whose brightest pixel is
/// white, or all as one .npy file.
#[derive(Parser)]
struct Options {
    /// Devices, such as `cuda`, `cuda:1,0` or `host:4` [default: NDCUDA_DEVICES, else every GPU,
    /// else two host devices]
    #[arg(long)]
    devices: Option<String>,
    /// Real numbers of any type: `[frames, rows, columns]`, or one image [default: made-up frames]
    #[arg(long, value_name = "X.npy", conflicts_with_all = ["frames", "size"])]
    input: Option<PathBuf>,
    /// The point-spread function, centred [default: a Gaussian]
    #[arg(long, value_name = "PSF.npy", conflicts_with = "sigma")]
    psf: Option<PathBuf>,
    /// The Gaussian's standard deviation, in pixels
    #[arg(long, default_value_t = 2.0)]
    sigma: f32,
    /// Steps for each frame; more sharpen further, and amplify noise
    #[arg(long, default_value_t = 50)]
    iterations: u32,
    /// Made-up frames
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    frames: u16,
    /// Rows and columns of a made-up frame
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u16).range(1..=16_384))]
    size: u16,
    /// The folder for `frame-0000.png` and so on, or a file whose name ends in `.npy`
    #[arg(long, default_value = "deconvolved")]
    output: PathBuf,
    /// Show the input to the left of each result
    #[arg(long)]
    compare: bool,
}

fn main() -> ExitCode {
    // End quietly if the output is a pipe that has been closed.
    sigpipe::reset();
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<(), BoxError> {
    let devices = options.devices.as_deref().map_or_else(Devices::all, Devices::open)?;
    let host = Device::host()?;
    let psf = match (&options.psf, options.sigma) {
        (Some(path), _) => DeviceArray::read_npy_converted(&host, path)?,
        (None, sigma @ 0.1..=250.0) => lucy::gaussian(&host, sigma)?,
        (None, sigma) => return Err(format!("--sigma {sigma} is not from 0.1 to 250").into()),
    };
    let stack: Box<dyn ChunkSource<f32>> = match &options.input {
        Some(path) => Box::new(open_stack(path)?),
        None => Box::new(made_up(&host, &psf, options.frames.into(), options.size.into())?),
    };
    let recipe = Recipe { psf: &psf, steps: options.iterations, shows_input: options.compare };
    let shape = recipe.result_shape(stack.shape())?;
    println!("frames of shape {:?} on {devices:?}", stack.shape());

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} frames, {eta} left")?;
    let (start, bar) = (Instant::now(), ProgressBar::new(shape[0] as u64).with_style(style));
    let (output, progress) = (&options.output, |done, _| bar.set_position(done as u64));
    if output.extension().is_some_and(|extension| extension == "npy") {
        let writer = NpyWriter::create(output, shape)?;
        recipe.restore(&devices, &*stack, &writer, progress)?;
        writer.finish()?;
    } else {
        recipe.restore(&devices, &*stack, &PngFolder { folder: output, shape }, progress)?;
    }
    bar.finish_and_clear();
    println!("done in {:.2?}; the frames are in {}", start.elapsed(), output.display());
    Ok(())
}

/// A file as a stack of frames. Only its header is read.
fn open_stack(path: &Path) -> Result<NpyFile<'static>, BoxError> {
    let file = NpyFile::open(path)?.converted();
    match file.shape() {
        [_, _] => Ok(file.slice(s![NewAxis, .., ..])),
        shape @ [_, (5..), 3 | 4] => {
            let advice = "save it as [channels, rows, columns]";
            Err(format!("shape {shape:?} looks like a colour image; {advice}").into())
        }
        _ => Ok(file),
    }
}

/// A turning star of spokes among bright points, blurred, with the noise of counted photons.
fn made_up(
    host: &Device,
    psf: &DeviceArray<f32>,
    frames: usize,
    size: usize,
) -> Result<DeviceArray<f32>, BoxError> {
    let (blur, mut random) = (Blur::new(host, psf, [size, size])?, Generator::new(0));
    let x = DeviceArray::linspace(host, -1.0_f32, 1.0, size)?;
    let (angle, radius) = (x.insert_axis(1).atan2(&x), x.insert_axis(1).hypot(&x));
    let mut stack = DeviceArray::new(host, [frames, size, size])?;
    for (number, mut frame) in stack.axis_iter_mut(0)?.enumerate() {
        let spokes = (&angle * 24.0 + number as f32).sin().greater(0.0) & radius.less(0.8);
        let points = random.uniform::<f32>(host, [size, size])?;
        let points = points.less(0.003) & radius.greater(0.9);
        let sharp = (spokes.select(20_000.0, 0.0) + points.select(80_000.0, 500.0)).eval()?;
        let light = blur.apply(sharp.insert_axis(0)).index_axis(0, 0);
        frame.assign(&light + light.abs().sqrt() * random.normal::<f32>(host, [size, size])?)?;
    }
    Ok(stack)
}

/// A sink that writes each frame to a file of its own.
struct PngFolder<'a> {
    folder: &'a Path,
    shape: [usize; 3],
}

impl ChunkSink<f32> for PngFolder<'_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn write_region(&self, region: &[Range<usize>], values: &[f32]) -> Result<(), BoxError> {
        let [_, rows, columns] = self.shape;
        let frames = values.par_chunks(rows * columns).zip(region[0].clone());
        frames.try_for_each(|(frame, number)| {
            let path = self.folder.join(format!("frame-{number:04}.png"));
            write_png(&path, frame, columns)
                .map_err(|error| format!("cannot write {}: {error}", path.display()).into())
        })
    }
}

/// Writes an image that has `columns` pixels in a row.
fn write_png(path: &Path, image: &[f32], columns: usize) -> Result<(), BoxError> {
    let white = image.iter().fold(0.0_f32, |most, &pixel| most.max(pixel));
    let level = |pixel: &f32| (pixel / white * 65_535.0).round() as u16;
    let bytes: Vec<u8> = image.iter().map(level).flat_map(u16::to_be_bytes).collect();

    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let (width, height) = (columns.try_into()?, (image.len() / columns).try_into()?);
    let mut encoder = png::Encoder::new(BufWriter::new(File::create(path)?), width, height);
    encoder.set_color(png::ColorType::Grayscale);
    encoder.set_depth(png::BitDepth::Sixteen);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&bytes)?;
    Ok(writer.finish()?)
}
