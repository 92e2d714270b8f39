//! Kernels with bands, as the planner makes them for several GPUs. They are compiled, and not run.

use super::super::{Target, schedule, source};
use super::HOPPER;
use crate::backend::cuda::nvrtc::compile;
use crate::backend::cuda::tuning::{Speeds, tuning};
use crate::ir::Task;
use crate::plan::band::tests::{PROGRAMS, eager, program};
use crate::plan::tests::passes::{array, plan_for};

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_kernels_with_bands_within_a_gpus_limits() {
    let (turing, mut count) = (Target { architecture: 75, shared_bytes: 64 << 10, ..HOPPER }, 0);
    for (number, target) in (0..PROGRAMS).zip([HOPPER, turing].iter().cycle()) {
        let slow = eager(tuning(target, Speeds::HOPPER), 132);
        let results = program::<f32>(number, [9004, 32, 12], &mut array);
        for step in plan_for(&Vec::from_iter(&results), slow).steps {
            let Task::Kernel(call) = step.task else { continue };
            if call.kernel.bands.is_some() {
                let launches = schedule(&call.kernel, target);
                assert!(launches.fields.bytes() <= 8 * call.kernel.words());
                assert!(launches.list().unwrap()[0].shared_bytes < target.shared_bytes);
                compile(&source(&call.kernel.program, &launches), target).unwrap();
                count += 1;
            }
        }
    }
    assert!(count >= PROGRAMS - 2);
}
