//! Seeded stencils, written with slices or with edges, over odd sizes and offsets.

use fastrand::Rng;

use super::case::{Case, number};
use crate::element::{DType, Scalar};
use crate::ir::{Address, Binary, BorderIndex, Edge, Fold, Op, Output, Slot, Value};
use crate::layout::{Dims, Layout, Strides};

/// How many seeds are run on a GPU.
pub const COUNT: u64 = 200;

pub fn case(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let fifth = if seed < 100 { DType::F32 } else { DType::I16 };
    let dtype = [DType::F32, DType::F64, DType::U8, DType::C32, fifth][seed as usize % 5];
    let mirror = [Edge::Reflect, Edge::Symmetric][(seed / 20 + seed) as usize % 2];
    let edge = [None, Some(Edge::Wrap), Some(Edge::Clamp), Some(mirror)][seed as usize / 5 % 4];
    let lens = [9000..20_000, 90..160, 20..40][rng.usize(..3)].clone();
    let rank = 1 + usize::from(lens.end < 200) + usize::from(lens.end < 50);
    // Whole packs make for other code than rows that end within one.
    let step = [1, 16][rng.usize(..2)];
    let shape: Dims = (0..rank).map(|_| rng.usize(lens.clone()).next_multiple_of(step)).collect();
    let reduces = rng.u32(..4) == 0;
    let mut case = Case::new(format!("stencil {seed}"), &shape, if reduces { rank } else { 0 });

    let radius = [1, 1, 2, 8][rng.usize(..4)];
    let halo = if edge.is_none() { 2 * radius } else { 0 };
    let whole = Layout::contiguous(&shape.iter().map(|len| len + halo).collect::<Dims>());
    let source = if edge.is_none() { whole.strides.clone() } else { Strides::from_elem(0, rank) };
    let spare = whole.len() - crate::layout::extent(0, &shape, &source).len();
    let skew = usize::from(rng.u32(..4) == 0);
    let small = |rng: &mut Rng| number(dtype, rng.i8(-2..=2).into(), rng.i8(-2..=2).into());
    let first = case.array(dtype, &source, (skew, spare), |_| small(rng));
    let lens: Vec<Value> = shape.iter().map(|&len| case.scalar(Scalar::new(len as i64))).collect();

    let (mut total, is_cross) = (None, rng.bool());
    for tap in 0..rng.usize(3..12) {
        let moving = rng.usize(..rank) * usize::from(radius < 8 || tap >= 5);
        let mut shift = |axis| match axis == moving {
            false if is_cross => radius,
            // Taps share a long window only if they leave no wide gap in it.
            true if is_cross && radius == 8 && tap < 5 => 4 * tap,
            _ => rng.usize(..=2 * radius),
        };
        let shifts: Vec<isize> = (0..rank).map(|axis| shift(axis) as isize).collect();
        let distance = shifts.iter().zip(&source).map(|(shift, by)| shift * by).sum();
        let slot = case.neighbour(first, dtype, distance);
        for (axis, edge) in (0..rank).filter_map(|axis| Some((axis, edge?))) {
            let along: Strides = (0..rank).map(|own| (own == axis).into()).collect();
            let index = case.operand((shifts[axis] - radius as isize) as Address, &along);
            let border = BorderIndex { edge, index, len: lens[axis] };
            let position = case.push(Op::Border(border), DType::I64);
            case.add_move(slot, position, whole.strides[axis]);
        }
        let value = case.push(Op::Load(slot), dtype);
        let op = if tap % 2 == 0 { Binary::Sub } else { Binary::Add };
        total = Some(total.map_or(value, |total| case.push(Op::Binary(op, total, value), dtype)));
    }

    let value = total.unwrap();
    let mut target = |case: &mut Case, strides: &[isize]| -> Slot {
        case.array(dtype, strides, (rng.usize(..2), 0), |_| number(dtype, 7.0, 7.0))
    };
    if reduces {
        let to = target(&mut case, &Strides::from_elem(0, rank));
        case.output(Output::Reduce { fold: Fold::Sum, value, to });
    }
    if !reduces || is_cross {
        let to = target(&mut case, &whole.strides);
        case.output(Output::Store { value, to });
    }
    case.kernel.simplify();
    case
}
