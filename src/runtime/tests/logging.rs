//! What reaches `tracing`.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tracing::field::Field;
use tracing::{Event, Metadata, span};

use super::support::child;
use super::*;
use crate::backend::Failure;

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Notes the name and fields of each span, and the level and fields of each event.
struct Recorder;

impl tracing::Subscriber for Recorder {
    fn new_span(&self, span: &span::Attributes) -> span::Id {
        let mut line = span.metadata().name().to_owned();
        span.record(&mut |_: &Field, value: &dyn std::fmt::Debug| line += &format!(" {value:?}"));
        LOG.lock().unwrap().push(line);
        span::Id::from_u64(1)
    }

    fn event(&self, event: &Event) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| line += &format!(" {value:?}"));
        LOG.lock().unwrap().push(line);
    }

    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn calls_plans_memory_pressure_and_the_reclaimers_errors_are_logged() {
    child::alone(|| {
        tracing::subscriber::set_global_default(Recorder).unwrap();
        let (device, failed) = (Device::host().unwrap(), AtomicBool::new(false));
        spy::watch(device.id(), move |call| {
            match call.name == "free" && !failed.swap(true, SeqCst) {
                true => Err(Failure::call("free", "injected")),
                false => Ok(()),
            }
        });
        drop(DeviceArray::<f32>::new(&device, [11]).unwrap().fft(0).eval().unwrap());
        let site = format!("{}:{}", file!(), line!() - 1);
        device.set_memory_limit(Some(4096));
        drop(zeros(&device, AllocKind::Device, 4096));

        let log = LOG.lock().unwrap();
        for words in [
            &["call", "eval", &site][..],
            &["plan_fft"],
            &["memory_pressure"],
            &["ERROR the reclaimer", "injected"],
        ] {
            let has_words = |line: &String| words.iter().all(|word| line.contains(word));
            assert!(log.iter().any(has_words), "{words:?} in {log:?}");
        }
    });
}
