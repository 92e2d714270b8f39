//! The memory of a thread's registers and buffers, which it keeps from one launch to the next.

use std::cell::RefCell;

use crate::ir::Address;

/// Registers start cache lines of this size.
pub(super) const LINE_BYTES: usize = 64;
/// A thread keeps no block that is larger. Work that needs one takes far longer than clearing it does.
const MOST_KEPT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct CacheLine([u8; LINE_BYTES]);

impl CacheLine {
    pub const ZERO: Self = Self([0; LINE_BYTES]);
}

thread_local! {
    /// The blocks that this thread has finished with. There are no more than it has used at once.
    static SPARE: RefCell<Vec<Vec<CacheLine>>> = const { RefCell::new(Vec::new()) };
}

/// A block that starts a cache line. Its bytes are initialised, but are junk from earlier launches.
pub(super) struct Registers {
    pub start: Address,
    lines: Vec<CacheLine>,
}

impl Registers {
    pub fn new(bytes: usize) -> Self {
        let mut lines = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        if size_of_val(&lines[..]) < bytes {
            lines = vec![CacheLine::ZERO; bytes.div_ceil(LINE_BYTES)];
        }
        Self { start: lines.as_mut_ptr() as Address, lines }
    }
}

impl Drop for Registers {
    fn drop(&mut self) {
        if size_of_val(&self.lines[..]) <= MOST_KEPT_BYTES {
            SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.lines)));
        }
    }
}
