//! Work as plain data: plans, and the kernels, transforms and matrix products in them.

mod bands;
mod describe;
mod elements;
mod estimate;
mod fault;
mod ids;
mod interior;
mod kernel;
mod library;
mod linalg;
mod ops;
mod pass;
mod plan;
mod product;
mod program;
mod records;
pub(crate) mod routine;
mod stages;
mod streams;
#[cfg(test)]
mod tests;
mod tiles;
mod tuning;

pub(crate) use bands::{
    AxisSpread, BandLayer, BandStream, Bands, Panel, PanelAxis, PanelPlace, Refill, SHORT_SUM,
    Spread, Supply, TensorAxes, packs,
};
pub(crate) use elements::Elements;
pub(crate) use estimate::{Estimate, Reason, Workload};
pub(crate) use fault::{IndexFault, Indexing};
pub(crate) use ids::{Address, BufferId, Slot, Value};
pub(crate) use interior::Interior;
pub(crate) use kernel::{
    ALIGNMENT, AxisBorder, Kernel, KernelOperand, MAX_TRANSFORMS, MAX_VALUES, MAX_WORDS, NEAR,
};
pub(crate) use library::{Direction, FftKind, FftSpec, Form, Gemm, Matrix};
pub(crate) use linalg::{MatrixProblem, MatrixRoutine};
pub(crate) use ops::{Binary, Edge, Extreme, Fold, Unary};
pub(crate) use pass::{Line, LinePart, LineSide, Pass, SMALL_PLANE};
pub(crate) use plan::{
    Buffer, Holder, IndexRange, KernelCall, Plan, Queue, Step, Task, Temporary, Touch,
};
pub(crate) use product::{
    ProductNeeds, ProductParts, ProductTile, StagedProduct, USUAL_PRODUCT_SIDE,
};
pub(crate) use program::{BorderIndex, Carry, Instr, Op, Output, Program};
pub(crate) use routine::{Routine, RoutineCall};
pub(crate) use stages::{Stage, StageSink, is_shared, most_held};
pub(crate) use streams::Stream;
pub(crate) use tiles::{
    Along, HeldRead, IndexBox, Layer, LayerOutput, ROW_GRAIN, TILE_THREADS, Tiles, held_region,
    rounded_out,
};
pub(crate) use tuning::{
    CACHE_LINE_BYTES, MAX_RADIX, MOST_TILE_BYTES, REGISTER_BYTES, SECTOR_BYTES, TABLE_TERMS,
    Tuning, WARP,
};
