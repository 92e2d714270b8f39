//! A recurrence, as a kernel whose one inner axis is the walk.

use super::kernel::KernelBuilder;
use super::stall::{Built, Stall};
use super::state::{Lowered, Lowering, StoredValue};
use crate::graph::Operation;
use crate::graph::ops::{Map, Recurrence};
use crate::ir::{Carry, Elements, Op, Value};
use crate::layout::IndexMap;
use crate::plan::items::Id;
use crate::plan::terms::{self, Term};

impl Lowering<'_> {
    /// Stores the states that anything reads.
    pub(super) fn recurrence(
        &mut self,
        id: Id,
        recurrence: &Recurrence,
        direct: bool,
    ) -> Lowered<StoredValue> {
        let (items, item) = (self.items, &self.items[id]);
        let later = self.later[&id].clone();
        let outputs = Vec::from_iter(later.iter().map(|&state| match items[state].operation() {
            Some(Operation::LaterResult(result)) => (result.number - 1, self.output(state, direct)),
            _ => unreachable!("only later results read a recurrence"),
        }));
        let lines = (0..item.shape.len()).filter(|&at| at != recurrence.axis && item.shape[at] > 1);
        let order = IndexMap::permute(&item.shape, lines.chain([recurrence.axis]));
        loop {
            let mut builder = KernelBuilder::new(self, &order.shape, 1, None);
            let point = terms::through(&builder.own_point(), &order);
            let written = builder.recurrence(recurrence, &item.args, &point, &outputs);
            match written.and_then(|()| builder.finish()) {
                Ok(finished) => break self.emit_kernel(finished),
                // The step itself always fits, so there is room once enough arguments are stored.
                Err(Stall::Full(None)) => {
                    let mut computed = item.args.iter().map(|&arg| items.under_view(arg));
                    let is_lazy =
                        |&arg: &Id| items[arg].operation().is_some() && self.resolve(arg).is_none();
                    self.clear(&Stall::Full(computed.find(is_lazy)))?;
                }
                Err(stall) => self.clear(&stall)?,
            }
        }
        for (&state, (_, to)) in later.iter().zip(&outputs) {
            self.values[state] = Some(to.clone().into());
        }
        // Nothing reads the recurrence's own value, which only says that it has been computed.
        Ok(outputs[0].1.clone().into())
    }
}

impl KernelBuilder<'_> {
    /// Writes one step. `outputs` has the numbers of the states to store, each with its memory.
    fn recurrence(
        &mut self,
        Recurrence { is_reversed, work, next, finals, .. }: &Recurrence,
        args: &[Id],
        point: &[Term],
        outputs: &[(usize, Elements)],
    ) -> Built {
        // A state that no step reads only names a value to store. The first is carried in any case, as
        // that makes the kernel a recurrence.
        let is_read = |state: usize| {
            state == 0
                || next.contains(&state)
                || work.iter().any(|(_, args)| args.contains(&state))
        };
        let mut values = Vec::new();
        for (number, &arg) in args.iter().enumerate() {
            let mut value =
                self.value(arg, &terms::narrowed(point, &self.lowering.items[arg].shape))?;
            if number < next.len() && is_read(number) {
                // Until the next state has a value, the state's number keeps it apart from the others.
                let carry =
                    Carry { first: value, next: number as Value, is_reversed: *is_reversed };
                value = self.push(Op::Carried(carry), self.dtype(value))?;
            }
            values.push(value);
        }
        for (map, inputs) in work {
            let input = |at: usize| values[inputs[at]];
            values.push(match *map {
                Map::Unary(op) => self.unary(op, input(0))?,
                Map::Binary(op) => self.binary(op, input(0), input(1))?,
                Map::Select => self.select(input(0), input(1), input(2))?,
                Map::Cast(dtype) => self.cast(input(0), dtype)?,
                Map::Position { .. } => unreachable!("a step with an index is repeated instead"),
            });
        }
        for (&state, &next) in values.iter().zip(next) {
            if let Op::Carried(carry) = &mut self.call.kernel.program.values[usize::from(state)].op
            {
                carry.next = values[next];
            }
        }
        for (state, to) in outputs {
            self.store(values[next[*state]], to, &terms::narrowed(point, to.shape()))?;
            if finals.contains(state) {
                // A read of the same memory at an earlier step would not be in step with this write.
                self.touches.last_mut().expect("a store touches memory").in_step = false;
            }
        }
        Ok(())
    }
}
