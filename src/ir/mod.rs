//! Work as plain data: plans, and the kernels, transforms and matrix products in them.

mod fault;
mod kernel;
mod library;
mod linalg;
mod ops;
mod pass;
mod plan;
mod program;
pub(crate) mod routine;
#[cfg(test)]
mod tests;

pub(crate) use fault::{IndexFault, Indexing};
pub(crate) use kernel::{ALIGNMENT, Kernel, KernelOperand, MAX_VALUES, MAX_WORDS};
pub(crate) use library::{
    Abilities, Direction, FftKind, FftSpec, Form, Gemm, Matrix, SECTOR_BYTES,
};
pub(crate) use linalg::{MatrixProblem, MatrixRoutine};
pub(crate) use ops::{Binary, Edge, Extreme, Fold, Unary};
pub(crate) use pass::{Line, Pass, SMALL_PLANE, Side, Sink, Stage, Window, is_shared, most_held};
pub(crate) use plan::{
    Buffer, BufferId, Elements, Holder, KernelCall, Plan, Step, Task, Temporary, Touch,
};
pub(crate) use program::{Instr, Op, Output, Program, Slot, Value};
pub(crate) use routine::{Routine, RoutineCall};

/// An address that a backend understands. Host-visible memory has the same one on the host.
pub(crate) type Address = u64;
