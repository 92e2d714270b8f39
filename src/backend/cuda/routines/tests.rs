//! The kernels of routines compile, in each of their forms.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{SOMEWHERE, launches};
use crate::backend::cuda::codegen::Target;
use crate::backend::cuda::nvrtc::compile;
use crate::element::DType::{self, Bool, C64, F32, F64, I32, I64, U8};
use crate::ir::{Elements, Routine, RoutineCall};
use crate::layout::Layout;

fn call(routine: Routine, types: &[DType], len: usize) -> RoutineCall {
    let shape = [3, len];
    let args: Vec<_> = types.iter().map(|&dtype| (dtype, &shape[..])).collect();
    let results = routine.results(&args);
    let all = args.iter().copied().chain(results.iter().map(|(dtype, shape)| (*dtype, &shape[..])));
    let elements =
        |(dtype, shape)| Elements { buffer: 0, dtype, layout: Layout::contiguous(shape) };
    RoutineCall { routine, operands: all.map(elements).collect() }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_form() {
    let select = Routine::Select { axes: 1, skips_nan: false };
    let calls = [
        call(Routine::Sort, &[F32], 1000),
        call(Routine::Sort, &[U8], 3),
        call(Routine::SortDown, &[F64, I64], 100),
        call(Routine::Sort, &[F32], 5000),
        call(Routine::Argsort, &[F64], 1 << 32),
        call(select, &[F32], 100),
        call(select, &[F64], 5000),
        call(Routine::Largest { count: 5 }, &[I32], 1 << 32),
        call(Routine::Compact { count: 5 }, &[Bool, C64], 5000),
    ];
    let mut sources = FxHashSet::default();
    for (call, architecture) in calls.iter().zip([90, 75, 120].into_iter().cycle()) {
        let target = Target { architecture, ..Target::HOPPER };
        let all = launches(call, &vec![SOMEWHERE; call.operands.len()], SOMEWHERE, &target);
        sources.extend(all.list.iter().map(|launch| (launch.code.source(), architecture)));
    }
    assert_eq!(sources.len(), calls.len() + 1);
    #[cfg(feature = "linalg")]
    for (dtype, side, architecture) in [(F32, 3, 75), (C64, 32, 90)] {
        let both = [super::linalg::code(dtype), super::linalg::small::code(dtype, side)];
        sources.extend(both.map(|code| (code.source(), architecture)));
    }
    sources.into_par_iter().for_each(|(source, architecture)| {
        let image = compile(&source, &Target { architecture, ..Target::HOPPER }).unwrap();
        assert!(image.starts_with(b"\x7fELF"));
    });
}
