//! The host backend catches the mistakes that the runtime must never make.

use super::support::fails_with;
use crate::backend::Heap::{Pinned, Pool, Unified};
use crate::backend::host::HostContext;
use crate::backend::{Context, Outcome};

#[track_caller]
fn refused<T>(outcome: Outcome<T>, words: &str) {
    fails_with(outcome.map_err(|failure| format!("{failure:?}")), &[words]);
}

fn bound() -> HostContext {
    let context = HostContext::new();
    context.bind().unwrap();
    context
}

#[test]
fn a_wrong_context() {
    refused(HostContext::new().allocate(Pool, 64), "not the current one");
    let owner = bound();
    let (address, stream) = (owner.allocate(Pool, 64).unwrap(), owner.create_stream().unwrap());
    let other = bound();
    // SAFETY: the host backend refuses each of these before it touches memory.
    unsafe {
        refused(owner.free(Pool, address), "not the current one");
        refused(other.free(Pool, address), "another context");
        refused(other.zero(address, 64, stream), "not this context's");
        let stream = other.create_stream().unwrap();
        other.zero(address, 64, stream).unwrap();
        refused(other.finish_stream(stream), "another device's memory");
    }
}

#[test]
fn a_mismatched_free_and_a_double_free() {
    let context = bound();
    for (heap, wrong) in [(Pool, Pinned), (Unified, Pool), (Pinned, Unified)] {
        let address = context.allocate(heap, 64).unwrap();
        // SAFETY: nothing uses the memory, and the host backend checks every free.
        unsafe {
            refused(
                context.free(wrong, address),
                &format!("it is {} memory, not {}", heap.kind(), wrong.kind()),
            );
            context.free(heap, address).unwrap();
            refused(context.free(heap, address), "freed already");
        }
    }
}

#[test]
fn work_queued_after_a_free() {
    let context = bound();
    let (address, stream) = (context.allocate(Pool, 64).unwrap(), context.create_stream().unwrap());
    // SAFETY: freed memory of this size stays in quarantine, and the work is refused.
    unsafe {
        context.free(Pool, address).unwrap();
        context.zero(address, 64, stream).unwrap();
        refused(context.finish_stream(stream), "used after its free");
    }
}

#[test]
fn a_free_under_queued_work() {
    const BYTES: usize = 8 << 20;
    let context = bound();
    let (stream, done) = (context.create_stream().unwrap(), context.create_event(false).unwrap());
    let busy = context.allocate(Pool, BYTES).unwrap();
    // The stream is kept busy, but can still win the race.
    loop {
        let address = context.allocate(Pool, 1 << 20).unwrap();
        // SAFETY: queued work keeps the host backend's memory alive, even after its free.
        unsafe {
            (0..16).for_each(|_| context.zero(busy, BYTES, stream).unwrap());
            context.record(done, stream).unwrap();
            context.zero(address, 64, stream).unwrap();
            context.free(Pool, address).unwrap();
            if !context.is_done(done).unwrap_or(false) {
                return refused(context.finish_stream(stream), "used after its free");
            }
        }
    }
}
