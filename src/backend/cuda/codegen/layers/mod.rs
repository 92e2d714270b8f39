//! The code of a [tiled kernel](crate::ir::Tiles), whose tiles and patches the planner has chosen.
//!
//! A layer gets two pieces of code. One is for a patch in its [interior](crate::ir::Interior), where it
//! has no borders, and its loads are packs at constant distances. The other is for one index anywhere,
//! and is the program as it stands. `device/layers.cuh` gives each index of a region to one of the two.
//!
//! Almost every choice changes this code, so it is written when the kernel is scheduled, and is
//! itself the kernel's variant.

mod numbers;
mod outputs;
mod values;

use std::fmt::Write;

use smallvec::smallvec;

use self::numbers::{Key, Parameters};
use self::values::{Code, LayerFacts, Point};
use super::geometry::Geometry;
use super::launches::Launches;
use super::target::{THREADS, Target};
use super::traversal::BlockTraversal;
use super::variant::{KernelKind, Variant};
use crate::ir::{Kernel, Output, TILE_THREADS, Tiles};

const _: () = assert!(TILE_THREADS == THREADS);

pub(super) fn launches(kernel: &Kernel, tiles: &Tiles, target: &Target) -> Launches {
    let layers = (0..tiles.layers.len()).map(|number| LayerFacts::new(kernel, tiles, number));
    let (layers, mut parameters) = (Vec::from_iter(layers), Parameters::new(kernel));
    let bodies = Vec::from_iter(layers.iter().map(|facts| layer(facts, &mut parameters)));
    let (last, rank) = (&layers[layers.len() - 1], tiles.tile.len());
    let (results, before, after) = match last.reduces() {
        true => (
            write_results(last, &mut parameters),
            "    Batch batch[1];\n    Totals totals;\n",
            "    combine(Group<false>(), totals);\n    \
             if (threadIdx.x == 0) partial(p, block % p.splits, block / p.splits) = totals;\n",
        ),
        false => Default::default(),
    };
    let run = format!(
        "KERNEL(run, THREADS, {}) {{\n    const Pos block = block_number(p);\n    \
         const At tile = digits<0, RANK>(p, block);\n{before}{}{after}}}\n",
        tiles.resident,
        bodies.join("    __syncthreads();\n"),
    );
    let variant = Variant {
        kind: KernelKind::Layers { reduces: last.reduces() },
        wide: tiles.is_wide,
        outer: rank - kernel.inner,
        lane_axis: rank - 1,
        patch: smallvec![1; rank],
        skew: 0,
        unroll: 1,
        layouts: Vec::new(),
        operands: Vec::new(),
        tilings: Vec::new(),
        crops: Vec::new(),
        code: vec![results, run],
    };
    let geometry = Geometry::of_tiles(kernel, tiles, &variant, target, &parameters.numbers);
    let mut traversal = layers.iter().map(|own| BlockTraversal::of(&own.kernel, true, target));
    let traversal = traversal.find(|&own| own != BlockTraversal::Short);
    let fields = parameters.fields.with_geometry(&variant, &geometry);
    Launches::with_fields(
        kernel,
        variant,
        geometry,
        fields,
        traversal.unwrap_or(BlockTraversal::Short),
    )
}

/// The statements of one layer.
fn layer(facts: &LayerFacts, parameters: &mut Parameters) -> String {
    let (LayerFacts { number, layer, .. }, patch) = (facts, facts.layer.patch.as_deref());
    let mut text = format!("    const Side sides{number}[RANK] = {{\n");
    for (axis, (range, bounds)) in layer.region.iter().zip(&facts.interior.bounds).enumerate() {
        let mut passed = |key, at: isize| format!("Offset({})", parameters.number(key, at));
        let size = passed(Key::Len(*number, axis), layer.shape[axis] as isize);
        let [first, end] =
            [(Key::First(*number, axis), bounds.start), (Key::End(*number, axis), bounds.end)]
                .map(|(key, at)| if patch.is_some() { passed(key, at) } else { "0".to_owned() });
        let own = facts.tiles.own_len(layer, axis);
        // Writing to a string cannot fail.
        let _ = writeln!(
            text,
            "        {{{}, {}, {}, Offset(tile.index[{axis}]) * {own} + {}, {size}, {first}, {end}}},",
            range.len(),
            patch.map_or(1, |patch| patch[axis]),
            layer.periodic.has(axis),
            range.start,
        );
    }
    text += "    };\n";
    let calls = match patch {
        Some(_) => vec![("each_patch", patch), ("each_on_rim", None)],
        None => vec![("each_index", None)],
    };
    for (function, patch) in calls {
        let work = outputs::work(facts, parameters, patch);
        let _ = writeln!(
            text,
            "    {function}(sides{number}, [&](const Index& at, const Place& place) {{\n{work}    }});"
        );
    }
    text
}

/// The function with which `device/merge.cuh` stores the results of the last layer's reductions.
fn write_results(facts: &LayerFacts, parameters: &mut Parameters) -> String {
    let (program, mut code) = (&facts.kernel.program, Code::new(facts, parameters, None));
    let point = Point { delta: smallvec![0; facts.rank()], names: Vec::new() };
    let mut text =
        "INLINE void write(const Params& p, const At (&corner)[1], const Totals& totals) {\n    \
                    const Pos* at = corner[0].index;\n"
            .to_owned();
    for (number, &output) in program.outputs.iter().enumerate() {
        if !matches!(output, Output::Store { .. }) {
            let address = code.address(output.target(), program.stored(output), &point);
            let _ = writeln!(text, "    *{address} = totals.each[0].fold{number}.result();");
        }
    }
    text + "}\n"
}
