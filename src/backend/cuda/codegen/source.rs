//! Putting a module's source together.

use std::fmt::Write;

use super::params::Launches;
use super::schedule::TABLE_BYTES;
use super::usage::total_bytes;
use super::values::{needs_complex_math, type_name};
use super::variant::{Frame, Table, Variant, Width};
use super::{THREADS, body, passes};
use crate::element::DType;
use crate::ir::{Fold, Op, Output, Program};

macro_rules! device {
    ($file:literal) => {
        include_str!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/src/backend/cuda/codegen/device/",
            $file,
            ".cuh"
        ))
    };
}
pub(super) use device;

/// The CUDA C++ of a module. It depends on the program and the variant alone.
pub(crate) fn source(program: &Program, launches: &Launches) -> String {
    let (variant, fields) = (&launches.variant, &launches.fields);
    let uses = |test: fn(DType) -> bool| program.values.iter().any(|instr| test(instr.dtype));
    let [run, assist] = launches.symbols(program);
    let symbols = format!("#define run_symbol {run}\n#define assist_symbol {assist}\n");
    let shared = [
        (true, &*symbols),
        (true, device!("base")),
        (uses(|dtype| !dtype.is_float()), device!("integer")),
        (uses(DType::is_float), device!("real")),
        (uses(DType::is_complex), device!("complex")),
        (program.values.iter().any(needs_complex_math), device!("complex_math")),
        (true, &constants(program, variant)),
        (true, &fields.declaration(variant)),
        (true, device!("locate")),
        (true, device!("access")),
    ];
    let frame = match variant.frame {
        Frame::Map => device!("map"),
        Frame::Tile { .. } => device!("tile"),
        Frame::Stencil { .. } => device!("stencil"),
        Frame::Reduce => device!("reduce"),
        Frame::Scan => device!("scan"),
        Frame::LongScan => device!("long_scan"),
        Frame::Scatter(_) => device!("scatter"),
        Frame::Passes { .. } => {
            let lists = Lists::new(program, variant);
            let (folds, adds) = (lists.has_folds(), !lists.typedefs.is_empty());
            let parts = [
                (true, &*lists.text()),
                (true, device!("exchange")),
                (folds, device!("fold")),
                (adds, device!("atomic")),
                (true, &passes::source(program, variant, fields)),
            ];
            return join(shared.into_iter().chain(parts));
        }
    };
    let (code, lists) = (body::code(program, variant, fields), Lists::new(program, variant));
    let adds = matches!(variant.frame, Frame::Scatter(_));
    let folds = matches!(variant.frame, Frame::Reduce | Frame::Stencil { .. });
    let scans = matches!(variant.frame, Frame::Scan | Frame::LongScan);
    let own = match () {
        () if folds => "Batch batch[KEPT];",
        () if scans => "Scanned terms[UNROLL][LANES];",
        () if adds => "Table table;",
        () => "",
    };
    let state = format!("struct State {{ {own}{} }};\n", code.state);
    let parts = [
        (true, &*lists.text()),
        (folds || scans || adds, device!("exchange")),
        (folds || scans, device!("fold")),
        (adds, device!("atomic")),
        (true, &state),
        (true, &code.functions),
        (true, device!("round")),
        (folds, device!("merge")),
        (true, frame),
    ];
    join(shared.into_iter().chain(parts))
}

impl Launches {
    /// The names of the module's main entry point and of its assisting one, which either merges
    /// partial results afterwards or clears the scratch memory first.
    pub fn symbols(&self, program: &Program) -> [String; 2] {
        let name = kernel_name(program);
        let merges = matches!(self.variant.frame, Frame::Reduce | Frame::Stencil { .. });
        let assist = format!("{name}_{}", if merges { "merge" } else { "clear" });
        [name, assist]
    }
}

/// Names a kernel for its operations in the order of their first use, as `nd_rfft_mul_irfft`. The
/// prefix keeps it apart from CUDA's own functions, such as `sin`.
///
/// A kernel with many operations is named for those that say most: its transforms, reductions and
/// outputs, and then its costliest arithmetic. Such a name ends in `_etc`.
fn kernel_name(program: &Program) -> String {
    const MOST_WORDS: usize = 6;
    let values = program.values.iter().filter_map(|&instr| {
        let weight = match instr.op {
            Op::Transform(..) | Op::Folded(..) => usize::MAX,
            _ => program.cost(instr),
        };
        Some((instr.op.name()?, weight))
    });
    let outputs = program.outputs.iter().filter(|output| !matches!(output, Output::Store { .. }));
    let mut words: Vec<(&str, usize)> = Vec::new();
    for word in values.chain(outputs.map(|output| (output.name(), usize::MAX))) {
        if words.iter().all(|known| known.0 != word.0) {
            words.push(word);
        }
    }
    let ending = match words.len() {
        0 => "_copy",
        1..=MOST_WORDS => "",
        _ => "_etc",
    };
    while words.len() > MOST_WORDS {
        let lightest = (0..words.len()).rev().min_by_key(|&at| words[at].1);
        words.remove(lightest.expect("there are words"));
    }
    ["nd"].into_iter().chain(words.iter().flat_map(|word| ["_", word.0])).chain([ending]).collect()
}

/// The parts that are wanted, one after another.
fn join<'a>(parts: impl Iterator<Item = (bool, &'a str)>) -> String {
    parts.filter(|part| part.0).flat_map(|part| [part.1, "\n"]).collect()
}

fn constants(program: &Program, variant: &Variant) -> String {
    let Variant { wide, outer, lane_axis, skew, unroll, ref patch, .. } = *variant;
    let (bits, total_bytes) = (if wide { 64 } else { 32 }, total_bytes(program));
    let (rank, lanes, kept, columns) =
        (variant.rank(), variant.lanes(), variant.kept(), variant.columns());
    let sides: String =
        patch.iter().enumerate().map(|(axis, len)| format!("axis == {axis} ? {len} : ")).collect();
    let points: usize = patch.iter().product();
    let own = match variant.frame {
        Frame::Tile { axis, across, along, slack } => {
            format!(
                "ACROSS = {axis}, TILE_ACROSS = {across}, TILE_ALONG = {along}, SLACK = {slack}"
            )
        }
        Frame::Stencil { march, across, .. } => format!("MARCH = {march}, ACROSS = {across}"),
        Frame::Passes { .. } => "TABLE_BYTES = 0, TAGGED = 0".to_owned(),
        Frame::Scatter(table) => {
            let bytes = if table == Table::None { 0 } else { TABLE_BYTES };
            format!("TABLE_BYTES = {bytes}, TAGGED = {}", u8::from(table == Table::Tagged))
        }
        Frame::Map | Frame::Reduce | Frame::Scan | Frame::LongScan => {
            format!("TERMS = {}", unroll * points / kept)
        }
    };
    format!(
        "typedef u{bits} Pos;\n\
         typedef i{bits} Offset;\n\
         constexpr int THREADS = {THREADS}, RANK = {rank}, OUTER = {outer}, LANE_AXIS = {lane_axis};\n\
         constexpr int LANES = {lanes}, SKEW = {skew}, UNROLL = {unroll}, KEPT = {kept};\n\
         constexpr int TOTAL_BYTES = {total_bytes}, {own};\n\
         constexpr bool COLUMNS = {columns};\n\
         INLINE constexpr Pos patch(int axis) {{ return {sides}1; }}\n"
    )
}

/// Parts of the program, as macros that apply a macro of the device code to each.
#[derive(Default)]
struct Lists {
    staged: String,
    /// The outputs that are reductions, and the values that are.
    folds: String,
    inner_folds: String,
    typedefs: String,
}

impl Lists {
    fn new(program: &Program, variant: &Variant) -> Self {
        let mut lists = Self::default();
        for (value, instr) in program.values.iter().enumerate() {
            // Writing to a string cannot fail.
            let _ = match instr.op {
                Op::Load(slot) if variant.reach(slot).width == Width::Staged => {
                    write!(lists.staged, " X({slot}, {})", type_name(instr.dtype))
                }
                Op::Folded(fold, _) => {
                    write!(lists.inner_folds, " X({value}, {})", states(fold, instr.dtype))
                }
                _ => Ok(()),
            };
        }
        for (n, &output) in program.outputs.iter().enumerate() {
            let dtype = output.values().next().map_or(DType::Bool, |value| program.dtype(value));
            let name = type_name(dtype);
            let _ = match output {
                Output::Reduce { fold, .. } => {
                    write!(lists.folds, " X({n}, {})", states(fold, dtype))
                }
                Output::ArgReduce { extreme, .. } => {
                    write!(lists.folds, " X({n}, Arg{extreme:?}<{name}>, Arg{extreme:?}<{name}>)")
                }
                Output::Scan { .. } => {
                    let long = if dtype.is_float() { "Long" } else { "" };
                    writeln!(
                        lists.typedefs,
                        "typedef {name} Scanned;\n#define CARRY {long}Sum<Scanned>"
                    )
                }
                Output::Scatter { .. } if lists.typedefs.is_empty() => {
                    writeln!(lists.typedefs, "typedef Memory<{name}>::Type Added;")
                }
                Output::Store { .. } | Output::Scatter { .. } => Ok(()),
            };
        }
        lists
    }

    fn has_folds(&self) -> bool {
        !self.folds.is_empty() || !self.inner_folds.is_empty()
    }

    fn text(self) -> String {
        let Self { staged, folds, inner_folds, typedefs } = self;
        format!(
            "#define STAGED(X){staged}\n#define FOLDS(X){folds}\n#define INNER_FOLDS(X){inner_folds}\n{typedefs}"
        )
    }
}

/// The types that hold a fold over a few terms, and over any number.
fn states(fold: Fold, dtype: DType) -> String {
    let (long, name) =
        (if fold == Fold::Sum && dtype.is_float() { "Long" } else { "" }, type_name(dtype));
    format!("{fold:?}<{name}>, {long}{fold:?}<{name}>")
}

#[cfg(test)]
mod tests {
    use super::kernel_name;
    use crate::ir::{Task, Tuning};
    use crate::plan::tests::passes::{array, plan_for};
    use crate::prelude::*;

    fn name(root: Expr<f32>) -> String {
        let plan = plan_for(&[&root], Tuning::h100());
        let Task::Kernel(call) = &plan.steps[0].task else { panic!("{plan:?}") };
        kernel_name(&call.kernel.program)
    }

    #[test]
    fn kernels_are_named_for_their_work() {
        let x = array::<f32>(&[64, 256]);
        assert_eq!(name((x.rfft(1) * x.slice(s![.., ..129])).irfft(1, 256)), "nd_rfft_mul_irfft");
        assert_eq!(name(x.roll(0, 1)), "nd_copy");
        assert_eq!(name((&x * &x * &x).sum(..)), "nd_mul_sum");
        let long = ((&x + 1.0).sin() * 2.0 - x.exp()).abs().sqrt().sum(..);
        assert_eq!(name(long), "nd_add_sin_mul_exp_sqrt_sum_etc");
    }
}
