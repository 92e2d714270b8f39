//! Whole programs, written as users write them and never respelled to suit the planner. Each has a
//! twin in the file of the same name in `python/programs`, which takes its sizes from this list.

mod blind;
mod camera;
mod common;
mod equations;
mod filter_banks;
mod fluids;
mod harness;
mod imaging;
mod inference;
mod lessons;
mod mri;
mod particles;
mod signals;
mod spectral;
mod stencils;
mod vision;
mod waves;

pub use harness::{Home, Outcome, Spelling};

use super::Result;
use harness::Bench;

pub const STENCILS: &str = "stencils";
pub const TRANSFORMS: &str = "transforms";
pub const SMALL: &str = "small_programs";
pub const NEW_LARGE: &str = "new_large";
pub const NEW_SMALL: &str = "new_small";
pub const LESSONS_LARGE: &str = "lessons_large";
pub const LESSONS_SMALL: &str = "lessons_small";
pub const BLIND_LARGE: &str = "blind_large";
pub const BLIND_SMALL: &str = "blind_small";

/// The groups of the programs that guided the planner's design.
pub const GUIDING: &[&str] = &[STENCILS, TRANSFORMS, SMALL];
/// The groups of the programs that were written later, from the manual alone.
pub const NEW: &[&str] = &[NEW_LARGE, NEW_SMALL];
/// The groups of the programs that are kept from earlier blind sets.
pub const LESSONS: &[&str] = &[LESSONS_LARGE, LESSONS_SMALL];
/// The groups of the programs that were written last, by an author who had seen no plan.
pub const BLIND: &[&str] = &[BLIND_LARGE, BLIND_SMALL];
/// The sets by name. Their leads say different things, so no mean of leads mixes them.
pub const SETS: [(&str, &[&str]); 4] =
    [("guiding", GUIDING), ("new", NEW), ("lessons", LESSONS), ("blind", BLIND)];

/// The name of the set that a group of programs belongs to.
pub fn set_of(group: &str) -> Option<&'static str> {
    SETS.iter().find(|set| set.1.contains(&group)).map(|set| set.0)
}

/// The programs that have a second [`Spelling`], with the same result.
const WITH_ROUTINES: [&str; 6] = ["radar", "gauss", "pk", "mc", "welch_median", "dct"];

/// The tolerances of programs in f32, and of those in f64 or integers.
pub const SINGLE: f64 = 1e-4;
const DOUBLE: f64 = 1e-10;
/// Five standard deviations of the difference between two payoffs of `mc`, over their mean.
const RANDOM: f64 = 10.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// For tests, and to try the benchmark out.
    Small,
    Full,
}

/// The program's arguments, and the steps in one timed run.
type Size = (&'static [usize], usize);
type Body<H> = fn(&Bench<H>, &[usize]) -> Result<Outcome>;

pub struct Program<H> {
    pub name: &'static str,
    pub group: &'static str,
    tolerance: f64,
    small: Size,
    full: Size,
    body: Body<H>,
}

impl<H: Home> Program<H> {
    pub fn run(&self, spelling: Spelling, home: &H, scale: Scale, runs: usize) -> Result<Outcome> {
        let (arguments, steps) = self.size(scale);
        (self.body)(&Bench { spelling, home, runs, steps, tolerance: self.tolerance }, arguments)
    }

    /// The same program, with something else for its full size.
    pub fn with_full_size(self, full: Size) -> Self {
        Self { full, ..self }
    }

    pub fn has_routines(&self) -> bool {
        WITH_ROUTINES.contains(&self.name)
    }

    /// What tells a twin to do the same work: the name, the steps in a run, and the arguments.
    pub fn key(&self, scale: Scale) -> String {
        let (arguments, steps) = self.size(scale);
        arguments.iter().fold(format!("{}:{steps}", self.name), |key, n| format!("{key}:{n}"))
    }

    fn size(&self, scale: Scale) -> Size {
        if scale == Scale::Small { self.small } else { self.full }
    }
}

fn program<H>(
    name: &'static str,
    group: &'static str,
    tolerance: f64,
    small: Size,
    full: Size,
    body: Body<H>,
) -> Program<H> {
    Program { name, group, tolerance, small, full, body }
}

#[rustfmt::skip]
pub fn all<H: Home>() -> Vec<Program<H>> {
    use {camera::*, equations::*, filter_banks::*, fluids::*, imaging::*, inference::*, mri::*};
    use {particles::*, signals::*, spectral::*, stencils::*, vision::*, waves::*};

    let mut all = vec![
        program("radar", STENCILS, DOUBLE, (&[32, 2, 300], 1), (&[1024, 8, 3000], 2), |b, n| radar(b, n[0], n[1], n[2])),
        program("fbp", STENCILS, SINGLE, (&[32, 24], 1), (&[1024, 360], 1), |b, n| fbp(b, n[0], n[1])),
        program("median3", STENCILS, DOUBLE, (&[4, 48], 1), (&[16, 2048], 2), |b, n| median3(b, n[0], n[1])),
        program("gauss", STENCILS, SINGLE, (&[4, 48], 1), (&[16, 2048], 2), |b, n| gauss(b, n[0], n[1])),
        program("histnorm", STENCILS, SINGLE, (&[4, 48], 1), (&[16, 2048], 2), |b, n| histnorm(b, n[0], n[1])),
        program("wave3d", STENCILS, SINGLE, (&[32], 2), (&[512], 3), |b, n| wave(b, n[0], false)),
        program("wave3d_roll", STENCILS, SINGLE, (&[32], 2), (&[512], 3), |b, n| wave(b, n[0], true)),
        program("heat2d", STENCILS, SINGLE, (&[64], 2), (&[8192], 10), |b, n| heat2d(b, n[0])),
        program("cg", STENCILS, DOUBLE, (&[24], 2), (&[256], 10), |b, n| cg(b, n[0])),
        program("pm", STENCILS, SINGLE, (&[16], 2), (&[256], 2), |b, n| pm(b, n[0])),
        program("pk", STENCILS, SINGLE, (&[16], 2), (&[256], 3), |b, n| pk(b, n[0])),
        program("lbm", STENCILS, SINGLE, (&[64], 2), (&[4096], 5), |b, n| lbm(b, n[0])),
        program("mc", STENCILS, RANDOM, (&[1 << 16], 2), (&[1 << 25], 10), |b, n| mc(b, n[0])),

        program("ptycho", TRANSFORMS, SINGLE, (&[64, 16, 36], 1), (&[2048, 256, 2048], 2), |b, n| ptycho(b, n[0], n[1], n[2])),
        program("welch", TRANSFORMS, SINGLE, (&[1 << 15], 1), (&[1 << 27], 5), |b, n| welch(b, n[0], false)),
        program("welch_median", TRANSFORMS, SINGLE, (&[1 << 15], 1), (&[1 << 27], 1), |b, n| welch(b, n[0], true)),
        program("lucy3d", TRANSFORMS, SINGLE, (&[10, 30, 30], 1), (&[200, 600, 600], 3), |b, n| lucy3d(b, [n[0], n[1], n[2]])),
        program("piv", TRANSFORMS, SINGLE, (&[12, 16], 1), (&[4096, 64], 10), |b, n| phasecorr(b, n[0], n[1])),
        program("phasecorr", TRANSFORMS, SINGLE, (&[2, 64], 1), (&[16, 2048], 3), |b, n| phasecorr(b, n[0], n[1])),
        program("wiener1024", TRANSFORMS, SINGLE, (&[2, 32], 1), (&[32, 1024], 1), |b, n| wiener(b, n[0], n[1])),
        program("gpe2d", TRANSFORMS, SINGLE, (&[64], 2), (&[4096], 10), |b, n| gpe::<f32, H>(b, n[0], 2)),
        program("gpe3d", TRANSFORMS, DOUBLE, (&[24], 2), (&[256], 10), |b, n| gpe::<f64, H>(b, n[0], 3)),
        program("vort2d", TRANSFORMS, DOUBLE, (&[48], 2), (&[3072], 3), |b, n| vort(b, n[0], false)),
        program("dct", TRANSFORMS, DOUBLE, (&[48], 2), (&[4096], 5), |b, n| dct(b, n[0])),

        program("wiener256", SMALL, SINGLE, (&[3, 16], 1), (&[16, 256], 1), |b, n| wiener(b, n[0], n[1])),
        program("vort2d_small", SMALL, DOUBLE, (&[32], 2), (&[256], 30), |b, n| vort(b, n[0], true)),
        program("ks1d", SMALL, DOUBLE, (&[512], 4), (&[512], 100), |b, n| ks1d(b, n[0])),

        program("multislice", NEW_LARGE, SINGLE, (&[32], 2), (&[512], 5), |b, n| multislice(b, n[0])),
        program("griffinlim", NEW_LARGE, SINGLE, (&[1 << 13], 1), (&[1 << 25], 3), |b, n| griffinlim(b, n[0])),
        program("channelizer", NEW_LARGE, SINGLE, (&[1 << 16], 1), (&[1 << 26], 5), |b, n| channelizer(b, n[0])),
        #[cfg(feature = "linalg")]
        program("mvdr", NEW_LARGE, SINGLE, (&[1], 1), (&[128], 3), |b, n| mvdr(b, n[0])),
        program("sense", NEW_LARGE, SINGLE, (&[40], 1), (&[320], 3), |b, n| sense(b, n[0])),
        program("nufft", NEW_LARGE, SINGLE, (&[40], 1), (&[320], 3), |b, n| nufft(b, n[0])),
        program("pic", NEW_LARGE, SINGLE, (&[32], 2), (&[1024], 3), |b, n| pic(b, n[0])),
        program("nbody", NEW_LARGE, SINGLE, (&[128], 2), (&[16384], 2), |b, n| nbody(b, n[0])),
        program("gmm", NEW_LARGE, SINGLE, (&[2048], 1), (&[1 << 21], 3), |b, n| gmm(b, n[0])),
        program("particles", NEW_LARGE, DOUBLE, (&[1024], 2), (&[1 << 23], 3), |b, n| particles(b, n[0])),
        program("ising", NEW_LARGE, DOUBLE, (&[32], 2), (&[8192], 5), |b, n| ising(b, n[0])),
        program("cahn", NEW_LARGE, SINGLE, (&[24], 2), (&[384], 5), |b, n| cahn(b, n[0])),
        program("shallow", NEW_LARGE, DOUBLE, (&[64], 2), (&[4096], 5), |b, n| shallow(b, n[0])),
        program("tv", NEW_LARGE, SINGLE, (&[32], 2), (&[2048], 5), |b, n| tv(b, n[0])),
        program("warp", NEW_LARGE, SINGLE, (&[32], 1), (&[2048], 3), |b, n| warp(b, n[0])),
        program("matching", NEW_LARGE, SINGLE, (&[96], 1), (&[2048], 3), |b, n| matching(b, n[0])),
        program("fdtd", NEW_LARGE, SINGLE, (&[24], 2), (&[384], 3), |b, n| fdtd(b, n[0])),
        program("multigrid", NEW_LARGE, DOUBLE, (&[16], 1), (&[256], 3), |b, n| multigrid(b, n[0])),
        program("euler", NEW_LARGE, DOUBLE, (&[24], 1), (&[1024], 3), |b, n| euler(b, n[0])),
        program("mixing", NEW_LARGE, DOUBLE, (&[8], 1), (&[768], 3), |b, n| mixing(b, n[0])),
        program("nlmeans", NEW_LARGE, SINGLE, (&[32], 1), (&[2048], 3), |b, n| nlmeans(b, n[0])),
        program("flow", NEW_LARGE, SINGLE, (&[64], 1), (&[2048], 3), |b, n| flow(b, n[0])),

        program("nls", NEW_SMALL, DOUBLE, (&[256], 10), (&[2048], 200), |b, n| nls(b, n[0])),
        program("burgers2d", NEW_SMALL, DOUBLE, (&[32], 2), (&[192], 40), |b, n| burgers2d(b, n[0])),
        program("neurons", NEW_SMALL, DOUBLE, (&[200], 40), (&[10_000], 200), |b, n| neurons(b, n[0])),
        program("dopri", NEW_SMALL, DOUBLE, (&[16], 10), (&[128], 50), |b, n| dopri(b, n[0])),
    ];
    all.extend(lessons::all());
    all.extend(blind::all());
    all
}
