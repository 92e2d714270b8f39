//! The state of one function under way, and the variables that hold its values.
//!
//! Each value is computed once for the indices that it depends on. For example, in a patch of four
//! lanes, a value that is broadcast along the lane axis gets one variable, and not four.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::super::masks::{Branch, branches};
use super::super::params::Fields;
use super::super::sharing::{Sharing, sharings};
use super::super::values::{expression, opaque_values, type_name};
use super::super::variant::{KernelKind, Variant, Width};
use crate::ir::{Op, Program, Slot, Value};
use crate::layout::{self, AxisSet, Dims};

/// A distance from a patch's corner along each axis. Within the patch, it names one index.
pub(super) type Delta = SmallVec<[isize; 4]>;

/// The number that stands for a patch when a value is the same all along a transform's line. Such a
/// value is computed once for all of a thread's patches.
pub(super) const WHOLE_LINE: usize = usize::MAX;

/// One load instruction: its leader, and its distance from a patch's corner. Along the lane axis
/// that distance counts packs if the operand is packed, and elements if its stride there is fixed.
pub(super) type LoadKey = (Slot, Delta);

/// What needs one load.
pub(super) struct LoadUse {
    /// One of the values that it is for.
    pub value: Value,
    /// The rows of the patch that need it, each with the first and the last lane that does.
    pub rows: BTreeMap<Delta, (isize, isize)>,
    /// Whether this step of a march needs it, and not just a later step.
    pub is_needed_now: bool,
}

/// The loads of a function, as `loads` plans and writes them.
#[derive(Default)]
pub(super) struct Loads {
    pub uses: BTreeMap<LoadKey, LoadUse>,
    /// For each load in a stencil's window, the number of the field of `State` that holds it, and
    /// whether it moves on with each step of the march.
    pub window: BTreeMap<LoadKey, (usize, bool)>,
    /// The variable of each load that has been written, by patch.
    pub names: FxHashMap<(usize, LoadKey), String>,
}

/// What all the functions of a kernel know about its program.
pub(super) struct Analysis<'a> {
    pub program: &'a Program,
    pub fields: &'a Fields,
    depends: Vec<AxisSet>,
    opaque: Vec<bool>,
    pub sharings: Vec<Option<Sharing>>,
    pub branches: Vec<Option<Branch>>,
}

impl<'a> Analysis<'a> {
    pub fn new(program: &'a Program, variant: &Variant, fields: &'a Fields) -> Self {
        let (depends, opaque) = (variant.dependencies(program), opaque_values(program));
        let mut sharings = sharings(program, variant);
        // The variables of a stage are arrays, which are filled in loops over its patches.
        let is_straight = program.passes.is_empty();
        if variant.lanes() == 1 || !is_straight {
            sharings.fill(None);
        }
        let is_shared = |value: Value| !is_straight || sharings[usize::from(value)].is_some();
        let branches = branches(program, &depends, is_shared);
        Self { program, fields, depends, opaque, sharings, branches }
    }

    /// Whether a value can differ along an axis.
    pub fn varies(&self, value: Value, axis: usize) -> bool {
        self.depends[usize::from(value)].has(axis)
    }
}

/// One function, or one stage of a pass, under way. `u` is always the number of one of its patches.
///
/// Most kinds of kernel pass in their patches as the arrays `at` and `live`, and get straight-line code
/// for all of them. A stage has too many for that. It gets the code for one patch, `at`, inside loops
/// that the compiler unrolls, and its variables are arrays with an element for each patch of a chunk.
pub(super) struct Emitter<'a> {
    pub analysis: &'a Analysis<'a>,
    pub program: &'a Program,
    pub variant: &'a Variant,
    /// The numbers of the patches.
    pub patches: Range<usize>,
    pub text: String,
    /// Inside a stage's loops, the declarations of their arrays.
    arrays: Option<String>,
    pub loads: Loads,
    /// The variable of each value that has been computed, by its [key](Self::key).
    pub names: FxHashMap<(usize, Value, Delta), String>,
    /// The values that the function is handed, and so needs no inputs for.
    pub given: Vec<Value>,
    variables: usize,
}

impl<'a> Emitter<'a> {
    pub fn new(analysis: &'a Analysis<'a>, variant: &'a Variant, patches: usize) -> Self {
        Self {
            analysis,
            program: analysis.program,
            variant,
            patches: 0..patches,
            text: String::new(),
            arrays: None,
            loads: Loads::default(),
            names: FxHashMap::default(),
            given: Vec::new(),
            variables: 0,
        }
    }

    pub fn is_stage(&self) -> bool {
        matches!(self.variant.kind, KernelKind::Fft { .. })
    }

    /// All that has been written, as the body of a function.
    pub fn function(&self, head: &str) -> String {
        format!("{head} {{\n{}}}\n", self.text)
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.text, "    {}", line.as_ref());
    }

    /// Declares a new variable, and gives its name.
    pub fn declare(&mut self, kind: &str, value: &str) -> String {
        self.variables += 1;
        let mut name = format!("v{}", self.variables);
        if let Some(arrays) = &mut self.arrays {
            let _ = writeln!(arrays, "    {kind} {name}[CHUNK];");
            name += "[i]";
            self.line(format!("{name} = {value};"));
        } else {
            self.line(format!("{kind} {name} = {value};"));
        }
        name
    }

    /// Starts the loops of a stage, and gives the position in the text that `end_loops` needs.
    pub fn start_loops(&mut self, chunks: &str) -> usize {
        self.line(format!("{chunks} {{"));
        let start = self.text.len();
        self.arrays = Some(String::new());
        self.line("EACH_PATCH {");
        start
    }

    /// Inside a stage's loops, makes what follows wait until what came before has been done for the
    /// whole chunk. Straight-line code has that order anyway.
    pub fn next_loop(&mut self) {
        if self.arrays.is_some() && !self.text.ends_with("EACH_PATCH {\n") {
            self.line("} EACH_PATCH {");
        }
    }

    pub fn end_loops(&mut self, start: usize) {
        self.line("} }");
        self.text.insert_str(start, &self.arrays.take().unwrap_or_default());
    }

    pub fn corner(&self) -> Delta {
        smallvec![0; self.variant.rank()]
    }

    /// Every index of every patch that is being worked on.
    pub fn indices(&self) -> Vec<(usize, Delta)> {
        let deltas = deltas(&self.variant.patch);
        self.patches.clone().flat_map(|u| deltas.iter().map(move |at| (u, at.clone()))).collect()
    }

    /// The expression for a patch's corner along an axis.
    pub fn corner_index(&self, u: usize, axis: usize) -> String {
        match self.is_stage() {
            false => format!("at[{u}].index[{axis}]"),
            true if axis < self.variant.outer => format!("line.index[{axis}]"),
            true => "at.index".to_owned(),
        }
    }

    /// The condition that a patch is *live*: it is part of the kernel's work, and so may store.
    pub fn live(&self, u: usize) -> String {
        match self.is_stage() {
            false => format!("live[{u}]"),
            true if u == WHOLE_LINE => "line.live".to_owned(),
            true => "at.live".to_owned(),
        }
    }

    /// The condition that one of `lanes` indices of a live patch, from `at` on, lies in the kernel's
    /// shape. The last patch of an axis can hang over its end.
    pub fn is_inside(&self, u: usize, at: &Delta, lanes: usize) -> String {
        let Variant { lane_axis, skew, .. } = *self.variant;
        let mut tests = Vec::new();
        // A stage has pairs only where no pair is cut in two.
        for (axis, &at) in at.iter().enumerate().filter(|_| !self.is_stage()) {
            // A patch's corner is inside, but for the lanes that the skew puts before index 0.
            let skew = if axis == lane_axis { skew as isize } else { 0 };
            let last = if axis == lane_axis { at + lanes as isize - 1 } else { at };
            let corner = self.corner_index(u, axis);
            tests.extend((last < skew).then(|| format!("Offset({corner}) >= {}", -last)));
            tests.extend(
                (at > 0).then(|| format!("Offset({corner} + {at}) < Offset(p.len[{axis}])")),
            );
        }
        if tests.is_empty() { "true".to_owned() } else { format!("({})", tests.join(" & ")) }
    }

    /// The first patch and the first index in it at which a value is the same as here.
    pub fn key(&self, u: usize, value: Value, at: &Delta) -> (usize, Value, Delta) {
        let varies = |axis: usize| self.analysis.varies(value, axis);
        let first = at.iter().enumerate().map(|(axis, &at)| if varies(axis) { at } else { 0 });
        let is_uniform = self.is_stage() && !varies(self.variant.lane_axis);
        (if is_uniform { WHOLE_LINE } else { u }, value, first.collect())
    }

    /// The values that have to be computed before this one, in the same function.
    pub fn inputs(&self, value: Value) -> SmallVec<[Value; 4]> {
        match self.program.op(value) {
            _ if self.given.contains(&value) => SmallVec::new(),
            Op::Load(slot) | Op::Index(slot) => self.variant.indirect_moves(self.program, slot),
            Op::Border(border) => {
                let mut moves = self.variant.indirect_moves(self.program, border.index);
                moves.push(border.len);
                moves
            }
            Op::Folded(..) | Op::Transform(..) => SmallVec::new(),
            op => self.program.inputs(op),
        }
    }

    /// Some values and all that they need, in the program's order.
    pub fn needed(&self, roots: &[Value]) -> Vec<Value> {
        let mut needed = vec![false; self.program.values.len()];
        roots.iter().for_each(|&root| needed[usize::from(root)] = true);
        for value in (0..needed.len()).rev() {
            if needed[value] {
                self.inputs(value as Value)
                    .iter()
                    .for_each(|&input| needed[usize::from(input)] = true);
            }
        }
        (0..).zip(needed).filter(|pair| pair.1).map(|pair| pair.0).collect()
    }

    /// The variable that has a value at an index of a patch. If there is none yet, this writes it.
    pub fn value(&mut self, u: usize, value: Value, at: &Delta) -> String {
        let key = self.key(u, value, at);
        if let Some(name) = self.names.get(&key) {
            return name.clone();
        }
        let (u, at, instr) = (key.0, &key.2, self.program.values[usize::from(value)]);
        if let Some(name) = self.in_all_lanes(u, value, at).or_else(|| self.in_branch(u, value, at))
        {
            return name;
        }
        let text = match instr.op {
            Op::Load(slot) if self.variant.operand(slot).width == Width::Staged => {
                format!("state.staged{slot}[{u}]")
            }
            Op::Load(slot) => self.load(u, value, slot, at),
            Op::Index(slot) => self.index(u, slot, at),
            Op::Border(border) => {
                let index = self.index(u, border.index, at);
                format!("bounded<{:?}>({index}, {})", border.edge, self.value(u, border.len, at))
            }
            Op::Folded(..) if self.is_stage() => format!("total{value}"),
            Op::Folded(..) => format!("state.total{value}[{}]", self.result_number(at)),
            Op::Transform(..) => format!("line{value}[{}]", self.register(at)),
            _ => {
                let inputs = self.inputs(value);
                let names: Vec<_> = inputs.iter().map(|&input| self.value(u, input, at)).collect();
                let name = |wanted: Value| {
                    let position = inputs.iter().position(|&input| input == wanted);
                    names[position.expect("an operation uses only its inputs")].clone()
                };
                expression(self.program, self.analysis.fields, instr, name)
            }
        };
        let is_opaque = self.analysis.opaque[usize::from(value)];
        let text = if is_opaque { format!("opaque({text})") } else { text };
        let name = self.declare(&type_name(instr.dtype), &text);
        self.names.insert(key, name.clone());
        name
    }

    /// In a reduction, the number of an index's result among those that its patch adds to.
    pub fn result_number(&self, at: &Delta) -> isize {
        let outer = at.iter().zip(&self.variant.patch).take(self.variant.outer);
        outer.fold(0, |number, (&at, &len)| number * len as isize + at)
    }

    /// In a stage's loop, the expression for which of the thread's values of a line is at an index.
    pub fn register(&self, at: &Delta) -> String {
        format!("(first + i) * {} + {}", self.variant.lanes(), at[self.variant.lane_axis])
    }
}

/// Every index of a shape, in row-major order.
pub(super) fn deltas(shape: &[usize]) -> Vec<Delta> {
    let mut index = Dims::from_elem(0, shape.len());
    let next = |_| {
        let delta = index.iter().map(|&at| at as isize).collect();
        layout::advance(&mut index, shape);
        delta
    };
    (0..layout::count(shape)).map(next).collect()
}
