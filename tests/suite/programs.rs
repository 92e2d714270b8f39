//! The benchmark's programs at their small sizes, against the checksums of their NumPy twins.

use crate::benchmark::checksums::RUNS;
use crate::benchmark::data::Fingerprint;
use crate::benchmark::programs::{self, Home, Program, SINGLE, Scale, Spelling};
use crate::common::{device, devices};

/// Its first lines say how to write it again.
const NUMPY: &str = include_str!("programs.tsv");

/// So few steps on so few values round less than the benchmark allows for in f32.
fn tightened(ours: Fingerprint) -> Fingerprint {
    if ours.tolerance == SINGLE { Fingerprint { tolerance: 1e-5, ..ours } } else { ours }
}

fn check<H: Home + Sync>(home: &H) {
    let programs = programs::all::<H>();
    let keys = Vec::from_iter(programs.iter().map(|program| program.key(Scale::Small)));
    let lines = NUMPY.lines().filter(|line| !line.starts_with('#'));
    let mut numpy = Vec::from_iter(lines.map(|line| line.split_once('\t').unwrap()));
    // Some programs are left out of a build without `linalg`.
    numpy.retain(|line| cfg!(feature = "linalg") || keys.iter().any(|key| key == line.0));
    assert_eq!(
        keys,
        Vec::from_iter(numpy.iter().map(|line| line.0)),
        "programs.tsv is out of date"
    );

    let complaint =
        |((program, (key, expected)), spelling): &((&Program<H>, (&str, &str)), _)| match program
            .run(*spelling, home, Scale::Small, RUNS)
            .map(|outcome| tightened(outcome.checksum))
        {
            Ok(ours) if ours.agrees(expected.parse().unwrap()) => None,
            found => {
                Some(format!("{key}, {spelling:?}: NumPy gives {expected}, and ndcuda {found:?}"))
            }
        };
    let by_hand = programs.iter().zip(numpy).map(|case| (case, Spelling::ByHand));
    let again = by_hand.clone().filter(|(case, _)| case.0.has_routines());
    let again = again.map(|(case, _)| (case, Spelling::Routines));
    // The benchmark itself checks every program without its scopes.
    let plain = by_hand.clone().filter(|(case, _)| case.0.group == programs::NEW_SMALL);
    let plain = plain.map(|(case, _)| (case, Spelling::Unscoped));
    let cases = Vec::from_iter(by_hand.chain(again).chain(plain));
    // On a GPU most of the time goes on compiling kernels, which threads do side by side.
    let wrong: Vec<String> = std::thread::scope(|scope| {
        let threads =
            Vec::from_iter(cases.chunks(4).map(|some| {
                scope.spawn(move || Vec::from_iter(some.iter().filter_map(complaint)))
            }));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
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
