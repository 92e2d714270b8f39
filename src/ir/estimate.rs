//! What the planner expects of a step, and why it made it. `plan::cost` computes these.

/// How much of each of a device's resources some work needs. It says nothing of their speed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Workload {
    /// Bytes read from or written to memory, in whole sectors.
    pub memory_bytes: f64,
    /// Bytes that pass through the L2 cache, which include those from and to memory.
    pub cache_bytes: f64,
    /// Bytes of all loads and stores, including those that L1 or shared memory serves.
    pub access_bytes: f64,
    /// Arithmetic on `f32`, counted in additions.
    pub f32_ops: f64,
    /// Arithmetic on `f64`, counted in additions.
    pub f64_ops: f64,
    /// Arithmetic on integers and addresses, counted in additions of 32 bits.
    pub integer_ops: f64,
    /// Atomic additions to memory.
    pub atomics: f64,
    /// The most multiprocessors that can share the work, or `None` if all of them can.
    pub blocks: Option<f64>,
    /// How many kernels run, one after another.
    pub launches: f64,
    /// How often the device stands idle until the host has seen a result.
    pub waits: f64,
}

/// The cost model's prediction for one step.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Estimate {
    pub workload: Workload,
    /// How long it takes, in microseconds.
    pub micros: f64,
}

/// Why a value is stored in memory, rather than computed inside each kernel that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// The caller asked for it.
    Result,
    /// It is a root whose destination is still read while it is computed.
    Overwrite,
    /// The cost model found that storing it is faster.
    Reused,
    /// It is a reduction, scan or scatter, or a library call gives it.
    OwnStep,
    /// It is a transform, or elementwise work on one, that its readers' kernel cannot do.
    Transform,
    /// A library call takes it.
    LibraryOperand,
    /// A kernel would otherwise have too many values or operands.
    KernelSize,
    /// It lets several other temporaries end early.
    Peak,
}

impl Reason {
    /// The reason as a clause that can follow "because", unless it needs no telling.
    pub fn clause(self) -> Option<&'static str> {
        Some(match self {
            Self::Result => return None,
            Self::Overwrite => "its destination is still being read",
            Self::Reused => "that is faster than computing it again for each use",
            Self::OwnStep => "it must be complete before it is read",
            Self::Transform => "its readers cannot share a kernel with its transform",
            Self::LibraryOperand => "a library or routine needs it in memory",
            Self::KernelSize => "one kernel cannot hold all the work",
            Self::Peak => "that frees more memory than it takes",
        })
    }
}
