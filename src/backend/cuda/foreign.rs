//! Asking the driver about memory and work that other code made.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute, CUevent, CUmemorytype};
use once_cell::sync::Lazy;

use super::driver::{self, Driver, cu};
use super::library::symbols;
use crate::backend::foreign::Located;
use crate::backend::{Failure, Outcome};
use crate::id::AllocKind;
use crate::ir::Address;

symbols! {
    /// In drivers for CUDA 12.5 and later.
    struct ContextEvents {
        fn cuCtxRecordEvent(CUcontext, CUevent);
    }
}

static CONTEXT_EVENTS: Lazy<Option<ContextEvents>> =
    Lazy::new(|| ContextEvents::load(driver::library()?).ok());

/// The allocation around `address`, as the current context `ours` on `device` sees it.
pub(super) fn locate(
    driver: &Driver,
    device: CUdevice,
    ours: CUcontext,
    address: Address,
) -> Outcome<Option<Located>> {
    let (mut context, mut memory_type, mut managed): (CUcontext, c_uint, c_uint) =
        (null_mut(), 0, 0);
    let (mut ordinal, mut mapped, mut start, mut size): (c_int, Address, Address, usize) =
        (0, 0, 0, 0);
    let queries: [(_, *mut c_void); 7] = [
        (CU_POINTER_ATTRIBUTE_CONTEXT, (&raw mut context).cast()),
        (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut memory_type).cast()),
        (CU_POINTER_ATTRIBUTE_IS_MANAGED, (&raw mut managed).cast()),
        (CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (&raw mut ordinal).cast()),
        (CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (&raw mut mapped).cast()),
        (CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, (&raw mut start).cast()),
        (CU_POINTER_ATTRIBUTE_RANGE_SIZE, (&raw mut size).cast()),
    ];
    let (mut names, mut places) = (queries.map(|q| q.0 as c_uint), queries.map(|q| q.1));
    let (count, names, places) = (names.len() as c_uint, names.as_mut_ptr(), places.as_mut_ptr());
    // SAFETY: each place is a live local of its attribute's type. The address is not dereferenced,
    // and one that the driver does not know leaves the memory type at 0.
    unsafe { cu!(driver, cuPointerGetAttributes(count, names, places, address))? };

    let kind = match memory_type {
        0 => return Ok(None),
        _ if managed != 0 => AllocKind::Unified,
        _ if memory_type == CUmemorytype::CU_MEMORYTYPE_HOST as c_uint => AllocKind::HostPinned,
        _ => AllocKind::Device,
    };
    let concurrent = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
    if kind == AllocKind::Unified && driver.attribute(device, concurrent)? == 0 {
        return Err(Failure::Unsupported(format!(
            "{address:#x} is managed memory, which on this GPU the host cannot touch while any \
             kernel runs; use device or pinned memory"
        )));
    }
    if kind == AllocKind::HostPinned && mapped != address {
        return Err(Failure::Unsupported(format!(
            "{address:#x} is pinned, but the GPU does not see it at that address; allocate it \
             with cuMemHostAlloc"
        )));
    }
    // Memory from a pool belongs to a GPU, and to no context.
    let other_owner = if context.is_null() {
        (kind == AllocKind::Device && driver.device(ordinal)? != device)
            .then(|| format!("GPU {ordinal}"))
    } else {
        (context != ours).then(|| format!("another context ({context:p}, on GPU {ordinal})"))
    };
    Ok(Some(Located { kind, span: start..start + size as Address, other_owner }))
}

/// Makes `event` stand for all the work of the current context. An older driver cannot, so there
/// this waits for that work instead.
///
/// # Safety
///
/// `context` is current, and `event` is one of its own that has never been recorded.
pub(super) unsafe fn record_context(
    driver: &Driver,
    context: CUcontext,
    event: CUevent,
) -> Outcome<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match &*CONTEXT_EVENTS {
            Some(api) => driver.check("cuCtxRecordEvent", (api.cuCtxRecordEvent)(context, event)),
            None => cu!(driver, cuCtxSynchronize()),
        }
    }
}
