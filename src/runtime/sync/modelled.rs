//! Primitives that are the real ones, except on a thread that is running the model check.
//!
//! Choosing at run time lets the check be an ordinary unit test, with no second build.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::time::Duration;

use super::real;

pub use self::{
    ModelledCondvar as Condvar, ModelledMutex as Mutex, ModelledMutexGuard as MutexGuard,
};

/// A model has no clock. Waits up to this long end at any time, and longer ones never time out.
const SHORT_WAIT: Duration = Duration::from_millis(100);

thread_local! {
    /// Shuttle runs all of a model's threads on the thread that called it.
    static MODELLING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `check`, which calls shuttle, with the runtime's primitives under shuttle's control.
pub(in crate::runtime) fn modelling<R>(check: impl FnOnce() -> R) -> R {
    MODELLING.set(true);
    let result = check();
    MODELLING.set(false);
    result
}

/// The number of the model's thread that is running, if this is a model.
pub fn model_thread() -> Option<usize> {
    MODELLING.get().then(|| shuttle::current::me().into())
}

/// Lets the model run any other thread here.
pub fn switch() {
    if MODELLING.get() {
        shuttle::thread::sleep(Duration::ZERO);
    }
}

pub fn yield_now() {
    if MODELLING.get() { shuttle::thread::yield_now() } else { real::yield_now() }
}

pub fn sleep(time: Duration) {
    if MODELLING.get() { yield_now() } else { real::sleep(time) }
}

pub fn spawn(name: String, run: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    if !MODELLING.get() {
        return real::spawn(name, run);
    }
    shuttle::thread::Builder::new().name(name).spawn(run).map(drop)
}

#[derive(Default)]
pub struct ModelledMutex<T> {
    real: real::Mutex<T>,
    /// In a model this is locked first, so the real lock is never contended.
    model: OnceLock<Box<shuttle::sync::Mutex<()>>>,
}

pub struct ModelledMutexGuard<'a, T> {
    real: real::MutexGuard<'a, T>,
    model: Option<shuttle::sync::MutexGuard<'a, ()>>,
    mutex: &'a ModelledMutex<T>,
}

impl<T> ModelledMutex<T> {
    pub const fn new(value: T) -> Self {
        Self { real: real::Mutex::new(value), model: OnceLock::new() }
    }

    pub fn lock(&self) -> ModelledMutexGuard<'_, T> {
        let model = MODELLING.get().then(|| self.model.get_or_init(Box::default).lock().unwrap());
        ModelledMutexGuard { real: self.real.lock(), model, mutex: self }
    }
}

impl<T> Deref for ModelledMutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.real
    }
}

impl<T> DerefMut for ModelledMutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.real
    }
}

#[derive(Default)]
pub struct ModelledCondvar {
    real: real::Condvar,
    model: OnceLock<Box<shuttle::sync::Condvar>>,
}

impl ModelledCondvar {
    pub fn wait<'a, T>(
        &self,
        guard: ModelledMutexGuard<'a, T>,
        timeout: Option<Duration>,
    ) -> ModelledMutexGuard<'a, T> {
        let ModelledMutexGuard { real, model, mutex } = guard;
        let Some(model) = model else {
            return ModelledMutexGuard { real: self.real.wait(real, timeout), model: None, mutex };
        };
        drop(real);
        if timeout.is_some_and(|time| time <= SHORT_WAIT) {
            drop(model);
            yield_now();
            return mutex.lock();
        }
        let model = Some(self.model.get_or_init(Box::default).wait(model).unwrap());
        ModelledMutexGuard { real: mutex.real.lock(), model, mutex }
    }

    pub fn notify_all(&self) {
        match MODELLING.get() {
            true => self.model.get_or_init(Box::default).notify_all(),
            false => self.real.notify_all(),
        }
    }
}

pub mod atomic {
    pub use super::real::atomic::{Ordering, fence};

    /// Every operation goes through `deref`, and so is a point where the model can switch.
    macro_rules! switching {
        ($($name:ident($type:ty)),*) => {$(
            #[derive(Default)]
            pub struct $name(super::real::atomic::$name);

            impl $name {
                pub const fn new(value: $type) -> Self {
                    Self(super::real::atomic::$name::new(value))
                }
            }

            impl std::ops::Deref for $name {
                type Target = super::real::atomic::$name;

                fn deref(&self) -> &Self::Target {
                    super::switch();
                    &self.0
                }
            }
        )*};
    }

    switching!(AtomicBool(bool), AtomicU64(u64));
}
