//! The C expressions for where an operand's elements are.

use super::super::params::Given;
use super::super::values::type_name;
use super::super::variant::{Border, Stride};
use super::{Body, Spot};
use crate::element::DType;
use crate::ir::{Op, Slot, Value};

impl Body<'_> {
    /// The index on a border's axis before the edge has brought it inside.
    pub(super) fn unbounded(&self, u: usize, border: Border, by: isize) -> String {
        format!(
            "Offset(at[{u}].index[{}] + Pos(u64({})) + Pos({by}))",
            border.axis,
            self.fields.base(border.start)
        )
    }

    /// An operand's place at a distance from a patch's corner, as a `Pos`. It leaves out the part
    /// that a border on the axis `without` adds.
    pub(super) fn place(
        &mut self,
        u: usize,
        slot: Slot,
        by: &Spot,
        without: Option<usize>,
    ) -> String {
        let (program, variant, mut terms) = (self.program, self.variant, vec!["Pos(0)".to_owned()]);
        for (axis, stride) in variant.strides(slot).iter().enumerate() {
            let stride = match *stride {
                Stride::Fixed(0) => continue,
                Stride::Fixed(stride) => format!("Pos({stride})"),
                Stride::Given => {
                    self.fields.given(Given::Stride { layout: variant.reach(slot).layout, axis })
                }
            };
            terms.push(format!("(at[{u}].index[{axis}] + Pos({})) * {stride}", by[axis]));
        }
        for (number, (value, border)) in
            program.moves_of(slot).zip(variant.borders(program, slot)).enumerate()
        {
            let position = match border {
                Some(border) if Some(border.axis) == without => continue,
                Some(border) => {
                    let len = self.value(u, border.len, by);
                    format!(
                        "bounded<{:?}>({}, {len})",
                        border.edge,
                        self.unbounded(u, border, by[border.axis])
                    )
                }
                None => self.value(u, value, by),
            };
            terms.push(format!(
                "Pos({position}) * {}",
                self.fields.given(Given::Jump { slot, number })
            ));
        }
        terms.join(" + ")
    }

    pub(super) fn pointer(&self, slot: Slot, dtype: DType, place: &str) -> String {
        format!("cell<{}>({}, {place})", type_name(dtype), self.fields.base(slot))
    }

    /// The address of an operand's element at a spot.
    pub(super) fn address(&mut self, u: usize, slot: Slot, dtype: DType, spot: &Spot) -> String {
        let place = self.place(u, slot, spot, None);
        self.pointer(slot, dtype, &place)
    }

    /// Returns how far the first output's element lies past the start of a sector of `len`.
    pub(super) fn place_in_sector(&mut self, len: usize) {
        if len == 0 {
            return self.line("return 0;".to_owned());
        }
        let output = self.program.outputs[0];
        let dtype = self.program.stored(output);
        let address = self.address(0, output.target(), dtype, &self.corner());
        self.line(format!("return u64({address}) / {} % {len};", dtype.size()));
    }

    /// Prefetches a patch's first element of each plain array that some values need.
    pub(super) fn prefetch_inputs(&mut self, roots: &[Value]) {
        for value in self.needed(roots) {
            if let Op::Load(slot) = self.program.op(value)
                && self.variant.reach(slot).leader == slot
                && self.program.moves_of(slot).len() == 0
            {
                let address = self.address(0, slot, self.program.dtype(value), &self.corner());
                self.line(format!("prefetch({address});"));
            }
        }
    }
}
