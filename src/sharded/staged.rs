//! Messages between processes, in rounds through pinned memory.
//!
//! All that one process has for another is one stream of bytes, and each round carries the next
//! stretch of every stream. While a round is on the network, the devices copy out the next one and
//! copy in the last. No count comes near the 2 GiB at which MPI's integers end.

use super::Team;
use super::exchange::Message;
use crate::array::{View, transfer};
use crate::element::DType;
use crate::error::Result;
use crate::id::{AllocKind, Backend};
use crate::ir::Address;
use crate::layout::Layout;
use crate::runtime::{Queue, Ranks, Reserve, Span};

/// What a process sends in one round, unless that leaves less than `LEAST` for each other one.
const ROUND: usize = 4 << 20;
const LEAST: usize = 64 << 10;

/// All that a process sends, or all that it receives.
struct Side<'a> {
    /// The messages for each rank, in an order that both ends know.
    streams: Vec<Vec<&'a View>>,
    /// The bytes of each stream that a round carries.
    stretch: usize,
    /// Taken in turn by the rounds. With none, the network uses the messages where they lie.
    buffers: Vec<View>,
}

/// Some bytes of a message, and where they wait in a buffer.
struct Piece {
    rank: usize,
    bytes: View,
    staged: Option<View>,
    /// What the network gets instead, if a device may still be using the piece's own memory.
    stand_in: Option<Vec<u8>>,
}

impl<'a> Side<'a> {
    fn new(
        team: &Team,
        ranks: &dyn Ranks,
        ends: &'a [Message],
        sending: bool,
        reserve: Option<&Reserve>,
    ) -> Result<Self> {
        let mut streams = vec![Vec::new(); team.devices.rank_count()];
        for end in ends {
            let far = if sending { end.to } else { end.from };
            streams[ranks.starts().partition_point(|&start| start <= far) - 1].push(&end.view);
        }
        let stretch = (ROUND / (streams.len() - 1).max(1)).max(LEAST);
        let mut side = Self { streams, stretch, buffers: Vec::new() };
        let in_reach = |end: &Message| {
            let device = end.view.device();
            device.backend() == Backend::Host && device.allows_direct_copies()
        };
        if let Some(far) = ends.iter().find(|end| !in_reach(end)) {
            let bytes = side.lengths().map(|len| len.min(stretch)).sum();
            let queue = if sending { Queue::Download } else { Queue::Upload };
            for _ in 0..side.rounds().min(2) {
                let (device, need) = (far.view.device(), (AllocKind::HostPinned, bytes));
                let memory = Reserve::allocate(reserve, device, need, queue, team.site)?;
                let layout = Layout::contiguous(&[bytes]);
                side.buffers.push(View { memory, dtype: DType::U8, layout });
            }
        }
        Ok(side)
    }

    fn lengths(&self) -> impl Iterator<Item = usize> {
        self.streams.iter().map(|stream| stream.iter().map(|view| view.bytes()).sum())
    }

    fn rounds(&self) -> usize {
        self.lengths().max().unwrap_or(0).div_ceil(self.stretch)
    }

    fn pieces(&self, round: usize) -> Vec<Piece> {
        let (first, last) = (round * self.stretch, (round + 1) * self.stretch);
        let (mut pieces, mut filled) = (Vec::new(), 0);
        for (rank, stream) in self.streams.iter().enumerate() {
            let mut at = 0;
            for view in stream {
                let (start, end) = (first.max(at), last.min(at + view.bytes()));
                if start < end {
                    let room = filled..filled + end - start;
                    filled = room.end;
                    let staged = self.buffers.get(round % 2).map(|buffer| buffer.byte_range(room));
                    pieces.push(Piece {
                        rank,
                        bytes: view.byte_range(start - at..end - at),
                        staged,
                        stand_in: None,
                    });
                }
                at += view.bytes();
            }
        }
        pieces
    }
}

impl Piece {
    fn on_host(&self) -> &View {
        self.staged.as_ref().unwrap_or(&self.bytes)
    }

    /// Waits until the network may read the piece, or with `write`, write it. If that fails the
    /// other ranks still count on its bytes, so it gets a stand-in, and the call fails at its end.
    fn make_idle(&mut self, write: bool, op: &'static str) -> Result<()> {
        let waited = self.on_host().memory.finish(write, op);
        waited.inspect_err(|_| self.stand_in = Some(vec![0; self.bytes.bytes()]))
    }

    fn address(&mut self) -> Address {
        let own = self.on_host().address();
        self.stand_in.as_mut().map_or(own, |bytes| bytes.as_mut_ptr() as Address)
    }
}

/// The host memory of some pieces, for each of `count` ranks.
fn spans(pieces: &mut [Piece], count: usize) -> Vec<Vec<Span>> {
    let mut spans = vec![Vec::<Span>::new(); count];
    for piece in pieces {
        let (address, len) = (piece.address(), piece.bytes.bytes());
        match spans[piece.rank].last_mut() {
            Some(last) if last.address + last.len as u64 == address => last.len += len,
            _ => spans[piece.rank].push(Span { address, len }),
        }
    }
    spans
}

impl Team<'_> {
    pub(super) fn exchange_between(
        &self,
        ranks: &dyn Ranks,
        sent: &[Message],
        received: &[Message],
        reserve: Option<&Reserve>,
    ) -> Result<()> {
        let (site, count) = (self.site, self.devices.rank_count());
        let out = Side::new(self, ranks, sent, true, reserve)?;
        let back = Side::new(self, ranks, received, false, reserve)?;
        if reserve.is_some_and(Reserve::is_rehearsing) {
            return Ok(());
        }
        let copy_out = |round| {
            out.pieces(round).iter().try_for_each(|piece| match &piece.staged {
                Some(staged) => transfer::copy(staged, &piece.bytes, site),
                None => Ok(()),
            })
        };
        copy_out(0)?;
        let rounds = self.agree("exchange", out.rounds() as u64)? as usize;
        // The others count on every round, so an error from here on is kept until the end.
        let mut result = Ok(());
        for round in 0..rounds {
            let (mut going, mut coming) = (out.pieces(round), back.pieces(round));
            result = result.and(copy_out(round + 1));
            for (pieces, write) in [(&mut going, false), (&mut coming, true)] {
                for piece in pieces {
                    result = result.and(piece.make_idle(write, site.op));
                }
            }
            // SAFETY: the spans are host memory that the pieces keep alive. It is a stand-in, or
            // its work has run and this call borrows or owns every array that it lies in.
            // The ranks agree on the call, so they cut the same streams at the same points.
            unsafe { ranks.all_to_all(&spans(&mut going, count), &spans(&mut coming, count)) };
            for piece in &coming {
                if let Some(staged) = &piece.staged {
                    result = result.and(transfer::copy(&piece.bytes, staged, site));
                }
            }
        }
        for end in received {
            end.view.device().count_received(end.view.bytes());
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::backend::{Failure, spy};
    use crate::runtime::tests::stall;
    use crate::{Device, DeviceArray};

    /// A piece whose memory is still being zeroed, on a device where these calls fail.
    fn busy_piece(device: &Device, failing: &'static [&str]) -> Piece {
        let array = DeviceArray::<u8>::new_pinned(device, [64]).unwrap();
        spy::watch(device.id(), |call| match failing.contains(&call.name) {
            true => Err(Failure::call(call.name, "injected")),
            false => Ok(()),
        });
        Piece { rank: 0, bytes: array.data, staged: None, stand_in: None }
    }

    #[test]
    fn after_a_failed_event_a_piece_waits_for_its_stream() {
        let device = Device::host().unwrap();
        let stalled = stall(&device);
        let mut piece = busy_piece(&device, &["finish_event"]);
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| piece.make_idle(false, "test"));
            std::thread::sleep(Duration::from_millis(100));
            let early = waiter.is_finished();
            drop(stalled);
            assert!(!early, "it did not wait");
            waiter.join().unwrap().unwrap();
        });
        assert_eq!(piece.address(), piece.bytes.address());
    }

    #[test]
    fn a_piece_that_cannot_be_waited_for_is_kept_from_the_network() {
        let device = Device::host().unwrap();
        let stalled = stall(&device);
        let mut piece = busy_piece(&device, &["finish_event", "finish_stream"]);
        assert!(piece.make_idle(true, "test").unwrap_err().to_string().contains("injected"));
        assert_ne!(piece.address(), piece.bytes.address());
        spy::watch(device.id(), |_| Ok(()));
        drop(stalled);
    }
}
