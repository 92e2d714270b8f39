//! The code of a kernel with [bands](crate::ir::Bands), whose panels and patches the planner has chosen.
//!
//! The code is for any number of rows and of columns, and for one length of each other axis. It is written when the
//! kernel is scheduled, and is itself the kernel's variant.

mod across;
mod layer;
mod patch;
mod tensor;

use std::fmt::Write;

use smallvec::smallvec;

use self::patch::{Code, Parameters};
use super::emit::device;
use super::geometry::{EntryPoint, Geometry, GeometryField, Launch};
use super::launches::Launches;
use super::target::{THREADS, Target};
use super::traversal::BlockTraversal;
use super::values::type_name;
use super::variant::{KernelKind, Variant};
use crate::ir::{Bands, Kernel, Panel, PanelAxis, Refill, Supply};

pub(super) fn launches(kernel: &Kernel, bands: &Bands, target: &Target) -> Launches {
    let (mut parameters, [count, strips]) =
        (Parameters::new(&kernel.shape), bands.counts(&kernel.shape));
    let mut fills = |when: Refill, band: &str, copy: &str| -> String {
        let panels = bands.panels.iter();
        let fills: String =
            panels.filter_map(|own| fill(own, when, copy, &mut parameters)).collect();
        match fills.is_empty() {
            true => fills,
            false => {
                format!("    if (const Band band(p, {band}); {band} < p.bands) {{\n{fills}    }}\n")
            }
        }
    };
    let layers = 0..bands.layers.len();
    let times = [Refill::Never, Refill::Ahead].into_iter().chain(layers.clone().map(Refill::After));
    let first: String = times.map(|when| fills(when, "split(p)", "0")).collect();
    let ahead = fills(Refill::Ahead, "next", "(copy ^ 1)");
    let refills = Vec::from_iter(layers.clone().map(|at| fills(Refill::After(at), "next", "0")));

    let (mut body, mut totals, mut traversal) =
        (String::new(), across::Totals::default(), BlockTraversal::Short);
    for number in layers {
        let own = kernel.band_layer(number);
        body += &Code::new(&own, bands, number, &mut parameters).layer();
        if number + 1 < bands.layers.len() {
            // Writing to a string cannot fail.
            let _ = write!(body, "    __syncthreads();\n{}", refills[number]);
        }
        totals.add(Code::new(&own, bands, number, &mut parameters));
        if traversal == BlockTraversal::Short {
            traversal = BlockTraversal::of(&own, false, target);
        }
    }
    let Bands { threads, resident, splits, shared_bytes, .. } = *bands;
    let [rows, columns] = [0, 1].map(|at| bands.band.get(at).map_or(1, |&len| len));
    let (blocks, has_columns) = (strips * splits, bands.band.len() > 1);
    let run = format!(
        "KERNEL(run, BLOCK, {resident}) {{\n{first}{}    int copy = 0;\n    \
         ROLLED for (Pos number = split(p); number < p.bands; number += p.splits, copy ^= 1) {{\n    \
         const Pos next = number + p.splits;\n    const Band band(p, number);\n    \
         finish_copies();\n{ahead}{body}    }}\n{}}}\n{}",
        totals.declarations,
        totals.leaving,
        totals.assist(),
    );
    let variant = Variant {
        kind: KernelKind::Layers { reduces: totals.blocks > 0 },
        wide: bands.is_wide,
        outer: 1,
        lane_axis: 0,
        patch: smallvec![1],
        skew: 0,
        unroll: 1,
        layouts: Vec::new(),
        operands: Vec::new(),
        tilings: Vec::new(),
        crops: Vec::new(),
        code: vec![format!(
            "constexpr int BLOCK = {threads}, BAND = {rows}, STRIP = {columns};\nconstexpr bool HAS_COLUMNS = {has_columns};\n{}{run}",
            device!("bands")
        )],
    };
    let mut launches = smallvec![Launch {
        entry: EntryPoint::Run,
        grid: [blocks, 1],
        block: [threads, 1, 1],
        shared_bytes
    }];
    if totals.blocks > 0 {
        let (entry, grid) = (EntryPoint::Assist, [totals.blocks * strips, 1]);
        launches.push(Launch { entry, grid, block: [THREADS, 1, 1], shared_bytes: 0 });
    }
    let fields = vec![
        GeometryField::Number("rows", kernel.shape[0]),
        GeometryField::Number("columns", kernel.shape.get(1).map_or(1, |&len| len)),
        GeometryField::Number("bands", count),
        GeometryField::Number("strips", strips),
        GeometryField::Number("splits", splits),
        // `device/locate.cuh` names these two, though no code here calls it.
        GeometryField::Array("steps", smallvec![1]),
        GeometryField::Array("magic", smallvec![1]),
        GeometryField::Array(
            "number",
            parameters.numbers.iter().map(|&own| own as usize).collect(),
        ),
    ];
    let geometry = Geometry {
        fields,
        launches,
        scratch_bytes: totals.block_bytes * blocks,
        is_reversible: false,
    };
    let fields = parameters.fields.with_geometry(&variant, &geometry);
    Launches::with_fields(kernel, variant, geometry, fields, traversal)
}

/// The statement that starts to fill a copy of a panel for `band`, if that is done at this time.
fn fill(panel: &Panel, when: Refill, copy: &str, parameters: &mut Parameters) -> Option<String> {
    let Supply::Copied { slot, offset, pack, refill } = panel.supply else { return None };
    if refill != when {
        return None;
    }
    let (mut offset, mut run, mut axes) = (parameters.number(offset), panel.run, Vec::new());
    let mut end = run.to_string();
    for (at, &PanelAxis { len, step, pitch, banded }) in panel.axes.iter().enumerate() {
        let step = parameters.number(step);
        offset.extend(banded.map(|own| format!(" + band.first[{own}] * {step}")));
        let own = banded.map_or(len.to_string(), |own| format!("band.len[{own}]"));
        if at == 0 && panel.is_joined {
            (end, run) = (format!("{own} * {run}"), run * len);
        } else {
            axes.push((len, format!(", {{u32({own}), {pitch}, {step}}}")));
        }
    }
    axes.resize(3, (1, ", {1, 0, 0}".to_owned()));
    let lens: String = axes.iter().map(|own| format!(", {}", own.0)).collect();
    let axes: String = axes.into_iter().map(|own| own.1).collect();
    let (kind, base, Panel { start, bytes, .. }) =
        (type_name(panel.dtype), parameters.base(slot), panel);
    Some(format!(
        "    fill<{kind}, {pack}, {run}{lens}>({start} + {copy} * {bytes}, {base}, {offset}, {{{{u32({end}), 1, 1}}{axes}}});\n"
    ))
}
