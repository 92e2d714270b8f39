//! Seeded stencils in every spelling, against plain loops. On a GPU the arrays are large enough for
//! the kernels that reuse their neighbours.

use fastrand::Rng;
use ndarray::{Array3, Zip};
use ndcuda::Slice;
use ndcuda::prelude::*;

use crate::oracle::{cases, download, upload};

#[test]
fn stencils_agree_however_they_are_written() {
    let size = cases(3000, 1_200_000).end as f64;
    for seed in cases(400, 30) {
        let rng = &mut Rng::with_seed(seed);
        let (rank, step) = (rng.usize(1..4), [1, 4][rng.usize(..2)]);
        let side = size.powf(1.0 / rank as f64) as usize;
        let shape = [0, 1, 2].map(|axis| {
            if axis + rank < 3 { 1 } else { (side + rng.usize(..9)).next_multiple_of(step) }
        });
        let host = Array3::from_shape_fn(shape, |_| f32::from(rng.i8(-3..4)));
        let (x, spelling, radius) = (upload(&host.clone().into_dyn()), seed % 6, rng.isize(1..5));
        let mode = [Pad::Wrap, Pad::Wrap, Pad::Edge, Pad::Reflect, Pad::Constant(5.0), Pad::Edge]
            [spelling as usize];
        let halo = shape.map(|len| if len == 1 { 0 } else { radius });
        let padded = x.pad(halo.map(|width| (width as usize, width as usize)), mode);
        let padded = if spelling == 5 { padded.eval().unwrap().into() } else { padded };

        let mut taps: Vec<[isize; 3]> = Vec::new();
        let got = if rng.u8(..4) == 0 {
            let axis = 2 - rng.usize(..rank);
            taps.extend(
                (-radius..=radius).map(|by| [0, 1, 2].map(|own| if own == axis { by } else { 0 })),
            );
            let kept = [0, 1, 2].map(|own| {
                if own == axis {
                    Slice::from(..)
                } else {
                    Slice::from(halo[own]..halo[own] + shape[own] as isize)
                }
            });
            padded.slice(kept).windows(axis, taps.len(), 1).sum(-1)
        } else {
            let is_cross = rng.bool();
            for _ in 0..rng.usize(3..14) {
                let axis = 2 - rng.usize(..rank);
                taps.push([0, 1, 2].map(|own| {
                    if is_cross && own != axis { 0 } else { rng.isize(-halo[own]..=halo[own]) }
                }));
            }
            let tap =
                |by: &[isize; 3]| match spelling {
                    0 => (0..3)
                        .filter(|&axis| by[axis] != 0)
                        .fold(x.view(), |x, axis| x.roll(axis, -by[axis])),
                    _ => {
                        let starts = [0, 1, 2].map(|axis| halo[axis] + by[axis]);
                        padded.slice([0, 1, 2].map(|axis| {
                            Slice::from(starts[axis]..starts[axis] + shape[axis] as isize)
                        }))
                    }
                };
            taps.iter().map(tap).reduce(|sum, term| sum + term).unwrap()
        };

        let read = |at: [isize; 3]| {
            let mut index = [0; 3];
            for (axis, (at, len)) in at.into_iter().zip(shape.map(|len| len as isize)).enumerate() {
                index[axis] = match mode {
                    _ if (0..len).contains(&at) => at,
                    Pad::Constant(value) => return value,
                    Pad::Wrap => at.rem_euclid(len),
                    Pad::Reflect if at < 0 => -at,
                    Pad::Reflect => 2 * len - 2 - at,
                    _ => at.clamp(0, len - 1),
                } as usize;
            }
            host[index]
        };
        let expected = Zip::indexed(&host).map_collect(|(i, j, k), _| {
            taps.iter()
                .map(|by| read([i as isize + by[0], j as isize + by[1], k as isize + by[2]]))
                .sum::<f32>()
        });
        if rng.u8(..4) == 0 {
            let total: f64 = expected.iter().map(|&value| f64::from(value.abs())).sum();
            assert_eq!(got.abs().cast::<f64>().sum(..).item().unwrap(), total, "seed {seed}");
        } else {
            assert!(download(got).unwrap() == expected.into_dyn(), "seed {seed}");
        }
    }
}
