//! A Fourier transform with about 106 bits, to measure the error of `f64` ones.

use super::C64;

/// A complex number as the sum of a rounded one and what rounding left out.
#[derive(Clone, Copy)]
pub struct Exact(pub C64, pub C64);

impl Exact {
    pub fn of(z: impl Into<C64>) -> Self {
        Self(z.into(), C64::ZERO)
    }

    pub fn conj(self) -> Self {
        Self(self.0.conj(), self.1.conj())
    }

    pub fn plus(self, other: Self) -> Self {
        // Knuth's two-sum, which finds the rounding error of an addition.
        let sum = |a: C64, b: C64| {
            let (total, share) = (a + b, (a + b) - a);
            (total, (a - (total - share)) + (b - share))
        };
        let (high, error) = sum(self.0, other.0);
        let (high, low) = sum(high, error + self.1 + other.1);
        Self(high, low)
    }

    pub fn minus(self, other: Self) -> Self {
        self.plus(Self(-other.0, -other.1))
    }

    pub fn times(self, other: Self) -> Self {
        let scaled = |z: C64, by: f64| {
            let high = z * by;
            Self(high, C64::new(z.re.mul_add(by, -high.re), z.im.mul_add(by, -high.im)))
        };
        let high = scaled(self.0, other.0.re).plus(scaled(self.0 * C64::I, other.0.im));
        high.plus(Self::of(self.0 * other.1 + self.1 * other.0))
    }
}

/// exp(-2πi k/len) for all k. One step of Newton's method doubles the digits.
pub fn roots(len: usize) -> Vec<Exact> {
    let (rough, one) = (Exact::of(C64::cis(-std::f64::consts::TAU / len as f64)), Exact::of(1.0));
    let excess = (0..len).fold(one, |power, _| power.times(rough)).minus(one);
    let root = rough.minus(rough.times(excess).times(Exact::of(1.0 / len as f64)));
    std::iter::successors(Some(one), |power| Some(power.times(root))).take(len).collect()
}

/// The forward transform, from those of the subsequences of its smallest factor.
pub fn transform(x: Vec<Exact>, roots: &[Exact]) -> Vec<Exact> {
    let Some(factor) = (2..=x.len()).find(|&factor| x.len().is_multiple_of(factor)) else {
        return x;
    };
    let part =
        |first: usize| transform(x[first..].iter().copied().step_by(factor).collect(), roots);
    let parts: Vec<_> = (0..factor).map(part).collect();
    let bin = |k: usize| {
        let term = |i: usize| {
            parts[i][k % parts[i].len()].times(roots[i * k % x.len() * (roots.len() / x.len())])
        };
        (1..factor).map(term).fold(parts[0][k % parts[0].len()], Exact::plus)
    };
    (0..x.len()).map(bin).collect()
}
