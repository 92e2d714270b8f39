//! Giving unequal devices unequal shards.

use super::Team;
use crate::error::{Error, Result};
use crate::id::Site;
use crate::runtime::{Devices, Weights};

impl Devices {
    /// The same devices, on which shards are in proportion to `weights`: one for each device.
    ///
    /// Every split that the crate chooses follows the weights, in new arrays and in the results of
    /// `resplit`, transforms and reshapes. Only the ratios count, so bytes of memory serve as well
    /// as small numbers. A device of weight 0 gets empty shards, and a copy of what is replicated.
    ///
    /// Lists with other ratios are not equal, but arrays on them can meet in one expression. Its
    /// new splits follow the first array that has unequal weights, counting destinations first.
    ///
    /// Under MPI it is collective, and each rank passes the weights of its own devices.
    ///
    /// It fails for another number of weights than of devices, or if all the weights are 0.
    #[doc = crate::expr::example!(
        "let devices = Devices::open(\"host:2\")?.weighted([3, 1])?;"
        "let x = ShardedArray::<f32>::new(&devices, [8], Split::axis(0))?;"
        "assert!(x.shards().map(|shard| shard.len()).eq([6, 2]));"
    )]
    #[track_caller]
    pub fn weighted(&self, weights: impl IntoIterator<Item = usize>) -> Result<Self> {
        let site = Site::here("weighted");
        // One more than is needed shows that there are too many, even if they never end.
        let own = Vec::from_iter(weights.into_iter().take(self.len() + 1));
        Team::run(self, site, &(), |team| {
            if own.len() != self.len() {
                let given = if own.len() > self.len() { "more" } else { "fewer" };
                let count = self.len();
                let reason = format!("each of {count} devices needs a weight; {given} were given");
                return Err(Error::invalid(site.op, reason));
            }
            let all = team.all_gather("weights", own.iter().copied())?;
            let refusal = || Error::invalid(site.op, "at least one weight must be above 0");
            Ok(self.with_weights(Weights::new(&all).ok_or_else(refusal)?))
        })
    }
}
