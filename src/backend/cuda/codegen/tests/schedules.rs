//! The choices that speed depends on, which need no GPU to check.

use rustc_hash::FxHashSet;

use super::super::variant::{KernelKind, ScatterTable, Width};
use super::super::{Launches, schedule};
use super::{HOPPER, SMALL, random, stencils};
use crate::backend::Failure;
use crate::element::DType;
use crate::ir::{Fold, Kernel, KernelOperand, Op, Output};

/// Copies the first operand to the second, or with `inner` axes sums it.
pub fn kernel(
    dtype: DType,
    shape: &[usize],
    inner: usize,
    from: KernelOperand,
    to: KernelOperand,
) -> Kernel {
    let operands = [from, to].into_iter().collect();
    let mut kernel = Kernel { shape: shape.into(), inner, operands, ..Kernel::default() };
    let value = kernel.program.push(Op::Load(0), dtype);
    kernel.program.outputs.push(match inner {
        0 => Output::Store { value, to: 1 },
        _ => Output::Reduce { fold: Fold::Sum, value, to: 1 },
    });
    kernel
}

pub fn at(base: u64, strides: &[isize]) -> KernelOperand {
    KernelOperand::strided(base, strides)
}

fn plan(shape: &[usize], inner: usize, from: KernelOperand, to: KernelOperand) -> Launches {
    schedule(&kernel(DType::F32, shape, inner, from, to), &HOPPER)
}

#[test]
fn packs_follow_alignment_and_strides() {
    use Width::{Single, Staged};
    let packed = |phase| Width::Packed { phase, even: true };
    let widths = |shape: &[usize], from, to| {
        let variant = plan(shape, 0, from, to).variant;
        [0, 1].map(|slot| variant.operand(slot).width)
    };
    assert_eq!(widths(&[1001], at(0, &[1]), at(16, &[1])), [packed(0); 2]);
    assert_eq!(widths(&[1001], at(4, &[1]), at(16, &[1])), [Single, packed(0)]);
    assert_eq!(widths(&[1001], at(0, &[1]), at(4, &[1])), [Single; 2]);
    assert_eq!(widths(&[9, 63], at(0, &[63, 1]), at(0, &[64, 1])), [Single, packed(0)]);
    assert_eq!(widths(&[99, 64], at(0, &[1, 99]), at(0, &[64, 1])), [Staged, Single]);
    // A large kernel has packs at any offsets.
    assert_eq!(widths(&[1 << 20], at(4, &[1]), at(16, &[1])), [packed(1), packed(0)]);
    assert_eq!(widths(&[1 << 20], at(0, &[1]), at(4, &[1])), [packed(3), packed(0)]);
}

#[test]
fn a_thread_takes_several_of_a_batch_that_shares_its_loads() {
    let taken = |batch: usize, len: usize, stride: isize| {
        plan(&[batch, len], 0, at(0, &[stride, 1]), at(0, &[2 * len as isize, 1])).variant.patch[0]
    };
    assert_eq!([taken(32, 1 << 20, 0), taken(3, 1 << 22, 0)], [4, 3]);
    // Nothing is shared; what is shared stays in the L1 cache; the threads would be too few.
    assert_eq!(
        [taken(32, 1 << 20, 1 << 20), taken(1 << 15, 1024, 0), taken(4, 1 << 18, 0)],
        [1; 3]
    );
}

#[test]
fn lengths_share_a_module_until_offsets_need_64_bits() {
    let variant = |len, stride| plan(&[len], 0, at(0, &[stride]), at(0, &[1])).variant;
    assert!([1, 3, 1024, 1 << 30].iter().all(|&len| variant(len, 1) == variant(8, 1)));
    let wide = |len, stride| variant(len, stride).wide;
    assert!(wide(1 << 31, 1) && wide(3, -1 << 30) && !wide(2, -1 << 30));
}

#[test]
fn only_long_reductions_of_few_results_take_scratch_memory() {
    let scratch = |shape: [usize; 2], strides: [isize; 2]| {
        plan(&shape, 1, at(0, &strides), at(0, &[1, 0])).scratch_bytes
    };
    assert_eq!(scratch([1, 4096], [0, 1]), 0);
    assert_eq!(scratch([8192, 16384], [16384, 1]), 0);
    assert_eq!(scratch([1 << 25, 4], [1, 1 << 25]), 0);
    assert!((1..1 << 20).contains(&scratch([4, 1 << 33], [1, 4])));
}

#[test]
fn a_reduction_that_is_split_has_a_block_for_each_multiprocessor() {
    for [rows, len] in [[16, 1 << 16], [1, 1 << 20], [3, 1 << 19], [4, 1 << 26]] {
        let launches = plan(&[rows, len], 1, at(0, &[len as isize, 1]), at(0, &[1, 0]));
        let [blocks, splits] = launches.list().unwrap()[0].grid;
        assert!(blocks * splits >= HOPPER.multiprocessors, "{rows} × {len}: {blocks} × {splits}");
    }
}

#[test]
fn too_many_parameters_are_refused() {
    let refusal = |operands: isize| {
        let mut kernel = kernel(DType::F32, &[2; 16], 0, at(0, &[1 << 40; 16]), at(0, &[2; 16]));
        for slot in 2..operands {
            kernel.operands.push(at(0, &[slot + 5; 16]));
            kernel.program.outputs.push(Output::Store { value: 0, to: slot as u16 });
        }
        schedule(&kernel, &HOPPER).list().err()
    };
    assert!(refusal(20).is_none());
    assert!(matches!(refusal(40), Some(Failure::Unsupported(why)) if why.contains("4096")));
}

#[test]
fn the_random_kernels_reach_every_path() {
    let cases =
        (0..random::COUNT).map(random::case).chain((0..stencils::COUNT).map(stencils::case));
    let mut seen = FxHashSet::default();
    for (case, target) in
        cases.flat_map(|case| [HOPPER, SMALL].map(|target| (case.kernel.clone(), target)))
    {
        let Launches { variant, scratch_bytes, .. } = schedule(&case, &target);
        let kind = match variant.kind {
            KernelKind::Map => "map",
            KernelKind::Tile { .. } => "tile",
            KernelKind::Stencil { .. } => "stencil",
            KernelKind::Reduce
                if case.program.values.iter().any(|instr| matches!(instr.op, Op::Folded(..))) =>
            {
                "row totals"
            }
            KernelKind::Reduce => "reduce",
            KernelKind::Product { .. } => "product",
            KernelKind::Scan => "scan",
            KernelKind::LongScan => "long scan",
            KernelKind::Recurrence | KernelKind::Relay { .. } => "recurrence",
            KernelKind::Scatter(ScatterTable::None) => "scatter",
            KernelKind::Scatter(ScatterTable::Whole | ScatterTable::Large(_)) => "table",
            KernelKind::Scatter(ScatterTable::Tagged) => "tagged table",
            KernelKind::Fft { .. } => "passes",
            KernelKind::Layers { .. } => "layers",
        };
        let traits = [
            ("narrow", !variant.wide),
            ("wide", variant.wide),
            ("single", variant.lanes() == 1),
            ("packs", variant.lanes() > 1),
            ("skew", variant.skew > 0),
            ("slack", matches!(variant.kind, KernelKind::Tile { slack: 1.., .. })),
            ("columns", variant.columns()),
            ("splits", scratch_bytes > 0),
        ];
        seen.extend(traits.into_iter().filter(|pair| pair.1).map(|pair| (kind, pair.0)));
    }
    let wanted = [
        ("map", "narrow wide single packs skew"),
        ("tile", "narrow wide slack"),
        ("stencil", "single packs skew splits"),
        ("reduce", "narrow wide single packs columns splits"),
        ("row totals", "single packs columns"),
        ("scan", "narrow wide single packs columns"),
        ("long scan", "narrow single packs columns"),
        ("scatter", "narrow wide single packs"),
        ("table", "narrow"),
        ("tagged table", "narrow"),
    ];
    let all =
        wanted.iter().flat_map(|(kind, traits)| traits.split(' ').map(move |own| (*kind, own)));
    assert_eq!(all.filter(|path| !seen.contains(path)).collect::<Vec<_>>(), []);
}
