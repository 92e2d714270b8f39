//! Running a graph again without planning it again.
//!
//! A loop builds the same graph each time round, and for small arrays planning it takes longer
//! than its kernels do. So a thread keeps a `script` of what the planner did, which `record`
//! writes. It is found by a key, in which `survey` puts all that the planner's choices depend on.
//! That leaves out the arrays' addresses and the constants' values, so a script takes new ones.

mod record;
mod script;
mod survey;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::hash::BuildHasher;

pub(super) use record::Recorder;
use rustc_hash::{FxBuildHasher, FxHashMap};
use script::Script;
use survey::{Inputs, Survey};

use super::{Call, Planner};
use crate::array::View;
use crate::error::Result;
use crate::expr::Evaluated;

/// About the most memory that one thread's scripts take. Past it they are all forgotten.
const MAX_BYTES: usize = 2 << 20;

#[derive(Default)]
struct Scripts {
    /// By the hash of the key. A collision replaces the older script.
    known: FxHashMap<u64, (Box<[u64]>, Script)>,
    bytes: usize,
    survey: Survey,
}

thread_local! {
    /// Empty while in use, so a call from within a call starts afresh.
    static SCRIPTS: Cell<Option<Box<Scripts>>> = const { Cell::new(None) };
}

/// Runs a call from its script, or else has `plan` run it, and keeps a script of that.
#[inline]
pub(super) fn run<'g>(
    call: &Call<'g>,
    plan: fn(&mut Planner<'g>) -> Result<Evaluated<View>>,
) -> Result<Evaluated<View>> {
    // Both accesses fail only while the thread is ending.
    let mut scripts = SCRIPTS.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let results = scripts.run(call, plan);
    let _ = SCRIPTS.try_with(|place| place.set(Some(scripts)));
    results
}

impl Scripts {
    fn run<'g>(
        &mut self,
        call: &Call<'g>,
        plan: fn(&mut Planner<'g>) -> Result<Evaluated<View>>,
    ) -> Result<Evaluated<View>> {
        let mut inputs = Inputs::default();
        let Some((device, key)) = self.survey.of(call, &mut inputs) else {
            return plan(&mut Planner::new(call)?);
        };
        let hash = FxBuildHasher.hash_one(key);
        if let Some((known, script)) = self.known.get_mut(&hash)
            && **known == *key
        {
            // SAFETY: the keys are equal.
            return unsafe { script.run(&inputs, device, call.site) };
        }

        let mut planner = Planner::new(call)?;
        planner.recorder = Recorder::new(inputs);
        let results = plan(&mut planner)?;
        if let Some(script) = planner.recorder.finish(&results) {
            let bytes = size_of_val(key) + script.bytes();
            if self.bytes + bytes > MAX_BYTES {
                self.known.clear();
                self.bytes = 0;
            }
            self.bytes += bytes;
            self.known.insert(hash, (key.into(), script));
        }
        Ok(results)
    }
}
