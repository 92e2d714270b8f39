//! The one way that data moves between shards.

use super::Team;
use crate::array::{View, transfer};
use crate::element::DType;
use crate::error::Result;
use crate::id::AllocKind;
use crate::runtime::{Queue, Reserve};

/// One end of a copy between the devices at two places.
pub(super) struct Message {
    pub from: usize,
    pub to: usize,
    /// Contiguous, and on the device at this end.
    pub view: View,
}

impl Team<'_> {
    /// Copies each message that is sent into the one received for the same two places, in
    /// their order. Every process calls it, with the ends that lie on its own devices.
    ///
    /// Copies within a process are only queued. Those between processes wait for their own
    /// buffers alone, so kernels that were queued earlier run meanwhile in both cases.
    pub(super) fn exchange(
        &self,
        sent: Vec<Message>,
        received: Vec<Message>,
        reserve: Option<&Reserve>,
    ) -> Result<()> {
        let (places, count) = (self.places(), self.count());
        let sorted = |mut messages: Vec<Message>| -> (Vec<_>, Vec<_>) {
            // By distance, so that devices start on different partners and no link is crowded.
            messages.sort_by_key(|end| ((end.to + count - end.from) % count, end.from));
            let is_near = |end: &Message| places.contains(&end.from) && places.contains(&end.to);
            messages.into_iter().partition(is_near)
        };
        let ((near_sent, far_sent), (near_received, far_received)) =
            (sorted(sent), sorted(received));
        assert_eq!(near_sent.len(), near_received.len());
        for (source, target) in near_sent.iter().zip(&near_received) {
            let (to, from) = (&target.view, &source.view);
            if target.from != target.to {
                transfer::copy_with(to, from, reserve, self.site)?;
            } else if !reserve.is_some_and(Reserve::is_rehearsing) {
                // In line with the copies from other devices, so that no kernel waits behind it.
                transfer::copy_on(to.device(), Queue::Upload, to, from, self.site)?;
            }
        }
        match self.devices.ranks() {
            Some(ranks) => self.exchange_between(&**ranks, &far_sent, &far_received, reserve),
            None => Ok(()),
        }
    }

    /// New memory for a message to arrive in.
    pub(super) fn inbox(&self, place: usize, dtype: DType, shape: &[usize]) -> Result<View> {
        let device = self.device(place);
        View::uninit_for(device, Queue::Upload, AllocKind::Device, dtype, shape, self.site)
    }
}
