//! The part of a buffer that a step reads or writes.

use std::ops::Range;

use super::BufferId;
use crate::element::DType;
use crate::layout::{IndexMap, Layout};

/// Some of the elements in a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Elements {
    pub buffer: BufferId,
    pub dtype: DType,
    pub layout: Layout,
}

impl Elements {
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The bytes of the elements, without any gaps between them.
    pub fn bytes(&self) -> usize {
        self.layout.len() * self.dtype.size()
    }

    /// From the buffer's address to the element at index zero, in bytes.
    pub fn start(&self) -> isize {
        self.layout.offset * self.dtype.size() as isize
    }

    /// The bytes of the buffer from the lowest element to the end of the highest.
    pub fn span(&self) -> Range<isize> {
        let (extent, size) = (self.layout.extent(), self.dtype.size() as isize);
        extent.start * size..extent.end * size
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.buffer, self.dtype) == (other.buffer, other.dtype)
            && self.layout.is_same(&other.layout)
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    pub fn mapped(&self, map: &IndexMap) -> Self {
        self.with_layout(self.layout.mapped(map))
    }
}
