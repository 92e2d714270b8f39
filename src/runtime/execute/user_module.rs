//! A user's device code, and the modules that it has been loaded as.

use std::sync::{Arc, Weak};

use once_cell::sync::OnceCell;

use super::Work;
use crate::backend::foreign::{Code, Dimensions, Parameters};
use crate::error::{Error, Result};
use crate::runtime::device::Device;
use crate::runtime::memory::OwnedHandle;
use crate::runtime::order::DeviceContext;
use crate::runtime::process::shutdown::{self, Milestone};
use crate::runtime::sync::Mutex;
use crate::runtime::sync::atomic::Ordering::Relaxed;

type ModuleCell = Arc<OnceCell<OwnedHandle>>;

/// It keeps no device alive: a context that closes takes its modules with it. Nor are they evicted
/// under memory pressure, which would reset their `__device__` variables.
pub(crate) struct UserModule {
    code: Code,
    loaded: Mutex<Vec<(Weak<DeviceContext>, ModuleCell)>>,
}

impl UserModule {
    pub fn new(code: Code) -> Self {
        Self { code, loaded: Mutex::new(Vec::new()) }
    }

    pub fn load(&self, device: &Device, op: &'static str) -> Result<()> {
        self.with_loaded(device, op, |_| Ok(()))
    }

    fn with_loaded(
        &self,
        device: &Device,
        op: &'static str,
        run: impl FnOnce(&OwnedHandle) -> Result<()>,
    ) -> Result<()> {
        let state = device.state();
        state.context.check()?;
        let slot = self.slot(&state.context);
        run(match slot.get() {
            Some(module) => module,
            None => state.memory.with_memory(op, || {
                slot.get_or_try_init(|| {
                    let module = state.context.call(op, |context| context.load_user(&self.code))?;
                    if matches!(self.code, Code::Source { .. }) {
                        shutdown::reached(Milestone::Compiler);
                    }
                    Ok(OwnedHandle::new(module, &state.memory.mailbox))
                })
            })?,
        })
    }

    fn slot(&self, context: &Arc<DeviceContext>) -> ModuleCell {
        let mut loaded = self.loaded.lock();
        if let Some((_, slot)) =
            loaded.iter().find(|known| known.0.as_ptr() == Arc::as_ptr(context))
        {
            return slot.clone();
        }
        loaded.retain(|known| known.0.strong_count() > 0);
        let slot = ModuleCell::default();
        loaded.push((Arc::downgrade(context), slot.clone()));
        slot
    }

    /// Runs a kernel on this thread's compute stream. With no blocks it only makes the checks.
    ///
    /// # Safety
    ///
    /// The parameters suit the kernel, which touches memory only as `work` declares.
    pub unsafe fn launch(
        &self,
        device: &Device,
        name: &str,
        size: Dimensions,
        parameters: &Parameters,
        work: Work,
    ) -> Result<()> {
        let (state, op) = (device.state(), work.site.op);
        self.with_loaded(device, op, |module| {
            // The driver loads a kernel when it is looked up, and sizes local memory at a launch.
            state.memory.with_memory(op, || {
                let found = state.context.call(op, |context| {
                    context.user_function(&**module, name, size.shared_bytes)
                })?;
                let function = found.ok_or_else(|| {
                    let reason =
                        format!("the module has no kernel {name:?}; is it declared extern \"C\"?");
                    Error::invalid(op, reason)
                })?;
                if let Some(expected) = &function.parameters {
                    check_sizes(op, name, expected, parameters)?;
                }
                if size.blocks.contains(&0) {
                    return Ok(());
                }
                // SAFETY: the caller's promise. The module is retired only after all work that
                // has been queued by then.
                device.submit(work.long(true), |context, stream| unsafe {
                    context.launch_user(&function, size, parameters, stream)
                })?;
                state.counters.kernels.fetch_add(1, Relaxed);
                Ok(())
            })
        })
    }
}

fn check_sizes(op: &'static str, name: &str, expected: &[usize], given: &Parameters) -> Result<()> {
    if given.sizes().eq(expected.iter().copied()) {
        return Ok(());
    }
    let given: Vec<usize> = given.sizes().collect();
    let reason = format!(
        "{name:?} takes {} arguments, of {expected:?} bytes, but was given {}, of {given:?} bytes",
        expected.len(),
        given.len(),
    );
    Err(Error::invalid(op, reason))
}
