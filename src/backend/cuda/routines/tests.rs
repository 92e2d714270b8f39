//! The kernels of routines compile, in each of their forms.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::schedule;
use crate::backend::cuda::codegen::Target;
use crate::backend::cuda::nvrtc::compile;
use crate::element::DType::{self, Bool, C64, F32, F64, I32, I64, U8};
#[cfg(feature = "linalg")]
use crate::ir::MatrixRoutine::{Cholesky, Determinant, Eigh, Inverse};
use crate::ir::{Elements, Kernel, KernelOperand, Routine, RoutineCall};
use crate::layout::Layout;

fn call(routine: Routine, types: &[DType], shape: &[usize]) -> RoutineCall {
    let args: Vec<_> = types.iter().map(|&dtype| (dtype, shape)).collect();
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
        call(Routine::Sort, &[F32], &[3, 1000]),
        call(Routine::Sort, &[U8], &[3, 3]),
        call(Routine::SortDown, &[F64, I64], &[3, 100]),
        call(Routine::Sort, &[F32], &[3, 5000]),
        call(Routine::Argsort, &[F64], &[3, 1 << 32]),
        call(select, &[F32], &[3, 100]),
        call(select, &[F64], &[3, 5000]),
        call(Routine::Largest { count: 5 }, &[I32], &[3, 1 << 32]),
        call(Routine::Compact { count: 5 }, &[Bool, C64], &[3, 5000]),
        #[cfg(feature = "linalg")]
        call(Routine::Matrix(Determinant), &[F32], &[3, 3]),
        #[cfg(feature = "linalg")]
        call(Routine::Matrix(Inverse), &[F64, I64], &[7, 7]),
        #[cfg(feature = "linalg")]
        call(Routine::Matrix(Cholesky), &[C64, I64], &[1, 1]),
        #[cfg(feature = "linalg")]
        call(Routine::Matrix(Inverse), &[C64, I64], &[40, 40]),
        #[cfg(feature = "linalg")]
        call(Routine::Matrix(Eigh), &[C64, I64], &[4, 4]),
        #[cfg(feature = "linalg")]
        call(Routine::Matrix(Determinant), &[C64], &[32, 32]),
        #[cfg(feature = "linalg")]
        call(Routine::Matrix(Determinant), &[F32], &[33, 33]),
        #[cfg(feature = "linalg")]
        call(Routine::Matrix(Determinant), &[C64], &[33, 33]),
    ];
    let mut sources = FxHashMap::<_, Vec<_>>::default();
    for (call, architecture) in calls.iter().zip([90, 75, 120].into_iter().cycle()) {
        let target = Target { architecture, ..Target::HOPPER };
        let kernels = schedule(call, &target).kernels.into_iter();
        kernels
            .for_each(|own| sources.entry((own.code, architecture)).or_default().push(own.entry));
    }
    assert_eq!(sources.len(), calls.len() + 1);
    sources.into_par_iter().for_each(|((code, architecture), entries)| {
        let image = compile(&code.source(), &Target { architecture, ..Target::HOPPER }).unwrap();
        assert!(image.starts_with(b"\x7fELF"));
        for entry in entries {
            let section = format!(".text.{entry}\0");
            assert!(
                image.windows(section.len()).any(|bytes| bytes == section.as_bytes()),
                "{entry}"
            );
        }
    });
}

#[test]
fn a_run_gives_its_addresses_to_launches_that_were_listed_without() {
    let all = schedule(&call(Routine::Sort, &[F32], &[3, 5000]), &Target::HOPPER);
    let entries = Vec::from_iter(all.list.iter().map(|launch| all.kernels[launch.kernel].entry));
    assert_eq!(entries, ["zero_scratch", "count", "sweep", "sweep", "sweep", "sweep"]);

    let (operands, scratch) = ([0x10_0000, 0x20_0000], 0x30_0000);
    let bases = operands.map(|base| KernelOperand { base, ..KernelOperand::default() });
    let kernel = Kernel { operands: bases.into(), ..Kernel::default() };
    let bound = |at: usize| all.bound(&kernel, scratch).nth(at).unwrap().params;
    assert_eq!(bound(0)[0], scratch);
    assert_eq!(bound(2)[0], operands[0]);
    // The last pass reads a spare buffer, writes the result, and moves no places.
    assert!((scratch + 1..scratch + all.scratch_bytes as u64).contains(&bound(5)[0]));
    assert_eq!(bound(5)[1..4], [operands[1], 0, 0]);
}
