//! The C++ expressions for where an operand's elements are.

use super::super::params::StrideField;
use super::super::values::type_name;
use super::super::variant::Stride;
use super::emitter::{Delta, Emitter};
use crate::element::DType;
use crate::ir::{AxisBorder, Slot};

/// The offset of an element from its operand's base, as the sum of two C++ expressions.
pub(super) struct OffsetCode {
    /// A `Pos`. In a stage this is only the part that is the same all along the line, so that the
    /// compiler computes one pointer for the line and adds small numbers to it.
    main: String,
    /// In a stage, the signed rest of the offset, if there is any.
    along_line: Option<String>,
}

impl Emitter<'_> {
    /// The index on a border's axis, `by` past a patch's corner, before the edge brings it inside.
    pub fn unbounded(&mut self, u: usize, along: AxisBorder, by: isize) -> String {
        let (fields, slot) = (self.analysis.fields, along.border.index);
        let mut index = format!(
            "{} + Pos(u64({})) + Pos({by})",
            self.corner_index(u, along.axis),
            fields.base(slot)
        );
        for (number, steps) in self.program.moves_of(slot).enumerate() {
            let jump = fields.stride(StrideField::Jump { slot, number });
            index += &format!(" + Pos({}) * {jump}", self.value(u, steps, &self.corner()));
        }
        format!("Offset({index})")
    }

    /// An operand's offset at a distance from a patch's corner. It leaves out the part that a border
    /// on the axis `without` adds.
    pub fn offset(
        &mut self,
        u: usize,
        slot: Slot,
        by: &Delta,
        without: Option<usize>,
    ) -> OffsetCode {
        let (program, variant, fields) = (self.program, self.variant, self.analysis.fields);
        let (operand, line_axis) =
            (variant.operand(slot), self.is_stage().then_some(variant.outer));
        let (mut main, mut along_line) = (vec!["Pos(0)".to_owned()], Vec::new());
        for (axis, stride) in variant.strides(slot).iter().enumerate() {
            let stride = match *stride {
                Stride::Fixed(0) => continue,
                Stride::Fixed(stride) => format!("Pos({stride})"),
                Stride::Parameter => {
                    fields.stride(StrideField::Stride { layout: operand.layout, axis })
                }
            };
            let terms = if Some(axis) == line_axis { &mut along_line } else { &mut main };
            terms.push(format!("({} + Pos({})) * {stride}", self.corner_index(u, axis), by[axis]));
        }
        let strided_terms = along_line.len();
        for (number, (value, border)) in program.moves_of(slot).zip(&operand.borders).enumerate() {
            let position = match *border {
                Some(along) if Some(along.axis) == without => continue,
                Some(along) => {
                    let len = self.value(u, along.border.len, by);
                    let index = self.unbounded(u, along, by[along.axis]);
                    format!("bounded<{:?}>({index}, {len})", along.border.edge)
                }
                None => self.value(u, value, by),
            };
            let varies = line_axis.is_some_and(|axis| self.analysis.varies(value, axis));
            let terms = if varies { &mut along_line } else { &mut main };
            terms.push(format!(
                "Pos({position}) * {}",
                fields.stride(StrideField::Jump { slot, number })
            ));
        }
        let along_line = line_axis.filter(|_| !along_line.is_empty()).map(|axis| {
            match variant.strides(slot)[axis] {
                // As a signed product, this lets a constant part go into the instruction.
                Stride::Fixed(stride) if along_line.len() == strided_terms => {
                    format!("({} + {}) * {stride}", self.corner_index(u, axis), by[axis])
                }
                _ => format!("Offset({})", along_line.join(" + ")),
            }
        });
        OffsetCode { main: main.join(" + "), along_line }
    }

    pub fn pointer(&self, slot: Slot, dtype: DType, offset: OffsetCode) -> String {
        let (base, OffsetCode { main, along_line }) = (self.analysis.fields.base(slot), offset);
        let rest = along_line.map(|rest| format!(" + {rest}")).unwrap_or_default();
        format!("cell<{}>({base}, {main}){rest}", type_name(dtype))
    }

    /// The address of an operand's element at an index of a patch.
    pub fn address(&mut self, u: usize, slot: Slot, dtype: DType, at: &Delta) -> String {
        let offset = self.offset(u, slot, at, None);
        self.pointer(slot, dtype, offset)
    }

    /// The number that an operand gives to `Op::Index` at an index of a patch.
    pub fn index(&mut self, u: usize, slot: Slot, at: &Delta) -> String {
        let OffsetCode { main, along_line } = self.offset(u, slot, at, None);
        let rest = along_line.map(|rest| format!(" + Pos({rest})")).unwrap_or_default();
        format!("u64({}) + Offset({main}{rest})", self.analysis.fields.base(slot))
    }
}
