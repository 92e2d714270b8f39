//! Running the spectral examples' solvers, and checking them against published values.

#[path = "../../../examples/nas_ft/classes.rs"]
mod classes;
#[path = "../../../examples/nas_ft/solver.rs"]
mod nas_ft;
#[path = "../../../examples/taylor_green/solver.rs"]
pub mod taylor_green;

pub use classes::Class;
use ndcuda::prelude::*;

pub fn check_nas_ft<P: Place>(class: Class, field: Array<Complex<f64>, P>) {
    let mut solver = nas_ft::Solver::new(field).unwrap();
    for published in class.checksums() {
        let found = solver.step().unwrap();
        assert!(classes::verifies(found, published), "{class:?}: {found}, not {published}");
    }
}

pub fn near(found: f64, published: f64, tolerance: f64) {
    assert!((found - published).abs() < tolerance, "{found}, not {published}");
}

pub fn vortex<P: Place>(velocity: Array<f64, P>, steps: usize) -> taylor_green::Solver<P> {
    let mut solver = taylor_green::Solver::new(velocity).unwrap();
    (0..steps).for_each(|_| solver.step(0.01).unwrap());
    solver
}

/// Energy and enstrophy are from the International Workshop on High-Order CFD Methods, case C3.5.
pub fn check_taylor_green<P: Place>(velocity: Array<f64, P>) {
    let solver = vortex(velocity, 10);
    let (energy, enstrophy) = solver.measure().unwrap();
    near(energy, 0.124953117517, 2e-12);
    near(enstrophy, 0.375249931114, 2e-11);
    // From NumPy. It has the other sign if the nonlinear term has, which the means do not show.
    near(solver.fields().slice(s![2, 0, 0, 4]).item().unwrap(), 0.024999834518, 1e-12);
}

pub fn sharded<T: Element>(devices: &Devices, shape: &[usize]) -> ShardedArray<T> {
    ShardedArray::new(devices, shape, Split::axis(shape.len() - 3)).unwrap()
}
