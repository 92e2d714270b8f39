//! The fourth phase: the order of the steps.
//!
//! To keep few temporaries alive, each step runs just before the first step that needs its result. If
//! a step needs several results, the one that takes most memory to make is made first, while the
//! others take none yet.
//!
//! That is best only if no value is read twice. If each turn of an iteration is also added to a running
//! total, it would make all the turns first, and keep them all. So a second order is tried, in which each
//! step runs as soon as it can, and the one with the lower peak is taken.
//!
//! A call that fails must not have written its destinations. So every step that checks an index comes
//! before the first write to a destination, and so does every step that reads such an array's old
//! contents, unless it depends on that write.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::lower::{DraftPlan, Purpose};
use crate::ir::{Step, Task, Touch};
use crate::shared_sort::SharedSort;

/// The steps whose results one step needs, in the order in which to run them.
type Needs = SmallVec<[usize; 2]>;

/// No order works, because a step that checks indices needs a value that lies in a destination.
#[derive(Debug)]
pub(super) struct CheckTooLate;

/// Reorders the steps, and adds those that clear and read the record of bad input.
pub(super) fn order(draft: &mut DraftPlan) -> Result<(), CheckTooLate> {
    if draft.checking.iter().any(|&step| draft.late[step]) {
        return Err(CheckTooLate);
    }
    let needs = needs(draft);
    let (mut order, mut before_writing) = sequence(draft, &needs, false);
    // Only a value with several readers can be left waiting for one of them.
    if needs.iter().map(SmallVec::len).sum::<usize>() >= needs.len() {
        let eager = sequence(draft, &needs, true);
        if peak(draft, &eager.0) < peak(draft, &order) {
            (order, before_writing) = eager;
        }
    }

    let mut old: Vec<_> = std::mem::take(&mut draft.steps).into_iter().map(Some).collect();
    draft.steps = order.iter().filter_map(|&step| old[step].take()).collect();
    if let Some(fault) = draft.fault.clone() {
        let check = Step::new(Task::Check, smallvec![Touch::read(fault.clone(), false)]);
        draft.steps.insert(before_writing, check);
        draft.steps.insert(0, Step::new(Task::Zero, smallvec![Touch::write(fault, false)]));
    }
    Ok(())
}

/// An order of the steps, and how many of them come before the first write to a destination. If it
/// `is_eager`, a step runs as soon as all that it needs is there, and not when its own is needed.
fn sequence(draft: &DraftPlan, needs: &[Needs], is_eager: bool) -> (Vec<usize>, usize) {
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
    let (mut is_needed, mut followers) = (vec![false; needs.len()], vec![Vec::new(); needs.len()]);
    for (step, need) in steps().flat_map(|step| needs[step].iter().map(move |&need| (step, need))) {
        is_needed[need] = true;
        followers[need].extend((is_eager && !draft.late[step]).then_some(step));
    }
    let missing = needs.iter().map(SmallVec::len).collect();
    let mut sequence =
        Sequence { needs, followers, missing, placed: vec![false; needs.len()], order: Vec::new() };

    // Placing a step first places all that it needs, so it is enough to start from the steps that
    // no other needs. The late ones, which must follow the checks, are left until the end.
    steps()
        .filter(|&step| !draft.late[step] && !is_needed[step])
        .for_each(|step| sequence.place(step));
    if let Some(first) = steps().find(|&step| draft.late[step]) {
        needs[first].iter().for_each(|&step| sequence.place(step));
    }
    draft.checking.iter().for_each(|&step| sequence.place(step));
    steps()
        .filter(|&step| !draft.late[step] && reads_old_contents(step))
        .for_each(|step| sequence.place(step));
    let before_writing = sequence.order.len();
    steps().filter(|&step| draft.late[step]).for_each(|step| sequence.place(step));
    (sequence.order, before_writing)
}

/// The most bytes of temporaries that are alive at once if the steps run in this order.
fn peak(draft: &DraftPlan, order: &[usize]) -> i128 {
    let mut lives = vec![None; draft.buffers.len()];
    for (at, &step) in order.iter().enumerate() {
        for touch in &draft.steps[step].touches {
            lives[touch.elements.buffer].get_or_insert((at, at)).1 = at;
        }
    }
    let mut changes = vec![0; order.len() + 1];
    for (purpose, life) in draft.buffers.iter().zip(lives) {
        if let (&Purpose::Temporary(bytes), Some((first, last))) = (purpose, life) {
            changes[first] += bytes as i128;
            changes[last + 1] -= bytes as i128;
        }
    }
    changes
        .iter()
        .fold((0, 0), |(alive, peak), change| (alive + change, peak.max(alive + change)))
        .1
}

struct Sequence<'a> {
    needs: &'a [Needs],
    /// For each step, those that need it and that run as soon as they can.
    followers: Vec<Vec<usize>>,
    /// For each of those, how many of its needs are not placed yet.
    missing: Vec<usize>,
    placed: Vec<bool>,
    order: Vec<usize>,
}

impl Sequence<'_> {
    /// Appends a step to the order, after appending any that it needs and that are not there yet.
    fn place(&mut self, step: usize) {
        let mut path = vec![(step, 0)];
        while let Some((step, done)) = path.pop() {
            if self.placed[step] {
                continue;
            }
            match self.needs[step][done..].iter().position(|&need| !self.placed[need]) {
                Some(ahead) => {
                    path.extend([(step, done + ahead + 1), (self.needs[step][done + ahead], 0)])
                }
                None => self.append(step),
            }
        }
    }

    /// Appends a step whose needs are placed, and then all the followers that this makes ready.
    fn append(&mut self, step: usize) {
        let mut next = self.order.len();
        self.order.push(step);
        while let Some(&step) = self.order.get(next) {
            (self.placed[step], next) = (true, next + 1);
            for &follower in &self.followers[step] {
                self.missing[follower] -= 1;
                self.order.extend((self.missing[follower] == 0).then_some(follower));
            }
        }
    }
}

/// For each step, the steps that it needs. They are sorted by Sethi and Ullman's rule, which gives the
/// lowest peak of memory if no value is read twice.
fn needs(draft: &DraftPlan) -> Vec<Needs> {
    let fault = draft.fault.as_ref().map(|fault| fault.buffer);
    let mut last_writer = vec![None; draft.buffers.len()];
    // For each step: the bytes of the temporaries that it writes, and the peak that is reached while
    // it and the steps that it needs are run.
    let mut memory: Vec<(u128, u128)> = Vec::new();
    let mut all = Vec::new();
    for (at, step) in draft.steps.iter().enumerate() {
        let touches = || step.touches.iter().filter(|touch| Some(touch.elements.buffer) != fault);
        let mut needs: Needs =
            touches().filter_map(|touch| last_writer[touch.elements.buffer]).collect();
        needs.order_by_key(|&need| (Reverse(memory[need].1 - memory[need].0), need));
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
