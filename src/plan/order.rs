//! The fourth phase: the order of the steps.
//!
//! To keep few temporaries alive, each step runs just before the first step that needs its result. If
//! a step needs several results, the one that takes most memory to make is made first, while the
//! others take none yet.
//!
//! A call that fails must not have written its destinations. So every step that checks an index comes
//! before the first write to a destination, and so does every step that reads such an array's old
//! contents, unless it depends on that write.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::lower::{DraftPlan, Purpose};
use crate::ir::{Step, Task, Touch};

/// No order works, because a step that checks indices needs a value that lies in a destination.
#[derive(Debug)]
pub(super) struct CheckTooLate;

/// Reorders the steps, and adds those that clear and read the record of bad input.
pub(super) fn order(draft: &mut DraftPlan) -> Result<(), CheckTooLate> {
    if draft.checking.iter().any(|&step| draft.late[step]) {
        return Err(CheckTooLate);
    }
    let mut sequence =
        Sequence { needs: needs(draft), placed: vec![false; draft.steps.len()], order: Vec::new() };
    let steps = || 0..draft.steps.len();
    let mut overwritten = vec![false; draft.buffers.len()];
    for purpose in &draft.buffers {
        if let Purpose::Destination { array, .. } = *purpose {
            overwritten[array] = true;
        }
    }
    let reads_old_contents = |step: usize| {
        draft.steps[step].touches.iter().any(|touch| overwritten[touch.elements.buffer])
    };
    let mut is_needed = vec![false; draft.steps.len()];
    sequence.needs.iter().flatten().for_each(|&step| is_needed[step] = true);

    // Placing a step first places all that it needs, so it is enough to start from the steps that
    // no other needs. The late ones, which must follow the checks, are left until the end.
    steps()
        .filter(|&step| !draft.late[step] && !is_needed[step])
        .for_each(|step| sequence.place(step));
    if let Some(first) = steps().find(|&step| draft.late[step]) {
        sequence.needs[first].clone().into_iter().for_each(|step| sequence.place(step));
    }
    draft.checking.iter().for_each(|&step| sequence.place(step));
    steps()
        .filter(|&step| !draft.late[step] && reads_old_contents(step))
        .for_each(|step| sequence.place(step));
    let before_writing = sequence.order.len();
    steps().filter(|&step| draft.late[step]).for_each(|step| sequence.place(step));

    let mut old: Vec<_> = std::mem::take(&mut draft.steps).into_iter().map(Some).collect();
    draft.steps = sequence.order.iter().filter_map(|&step| old[step].take()).collect();
    if let Some(fault) = draft.fault.clone() {
        let check = Step::new(Task::Check, smallvec![Touch::read(fault.clone(), false)]);
        draft.steps.insert(before_writing, check);
        draft.steps.insert(0, Step::new(Task::Zero, smallvec![Touch::write(fault, false)]));
    }
    Ok(())
}

struct Sequence {
    /// For each step, the steps whose results it needs, in the order in which to run them.
    needs: Vec<SmallVec<[usize; 2]>>,
    placed: Vec<bool>,
    order: Vec<usize>,
}

impl Sequence {
    /// Appends a step to the order, after appending any that it needs and that are not there yet.
    fn place(&mut self, step: usize) {
        let mut path = vec![(step, 0)];
        while let Some((step, done)) = path.pop().filter(|(step, _)| !self.placed[*step]) {
            match self.needs[step][done..].iter().position(|&need| !self.placed[need]) {
                Some(ahead) => {
                    path.extend([(step, done + ahead + 1), (self.needs[step][done + ahead], 0)])
                }
                None => {
                    self.placed[step] = true;
                    self.order.push(step);
                }
            }
        }
    }
}

/// For each step, the steps that it needs. They are sorted by Sethi and Ullman's rule, which gives the
/// lowest peak of memory if no value is read twice.
fn needs(draft: &DraftPlan) -> Vec<SmallVec<[usize; 2]>> {
    let fault = draft.fault.as_ref().map(|fault| fault.buffer);
    let mut last_writer = vec![None; draft.buffers.len()];
    // For each step: the bytes of the temporaries that it writes, and the peak that is reached while
    // it and the steps that it needs are run.
    let mut memory: Vec<(u128, u128)> = Vec::new();
    let mut all = Vec::new();
    for (at, step) in draft.steps.iter().enumerate() {
        let touches = || step.touches.iter().filter(|touch| Some(touch.elements.buffer) != fault);
        let mut needs: SmallVec<[usize; 2]> =
            touches().filter_map(|touch| last_writer[touch.elements.buffer]).collect();
        needs.sort_unstable_by_key(|&need| (Reverse(memory[need].1 - memory[need].0), need));
        needs.dedup();
        let (mut held, mut peak) = (0, 0);
        for &need in &needs {
            peak = peak.max(held + memory[need].1);
            held += memory[need].0;
        }
        let mut made = 0;
        for buffer in touches().filter(|touch| touch.writes).map(|touch| touch.elements.buffer) {
            if let (Purpose::Temporary(bytes), true) =
                (draft.buffers[buffer], last_writer[buffer] != Some(at))
            {
                made += bytes as u128;
            }
            last_writer[buffer] = Some(at);
        }
        memory.push((made, peak.max(held + made)));
        all.push(needs);
    }
    all
}
