//! Contexts, their streams, and the record that orders work across streams.
//!
//! | Term | Meaning |
//! |---|---|
//! | ticket | The number of one submission to a stream. Tickets rise by one |
//! | turn | The lock under which one thread submits to a stream |
//! | mark | An event on a stream. It *covers* every ticket that was submitted before it |
//! | point | A stream and a ticket: a moment in the device's work |
//! | has run | The host has seen a mark that covers the ticket complete |
//! | dead | A context that has faulted or been reset. Its work no longer runs |
//! | has ended | Has run, or is on a dead context and so never will |
//! | region | The bytes of a block that a use may touch: [`ByteRegion`](crate::layout::ByteRegion) |
//! | source | Another context's write, not known to have run, that a block's values depend on |

mod completion;
mod context;
mod sources;
mod stream;
mod streams;
mod uses;

pub(super) use completion::Completion;
pub(super) use context::{BoundContext, DeviceContext, FaultDomain};
pub(super) use sources::{Gathered, SourceList};
pub(super) use stream::{Event, Point, Stream, Turn, poll, try_poll};
pub(crate) use streams::Queue;
pub(super) use streams::Streams;
pub(super) use uses::{Findings, Mode, Points, Use, UseRecord};
