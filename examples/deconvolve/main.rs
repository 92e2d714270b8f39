//! Sharpens a stack of images. They stay in the host's memory, and pass one by one through pinned
//! buffers to whichever device is free.

mod lucy;

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, value_parser};
use indicatif::ProgressBar;
use lucy::{Blur, Failure};
use ndcuda::prelude::*;

/// Deconvolves images by Richardson-Lucy, and writes each as a 16-bit PNG whose brightest pixel is
/// white.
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
    /// The folder for `frame-0000.png` and so on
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

fn run(options: &Options) -> Result<(), Failure> {
    let devices = options.devices.as_deref().map_or_else(Devices::all, Devices::open)?;
    let host = Device::host()?;
    let psf = match (&options.psf, options.sigma) {
        (Some(path), _) => DeviceArray::read_npy_converted(&host, path)?,
        (None, sigma @ 0.1..=250.0) => lucy::gaussian(&host, sigma)?,
        (None, sigma) => return Err(format!("--sigma {sigma} is not from 0.1 to 250").into()),
    };
    let mut stack = match &options.input {
        Some(path) => DeviceArray::read_npy_converted(&host, path)?,
        None => made_up(&host, &psf, options.frames.into(), options.size.into())?,
    };
    match stack.shape() {
        [_, _] => stack = stack.insert_axis(0).eval()?,
        [_, (5..), 3 | 4] => {
            let shape = stack.shape();
            let advice = "save it as [channels, rows, columns]";
            return Err(format!("shape {shape:?} looks like a colour image; {advice}").into());
        }
        _ => {}
    }
    println!("frames of shape {:?} on {devices:?}", stack.shape());

    let (start, folder) = (Instant::now(), &options.output);
    let bar = ProgressBar::new(stack.shape().first().map_or(0, |&frames| frames as u64));
    let workers =
        lucy::restore(&devices, &stack, &psf, options.iterations, |number, seen, sharp| {
            let path = folder.join(format!("frame-{number:04}.png"));
            let images = if options.compare { &[seen, sharp][..] } else { &[sharp] };
            write_png(&path, images, stack.shape()[2])
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            bar.inc(1);
            Ok(())
        })?;
    bar.finish_and_clear();

    for device in devices.iter() {
        let frames = workers.iter().filter(|&worker| worker == device).count();
        println!("{} restored {frames}", device.id());
    }
    println!("done in {:.2?}; the frames are in {}", start.elapsed(), folder.display());
    Ok(())
}

/// A turning star of spokes among bright points, blurred, with the noise of counted photons.
fn made_up(
    host: &Device,
    psf: &DeviceArray<f32>,
    frames: usize,
    size: usize,
) -> Result<DeviceArray<f32>, Failure> {
    let (blur, mut random) = (Blur::new(host, psf, [size, size])?, Generator::new(0));
    let x = DeviceArray::linspace(host, -1.0_f32, 1.0, size)?;
    let (angle, radius) = (x.insert_axis(1).atan2(&x), x.insert_axis(1).hypot(&x));
    let mut stack = DeviceArray::new(host, [frames, size, size])?;
    for (number, mut frame) in stack.axis_iter_mut(0)?.enumerate() {
        let spokes = (&angle * 24.0 + number as f32).sin().greater(0.0) & radius.less(0.8);
        let points = random.uniform::<f32>(host, [size, size])?;
        let points = points.less(0.003) & radius.greater(0.9);
        let sharp = (spokes.select(20_000.0, 0.0) + points.select(80_000.0, 500.0)).eval()?;
        let light = blur.apply(&sharp);
        frame.assign(&light + light.abs().sqrt() * random.normal::<f32>(host, [size, size])?)?;
    }
    Ok(stack)
}

/// Writes images of `columns` pixels a row side by side, on one scale of brightness.
fn write_png(path: &Path, images: &[&[f32]], columns: usize) -> Result<(), Failure> {
    let rows = images[0].len() / columns;
    let white = images.iter().copied().flatten().fold(0.0_f32, |most, &pixel| most.max(pixel));
    let lines =
        (0..rows).flat_map(|row| images.iter().map(move |all| &all[row * columns..][..columns]));
    let level = |pixel: &f32| (pixel / white * 65_535.0).round() as u16;
    let bytes: Vec<u8> = lines.flatten().map(level).flat_map(u16::to_be_bytes).collect();

    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let (width, height) = ((columns * images.len()).try_into()?, rows.try_into()?);
    let mut encoder = png::Encoder::new(BufWriter::new(File::create(path)?), width, height);
    encoder.set_color(png::ColorType::Grayscale);
    encoder.set_depth(png::BitDepth::Sixteen);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&bytes)?;
    Ok(writer.finish()?)
}
