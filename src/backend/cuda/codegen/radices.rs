//! How a team of threads shares out one transform: its radices, and its size.

use smallvec::SmallVec;

use crate::ir::MAX_RADIX;

/// The steps of a transform, and how many threads do them. For example, 1,024 points can take steps
/// of 16, 16 and 4 by a team of 64 threads, each of which holds 16 points.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Radices {
    /// The largest first, as the first step has no twiddles. Their product is the length.
    pub factors: SmallVec<[u8; 6]>,
    pub team: usize,
}

/// What the radices and the team of a transform have to suit.
#[derive(Clone, Copy)]
pub(super) struct RadixLimits {
    /// It has no prime factor above [`MAX_RADIX`].
    pub len: usize,
    /// The points that a thread should hold at most, unless the length or the team's limit forbid.
    pub points: usize,
    /// Smaller teams than this waste part of each access to memory.
    pub least_team: usize,
    pub most_team: usize,
}

/// The work of a step for each point, apart from its small transforms: the twiddles and the swap.
/// One halving in a small transform counts 1.
const STEP_COST: f64 = 3.0;

impl Radices {
    /// The cheapest steps, where a register that is idle in a step costs as much as a busy one.
    pub(super) fn choose(limits: RadixLimits) -> Self {
        let cheapest = |points: usize| {
            let mut best: Option<(f64, Self)> = None;
            each_factoring(
                limits.len,
                points.min(MAX_RADIX),
                &mut SmallVec::new(),
                &mut |radices| {
                    for radix in radices.iter().map(|&radix| usize::from(radix)) {
                        for groups in 1..=points / radix {
                            let team = (limits.len / radix).div_ceil(groups);
                            let steps = Self { factors: radices.into(), team };
                            let cost = steps.cost(&limits);
                            let fits = steps.points() <= points && team <= limits.most_team;
                            if fits && best.as_ref().is_none_or(|best| cost < best.0) {
                                best = Some((cost, steps));
                            }
                        }
                    }
                },
            );
            best.map(|best| best.1)
        };
        // A little more room often spares a length that is no power of two a whole step.
        let wider = |points: &usize| Some(points + points.div_ceil(4));
        let mut sizes = std::iter::successors(wider(&limits.points), wider);
        sizes.find_map(cheapest).expect("one thread can hold any line")
    }

    pub fn len(&self) -> usize {
        self.each_radix().product()
    }

    pub fn each_radix(&self) -> impl Iterator<Item = usize> + Clone {
        self.factors.iter().map(|&radix| usize::from(radix))
    }

    /// The points that a thread has registers for in a step with this radix.
    pub fn registers(&self, radix: usize) -> usize {
        (self.len() / radix).div_ceil(self.team) * radix
    }

    /// The most points that a thread has registers for in any step.
    pub fn points(&self) -> usize {
        self.each_radix().map(|radix| self.registers(radix)).max().unwrap_or(1)
    }

    fn cost(&self, limits: &RadixLimits) -> f64 {
        let step =
            |radix: usize| self.registers(radix) as f64 * (STEP_COST + (radix as f64).log2());
        let work = self.team as f64 * self.each_radix().map(step).sum::<f64>();
        let scattered = (limits.least_team as f64 / self.team as f64).max(1.0);
        // Of two that cost the same, the one with fewer registers lets more threads run.
        work * scattered * (1.0 + self.points() as f64 / 512.0)
    }
}

/// Visits each list of falling radices, none above `most`, whose product is `len`.
fn each_factoring(
    len: usize,
    most: usize,
    radices: &mut SmallVec<[u8; 16]>,
    visit: &mut impl FnMut(&[u8]),
) {
    if len == 1 {
        return visit(radices);
    }
    for radix in (2..=most).rev().filter(|&radix| len.is_multiple_of(radix)) {
        radices.push(radix as u8);
        each_factoring(len / radix, radix, radices, visit);
        radices.pop();
    }
}
