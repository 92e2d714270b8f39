//! Putting a module's source together.

use std::fmt::Write;

use super::emit::{self, device};
use super::geometry::SCAN_COLUMNS;
use super::launches::Launches;
use super::names::entry_names;
use super::recurrence::HELPERS;
use super::sharing::is_division;
use super::target::THREADS;
use super::usage::total_bytes;
use super::values::{fold_states, is_random, needs_complex_math, type_name};
use super::variant::{KernelKind, ScatterTable, Variant};
use crate::element::DType;
use crate::ir::{Op, Output, Program};

/// The CUDA C++ of a module. It depends on the program and the variant alone.
pub(crate) fn source(program: &Program, launches: &Launches) -> String {
    let (variant, fields) = (&launches.variant, &launches.fields);
    let values = || program.parts().iter().flat_map(|part| &part.values);
    let uses = |test: fn(DType) -> bool| values().any(|instr| test(instr.dtype));
    let [run, assist] = entry_names(program, variant);
    let symbols = format!("#define run_symbol {run}\n#define assist_symbol {assist}\n");
    let shared = [
        (true, &*symbols),
        (true, device!("overlap")),
        (true, device!("base")),
        (uses(|dtype| !dtype.is_float()), device!("integer")),
        (uses(DType::is_float), device!("real")),
        (uses(DType::is_complex), device!("complex")),
        (values().any(needs_complex_math), device!("complex_math")),
        (true, &constants(program, variant)),
        (true, &fields.declaration()),
        (true, device!("locate")),
        (true, device!("access")),
        (values().any(is_random), device!("draws")),
        (values().any(is_division), device!("divide")),
    ];
    let outer_part = match variant.kind {
        KernelKind::Map => device!("map"),
        KernelKind::Tile { .. } => device!("tile"),
        KernelKind::Stencil { .. } => device!("stencil"),
        KernelKind::Reduce => device!("reduce"),
        KernelKind::Scan => device!("scan"),
        KernelKind::Recurrence => device!("recurrence"),
        KernelKind::Relay { .. } => {
            let functions = emit::relay(program, variant, fields);
            return join(shared.into_iter().chain([(true, &*functions), (true, device!("relay"))]));
        }
        KernelKind::LongScan => device!("long_scan"),
        KernelKind::Scatter(_) => device!("scatter"),
        KernelKind::Product { product, .. } => {
            let (lists, functions) = (
                Lists::new(program, variant).text(),
                emit::product(program, variant, fields, product),
            );
            let parts = [
                &*lists,
                device!("exchange"),
                device!("fold"),
                &functions,
                device!("merge"),
                device!("product"),
            ];
            return join(shared.into_iter().chain(parts.map(|part| (true, part))));
        }
        KernelKind::Layers { .. } if variant.code.len() == 1 => {
            let lists = Lists::default().text();
            let parts = [&*lists, device!("exchange"), device!("fold"), &variant.code[0]];
            return join(shared.into_iter().chain(parts.map(|part| (true, part))));
        }
        KernelKind::Layers { reduces } => {
            let none = Program::default();
            let last = program.layers.last().filter(|_| reduces).unwrap_or(&none);
            let has_folds = program.layers.iter().any(|layer| total_bytes(layer) > 0);
            let parts = [
                (has_folds, &*Lists::new(last, variant).text()),
                (has_folds, device!("exchange")),
                (has_folds, device!("fold")),
                (reduces, &variant.code[0]),
                (reduces, device!("merge")),
                (true, device!("layers")),
                (true, &variant.code[1]),
            ];
            return join(shared.into_iter().chain(parts));
        }
        KernelKind::Fft { .. } => {
            let lists = Lists::new(program, variant);
            let (folds, adds) = (lists.has_folds(), !lists.typedefs.is_empty());
            let parts = [
                (true, &*lists.text()),
                (true, device!("exchange")),
                (folds, device!("fold")),
                (adds, device!("atomic")),
                (true, &emit::passes(program, variant, fields)),
            ];
            return join(shared.into_iter().chain(parts));
        }
    };
    let lists = Lists::new(program, variant);
    let adds = matches!(variant.kind, KernelKind::Scatter(_));
    let folds = matches!(variant.kind, KernelKind::Reduce | KernelKind::Stencil { .. });
    let scans = matches!(variant.kind, KernelKind::Scan | KernelKind::LongScan);
    let parts = [
        (true, &*lists.text()),
        (folds || scans || adds, device!("exchange")),
        (folds || scans, device!("fold")),
        (adds, device!("atomic")),
        (true, &emit::functions(program, variant, fields)),
        (true, device!("round")),
        (folds, device!("merge")),
        (true, outer_part),
    ];
    join(shared.into_iter().chain(parts))
}

/// The parts that are wanted, one after another.
fn join<'a>(parts: impl Iterator<Item = (bool, &'a str)>) -> String {
    parts.filter(|part| part.0).flat_map(|part| [part.1, "\n"]).collect()
}

fn constants(program: &Program, variant: &Variant) -> String {
    let Variant { wide, outer, lane_axis, skew, unroll, ref patch, .. } = *variant;
    let last = program.layers.last().unwrap_or(program);
    let (bits, total_bytes) = (if wide { 64 } else { 32 }, total_bytes(last));
    let (rank, lanes, results, columns) =
        (variant.rank(), variant.lanes(), variant.results(), variant.columns());
    let sides: String =
        patch.iter().enumerate().map(|(axis, len)| format!("axis == {axis} ? {len} : ")).collect();
    let points: usize = patch.iter().product();
    let own = match variant.kind {
        KernelKind::Tile { axis, across, along, slack } => {
            format!(
                "ACROSS = {axis}, TILE_ACROSS = {across}, TILE_ALONG = {along}, SLACK = {slack}"
            )
        }
        KernelKind::Stencil { march, across, .. } => format!("MARCH = {march}, ACROSS = {across}"),
        KernelKind::Fft { .. } => "TABLE_BYTES = 0, TAGGED = 0".to_owned(),
        KernelKind::Scatter(table) => {
            let (bytes, block, is_tagged) =
                (table.bytes(), table.block(), table == ScatterTable::Tagged);
            format!("TABLE_BYTES = {bytes}, BLOCK = {block}, TAGGED = {}", u8::from(is_tagged))
        }
        KernelKind::Recurrence => format!("REVERSED = {}", u8::from(program.is_reversed())),
        KernelKind::Relay { lines, steps, walked } => format!(
            "REVERSED = {}, LINES = {lines}, STEPS = {steps}, WALKED = {walked}, HELPERS = {HELPERS}",
            u8::from(program.is_reversed())
        ),
        KernelKind::Product { resident, is_split, .. } => {
            format!("RESIDENT = {resident}, SPLIT = {}", u8::from(is_split))
        }
        KernelKind::LongScan => {
            format!("MOST_COLUMNS = {}", if columns { SCAN_COLUMNS } else { 1 })
        }
        KernelKind::Map | KernelKind::Reduce | KernelKind::Scan | KernelKind::Layers { .. } => {
            format!("TERMS = {}", unroll * points / results)
        }
    };
    format!(
        "typedef u{bits} Pos;\n\
         typedef i{bits} Offset;\n\
         constexpr int THREADS = {THREADS}, RANK = {rank}, OUTER = {outer}, LANE_AXIS = {lane_axis};\n\
         constexpr int LANES = {lanes}, SKEW = {skew}, UNROLL = {unroll}, RESULTS = {results};\n\
         constexpr int TOTAL_BYTES = {total_bytes}, {own};\n\
         constexpr bool COLUMNS = {columns};\n\
         INLINE constexpr Pos patch(int axis) {{ return {sides}1; }}\n"
    )
}

/// Lists of the program's parts, as X macros. For example, `#define FOLDS(X) X(0, Max<f32>, Max<f32>)`
/// lets `device/fold.cuh` declare a field for each output that is a reduction.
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
                Op::Load(slot) if variant.is_staged(slot) => {
                    write!(lists.staged, " X({slot}, {})", type_name(instr.dtype))
                }
                Op::Folded(fold, _) => {
                    write!(
                        lists.inner_folds,
                        " X({value}, {})",
                        fold_states(fold, instr.dtype).join(", ")
                    )
                }
                _ => Ok(()),
            };
        }
        for (n, &output) in program.outputs.iter().enumerate() {
            let dtype = output.values().next().map_or(DType::Bool, |value| program.dtype(value));
            let name = type_name(dtype);
            let _ = match output {
                Output::Reduce { fold, .. } => {
                    write!(lists.folds, " X({n}, {})", fold_states(fold, dtype).join(", "))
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
