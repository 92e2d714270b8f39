//! The benchmark's programs at their small sizes, against the checksums of their NumPy twins.

use crate::benchmark::checksums::RUNS;
use crate::benchmark::data::Fingerprint;
use crate::benchmark::programs::{self, Home, SINGLE, Scale};
use crate::common::{device, devices};

/// Its first lines say how to write it again.
const NUMPY: &str = include_str!("programs.tsv");

/// So few steps on so few values round less than the benchmark allows for in f32.
fn tightened(ours: Fingerprint) -> Fingerprint {
    if ours.tolerance == SINGLE { Fingerprint { tolerance: 1e-5, ..ours } } else { ours }
}

fn check<H: Home>(home: &H) {
    let lines = NUMPY.lines().filter(|line| !line.starts_with('#'));
    let numpy = Vec::from_iter(lines.map(|line| line.split_once('\t').unwrap()));
    let programs = programs::all::<H>();
    let keys = Vec::from_iter(programs.iter().map(|program| program.key(Scale::Small)));
    assert_eq!(
        keys,
        Vec::from_iter(numpy.iter().map(|line| line.0)),
        "programs.tsv is out of date"
    );

    let mut wrong = Vec::new();
    for (program, (key, expected)) in programs.iter().zip(numpy) {
        match program.run(home, Scale::Small, RUNS).map(|outcome| tightened(outcome.checksum)) {
            Ok(ours) if ours.agrees(expected.parse().unwrap()) => {}
            found => wrong.push(format!("{key}: NumPy gives {expected}, and ndcuda {found:?}")),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn on_one_device_they_give_what_numpy_gives() {
    check(&device());
}

#[test]
fn sharded_they_give_what_numpy_gives() {
    check(&devices());
}
