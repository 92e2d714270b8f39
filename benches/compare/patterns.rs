//! Stencils, gathers, scans and row statistics that no program of the benchmark has, as a check
//! that the planner's rules are general. The floor of each is a copy of the bytes that it must move.

use ndcuda::prelude::*;

use crate::Result;
use crate::data;
use crate::floors::Bare;
use crate::report::Report;
use crate::table::Row;
use crate::timing::{ours, race};

const COPY: &str = "copy of as many bytes";
const SIDE: usize = 8192;
const LEN: usize = SIDE * SIDE;

struct Meter<'a> {
    device: &'a Device,
    report: &'a mut Report,
}

impl Meter<'_> {
    /// `bytes` is what an element must read and write, and `share` the target, if there is one.
    fn row<T: Element>(
        &mut self,
        work: &str,
        bytes: usize,
        share: Option<f64>,
        x: Expr<T>,
    ) -> Result<()> {
        let bare = Bare::new(self.device)?;
        let [time, copy] = race([ours(self.device, || x.eval()), bare.copy(LEN * bytes / 2)?])?;
        let row = Row::new(work, time).beside(COPY, copy);
        self.report.push(share.into_iter().fold(row, |row, share| row.speed(share, &[COPY])));
        Ok(())
    }
}

pub fn rows(device: &Device, report: &mut Report) -> Result<()> {
    let mut meter = Meter { device, report };
    let [x, y] = [1, 2].map(|seed| data::real::<f32>(device, &[SIDE, SIDE], seed));
    let (x, y) = (x?, y?);
    let bytes = (x.abs() * 255.0).cast::<u8>().eval()?;

    let odd = x.reshape([LEN]).slice(s![..8191 * 8193]).reshape([8191, 8193]);
    meter.row("Transposed copy of 8191×8193 f32", 8, Some(0.85), odd.t())?;
    meter.row("`x / 3 + 1`, 8192² u8", 2, None, &bytes / 3 + 1)?;
    meter.row("`max(x, 7) + 1`, 8192² u8", 2, Some(0.85), bytes.maximum(7) + 1)?;
    meter.row("Running sum of 2²⁶ f32", 8, Some(0.85), x.reshape([LEN]).cumsum(0))?;
    for axis in [0, 1] {
        meter.row(
            &format!("Running sum of 8192² f32 along axis {axis}"),
            8,
            Some(0.85),
            x.cumsum(axis),
        )?;
    }

    let padded = x.pad([(1, 1); 2], Pad::Reflect);
    let at = |i: usize, j: usize| padded.slice(s![i..i + SIDE, j..j + SIDE]);
    let across = at(0, 2) + 2.0 * at(1, 2) + at(2, 2) - at(0, 0) - 2.0 * at(1, 0) - at(2, 0);
    let down = at(2, 0) + 2.0 * at(2, 1) + at(2, 2) - at(0, 0) - 2.0 * at(0, 1) - at(0, 2);
    meter.row("Sobel gradient of 8192² f32", 8, None, (across.square() + down.square()).sqrt())?;

    let boxes = x.pad([(2, 2); 2], Pad::Edge).windows(0, 5, 1).windows(1, 5, 1);
    meter.row("5×5 mean of 8192² f32, by windows", 8, None, boxes.mean([2, 3]))?;
    let blocks = x.reshape([SIDE / 2, 2, SIDE / 2, 2]);
    meter.row("2×2 maximum of 8192² f32", 5, None, blocks.max([1, 3]))?;

    let [du, dv] =
        [&x, &y].map(|u| u.roll(0, 1) + u.roll(0, -1) + u.roll(1, 1) + u.roll(1, -1) - 4.0 * u);
    let reaction = &x * &y * &y;
    let fields =
        [&x + 0.2 * du - &reaction + 0.04 * (1.0 - &x), &y + 0.1 * dv + &reaction - 0.1 * &y];
    meter.row("Gray-Scott step on 8192² f32, by rolls", 16, None, stack(0, fields))?;

    let cells = (&bytes & 1).eval()?;
    let shifts =
        (0..9).filter(|&at| at != 4).map(|at| cells.roll(0, at / 3 - 1).roll(1, at % 3 - 1));
    let alive = shifts.reduce(|sum, cell| sum + cell).ok_or("no neighbours")?;
    meter.row("Game of Life on 8192² u8", 2, None, (alive | &cells).equal(3))?;

    let weights = (&x - x.max(Keep(1))).exp();
    meter.row("Softmax of the rows of 8192² f32", 8, None, &weights / weights.sum(Keep(1)))?;

    let [i, j] = [0, 1].map(|axis| x.indices(axis).cast::<f32>());
    let [u, v] = [0.98 * &i + 0.02 * &j, 0.98 * j + 0.01 * i];
    let corner = |down: i32, across: i32| {
        x.gather(
            [(&u, down), (&v, across)]
                .map(|(at, by)| (at.cast::<i32>() + by).clip(0, SIDE as i32 - 1)),
        )
    };
    let (s, t) = (&u - u.floor(), &v - v.floor());
    let [top, bottom] = [0, 1].map(|down| corner(down, 0) * (1.0 - &t) + corner(down, 1) * &t);
    meter.row("Bilinear warp of 8192² f32", 8, None, top * (1.0 - &s) + bottom * s)
}
