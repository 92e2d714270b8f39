//! The waits between stages whose kernels store into other devices' memory.
//!
//! `runtime/execute/peer_stores.rs` describes the protocol. One round of waits serves both the
//! stores of the stage before, and those of the stage that is about to start.

use smallvec::SmallVec;

use super::run::Runner;
use crate::backend::Failure;
use crate::error::Result;
use crate::ir::BufferId;
use crate::plan::shard::ShardStage;

impl Runner<'_> {
    /// Opens and closes the stage's buffers.
    pub fn order_stores(&mut self, stage: &ShardStage) -> Result<()> {
        let (devices, site) = (self.team.devices, self.team.site);
        let mut blocks = stage.open.iter().map(|&buffer| self.block(buffer).0);
        if let Some(block) = blocks.find(|block| !block.takes_stores()) {
            let failure = Failure::call("a peer's store", "the memory is not mapped to peers");
            return Err(failure.into_error(site.op, block.device().id()));
        }
        self.claim(&stage.open)?;
        self.wait(&stage.waits)?;
        if !stage.relayed.is_empty() {
            // The first device's waits are part of its work only once something follows them.
            devices[0].follow_all_uses([].into_iter(), site)?;
            self.wait(&stage.relayed)?;
        }
        self.claim(&stage.close)?;
        self.open.retain(|buffer| !stage.close.contains(buffer));
        self.open.extend(&stage.open);
        Ok(())
    }

    /// Has the second slot of each pair wait for the work that the first has now.
    fn wait(&self, pairs: &[(usize, usize)]) -> Result<()> {
        let (devices, site) = (self.team.devices, self.team.site);
        // All are marked before any waits, or a device would wait for its neighbours' neighbours.
        let mut queued: SmallVec<[_; 8]> = devices.iter().map(|_| None).collect();
        for &(earlier, _) in pairs {
            if queued[earlier].is_none() {
                queued[earlier] = Some(devices[earlier].queued_work(site)?);
            }
        }
        pairs.chunk_by(|one, next| one.1 == next.1).try_for_each(|own| {
            devices[own[0].1]
                .follow_work(own.iter().filter_map(|pair| queued[pair.0].as_ref()), site)
        })
    }

    /// Has each buffer's device follow all its uses, and all later uses follow that.
    pub fn claim(&self, buffers: &[BufferId]) -> Result<()> {
        let slot = |buffer: &BufferId| self.program.buffers[*buffer].slot;
        buffers.chunk_by(|one, next| slot(one) == slot(next)).try_for_each(|own| {
            let blocks = own.iter().map(|&buffer| &**self.block(buffer).0);
            self.team.devices[slot(&own[0])].follow_all_uses(blocks, self.team.site)
        })
    }
}

/// After a failure, stores may be under way that no record of uses has. The host waits for them.
impl Drop for Runner<'_> {
    fn drop(&mut self) {
        if self.open.is_empty() {
            return;
        }
        let waits =
            self.team.devices.iter().map(|device| device.finish_queued_work(self.team.site));
        if let Err(error) = waits.fold(Ok(()), Result::and) {
            tracing::warn!(%error, "memory is leaked, as peers may still be storing into it");
            self.open.iter().for_each(|&buffer| std::mem::forget(self.block(buffer).0.clone()));
        }
    }
}
