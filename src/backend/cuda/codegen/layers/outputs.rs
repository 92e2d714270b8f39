//! All the code for one patch of a layer, or for one index of it: its loops, and its outputs.

use std::fmt::Write;

use smallvec::smallvec;

use super::super::values::{fold_states, type_name};
use super::numbers::{Key, Parameters};
use super::values::{Code, LayerFacts, Point, held_layout};
use crate::element::DType;
use crate::ir::{ALIGNMENT, Binary, Fold, Op, Output, Stream};
use crate::layout::{self, Dims, Strides};
use crate::shared_sort::SharedSort;

/// A looped layer adds its plain sums to the more precise totals after about this many terms.
const BATCH_TERMS: usize = 64;

/// The body of the function that `device/layers.cuh` calls for a patch, or else for an index.
pub(super) fn work(
    facts: &LayerFacts,
    parameters: &mut Parameters,
    patch: Option<&[usize]>,
) -> String {
    let (rank, outputs) = (facts.rank(), &facts.kernel.program.outputs);
    let mut sides = patch.map_or_else(|| smallvec![1; facts.kernel.shape.len()], Dims::from_slice);
    let loops =
        if facts.layer.is_looped() { loops(facts, parameters, patch) } else { String::new() };
    sides[rank..].fill(1);

    let (mut code, mut stores) = (Code::new(facts, parameters, patch), String::new());
    for (row, deltas) in rows(&sides, rank).into_iter().enumerate() {
        let deltas = deltas.into_iter();
        let points = match facts.layer.is_looped() {
            true => deltas.map(|delta| Point { delta, names: Vec::new() }).collect(),
            false => code.compute(deltas),
        };
        for (number, &output) in outputs.iter().enumerate() {
            let result = |(lane, point): (usize, &Point)| match facts.layer.is_looped() {
                true => format!("total{number}[{}].result()", row * points.len() + lane),
                false => Vec::from_iter(output.values().map(|own| point.name(own))).join(", "),
            };
            let results = Vec::from_iter(points.iter().enumerate().map(result));
            if facts.layer.is_looped() || matches!(output, Output::Store { .. }) {
                code.hold(number, &points, &results);
                // A store could change what a later load finds, which would then have to wait for it.
                stores += &code.store(number, &points, &results);
            } else {
                code.text.extend(
                    results.iter().map(|own| format!("    batch[0].fold{number}.take({own});\n")),
                );
            }
        }
    }
    let settles = if facts.reduces() { "    settle(totals, batch);\n" } else { "" };
    loops + &code.finish() + &stores + settles
}

/// The indices of a patch, in rows along the last of the `rank` tiled axes.
fn rows(sides: &[usize], rank: usize) -> Vec<Vec<Strides>> {
    let (mut others, lanes) = (Dims::from_slice(sides), sides[rank - 1] as isize);
    others[rank - 1] = 1;
    let mut index: Dims = smallvec![0; sides.len()];
    let row = |_| {
        let at = |lane: isize| {
            (0..sides.len())
                .map(|axis| if axis + 1 == rank { lane } else { index[axis] as isize })
                .collect()
        };
        let row = (0..lanes).map(at).collect();
        layout::advance(&mut index, &others);
        row
    };
    (0..layout::count(&others)).map(row).collect()
}

/// The loops of a looped layer, which leave the totals of output `n` in the array `total{n}`.
fn loops(facts: &LayerFacts, parameters: &mut Parameters, patch: Option<&[usize]>) -> String {
    let (rank, shape, program) = (facts.rank(), &facts.kernel.shape, &facts.kernel.program);
    let results = patch.map_or(1, |patch| layout::count(&patch[..rank]));
    let (mut text, mut settle) = ("    int terms = 0;\n".to_owned(), String::new());
    for (number, &output) in program.outputs.iter().enumerate() {
        let Output::Reduce { fold, value, .. } = output else {
            unreachable!("the layer is looped")
        };
        let [short, long] = fold_states(fold, program.dtype(value));
        // Writing to a string cannot fail.
        let _ =
            writeln!(text, "    {short} sum{number}[{results}]; {long} total{number}[{results}];");
        let _ =
            write!(settle, " total{number}[i].merge(sum{number}[i]); sum{number}[i] = {short}();");
    }
    let settle = format!("UNROLLED for (int i = 0; i < {results}; i++) {{{settle} }}");

    // The innermost loop takes a chunk of terms at a time, and then the rest one by one.
    let chunked = (rank..shape.len()).max_by_key(|&axis| patch.map_or(1, |patch| patch[axis]));
    let chunked = chunked.expect("the layer is looped");
    let mut len =
        |axis: usize| parameters.number(Key::Len(facts.number, axis), shape[axis] as isize);
    for axis in (rank..shape.len()).filter(|&axis| axis != chunked) {
        let _ = writeln!(
            text,
            "    ROLLED for (Offset at{axis} = 0; at{axis} < Offset({}); at{axis}++)",
            len(axis)
        );
    }
    let (at, len, chunk) =
        (format!("at{chunked}"), len(chunked), patch.map_or(1, |patch| patch[chunked]));
    let unroll = if patch.is_some() { "ROLLED" } else { "_Pragma(\"unroll 4\")" };
    let _ = writeln!(
        text,
        "    {{\n    Offset {at} = 0;\n    {unroll} for (; {at} + {chunk} <= Offset({len}); {at} += {chunk}) {{\n{}    \
         if ((terms += {chunk}) >= {BATCH_TERMS}) {{ terms = 0; {settle} }}\n    }}",
        terms(facts, parameters, patch)
    );
    if let Some(mut single) = patch.filter(|_| chunk > 1).map(Dims::from_slice) {
        single[chunked] = 1;
        let rest = terms(facts, parameters, Some(&single));
        let _ = writeln!(text, "    ROLLED for (; {at} < Offset({len}); {at}++) {{\n{rest}    }}");
    }
    text + &format!("    }}\n    {settle}\n")
}

/// The code that adds a chunk of terms to each result of a patch.
fn terms(facts: &LayerFacts, parameters: &mut Parameters, patch: Option<&[usize]>) -> String {
    let (rank, program) = (facts.rank(), &facts.kernel.program);
    let sides = patch.map_or_else(|| smallvec![1; facts.kernel.shape.len()], Dims::from_slice);
    let (mut code, chunk) = (Code::new(facts, parameters, patch), layout::count(&sides[rank..]));
    let mut rows = Vec::from_iter(rows(&sides, rank).into_iter().enumerate());
    // Each result takes its first term before any takes its second, as those do not wait for each other.
    rows.order_by_key(|row| row.0 % chunk);
    for (row, deltas) in rows {
        for (lane, point) in code.compute(deltas.into_iter()).iter().enumerate() {
            for (number, &output) in program.outputs.iter().enumerate() {
                let Output::Reduce { fold, value, .. } = output else { continue };
                let sum = format!("sum{number}[{}]", row / chunk * sides[rank - 1] + lane);
                let is_real = matches!(program.dtype(value), DType::F32 | DType::F64);
                let _ = match program.op(value) {
                    Op::Binary(op @ (Binary::Mul | Binary::Weigh), x, weight)
                        if is_real && fold == Fold::Sum =>
                    {
                        let (x, weight) = (point.name(x), point.name(weight));
                        let test = if op == Binary::Weigh {
                            format!("if ({weight} != 0) ")
                        } else {
                            String::new()
                        };
                        writeln!(
                            code.text,
                            "    {test}{sum}.value = fma({x}, {weight}, {sum}.value);"
                        )
                    }
                    _ => writeln!(code.text, "    {sum}.take({});", point.name(value)),
                };
            }
        }
    }
    code.finish()
}

/// The statement that writes some values side by side.
fn put(dtype: DType, address: &str, values: &[String]) -> String {
    let (kind, len) = (type_name(dtype), values.len());
    let lanes = Vec::from_iter(values.iter().map(|own| format!("Memory<{kind}>::Type({own})")));
    format!("put_whole({address}, Pack<{kind}, {len}>{{{{{}}}}});", lanes.join(", "))
}

impl Code<'_, '_> {
    /// Puts a row of an output's results in shared memory, if the output is held.
    fn hold(&mut self, number: usize, points: &[Point], results: &[String]) {
        let (layer, program) = (self.facts.layer, &self.facts.kernel.program);
        let Some(bytes) = layer.outputs[number].held else { return };
        let (layout, dtype) = (held_layout(layer), program.stored(program.outputs[number]));
        let place: String = (0..)
            .zip(&layout.strides)
            .map(|(axis, by)| format!("place[{axis}] * {by} + "))
            .collect();
        let pack = points.len().min(ALIGNMENT / dtype.size());
        for (points, results) in points.chunks(pack).zip(results.chunks(pack)) {
            let offset: isize =
                points[0].delta.iter().zip(&layout.strides).map(|(at, by)| at * by).sum();
            let address =
                format!("held<{}>({bytes}, {place}{})", type_name(dtype), layout.offset + offset);
            let _ = writeln!(self.text, "    {}", put(dtype, &address, results));
        }
    }

    /// The statements that put a row of an output's results in memory, if the output is stored.
    fn store(&mut self, number: usize, points: &[Point], results: &[String]) -> String {
        let LayerFacts { tiles, layer, kernel, interior, .. } = self.facts;
        if !layer.outputs[number].is_stored {
            return String::new();
        }
        // Only the block whose tile has an index stores it, and not one that has it in its halo.
        let mut test = "true".to_owned();
        for (axis, range) in layer.region.iter().enumerate() {
            let (own, by) = (tiles.own_len(layer, axis), range.start + points[0].delta[axis]);
            if *range != (0..own as isize) {
                let _ = write!(test, " && u32(place[{axis}] + {by}) < {own}");
            }
            if layer.periodic.has(axis) && self.patch.is_none() {
                let _ = write!(
                    test,
                    " && at[{axis}] == sides{}[{axis}].start + place[{axis}]",
                    self.facts.number
                );
            }
        }
        let output = kernel.program.outputs[number];
        let (slot, dtype) = (output.target(), kernel.program.stored(output));
        let stream = self.patch.and_then(|patch| {
            let stream = Stream::in_memory(kernel, interior, slot, dtype)?;
            Some((stream.stored_pack_len(patch, self.facts.rank()), stream))
        });
        let pack = stream.as_ref().map_or(1, |own| own.0);
        let statement = |(points, results): (&[Point], &[String])| {
            let address = match &stream {
                Some((_, own)) => {
                    self.stream_address(own, &own.position(&own.shifts[0].1, &points[0].delta))
                }
                None => self.address(slot, dtype, &points[0]),
            };
            format!("    if ({test}) {}\n", put(dtype, &address, results))
        };
        points.chunks(pack).zip(results.chunks(pack)).map(statement).collect()
    }
}
