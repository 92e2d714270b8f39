//! The loops of one layer over a band, with its folds and reductions.

use super::super::values::{fold_states, type_name};
use super::patch::{Code, Point, gathered};
use crate::ir::{Op, Output, SHORT_SUM, Value};
use crate::layout::AxisSet;

/// A loop is unrolled until it has about this many lines.
const UNROLLED_LINES: usize = 200;

/// A reduction under way, with the names of two arrays of states. They differ if the states that take
/// its terms are short sums, which are added to its totals from time to time.
pub(super) struct Reduction {
    pub output: Output,
    pub taking: String,
    totals: String,
}

impl Code<'_> {
    pub fn outer_axes(&self) -> AxisSet {
        (0..self.layer.outer()).collect()
    }

    pub fn inner_axes(&self) -> AxisSet {
        (self.layer.outer()..self.layer.shape.len()).collect()
    }

    /// How many of the block's threads work on the layer.
    pub fn used(&self) -> usize {
        1 << self.spread.iter().map(|axis| axis.bits).sum::<u32>()
    }

    /// The bits in which the numbers of the threads that share a result differ.
    pub fn sharing(&self) -> u32 {
        self.inner_axes().iter().map(|axis| self.spread[axis].mask).sum()
    }

    /// The types that hold a reduction within a band, and across bands.
    pub fn states(&self, output: Output) -> [String; 2] {
        let program = &self.kernel.program;
        match output {
            Output::Reduce { fold, value, .. } => {
                let [short, long] = fold_states(fold, program.dtype(value));
                let is_long = self.kernel.needs_long_sum(fold, value, &self.varying);
                [short.clone(), if is_long { long } else { short }]
            }
            Output::ArgReduce { extreme, value, .. } => {
                [0, 1].map(|_| format!("Arg{extreme:?}<{}>", type_name(program.dtype(value))))
            }
            _ => unreachable!("only reductions have states"),
        }
    }

    /// The layer's statements.
    pub fn layer(mut self) -> String {
        let (program, results) = (&self.kernel.program, self.points(self.outer_axes()));
        self.line(format!("if (const int thread = fresh_thread(); thread < {}) {{", self.used()));
        let loops = self.open(self.outer_axes());
        for (value, instr) in (0..).zip(&program.values) {
            let Op::Folded(fold, terms) = instr.op else { continue };
            let own = self.start(
                format!("fold{value}"),
                Output::Reduce { fold, value: terms, to: 0 },
                None,
            );
            self.walk(std::slice::from_ref(&own), &[]);
            for (point, total) in results.iter().zip(self.shared(&own)) {
                let name = self.declare(&type_name(instr.dtype), &total);
                self.names.values.insert(self.key(value, point), name);
            }
        }
        let (mut reductions, mut stores) = (Vec::new(), Vec::new());
        for (number, &output) in program.outputs.iter().enumerate() {
            let kept = self.layer.is_across().then(|| self.kept(number));
            match output {
                Output::Store { .. } => stores.push(output),
                _ => reductions.push(self.start(format!("sum{number}"), output, kept)),
            }
        }
        match self.layer.tensor {
            Some(axes) => {
                let place = format!("i{} + (thread >> 2 & 7) - 2 * (thread & 3)", axes.across);
                self.line(format!(
                    "{{ const int place = {place}; {{ const int i{} = place;",
                    axes.across
                ));
                self.spread = axes.of_factors(&self.layer.spread);
                self.walk(&reductions, &stores);
                self.spread = self.layer.spread.clone();
                self.line("} }");
            }
            None => self.walk(&reductions, &stores),
        }
        if !self.layer.is_across() {
            let mut values = Vec::new();
            for own in &reductions {
                let totals = results.iter().zip(self.shared(own));
                values.extend(
                    totals.map(|(point, total)| (own.output.target(), point.clone(), total)),
                );
            }
            self.store(&values, &format!("(thread & {}) == 0", self.sharing()));
        }
        self.line("}".repeat(loops + 1));
        self.text
    }

    /// The name of the states in which an output keeps its totals from band to band.
    pub fn kept(&self, output: usize) -> String {
        format!("kept{}_{output}", self.number)
    }

    /// Declares the states of a reduction. One that is across the rows has `kept` states already.
    fn start(&mut self, name: String, output: Output, kept: Option<String>) -> Reduction {
        let ([short, long], count) = (self.states(output), self.points(self.outer_axes()).len());
        let terms = self.layer.terms();
        let mut declare = |kind: &str, name: String| {
            self.line(format!("{kind} {name}[{count}];"));
            name
        };
        let is_long = short != long;
        let (taking, totals) = match kept {
            Some(kept) if is_long => (declare(&short, name), kept),
            Some(kept) => (kept.clone(), kept),
            None if is_long && terms > SHORT_SUM => {
                (declare(&short, name.clone()), declare(&long, format!("long_{name}")))
            }
            None => (declare(&short, name.clone()), name),
        };
        Reduction { output, taking, totals }
    }

    /// Merges a reduction's totals with those of the other threads, and gives its results.
    fn shared(&mut self, Reduction { totals, .. }: &Reduction) -> Vec<String> {
        let (mask, used) = (self.sharing(), self.used());
        self.line(format!("UNROLLED for (auto& state : {totals}) share<{mask}, {used}>(state);"));
        (0..self.points(self.outer_axes()).len())
            .map(|at| format!("{totals}[{at}].result()"))
            .collect()
    }

    /// Declares the thread's indices along some axes, and gives how many loops that has opened.
    fn open(&mut self, axes: AxisSet) -> usize {
        let mut loops = 0;
        for axis in axes.iter() {
            let own = self.spread[axis];
            let first = format!("{} * {}", gathered("thread", own.mask), own.pack);
            if own.rounds > 1 {
                loops += 1;
                self.line(format!(
                    "ROLLED for (int round = 0; round < {}; round++) {{",
                    own.rounds
                ));
                self.line(format!("const int i{axis} = {first} + round * {};", own.span()));
            } else if !self.text.contains(&format!("const int i{axis} =")) || self.has_inner_loop()
            {
                self.line(format!("const int i{axis} = {first};"));
            }
        }
        loops
    }

    fn has_inner_loop(&self) -> bool {
        self.inner_axes().iter().any(|axis| self.spread[axis].rounds > 1)
    }

    /// Goes along the inner axes, stores some outputs there, and gives some reductions their terms.
    /// If that takes no loop, the values stay in scope for the next walk.
    fn walk(&mut self, reductions: &[Reduction], stores: &[Output]) {
        let (kernel, inner) = (self.kernel, self.inner_axes());
        let outside = self.has_inner_loop().then(|| self.names.clone());
        outside.is_some().then(|| self.line("{ int turns = 0;"));
        let loops = self.open(inner);
        let start = self.text.len();
        let all = self.points(inner.or(self.outer_axes()));
        self.compute(&Vec::from_iter(stores.iter().flat_map(|output| output.values())), &all);
        let factors = |output: Output| match output {
            Output::Reduce { fold, value, .. } => kernel.factors(fold, value),
            _ => None,
        };
        let terms = |own: &Reduction| {
            factors(own.output).map_or_else(|| own.output.values().collect(), Vec::from)
        };
        let roots: Vec<Value> = reductions.iter().flat_map(terms).collect();
        // Each result takes its first term before any takes its second, as those do not wait for each other.
        for along in self.points(inner).into_iter().filter(|_| !reductions.is_empty()) {
            let moved = |own: Point| own.iter().zip(&along).map(|(at, by)| at + by).collect();
            let points: Vec<Point> =
                self.points(self.outer_axes()).into_iter().map(moved).collect();
            self.compute(&roots, &points);
            if let Some(axes) = self.layer.tensor {
                reductions.iter().for_each(|own| self.multiply(own, axes, &along));
                continue;
            }
            let mut lines = String::new();
            for (at, point) in points.iter().enumerate() {
                for own in reductions {
                    let names =
                        Vec::from_iter(terms(own).into_iter().map(|value| self.name(value, point)));
                    let (state, names) = (format!("{}[{at}]", own.taking), names.join(", "));
                    lines += &match factors(own.output) {
                        Some(_) => {
                            format!("        {state}.value = mul_add({names}, {state}.value);\n")
                        }
                        None => format!("        {state}.take({names});\n"),
                    };
                }
            }
            self.line(format!("if ({}) {{\n{lines}    }}", self.is_inside(&along, inner, true)));
        }
        let mut values = Vec::new();
        for (output, point) in
            stores.iter().flat_map(|output| all.iter().map(move |point| (output, point)))
        {
            values.extend(
                output
                    .values()
                    .map(|value| (output.target(), point.clone(), self.name(value, point))),
            );
        }
        self.store(&values, "true");
        let long = reductions.iter().filter(|own| own.taking != own.totals);
        let settling: String =
            long.map(|own| format!("settle({}, {}); ", own.totals, own.taking)).collect();
        if let Some(names) = outside {
            if self.layer.terms() > SHORT_SUM && !settling.is_empty() {
                let turns = (SHORT_SUM / self.points(inner).len()).max(1);
                self.line(format!("if (++turns % {turns} == 0) {{ {settling}}}"));
            }
            let times = (UNROLLED_LINES / self.text[start..].lines().count().max(1)).clamp(1, 8);
            let innermost = self.text[..start].rfind("ROLLED for").unwrap_or(start);
            self.text.replace_range(
                innermost..innermost + "ROLLED".len(),
                &format!("_Pragma(\"unroll {times}\")"),
            );
            self.line("}".repeat(loops + 1));
            self.names = names;
        }
        self.line(settling);
    }
}
