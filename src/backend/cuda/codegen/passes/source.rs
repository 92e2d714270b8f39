//! The passes of a program as C++, each in a namespace of its own, and the kernel that runs them.

use std::collections::BTreeSet;

use super::super::params::Fields;
use super::super::source::device;
use super::super::values::type_name;
use super::super::variant::{Frame, Link, Variant};
use super::stage::Stages;
use super::{Tiling, twiddles};
use crate::ir::{Pass, Program};

pub(in super::super) fn source(program: &Program, variant: &Variant, fields: &Fields) -> String {
    let Frame::Passes { block, blocks, link, .. } = variant.frame else {
        unreachable!("the kernel has passes")
    };
    let chained = u8::from(link != Link::Alone);
    let mut text =
        format!("constexpr int BLOCK = {block}, BLOCKS = {blocks}, CHAINED = {chained};\n");
    text += device!("stage");
    let radices = variant.tilings.iter().flat_map(|tiling| tiling.steps.each_radix());
    text.extend(radices.collect::<BTreeSet<_>>().into_iter().map(twiddles::circle));

    let stages = Stages::new(program, variant, fields);
    for (number, (pass, tiling)) in program.passes.iter().zip(&variant.tilings).enumerate() {
        let extra = number * Tiling::parameter_count(variant.outer);
        text.extend([
            &*format!("namespace pass{number} {{\n"),
            &constants(pass, tiling, extra),
            device!("butterflies"),
            device!("team"),
            device!("fourier"),
            if pass.line.is_real() { device!("real_line") } else { device!("complex_line") },
            &stages.code(pass, tiling),
            "}\n",
        ]);
    }
    if link == Link::Alone {
        return text + "KERNEL(run, BLOCK, BLOCKS) { pass0::run(p, 0, block_number(p)); }\n";
    }
    let (count, one_block) = (program.passes.len(), u8::from(link == Link::OneBlock));
    let list: String = (0..count).map(|number| format!(" X({number})")).collect();
    text += &format!(
        "#define PASSES(X){list}\n#define PASS_COUNT {count}\n#define ONE_BLOCK_A_PLANE {one_block}\n"
    );
    text + device!("chain")
}

fn constants(pass: &Pass, tiling: &Tiling, extra: usize) -> String {
    let (line, Tiling { steps, lines, columns }) = (pass.line, tiling);
    let (real, len, team) = (type_name(line.dtype.real()), line.points(), steps.team);
    let (count, points, pitch) = (steps.radices.len(), steps.points(), tiling.pitch(line));
    let paired = len < line.len;
    let (table, starts) = twiddles::table(line, steps);
    let functions = [
        by_step("radix", steps.each_radix()),
        by_step("gap", tiling.gaps(line)),
        by_step("table", starts.into_iter()),
    ];
    format!(
        "typedef {real} Real;\n\
         constexpr int LEN = {len}, TEAM = {team}, LINES = {lines}, STEPS = {count};\n\
         constexpr int POINTS = {points}, PITCH = {pitch}, EXTRA = {extra};\n\
         constexpr bool COLUMNS = {columns}, PAIRED = {paired};\n\
         {table}{}",
        functions.concat()
    )
}

/// A function that has a number for each step.
fn by_step(name: &str, numbers: impl Iterator<Item = usize>) -> String {
    let choices: String =
        numbers.enumerate().map(|(step, number)| format!("step == {step} ? {number} : ")).collect();
    format!("INLINE constexpr int {name}(int step) {{ return {choices}0; }}\n")
}
