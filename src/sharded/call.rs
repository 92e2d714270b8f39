//! One call on sharded arrays: find its program, and run it in step with the other processes.

use std::sync::Arc;

use super::Team;
use super::flatten::Flat;
use super::run::{self, Outcome};
use crate::array::{Shards, View};
use crate::error::{Error, Result};
use crate::expr::Evaluated;
use crate::id::Site;
use crate::ir::{ALIGNMENT, Address};
use crate::plan::shard::{self, PartFacts, ShardedCall, ShardedProgram};
use crate::runtime::Devices;

impl Flat<'_> {
    /// Queues the call's work, and hands its new arrays to `then`, which can make collective steps.
    /// It runs on the devices of its arrays, which must be `on` if that is given.
    pub fn run<R>(
        &self,
        on: Option<&Devices>,
        site: Site,
        then: impl FnOnce(&Team, Evaluated<Arc<Shards>>) -> Result<R>,
    ) -> Result<R> {
        let devices = self.devices(on, site)?;
        Team::run(devices, site, self, |team| then(team, self.run_in(team)?))
    }

    pub fn run_in(&self, team: &Team) -> Result<Evaluated<Arc<Shards>>> {
        let mut call = self.key(team.devices, team.site)?;
        loop {
            let program = find(&call, team.devices, team.site)?;
            match run::run(team, &program, self)? {
                Outcome::Arrays(arrays) => return Ok(arrays),
                Outcome::Reaches(reaches) => {
                    // Rounded up, so that indices which drift seldom need a new program.
                    let rounded = reaches.into_iter().map(|reach| match reach as usize {
                        0 => 0,
                        reach => reach.next_power_of_two(),
                    });
                    call.reaches = Some(program.1.probes.iter().copied().zip(rounded).collect());
                }
            }
        }
    }

    /// The program as text, for indices that can be anywhere. It is not collective.
    pub fn explain(&self, site: Site) -> Result<String> {
        let devices = self.devices(None, site)?;
        let call = ShardedCall { reaches: Some(Vec::new()), ..self.key(devices, site)? };
        let program = find(&call, devices, site)?;
        Ok(shard::explain(&program.0, &program.1.stages, devices))
    }

    fn devices<'a>(&'a self, on: Option<&'a Devices>, site: Site) -> Result<&'a Devices> {
        let mut lists = self.arrays.iter().map(|array| &array.devices);
        let weighted = lists.clone().find(|devices| devices.is_weighted());
        on.or(weighted).or(lists.next()).ok_or_else(|| {
            Error::invalid(site.op, "the expression reads no array, so has no devices")
        })
    }

    fn key(&self, devices: &Devices, site: Site) -> Result<ShardedCall> {
        if let Some(other) = self.arrays.iter().find(|array| !array.devices.has_members_of(devices))
        {
            let reason = format!(
                "one array is sharded over {devices:?} and another over {:?}; the devices, their \
                 order and any MPI ranks must be those of one `Devices`",
                other.devices
            );
            return Err(Error::invalid(site.op, reason));
        }
        let facts = |(part, address): (&View, Address)| PartFacts {
            kind: part.memory.kind(),
            misalignment: (address % ALIGNMENT as Address) as usize,
            takes_stores: part.memory.takes_stores(),
        };
        let parts = |array| (0..devices.len()).map(move |slot| self.part(array, slot));
        Ok(ShardedCall {
            graph: self.graph.clone(),
            count: devices.global_len(),
            weights: devices.weights(),
            places: devices.places(),
            rank_starts: devices.ranks().map_or(Vec::new(), |ranks| ranks.starts().to_vec()),
            devices: devices.iter().map(|x| (x.serial(), x.allows_direct_copies())).collect(),
            parts: (0..self.arrays.len()).flat_map(parts).map(facts).collect(),
            reaches: None,
        })
    }
}

fn find(call: &ShardedCall, devices: &Devices, site: Site) -> Result<Arc<ShardedProgram>> {
    shard::program(site, call, || super::links::find(devices, site))
}
