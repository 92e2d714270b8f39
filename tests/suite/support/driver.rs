//! The driver as other code in the process would call it.

use std::sync::LazyLock;

/// Calls a driver function whose arguments are all integers or pointers, and checks its status.
///
/// # Safety
///
/// The arguments suit the function.
#[track_caller]
pub unsafe fn call(name: &str, arguments: &[usize]) {
    // SAFETY: the driver has no initialisers with preconditions.
    static DRIVER: LazyLock<libloading::Library> =
        LazyLock::new(|| unsafe { libloading::Library::new("libcuda.so.1") }.unwrap());
    type Function = unsafe extern "C" fn(usize, usize, usize) -> u32;
    let at = |place: usize| arguments.get(place).copied().unwrap_or(0);
    // SAFETY: the caller's promise. Arguments go in registers, so spare ones do no harm.
    let status = unsafe { DRIVER.get::<Function>(name.as_bytes()).unwrap()(at(0), at(1), at(2)) };
    assert_eq!(status, 0, "the status of {name}");
}

/// The same for a function whose first argument is a place for its result.
///
/// # Safety
///
/// The other arguments suit the function.
#[track_caller]
pub unsafe fn get(name: &str, arguments: &[usize]) -> usize {
    let mut result = 0_usize;
    // SAFETY: the caller's promise, and `result` is a live local.
    unsafe { call(name, &[&[&raw mut result as usize], arguments].concat()) };
    result
}

/// This thread's current context, or 0.
pub fn current_context() -> usize {
    // SAFETY: the function takes only the place for its result.
    unsafe { get("cuCtxGetCurrent", &[]) }
}

/// Whether pinned memory stands in for unified on GPU 0, for want of concurrent managed access.
pub fn pins_unified_memory() -> bool {
    // SAFETY: the function takes a place for the result, an attribute and a GPU.
    unsafe { get("cuDeviceGetAttribute", &[89, 0]) == 0 }
}
