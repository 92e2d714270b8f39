//! Products of `f64` on [tensor cores](TensorAxes).

use super::super::values::type_name;
use super::layer::Reduction;
use super::patch::{Code, Point};
use crate::ir::{Output, TensorAxes, Value};
use crate::shared_sort::SharedSort;

impl Code<'_> {
    /// Gives a sum its terms at one point `along` the inner axes, where its factors have been computed.
    pub fn multiply(
        &mut self,
        sum: &Reduction,
        TensorAxes { down, across, .. }: TensorAxes,
        along: &Point,
    ) {
        let (program, Output::Reduce { fold, value, .. }) = (&self.kernel.program, sum.output)
        else {
            return;
        };
        let mut factors =
            self.kernel.factors(fold, value).expect("tensor cores only add up products");
        factors.order_by_key(|&own| self.varying[usize::from(own)].has(across));
        // For each part of the result: a sign, and the parts of the two factors.
        let parts: &[_] = match factors.map(|own| program.dtype(own).is_complex()) {
            [false, false] => &[["", "", "", ""]],
            [false, true] => &[[".re", "", "", ".re"], [".im", "", "", ".im"]],
            [true, false] => &[[".re", "", ".re", ""], [".im", "", ".im", ""]],
            [true, true] => &[
                [".re", "", ".re", ".re"],
                [".im", "", ".re", ".im"],
                [".re", "-", ".im", ".im"],
                [".im", "", ".im", ".re"],
            ],
        };
        // The whole warp takes part, so terms past the end are not skipped but made zero.
        let is_inside = self.is_inside(along, self.inner_axes(), true);
        let factor = |own: Value, point: &Point| {
            let point = point.iter().zip(along).map(|(at, by)| at + by).collect();
            format!(
                "({is_inside} ? {} : {}(0))",
                self.name(own, &point),
                type_name(program.dtype(own))
            )
        };
        let results = |point: &Point, part: &str| {
            let sides = point.iter().zip(&self.layer.spread).take(self.layer.outer()).enumerate();
            [0, 1].map(|lane| {
                let index = sides.clone().map(|(axis, (&at, own))| {
                    (if axis == across { 2 * at + lane } else { at }, own.each)
                });
                format!(
                    "{}[{}].value{part}",
                    sum.taking,
                    index.fold(0, |all, (at, each)| all * each + at)
                )
            })
        };
        let (points, mut lines) = (self.points(self.outer_axes()), Vec::new());
        for [part, sign, left, right] in parts {
            // One instruction takes two places down the result.
            for point in points.iter().filter(|point| point[down] % 2 == 0) {
                let mut arguments = vec![factor(factors[1], point) + right];
                for at in (point[down]..self.spread[down].each).take(2) {
                    let mut point = point.clone();
                    point[down] = at;
                    arguments.push(format!("{sign}{}{left}", factor(factors[0], &point)));
                    arguments.extend(results(&point, part));
                }
                lines.push(format!("tensor_add({});", arguments.join(", ")));
            }
        }
        lines.into_iter().for_each(|line| self.line(line));
    }
}
