//! What must hold between the devices of a plan.
//!
//! The runtime orders all uses of memory by itself, except for kernels' stores into a peer. So this
//! follows the plan's [signals and waits](Task::Signal), and checks each such store against them.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::runs::{Verdict, overlapping, runs};
use crate::ir::{Holder, Plan, Step, Task, Touch};
use crate::layout::ByteRegion;

/// For each device, the latest of its signals that some point of a queue is known to follow.
type Clock = FxHashMap<usize, usize>;

/// A holder that is open to stores.
struct Open<'a> {
    /// The signal that opened it.
    since: usize,
    /// The touches of it since then, each with its step.
    touches: Vec<(usize, &'a Touch)>,
}

pub(super) fn check(plan: &Plan) -> Verdict {
    let (mut clocks, mut signals) = <(FxHashMap<usize, Clock>, FxHashMap<_, Clock>)>::default();
    let mut open = FxHashMap::<Holder, Open>::default();
    for (at, Step { device, task, touches, .. }) in plan.steps.iter().enumerate() {
        let fail = |rule| Err((at, rule));
        let clock = clocks.entry(*device).or_default();
        match task {
            Task::Signal => {
                clock.insert(*device, at);
                signals.insert(*device, clock.clone());
            }
            Task::Wait { devices, .. } => {
                for other in devices {
                    let Some(signal) = signals.get(other) else {
                        return fail("waits for no signal");
                    };
                    for (&device, &step) in signal {
                        let known = clock.entry(device).or_default();
                        *known = step.max(*known);
                    }
                }
            }
            _ => {}
        }
        let follows = |other: usize, step: usize| clock.get(&other).is_some_and(|&at| at >= step);
        for touch in touches {
            let holder = plan.locate(&touch.elements).0;
            let owner = plan.owner(holder);
            let is_open = open.get(&holder).is_some_and(|open| follows(owner, open.since));
            match task {
                Task::Copy | Task::Exchange(_) => {}
                Task::Kernel(_) | Task::Fft { .. } | Task::Zero if owner == *device || is_open => {}
                _ if owner != *device => {
                    return fail("uses a peer's memory that is not open to it");
                }
                Task::Signal => _ = open.insert(holder, Open { since: at, touches: Vec::new() }),
                Task::Wait { devices, .. } if !devices.is_empty() => {
                    let Some(Open { touches, .. }) = open.remove(&holder) else {
                        return fail("closes memory that is not open");
                    };
                    let is_over = |&(at, _): &(usize, _)| {
                        let Step { device, task, .. } = &plan.steps[at];
                        let is_recorded = matches!(task, Task::Copy | Task::Exchange(_));
                        *device == owner || is_recorded || follows(*device, at)
                    };
                    if !touches.iter().all(is_over) {
                        return fail("closes memory before every store into it is over");
                    }
                    check_disjoint(plan, &touches)?;
                }
                _ => {}
            }
            if let Some(open) = open.get_mut(&holder).filter(|_| touch.reads || touch.writes) {
                open.touches.push((at, touch));
            }
        }
    }
    if open.is_empty() { Ok(()) } else { Err((plan.steps.len(), "leaves memory open")) }
}

/// Checks that while a holder was open, no device wrote an element that another one used.
fn check_disjoint(plan: &Plan, touches: &[(usize, &Touch)]) -> Verdict {
    let offset = |touch: &Touch| plan.buffers[touch.elements.buffer].offset;
    let regions = Vec::from_iter(touches.iter().map(|(_, touch)| {
        ByteRegion::of(&touch.elements.layout, touch.elements.dtype.size()).shifted(offset(touch))
    }));
    let bytes = |touch: &Touch| -> Vec<Range<isize>> {
        let (layout, size) = (&touch.elements.layout, touch.elements.dtype.size() as isize);
        let axes = layout.shape.iter().zip(&layout.strides).map(|(&len, by)| (0..len, by * size));
        runs(offset(touch) + touch.elements.start(), size, axes)
    };
    for (later, &(at, touch)) in touches.iter().enumerate() {
        for (earlier, &(other_at, other)) in touches[..later].iter().enumerate() {
            // A region can hold more than its elements, so it only rules pairs out.
            if plan.steps[at].device != plan.steps[other_at].device
                && (touch.writes || other.writes)
                && regions[earlier].overlaps(&regions[later])
                && overlapping(&bytes(touch), &bytes(other))
            {
                return Err((
                    at,
                    "uses elements while another device does, and one of them writes",
                ));
            }
        }
    }
    Ok(())
}
