//! What the backend says about other code's kernels and memory.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Failure, Outcome};
use crate::id::AllocKind;
use crate::ir::Address;
use crate::sync::Mutex;

/// A user's device code.
pub(crate) enum Code {
    Source {
        text: String,
        options: Vec<String>,
        /// What it has been compiled to, by architecture.
        images: Mutex<Vec<(u32, Arc<[u8]>)>>,
    },
    Ptx(CString),
    Cubin(Arc<[u8]>),
}

/// A kernel of a loaded module. It is valid for as long as the module.
pub(crate) struct Function {
    pub handle: usize,
    /// The size of each parameter, if the driver is new enough to tell.
    pub parameters: Option<Vec<usize>>,
}

/// The size of one launch, within the limits of the hardware.
#[derive(Clone, Copy)]
pub(crate) struct Dimensions {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
}

/// The bytes of a kernel's arguments, each aligned to 16.
#[derive(Default)]
pub(crate) struct Parameters {
    words: SmallVec<[MaybeUninit<u128>; 16]>,
    /// The first word and the size in bytes of each.
    places: SmallVec<[(usize, usize); 8]>,
}

impl Parameters {
    pub fn push<T: Copy>(&mut self, value: T) {
        let start = self.words.len();
        self.words.resize(start + size_of::<T>().div_ceil(16), MaybeUninit::zeroed());
        // SAFETY: the words just added have room for a `T`, and may hold any bytes.
        unsafe { self.words[start..].as_mut_ptr().cast::<T>().write_unaligned(value) };
        self.places.push((start, size_of::<T>()));
    }

    pub fn sizes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.places.iter().map(|place| place.1)
    }

    pub fn pointers(&self) -> impl Iterator<Item = *const u8> {
        self.places.iter().map(|place| self.words[place.0..].as_ptr().cast())
    }
}

/// The allocation that an address lies in.
pub(crate) struct Located {
    pub kind: AllocKind,
    pub span: Range<Address>,
    /// Its owner in words, unless that is the context that was asked.
    pub other_owner: Option<String>,
}

pub(crate) fn needs_cuda<T>() -> Outcome<T> {
    Err(Failure::Unsupported(
        "CUDA code needs a CUDA device, and this is a host device; check `Device::backend`".into(),
    ))
}
