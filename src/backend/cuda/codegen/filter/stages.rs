//! The elementwise work between a program's transforms.

use crate::element::DType;
use crate::ir::{Form, Op, Output, Program, Slot, Value};

/// All that goes into one transform or into the output.
///
/// Stages share nothing but the results of transforms. Loading or computing a value again costs
/// less than the registers that would hold it during a transform.
pub(super) struct Stage {
    pub result: Value,
    pub sink: Sink,
    /// The values that it needs, in order. It takes those of transforms as they are.
    pub values: Vec<Value>,
}

#[derive(Clone, Copy)]
pub(super) enum Sink {
    /// With the transform's own value.
    Transform(Form, Value),
    Store(Slot),
}

impl Stage {
    fn new(program: &Program, result: Value, sink: Sink) -> Self {
        let mut needed = vec![false; usize::from(result) + 1];
        needed[usize::from(result)] = true;
        for at in (0..needed.len()).rev() {
            let op = program.values[at].op;
            if needed[at] {
                let signal = usize::from(matches!(op, Op::Transform(..)));
                program
                    .inputs(op)
                    .into_iter()
                    .skip(signal)
                    .for_each(|input| needed[usize::from(input)] = true);
            }
        }
        let values = (0..=result).filter(|&value| needed[usize::from(value)]).collect();
        Self { result, sink, values }
    }

    /// Whether it works on the bins of half a spectrum.
    pub fn is_half(&self) -> bool {
        matches!(self.sink, Sink::Transform(Form::FromHalf { .. }, _))
    }

    /// Roughly how much code it is at one index, in additions.
    pub fn weight(&self, program: &Program) -> usize {
        let instrs = self.values.iter().map(|&value| program.values[usize::from(value)]);
        instrs.map(|instr| program.cost(instr)).sum()
    }
}

pub(super) fn stages(program: &Program) -> impl Iterator<Item = Stage> {
    let transforms = (0..).zip(&program.values).filter_map(|(value, instr)| match instr.op {
        Op::Transform(kind, signal, _) => Some((signal, Sink::Transform(kind, value))),
        _ => None,
    });
    let stores = program.outputs.iter().filter_map(|output| match *output {
        Output::Store { value, to } => Some((value, Sink::Store(to))),
        _ => None,
    });
    transforms.chain(stores).map(|(result, sink)| Stage::new(program, result, sink))
}

/// The type of the signals: real if the transforms are to and from half a spectrum.
pub(super) fn signal_type(program: &Program) -> DType {
    let types = program.values.iter().find_map(|instr| match instr.op {
        Op::Transform(Form::Full(_), ..) => Some(instr.dtype),
        Op::Transform(..) => Some(instr.dtype.real()),
        _ => None,
    });
    types.unwrap_or(DType::C32)
}
