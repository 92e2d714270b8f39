//! A GPU's [`Tuning`], from its own attributes and a short table of what the driver does not tell.

use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::*;

use super::codegen::Target;
use super::driver::{Driver, cu};
use crate::backend::Outcome;
use crate::ir::{MAX_RADIX, Tuning};

/// The share of the memory's peak bandwidth that a copy attains.
const MEMORY_EFFICIENCY: f64 = 0.9;
/// The bytes that one multiprocessor moves in a cycle, to or from the L2 cache while all the others
/// do so too, and to or from its own L1 cache and shared memory.
const CACHE_BYTES_PER_CYCLE: f64 = 17.0;
const ACCESS_BYTES_PER_CYCLE: f64 = 128.0;
/// The atomic additions that the L2 cache does in a cycle, for each multiprocessor.
const ATOMICS_PER_CYCLE: f64 = 0.75;

/// What the driver says of a GPU's speed and memory.
#[derive(Clone, Copy)]
pub(super) struct Speeds {
    clock_khz: u32,
    memory_clock_khz: u32,
    bus_bits: u32,
    memory_bytes: usize,
    /// How many times faster `f32` is than `f64`.
    f64_ratio: u32,
}

impl Speeds {
    /// An H100 80GB HBM3.
    #[cfg(test)]
    pub const HOPPER: Self = Self {
        clock_khz: 1_980_000,
        memory_clock_khz: 2_619_000,
        bus_bits: 5120,
        memory_bytes: 80 << 30,
        f64_ratio: 2,
    };

    pub fn query(driver: &Driver, device: CUdevice) -> Outcome<Self> {
        let read = |which| driver.attribute(device, which).map(|value| value.max(0) as u32);
        let mut memory_bytes = 0;
        // SAFETY: `memory_bytes` is a live local.
        unsafe { cu!(driver, cuDeviceTotalMem_v2(&mut memory_bytes, device)) }?;
        Ok(Self {
            memory_bytes,
            clock_khz: read(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
            memory_clock_khz: read(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?,
            bus_bits: read(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
            f64_ratio: read(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO)?,
        })
    }
}

/// For a compute capability: the `f32` additions that a multiprocessor does in a cycle, how many
/// times faster tensor cores make a product of `f64`, and a link's GB/s in one direction.
///
/// The figures are from NVIDIA's data sheets. The links are NVLink for the data-centre GPUs, and
/// PCIe for the others, at about 80% of their peak. None has been measured.
fn generation(architecture: u32) -> (f64, f64, f64) {
    match architecture {
        60 => (64.0, 1.0, 60.0),
        70 => (64.0, 1.0, 120.0),
        72 | 75 => (64.0, 1.0, 12.0),
        ..80 => (128.0, 1.0, 12.0),
        80 => (64.0, 2.0, 240.0),
        81..90 => (128.0, 1.0, 25.0),
        90..100 => (128.0, 2.0, 360.0),
        100..110 => (128.0, 1.0, 720.0),
        110.. => (128.0, 1.0, 50.0),
    }
}

pub(super) fn tuning(target: &Target, speeds: Speeds) -> Tuning {
    let (f32_lanes, tensor_gain, link) = generation(target.architecture);
    // The cycles of all multiprocessors in a microsecond. No rate may be 0, whatever a driver says.
    let cycles = target.multiprocessors as f64 * f64::from(speeds.clock_khz.max(100_000)) / 1e3;
    // The memory moves data on both edges of its clock.
    let peak = f64::from(speeds.memory_clock_khz) / 1e3 * 2.0 * f64::from(speeds.bus_bits) / 8.0;
    let memory_rate = (peak * MEMORY_EFFICIENCY).max(cycles);
    let f64_rate = cycles * f32_lanes / f64::from(speeds.f64_ratio.clamp(1, 128));
    Tuning {
        memory_rate: memory_rate as u32,
        cache_rate: (cycles * CACHE_BYTES_PER_CYCLE).max(memory_rate) as u32,
        access_rate: (cycles * ACCESS_BYTES_PER_CYCLE) as u32,
        link_rate: (link * 1e3) as u32,
        f32_rate: (cycles * f32_lanes) as u32,
        f64_rate: f64_rate as u32,
        integer_rate: (cycles * 64.0) as u32,
        f64_product_rate: (f64_rate * tensor_gain) as u32,
        product_side: 32,
        stages_products: true,
        atomic_rate: (cycles * ATOMICS_PER_CYCLE) as u32,
        launch_nanos: 2_500,
        library_launches: 2,
        wait_nanos: 7_000,
        patch: 4,
        multiprocessors: target.multiprocessors as u32,
        register_bytes: (4 * target.registers) as u32,
        shared_bytes: target.shared_bytes as u32,
        memory_mib: (speeds.memory_bytes >> 20) as u32,
        cache_bytes: target.cache_bytes.try_into().unwrap_or(u32::MAX),
        tile_bytes: target.tile_bytes() as u32,
        largest_factor: MAX_RADIX as u32,
        composes_transforms: true,
        least_points: 64,
    }
}

#[cfg(test)]
impl Tuning {
    pub(crate) fn h100() -> Self {
        tuning(&Target::HOPPER, Speeds::HOPPER)
    }

    pub(crate) fn rtx_4090() -> Self {
        let (shared_bytes, cache_bytes) = (99 << 10, 72 << 20);
        let target = Target {
            architecture: 89,
            multiprocessors: 128,
            resident_threads: 1536,
            shared_bytes,
            cache_bytes,
            ..Target::HOPPER
        };
        let (clock_khz, memory_clock_khz) = (2_520_000, 10_501_000);
        let speeds =
            Speeds { clock_khz, memory_clock_khz, bus_bits: 384, f64_ratio: 64, ..Speeds::HOPPER };
        tuning(&target, speeds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_follow_from_the_attributes() {
        let (large, geforce) = (Tuning::h100(), Tuning::rtx_4090());
        assert_eq!([large.memory_rate, geforce.memory_rate].map(|rate| rate / 10_000), [301, 90]);
        assert_eq!([large, geforce].map(|gpu| gpu.f32_rate / gpu.f64_rate), [2, 64]);
    }

    #[test]
    fn a_driver_that_says_nothing_gives_no_rate_of_zero() {
        let silent = Speeds {
            clock_khz: 0,
            memory_clock_khz: 0,
            bus_bits: 0,
            memory_bytes: 0,
            f64_ratio: 0,
        };
        let gpu = tuning(&Target { multiprocessors: 1, ..Target::HOPPER }, silent);
        assert!(gpu.memory_rate.min(gpu.f64_rate).min(gpu.atomic_rate) > 0);
    }
}
