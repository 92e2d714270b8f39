//! What must hold of every plan. Debug builds check it, apart from the passes that see to it.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::hazards::{in_step, overlap};
use crate::graph::Graph;
use crate::ir::{ALIGNMENT, BufferId, Holder, MAX_VALUES, MAX_WORDS, Plan, Step, Task, Touch};

/// The first rule that a plan breaks.
pub(super) fn verify(plan: &Plan, graph: &Graph) -> Result<(), String> {
    let mut spans = vec![None; graph.arrays.len()];
    let mut writable = spans.clone();
    for (number, input) in
        graph.inputs.iter().enumerate().filter(|(_, input)| input.layout.len() > 0)
    {
        let (extent, size) = (input.layout.extent(), input.dtype.size() as isize);
        widen(&mut spans[input.array], extent.start * size..extent.end * size);
        if graph.roots.iter().any(|root| root.destination == Some(number)) {
            widen(&mut writable[input.array], extent.start * size..extent.end * size);
        }
    }
    // The buffer that each temporary holds, and for each array, the span that each buffer has written.
    let mut holds: Vec<Option<BufferId>> = vec![None; plan.temporaries.len()];
    let mut written = vec![FxHashMap::default(); graph.arrays.len()];

    for (at, step) in plan.steps.iter().enumerate() {
        let require =
            |holds: bool, rule: &str| if holds { Ok(()) } else { Err(format!("step {at} {rule}")) };
        for touch in &step.touches {
            let ((holder, span), buffer) = (plan.locate(&touch.elements), touch.elements.buffer);
            require(
                plan.buffers[buffer].offset % ALIGNMENT as isize == 0,
                "has a misaligned buffer",
            )?;
            match holder {
                Holder::Temporary(number) => {
                    let temporary = &plan.temporaries[number];
                    require(
                        temporary.live.contains(&at),
                        "uses a temporary that is not allocated",
                    )?;
                    require(
                        contains(&Some(0..temporary.bytes as isize), &span),
                        "leaves a temporary",
                    )?;
                    require(
                        !touch.reads || holds[number] == Some(buffer),
                        "reads what is not there",
                    )?;
                    require(temporary.live.start <= plan.commit, "allocates after the commit")?;
                }
                Holder::Array(array) => {
                    require(contains(&spans[array], &span), "leaves an array")?;
                    require(
                        !touch.writes || contains(&writable[array], &span),
                        "writes an operand",
                    )?;
                    require(!touch.writes || at >= plan.commit, "writes before the commit")?;
                    require(
                        !touch.reads || !graph.remote.contains(&array),
                        "reads a peer's memory",
                    )?;
                    let is_spoilt = buffer == array
                        && written[array].values().flatten().any(|all| overlap(all, &span));
                    require(
                        !is_spoilt || is_replaced(plan, step, touch),
                        "reads what was overwritten",
                    )?;
                }
            }
            let clashes = |write: &Touch| {
                let (other, range) = plan.locate(&write.elements);
                write.writes
                    && write.elements.buffer != buffer
                    && other == holder
                    && overlap(&range, &span)
            };
            let is_shared = touch.reads
                && (buffer < spans.len() || matches!(holder, Holder::Temporary(_)))
                && step.touches.iter().any(clashes);
            require(!is_shared || is_replaced(plan, step, touch), "writes over what it reads")?;
        }
        for touch in step.touches.iter().filter(|touch| touch.writes) {
            match plan.locate(&touch.elements) {
                (Holder::Temporary(number), _) => holds[number] = Some(touch.elements.buffer),
                (Holder::Array(array), span) => {
                    widen(written[array].entry(touch.elements.buffer).or_default(), span)
                }
            }
        }
        match &step.task {
            Task::Kernel(call) => {
                let fits = call.kernel.words() <= MAX_WORDS
                    && call.kernel.program.values.len() <= MAX_VALUES;
                require(fits, "is too large a kernel")?;
            }
            Task::Check => require(at < plan.commit, "checks indices after the commit")?,
            Task::Fft { .. } | Task::Gemm { .. } | Task::Routine(_) | Task::Zero => {}
        }
    }
    for result in &plan.results {
        let (Holder::Temporary(number), span) = plan.locate(result) else {
            return Err("a result is not new".into());
        };
        let temporary = &plan.temporaries[number];
        let is_there = span.is_empty() || holds[number] == Some(result.buffer);
        if !is_there
            || span != (0..temporary.bytes as isize)
            || temporary.live.end <= plan.steps.len()
        {
            return Err(format!("result {result:?} is not all of a temporary that is kept"));
        }
    }
    Ok(())
}

/// Whether a step writes exactly the elements that it reads, each after it has read it.
fn is_replaced(plan: &Plan, step: &Step, read: &Touch) -> bool {
    let same = |write: &Touch| plan.locate(&write.elements) == plan.locate(&read.elements);
    step.touches.iter().any(|write| write.writes && in_step(read, write) && same(write))
}

fn widen(all: &mut Option<Range<isize>>, span: Range<isize>) {
    *all = Some(
        all.take().map_or(span.clone(), |all| all.start.min(span.start)..all.end.max(span.end)),
    );
}

fn contains(all: &Option<Range<isize>>, span: &Range<isize>) -> bool {
    all.as_ref().is_some_and(|all| all.start <= span.start && span.end <= all.end)
}
