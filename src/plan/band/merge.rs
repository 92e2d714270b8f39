//! Joining the kernels of a group into one step.

use std::sync::Arc;

use super::fit::Group;
use super::member::Member;
use crate::ir::{Bands, Estimate, Kernel, KernelCall, Slot, Step, Task, Touch};
use crate::layout::{self, Layout};
use crate::plan::hazards::in_step;

/// The group's step, which has no bands yet.
///
/// A touch that has all the elements of an array, row by row, gets a layout that says only that. Two
/// such touches are then in step if the read comes first, whatever the shapes of their layers.
pub(super) fn merged(group: &Group) -> Step {
    let kernel = Kernel { shape: group.lens.clone(), ..Kernel::default() };
    let mut call = KernelCall { kernel, operands: Vec::new(), parameters: Vec::new(), fault: None };
    let mut touches = smallvec::SmallVec::<[Touch; 2]>::new();
    for (number, member) in group.members.iter().enumerate() {
        let (kernel, own) = (&mut call.kernel, &member.kernel);
        let (slots, scalars) = (kernel.operands.len() as Slot, kernel.scalars.len() as Slot);
        kernel.program.layers.push(own.program.clone());
        kernel.operands.extend(own.operands.iter().cloned());
        kernel.scalars.extend(own.scalars.iter().copied());
        kernel.max_position = kernel.max_position.max(own.max_position);
        call.parameters
            .extend(member.call.parameters.iter().map(|&(slot, at)| (scalars + slot, at)));
        for (slot, touch) in member.operands() {
            let is_its = |&at: &usize| {
                group.frames[at].accesses.iter().any(|own| (own.member, own.slot) == (number, slot))
            };
            let frame = (0..group.frames.len())
                .find(is_its)
                .map(|at| (&group.frames[at], group.is_needed[at]));
            let dense = match frame {
                Some((frame, false)) if frame.is_computed() => continue,
                // It is read from a panel. Only a host device needs its address.
                Some((frame, true)) if frame.is_computed() && !touch.writes => {
                    let written =
                        touches.iter().position(|own| own.elements.buffer == frame.buffer);
                    call.operands.extend(written.map(|at| (slots + slot, at)));
                    continue;
                }
                Some((frame, _)) if !touch.writes => frame.dense(&group.lens),
                _ => dense(member, slot, touch),
            };
            let is_first = |(slot, write): (Slot, &Touch)| {
                !write.writes || in_step(touch, write) || member.steps(slot)[0] == 0
            };
            let stage = number + usize::from(!touch.writes && !member.operands().all(is_first));
            let mut touch = Touch { in_step: dense.is_some(), stage, ..touch.clone() };
            touch.elements.layout = dense.unwrap_or(touch.elements.layout);
            let is_same = |own: &Touch| {
                !own.writes
                    && !touch.writes
                    && own.elements == touch.elements
                    && own.in_step == touch.in_step
            };
            let at = touches.iter().position(is_same).unwrap_or(touches.len());
            match touches.get_mut(at) {
                Some(known) => known.stage = known.stage.max(stage),
                None => touches.push(touch),
            }
            call.operands.push((slots + slot, at));
        }
    }
    Step::new(Task::Kernel(Box::new(call)), touches)
}

/// An operand's elements as [planes around the rows, rows, rest], if they leave no gaps.
fn dense(member: &Member, slot: Slot, touch: &Touch) -> Option<Layout> {
    let (kernel, &[rows]) = (&member.kernel, &member.lens()[..]) else { return None };
    let (strides, offsets) = (&kernel.operands[usize::from(slot)].strides, kernel.offsets(slot));
    let step = usize::try_from(member.steps(slot)[0]).ok().filter(|&step| step > 0)?;
    let is_dense = touch.writes && offsets.start == 0 && kernel.covered(strides) == offsets.len();
    let shape = [offsets.len() / (rows * step), rows, step];
    is_dense.then(|| Layout { offset: touch.elements.layout.offset, ..Layout::contiguous(&shape) })
}

/// The group's step with its bands.
pub(super) fn with_bands(
    mut step: Step,
    group: &Group,
    mut bands: Bands,
    estimate: Estimate,
) -> Step {
    const LIMIT: usize = 1 << 29;
    // A panel needs an address and its steps, and any other operand an address and its strides.
    bands.words = 12 + 4 * bands.panels.len();
    for (Member { kernel, .. }, layer) in group.members.iter().zip(&bands.layers) {
        let direct = layer.places.iter().filter(|place| place.is_none()).count();
        bands.words += (direct + kernel.program.outputs.len()) * (1 + kernel.shape.len());
        bands.words += kernel.scalars.iter().map(|own| own.dtype.size().div_ceil(8)).sum::<usize>();
        let extents =
            kernel.operands.iter().map(|own| layout::extent(0, &kernel.shape, &own.strides));
        let ends = extents.flat_map(|own| [own.start, own.end]).map(isize::unsigned_abs);
        bands.is_wide |= ends
            .chain([kernel.max_position])
            .chain(group.lens.iter().copied())
            .any(|own| own > LIMIT);
    }
    if let Task::Kernel(call) = &mut step.task {
        call.kernel.bands = Some(Arc::new(bands));
    }
    Step { estimate, ..step }
}
