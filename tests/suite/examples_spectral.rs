//! The solvers of the spectral examples against published values.

use ndcuda::prelude::*;

use crate::common;
use crate::scenarios::spectral::{Class, check_nas_ft, check_taylor_green, near, sharded, vortex};

#[test]
fn nas_ft_gives_nasas_checksums() {
    let shape = Class::S.shape();
    check_nas_ft(Class::S, DeviceArray::new(&common::device(), shape).unwrap());
    check_nas_ft(Class::S, sharded(&common::devices(), &shape));
    check_nas_ft(Class::W, sharded(&common::private_devices(3), &Class::W.shape()));
}

#[test]
fn taylor_green_gives_the_published_values() {
    let shape = [3, 32, 32, 32];
    check_taylor_green(DeviceArray::new(&common::device(), shape).unwrap());
    check_taylor_green(sharded(&common::devices(), &shape));
    check_taylor_green(sharded(&common::private_devices(3), &shape));
}

/// The value is NumPy's. By this time a solver that does not dealias has drifted from it.
#[test]
fn taylor_green_is_dealiased() {
    let solver = vortex(sharded::<f64>(&common::devices(), &[3, 32, 32, 32]), 300);
    near(solver.measure().unwrap().1, 0.884647423177, 1e-11);
}

#[test]
fn a_taylor_green_stage_is_five_passes() {
    let device = common::private_device();
    let one = Devices::new([device.clone()]).unwrap();
    let shape = [3, 16, 16, 16];
    let cost = |step: &mut dyn FnMut()| {
        let before = device.work();
        step();
        (device.work().transforms - before.transforms, device.work().kernels - before.kernels)
    };
    let mut plain = vortex(DeviceArray::new(&device, shape).unwrap(), 0);
    let mut shard = vortex(sharded::<f64>(&one, &shape), 0);
    let (transforms, kernels) = cost(&mut || plain.step(0.01).unwrap());
    assert!(transforms == 0 && kernels <= 4 * 5, "{transforms} transforms, {kernels} kernels");
    assert_eq!(cost(&mut || shard.step(0.01).unwrap()), (transforms, kernels));
}
