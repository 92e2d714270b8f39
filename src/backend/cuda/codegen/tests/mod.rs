//! Sample kernels, which are compiled with NVRTC, and run on a GPU against the host interpreter.

mod bands;
mod case;
mod compiles;
mod every_op;
mod gpu;
mod layers;
mod passes;
mod random;
mod schedules;
mod stencils;
mod sweeps;

use super::Target;

const HOPPER: Target = Target::HOPPER;

/// A GPU for which a few thousand elements are many, so that they get the code for large arrays. Its
/// shared memory is too small for the longest tables of their scatters.
const SMALL: Target = Target { multiprocessors: 1, shared_bytes: 36 << 10, ..HOPPER };

mod nvrtc {
    use rayon::prelude::*;

    use super::super::{schedule, source};
    use super::case::Case;
    use super::{HOPPER, SMALL, Target, every_op, random, stencils};
    use crate::backend::cuda::nvrtc::compile;
    use crate::element::{DType, Scalar};
    use crate::ir::{Fold, Op, Output};

    fn compile_all(cases: Vec<Case>, target: Target) {
        cases.into_par_iter().for_each(|Case { name, kernel, .. }| {
            match compile(&source(&kernel.program, &schedule(&kernel, &target)), &target) {
                Ok(image) => assert!(image.starts_with(b"\x7fELF"), "{name}"),
                Err(failure) => panic!("{name}: {failure:?}"),
            }
        });
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn every_operation_compiles_on_every_type() {
        compile_all(every_op::cases(), HOPPER);
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn many_operands_fit_in_shared_memory() {
        let cases = [false, true].map(|reduces| {
            let mut case = Case::new(format!("reduces: {reduces}"), &[64, 64], reduces.into());
            for _ in 0..24 {
                let zero = |_| Scalar::zero(DType::C64);
                let from = case.array(DType::C64, &[1, 64], (0, 0), zero);
                let to = case.array(DType::C64, &[64, (!reduces).into()], (0, 0), zero);
                let value = case.push(Op::Load(from), DType::C64);
                let sum = Output::Reduce { fold: Fold::Sum, value, to };
                case.output(if reduces { sum } else { Output::Store { value, to } });
            }
            case
        });
        compile_all(cases.into(), HOPPER);
    }

    /// These use an instruction that the oldest NVRTC lacks, so CI runs this with that one too.
    #[test]
    #[ignore = "needs NVRTC"]
    fn sums_of_several_floats_compile() {
        let cases = [DType::F32, DType::C32].map(|dtype| {
            let mut case = Case::new(format!("{dtype:?}"), &[1 << 16], 0);
            let [value, when] = [Scalar::zero(dtype), Scalar::new(true)].map(|x| case.scalar(x));
            let to = case.array(dtype, &[1], (0, 0), |_| Scalar::zero(dtype));
            case.output(Output::Scatter { value, when, add: true, to });
            case
        });
        compile_all(cases.into(), SMALL);
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn every_form_compiles() {
        compile_all((0..28).map(random::case).collect(), HOPPER);
        compile_all((28..70).map(random::case).chain((0..20).map(stencils::case)).collect(), SMALL);
        compile_all((70..98).map(random::case).collect(), Target { architecture: 75, ..SMALL });
    }
}
