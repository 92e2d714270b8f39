//! The questions that sharding puts to the [cost model](crate::plan::cost). Times are in
//! microseconds, and are those of one device, as all work side by side.

use crate::element::DType;
use crate::ir::{MOST_TILE_BYTES, Routine, Tuning, Workload};
use crate::plan::cost::{time, transfer_time};

/// The bytes in a microsecond that a device can send through the host's memory: PCIe 4.0 ×16 at
/// about 80% of its peak. It has not been measured.
const HOST_LINK_RATE: u32 = 25_000;

/// The figures for a call that spans processes. Ranks can have different GPUs, and must still agree
/// on every exchange, so all assume a data-centre GPU on a network of 100 Gbit/s.
const BETWEEN_RANKS: Tuning = Tuning {
    memory_rate: 2_000_000,
    cache_rate: 4_000_000,
    access_rate: 20_000_000,
    link_rate: 10_000,
    f32_rate: 9_000_000,
    f64_rate: 4_500_000,
    integer_rate: 9_000_000,
    launch_nanos: 2_500,
    wait_nanos: 20_000,
    patch: 4,
    multiprocessors: 108,
    cache_bytes: 40 << 20,
    tile_bytes: MOST_TILE_BYTES as u32,
    ..Tuning::HOST
};

#[derive(Clone, Copy)]
pub(super) struct Costs {
    pub tuning: Tuning,
    /// The number of devices in all processes.
    count: usize,
}

impl Costs {
    /// The costs on `count` devices of one process. `are_peers` says whether the kernels of each
    /// can store into all the others.
    pub fn within_process(mut tuning: Tuning, count: usize, are_peers: bool) -> Self {
        if !are_peers {
            tuning.link_rate = tuning.link_rate.min(HOST_LINK_RATE);
        }
        Self { tuning, count }
    }

    pub fn between_ranks(count: usize) -> Self {
        Self { tuning: BETWEEN_RANKS, count }
    }

    pub fn time(&self, work: Workload) -> f64 {
        time(&work, &self.tuning)
    }

    /// One kernel that reads and writes this many bytes in all.
    pub fn kernel(&self, bytes: usize) -> f64 {
        self.time(Workload::streaming(bytes as f64))
    }

    /// A sort or a selection over this many elements.
    pub fn routine(&self, routine: Routine, dtype: DType, len: usize) -> f64 {
        self.time(Workload::ordering(routine, dtype, len))
    }

    /// An exchange in which every device sends to all the others, and receives this many bytes.
    pub fn exchange(&self, bytes: usize) -> f64 {
        transfer_time(bytes as f64, self.count, &self.tuning)
    }

    /// An exchange in which every device sends only one message, or receives only one, and the
    /// busiest link carries this many bytes: a turn of a ring, or a gather to one device.
    pub fn message(&self, bytes: usize) -> f64 {
        transfer_time(bytes as f64, 1, &self.tuning)
    }

    /// An all-to-all that moves the split of a value of this many bytes to another axis.
    pub fn all_to_all(&self, bytes: usize) -> f64 {
        self.exchange(bytes / self.count)
    }

    /// How long this many bytes occupy a link.
    pub fn on_link(&self, bytes: usize) -> f64 {
        self.message(bytes) - self.message(0)
    }

    /// Whether a kernel reads this many bytes in less time than it takes to launch. Further
    /// launches that only save so little memory are never worth it.
    pub fn is_small(&self, bytes: usize) -> bool {
        self.kernel(bytes) <= 2.0 * self.kernel(0)
    }
}
