//! The roots of unity that the transforms hardest, as part of the source.

use std::f64::consts::TAU;

use super::super::radices::Radices;
use crate::element::DType;
use crate::ir::Line;

/// The powers of a twiddle that are in the table: those below this, and its multiples.
const COARSE: usize = 4;

/// The `cosine` and `sine` that small transforms of this radix use.
pub(super) fn circle(radix: usize) -> String {
    let function = |name: &str, part: fn([f64; 2]) -> f64| {
        let values: String = (0..radix).map(|k| format!("{:e},", part(root(k, radix)))).collect();
        format!(
            "template <> INLINE f64 {name}<{radix}>(int k) {{ \
             constexpr f64 ALL[] = {{{values}}}; return ALL[k]; }}\n"
        )
    };
    function("cosine", |root| root[0]) + &function("sine", |root| -root[1])
}

/// The table of a pass, and where each step's part of it starts.
///
/// For pairs of real samples it starts with a root for each bin below the middle. Then each step but
/// the first has a row for each power, with neighbouring members' entries side by side.
pub(super) fn table(line: Line, steps: &Radices) -> (String, Vec<usize>) {
    let bins = if line.is_paired() { line.points().div_ceil(2) } else { 0 };
    let bins = 0..bins.next_multiple_of(steps.team).max(1);
    let mut table: Vec<_> = bins.map(|bin| root(bin % line.len, line.len)).collect();
    let (mut starts, mut done) = (Vec::new(), 1);
    for radix in steps.each_radix() {
        starts.push(table.len());
        let is_kept = |power: &usize| *power < COARSE || power.is_multiple_of(COARSE);
        for power in (1..radix).filter(|_| done > 1).filter(is_kept) {
            table.extend((0..done).map(|column| root(power * column, done * radix)));
        }
        done *= radix;
    }
    let literal = |part: f64| match line.dtype.real() {
        DType::F32 => format!("{:e}f,", part as f32),
        _ => format!("{part:e},"),
    };
    let entries: String = table.into_iter().flatten().map(literal).collect();
    let text = format!(
        "constexpr int COARSE = {COARSE};\n\
         alignas(16) __device__ const Real TWIDDLES[] = {{{entries}}};\n"
    );
    (text, starts)
}

/// exp(-2πi k/n), for `k` below `n`. Symmetry keeps the angle small, and so its rounding error too.
fn root(k: usize, n: usize) -> [f64; 2] {
    if !n.is_multiple_of(4) {
        root(4 * k, 4 * n)
    } else if 4 * k >= n {
        let [re, im] = root(k - n / 4, n);
        [im, -re]
    } else if 8 * k > n {
        let [re, im] = root(n / 4 - k, n);
        [-im, -re]
    } else {
        let angle = TAU * k as f64 / n as f64;
        [libm::cos(angle), -libm::sin(angle)]
    }
}
