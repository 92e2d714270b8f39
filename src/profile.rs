//! Showing each call to profilers, under its name and the line of the program that made it.
//!
//! A call is a `tracing` span and an NVTX range, which Nsight Systems draws above the kernels that
//! the call launched. While neither has a listener, a call only tests two flags.

use tracing::span::EnteredSpan;

use crate::id::Site;

/// A call in progress on this thread. Its span and its range end when this is dropped.
#[must_use]
pub(crate) struct CallSpan {
    _span: EnteredSpan,
    #[cfg(feature = "nvtx")]
    _range: Option<NvtxRange>,
}

impl Site {
    /// Starts the span and the range of the call at this site.
    #[inline(always)]
    pub(crate) fn enter(self) -> CallSpan {
        let (op, at) = (self.op, self.at);
        let span =
            tracing::debug_span!("call", op, at = %format_args!("{}:{}", at.file(), at.line()));
        CallSpan {
            _span: span.entered(),
            #[cfg(feature = "nvtx")]
            _range: NvtxRange::has_listener().then(|| NvtxRange::push(self)),
        }
    }
}

/// The innermost range on this thread's NVTX stack.
#[cfg(feature = "nvtx")]
struct NvtxRange;

#[cfg(feature = "nvtx")]
impl NvtxRange {
    /// A profiler names its library in this variable before it starts the program. NVTX would
    /// ignore the ranges without one, but only after their text had been formatted.
    #[inline]
    fn has_listener() -> bool {
        static IS_SET: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| std::env::var_os("NVTX_INJECTION64_PATH").is_some());
        *IS_SET
    }

    #[cold]
    fn push(site: Site) -> Self {
        nvtx::range_push!("{site}");
        Self
    }
}

#[cfg(feature = "nvtx")]
impl Drop for NvtxRange {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}
