//! Sets the cost model's predicted time beside the measured time of each step that the benchmark runs.
//!
//! With `NDCUDA_PROFILE=1` the crate runs each step alone, and logs both times as a `tracing` event.
//! This module collects those events.

use std::collections::BTreeMap;
use std::fmt::{Debug, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use ndcuda::prelude::*;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::{Result, output};

/// A step that runs less often than this belongs to a program's set-up, and is never timed warm.
const LEAST_RUNS: usize = 3;
/// Shorter steps are mostly launch, so they are not judged.
const LEAST_MICROS: f64 = 20.0;
/// A prediction is good if it is within this fraction of the measured time.
const TOLERANCE: f64 = 0.35;
/// How many of the worst predictions are printed.
const WORST: usize = 15;

/// What tells one step from another.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    call: String,
    step: String,
    workload: String,
}

/// A step's times, in microseconds, and the whole step as the planner made it.
#[derive(Default)]
struct Times {
    predicted: f64,
    measured: Vec<f64>,
    details: String,
}

#[derive(Default)]
struct Steps {
    all: BTreeMap<Name, Times>,
    /// The step that was logged last. The event with its details comes next.
    last: Name,
    last_times: [f64; 2],
}

#[derive(Clone, Default)]
pub struct Profile(Arc<Mutex<Steps>>);

impl Profile {
    /// # Safety
    ///
    /// The process has no other thread yet, as this sets an environment variable.
    pub unsafe fn start() -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { std::env::set_var("NDCUDA_PROFILE", "1") };
        let profile = Self::default();
        tracing::subscriber::set_global_default(profile.clone())?;
        Ok(profile)
    }

    /// Prints how good the predictions are, and writes every step to a file of tab-separated values.
    pub fn finish(&self, device: &Device, path: &Path) -> Result<()> {
        let mut steps = Vec::from_iter(self.take());
        steps.retain(|(_, times)| times.measured.len() >= LEAST_RUNS);
        let overhead = self.overhead(device)?;
        let mut file =
            "call\tstep\truns\tmeasured_us\tpredicted_us\tworkload\tdetails\n".to_owned();
        let mut judged = Vec::new();
        for (Name { call, step, workload }, times) in &mut steps {
            let measured = times.median() - overhead;
            let (runs, Times { predicted, details, .. }) = (times.measured.len(), &*times);
            writeln!(
                file,
                "{call}\t{step}\t{runs}\t{measured:.2}\t{predicted:.2}\t{workload}\t{details}"
            )?;
            if measured > LEAST_MICROS {
                judged.push((predicted / measured, measured, &*call, &*step));
            }
        }
        std::fs::write(path, file).map_err(|error| format!("{}: {error}", path.display()))?;

        judged.sort_by(|one, other| other.0.ln().abs().total_cmp(&one.0.ln().abs()));
        let good = judged.iter().filter(|step| (step.0 - 1.0).abs() <= TOLERANCE).count();
        let mut text = format!(
            "Of {} steps over {LEAST_MICROS} µs, {good} are predicted within {}%. The timer's own \
             {overhead:.1} µs are left out.\n\n\
             | Call | Step | Measured, µs | Predicted, µs |\n|---|---|--:|--:|\n",
            judged.len(),
            100.0 * TOLERANCE,
        );
        for (ratio, measured, call, step) in judged.iter().take(WORST) {
            writeln!(text, "| {call} | {step} | {measured:.0} | {:.0} |", ratio * measured)?;
        }
        output::print(text)
    }

    fn take(&self) -> BTreeMap<Name, Times> {
        std::mem::take(&mut self.0.lock().unwrap().all)
    }

    /// How much longer a kernel that does nothing seems to take between two events than in a stream.
    fn overhead(&self, device: &Device) -> Result<f64> {
        let mut x = DeviceArray::<f32>::new(device, [1])?;
        (0..100).try_for_each(|_| x.update(|x| x + 1.0))?;
        let most_run = self.take().into_values().max_by_key(|times| times.measured.len());
        let mut times = most_run.ok_or("no step was logged")?;
        Ok((times.median() - times.predicted).max(0.0))
    }
}

impl Times {
    fn median(&mut self) -> f64 {
        self.measured.sort_by(f64::total_cmp);
        self.measured[(self.measured.len() - 1) / 2]
    }
}

impl Visit for Steps {
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.last_times[usize::from(field.name() == "measured_us")] = value;
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = match field.name() {
            "call" => &mut self.last.call,
            "step" => &mut self.last.step,
            "workload" => &mut self.last.workload,
            _ => match self.all.get_mut(&self.last) {
                Some(times) if times.details.is_empty() => &mut times.details,
                _ => return,
            },
        };
        *text = format!("{value:?}");
    }
}

impl Subscriber for Profile {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && metadata.target() == "ndcuda::profile"
    }

    fn event(&self, event: &Event) {
        let steps = &mut *self.0.lock().unwrap();
        event.record(steps);
        if *event.metadata().level() == Level::INFO {
            let [predicted, measured] = steps.last_times;
            let times = steps.all.entry(steps.last.clone()).or_default();
            times.predicted = predicted;
            times.measured.push(measured);
        }
    }

    // No span is enabled, so these have nothing to do.
    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
