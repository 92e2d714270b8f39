//! One thin trait at the level of the driver, with a CUDA and a host implementation. No policy.

pub(crate) mod cuda;
mod failure;
pub(crate) mod foreign;
mod heap;
pub(crate) mod host;
mod launch_graph;
mod rows;
#[cfg(test)]
pub(crate) mod spy;
pub(crate) mod transport;

use std::any::Any;
use std::sync::Arc;

pub(crate) use cuda::{RoutineKernel, Variant};
pub(crate) use failure::{Failure, Outcome};
use foreign::{Code, Dimensions, Function, Located, Parameters, needs_cuda};
pub(crate) use heap::{Heap, UnifiedBacking};
pub(crate) use launch_graph::{KernelRun, LaunchNode, in_context_of_node};
pub(crate) use rows::Rows;

use crate::ir::{Address, Direction, FftSpec, Gemm, Kernel, RoutineCall, Tuning};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RawStream(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RawEvent(pub usize);

/// A module, a launch graph or a library's plan or handle, of a type that only its backend knows.
/// Dropping one makes no driver call; [`Context::destroy`] releases it.
pub(crate) trait Handle: Any + Send + Sync {
    /// # Safety
    ///
    /// Its context is current, and no queued work uses it.
    unsafe fn destroy(self: Box<Self>) -> Outcome<()>;
}

/// What one context shows another, in a type that only their backend knows.
pub(crate) type PeerInfo = dyn Any + Send + Sync;

/// What is fixed about a device.
#[derive(Clone, Debug)]
pub(crate) struct Info {
    pub name: String,
    pub total_memory: usize,
    /// Whether [`Heap::Pool`] can be used.
    pub has_pool: bool,
    pub unified: UnifiedBacking,
}

/// What lies between the device memory of two contexts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PeerLink {
    /// Nothing: they are contexts of one GPU, or host devices.
    SameHardware,
    /// Two GPUs, each of which the driver can give access to the other.
    Available,
    /// The same, but over PCIe and through an IOMMU that translates addresses. That corrupts
    /// copies, and merely trying one has been reported to leave a GPU in need of a reset.
    BehindIommu,
    Unavailable,
}

/// How a backend will run one kernel. Finding it is cheap and needs no context.
#[derive(Clone, Debug)]
pub(crate) enum Schedule {
    /// The program alone decides the module, and it needs no scratch memory.
    Interpreted,
    Generated(Box<cuda::Launches>),
    /// A routine on the host, and on a GPU. Either runs as a [`Kernel`] with an empty program, whose
    /// operands give the addresses of the call's.
    HostRoutine(Arc<RoutineCall>),
    Routine(Box<cuda::RoutineLaunches>),
}

impl Schedule {
    #[inline]
    fn launches(&self) -> Outcome<&cuda::Launches> {
        let Self::Generated(launches) = self else { return Err(foreign_handle()) };
        Ok(launches)
    }

    /// With the program, this decides the module.
    pub fn variant(&self) -> Option<&Variant> {
        let Self::Generated(launches) = self else { return None };
        Some(&launches.variant)
    }

    /// A routine's kernels, which decide its module.
    pub fn routine_kernels(&self) -> &[RoutineKernel] {
        let Self::Routine(launches) = self else { return &[] };
        &launches.kernels
    }

    /// The scratch memory that the launch needs, with any contents.
    #[inline]
    pub fn scratch_bytes(&self) -> usize {
        match self {
            Self::Interpreted => 0,
            Self::Generated(launches) => launches.scratch_bytes,
            Self::HostRoutine(call) => host::routine_bytes(call),
            Self::Routine(launches) => launches.scratch_bytes,
        }
    }
}

/// An estimate of a library's own memory as the runtime is told it. Up to 256 KiB count as nothing,
/// like a stream or a loaded kernel, so that small calls allocate nothing for it.
fn counted(bytes: usize) -> usize {
    if bytes <= 256 << 10 { 0 } else { bytes.min(crate::layout::MAX_SIZE) }
}

/// A planned transform.
pub(crate) struct PlannedFft {
    pub plan: Box<dyn Handle>,
    /// The work area that each execution needs.
    pub work_bytes: usize,
}

/// Hints about unified memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Advice {
    PrefetchToDevice,
    PrefetchToHost,
    ReadMostly(bool),
}

/// One context of one device.
///
/// Every method but `info`, `bind`, `as_peer`, `tuning` and `schedule` needs this context
/// bound to the calling thread. Those that take a stream only queue their work on it.
///
/// # Safety
///
/// The unsafe methods share one contract. Handles come from this context and have not been
/// destroyed. Addresses cover all that the call touches, are reachable from this device, and stay
/// valid, with no conflicting access, until the queued work has run.
pub(crate) trait Context: Send + Sync {
    fn info(&self) -> &Info;
    /// Makes this context current, above whichever was. Fails if it has been reset.
    fn bind(&self) -> Outcome<()>;
    /// Undoes the latest `bind` of this thread.
    fn unbind(&self);
    /// Tells the backend that this thread's calls must not disturb other threads' graph captures.
    fn enter_background(&self) -> Outcome<()>;
    /// Unbinds and destroys a context whose memory and handles have all been released.
    unsafe fn close(&self) -> Outcome<()>;

    /// Memory that any stream can use at once, aligned to 256 bytes.
    fn allocate(&self, heap: Heap, bytes: usize) -> Outcome<Address>;
    /// Frees memory that no queued work uses. It [may stall](Heap::free_stalls) the GPU.
    unsafe fn free(&self, heap: Heap, address: Address) -> Outcome<()>;
    /// Hands freed device memory back to the system.
    fn trim(&self) -> Outcome<()>;
    /// The bytes that the device has left for this and other processes.
    fn free_memory(&self) -> Outcome<usize>;

    fn create_stream(&self) -> Outcome<RawStream>;
    /// Waits for all that the stream has been given.
    unsafe fn finish_stream(&self, stream: RawStream) -> Outcome<()>;
    unsafe fn destroy_stream(&self, stream: RawStream) -> Outcome<()>;
    fn create_event(&self, timed: bool) -> Outcome<RawEvent>;
    unsafe fn destroy_event(&self, event: RawEvent) -> Outcome<()>;
    unsafe fn record(&self, event: RawEvent, stream: RawStream) -> Outcome<()>;
    /// Makes `stream` wait for the event as last recorded, by any context of this backend.
    unsafe fn wait(&self, stream: RawStream, event: RawEvent) -> Outcome<()>;
    unsafe fn is_done(&self, event: RawEvent) -> Outcome<bool>;
    unsafe fn finish_event(&self, event: RawEvent) -> Outcome<()>;
    /// The seconds between two timed events that are done.
    unsafe fn elapsed(&self, start: RawEvent, end: RawEvent) -> Outcome<f64>;

    unsafe fn zero(&self, to: Address, bytes: usize, stream: RawStream) -> Outcome<()>;
    /// Copies between any of this device's memory, host-visible memory and ordinary host memory.
    unsafe fn copy(
        &self,
        to: Address,
        from: Address,
        bytes: usize,
        stream: RawStream,
    ) -> Outcome<()>;
    /// The same for rows, of which one end is pinned memory.
    unsafe fn copy_rows(&self, rows: Rows, stream: RawStream) -> Outcome<()> {
        // SAFETY: the trait's contract.
        rows.plain().try_for_each(|(to, from, len)| unsafe { self.copy(to, from, len, stream) })
    }
    /// What another context of this backend needs for the calls below.
    fn as_peer(&self) -> &PeerInfo;
    fn link_to(&self, peer: &PeerInfo) -> Outcome<PeerLink>;
    /// Maps the [`Heap::Plain`] memory of a peer on another GPU, now and later, into this context.
    /// It gives `false` if other code had done so already.
    fn enable_peer_access(&self, _peer: &PeerInfo) -> Outcome<bool> {
        needs_cuda()
    }
    /// Undoes that. No queued work uses the mapping.
    unsafe fn disable_peer_access(&self, _peer: &PeerInfo) -> Outcome<()> {
        needs_cuda()
    }
    /// Copies to a peer's device memory: any on the same hardware, and otherwise between two
    /// [`Heap::Plain`] blocks.
    unsafe fn copy_to_peer(
        &self,
        to: Address,
        peer: &PeerInfo,
        from: Address,
        bytes: usize,
        stream: RawStream,
    ) -> Outcome<()>;
    unsafe fn advise(
        &self,
        at: Address,
        bytes: usize,
        advice: Advice,
        stream: RawStream,
    ) -> Outcome<()>;

    fn tuning(&self) -> Tuning {
        Tuning::default()
    }
    fn schedule(&self, kernel: &Kernel) -> Schedule;
    /// If the routine calls a library, its schedule serves only to load its module.
    fn schedule_routine(&self, call: &Arc<RoutineCall>) -> Schedule {
        Schedule::HostRoutine(call.clone())
    }
    /// Compiles some kernels side by side, so that loading them is quick. Loading reports any error.
    fn compile_ahead(&self, _kernels: &[(&Kernel, &Schedule)]) {}
    /// Compiles and loads the module for every kernel with this program and variant.
    fn load(&self, kernel: &Kernel, schedule: &Schedule) -> Outcome<Box<dyn Handle>>;
    unsafe fn launch(&self, run: KernelRun, stream: RawStream) -> Outcome<()>;

    /// A launch graph. It touches no memory yet, and its modules must outlive its launches.
    fn build_graph(&self, nodes: &[LaunchNode]) -> Outcome<Box<dyn Handle>>;
    /// Gives a node other addresses and scalars, for the launches from now on.
    fn patch_graph(&self, graph: &mut dyn Handle, node: usize, run: KernelRun) -> Outcome<()>;
    /// Queues all the nodes. To the rest of the stream they are one piece of work.
    unsafe fn launch_graph(&self, graph: &mut dyn Handle, stream: RawStream) -> Outcome<()>;

    /// About how much memory a plan would hold besides its work area. It needs no bound context.
    fn fft_plan_bytes(&self, _spec: &FftSpec) -> usize {
        0
    }
    fn plan_fft(&self, spec: &FftSpec) -> Outcome<PlannedFft>;
    /// Runs a plan from `buffers[0]` to `buffers[1]`, with the work area `buffers[2]`.
    unsafe fn run_fft(
        &self,
        plan: &mut dyn Handle,
        direction: Direction,
        buffers: [Address; 3],
        stream: RawStream,
    ) -> Outcome<()>;

    /// A handle for matrix products on one stream.
    unsafe fn create_blas(&self, stream: RawStream) -> Outcome<Box<dyn Handle>>;
    unsafe fn gemm(&self, blas: &mut dyn Handle, gemm: &Gemm, stream: RawStream) -> Outcome<()>;

    /// A handle on one stream for the routines that [call a library](RoutineCall::calls_library).
    unsafe fn create_solver(&self, _stream: RawStream) -> Outcome<Box<dyn Handle>> {
        Err(Failure::Unsupported("it needs the feature `linalg`".into()))
    }
    /// The bytes of scratch memory that such a routine needs.
    fn solver_scratch(&self, _solver: &mut dyn Handle, _call: &RoutineCall) -> Outcome<usize> {
        Err(foreign_handle())
    }
    /// Queues such a routine on the handle's stream. That can be many launches, and a library's
    /// call can allocate or wait for the stream.
    unsafe fn run_solver(
        &self,
        _solver: &mut dyn Handle,
        _module: &dyn Handle,
        _call: &Arc<RoutineCall>,
        _operands: &[Address],
        _scratch: Address,
    ) -> Outcome<()> {
        Err(foreign_handle())
    }

    /// The allocation around an address, or `None` if the backend does not know it.
    fn locate(&self, address: Address) -> Outcome<Option<Located>>;
    /// The driver's handle for the context, or 0.
    fn handle(&self) -> usize {
        0
    }
    /// Records a new event for all of the context's work, other code's too.
    unsafe fn record_context(&self, _event: RawEvent) -> Outcome<()> {
        needs_cuda()
    }
    fn load_user(&self, _code: &Code) -> Outcome<Box<dyn Handle>> {
        needs_cuda()
    }
    /// A kernel of a user's module, if it has one of that name.
    fn user_function(
        &self,
        _module: &dyn Handle,
        _name: &str,
        _shared_bytes: u32,
    ) -> Outcome<Option<Arc<Function>>> {
        needs_cuda()
    }
    unsafe fn launch_user(
        &self,
        _function: &Function,
        _size: Dimensions,
        _parameters: &Parameters,
        _stream: RawStream,
    ) -> Outcome<()> {
        needs_cuda()
    }

    /// Releases a module, plan or handle that no queued work uses. It may wait for the whole GPU.
    unsafe fn destroy(&self, handle: Box<dyn Handle>) -> Outcome<()>;
}

/// The backend's own type behind a [`Handle`] or a [`PeerInfo`].
fn downcast<T: Any>(handle: &dyn Any) -> Outcome<&T> {
    handle.downcast_ref().ok_or_else(foreign_handle)
}

fn downcast_mut<T: Any>(handle: &mut dyn Any) -> Outcome<&mut T> {
    handle.downcast_mut().ok_or_else(foreign_handle)
}

fn foreign_handle() -> Failure {
    Failure::call("a backend call", "it was given another backend's handle")
}
