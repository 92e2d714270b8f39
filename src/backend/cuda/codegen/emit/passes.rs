//! The passes of a program as C++, each in a namespace of its own, and the kernel that runs them.

use std::collections::BTreeSet;

use super::super::params::Fields;
use super::super::tiling::Tiling;
use super::super::values::type_name;
use super::super::variant::{Chaining, KernelKind, Variant};
use super::emitter::Analysis;
use super::headers::device;
use super::{stages, twiddles};
use crate::ir::{LineSide, Pass, Program};

pub(in super::super) fn passes(program: &Program, variant: &Variant, fields: &Fields) -> String {
    let KernelKind::Fft { block, blocks, chaining, .. } = variant.kind else {
        unreachable!("the kernel has passes")
    };
    let chained = u8::from(chaining != Chaining::Alone);
    let mut text =
        format!("constexpr int BLOCK = {block}, BLOCKS = {blocks}, CHAINED = {chained};\n");
    text += device!("stage");
    let radices = variant.tilings.iter().flat_map(|tiling| tiling.radices.each_radix());
    text.extend(radices.collect::<BTreeSet<_>>().into_iter().map(twiddles::circle));

    let analysis = Analysis::new(program, variant, fields);
    for (number, (pass, tiling)) in program.passes.iter().zip(&variant.tilings).enumerate() {
        text.extend([
            &*format!("namespace pass{number} {{\n"),
            &constants(pass, tiling, number),
            device!("butterflies"),
            device!("team"),
            device!("fourier"),
            if pass.line.is_real() { device!("real_line") } else { device!("complex_line") },
            &stages::pass_function(&analysis, variant, number),
            "}\n",
        ]);
    }
    if chaining == Chaining::Alone {
        return text + "KERNEL(run, BLOCK, BLOCKS) { pass0::run(p, 0, block_number(p)); }\n";
    }
    let (count, one_block) = (program.passes.len(), u8::from(chaining == Chaining::OneBlock));
    let list: String = (0..count).map(|number| format!(" X({number})")).collect();
    text += &format!(
        "#define PASSES(X){list}\n#define PASS_COUNT {count}\n#define ONE_BLOCK_A_PLANE {one_block}\n"
    );
    text + device!("chain")
}

fn constants(pass: &Pass, tiling: &Tiling, number: usize) -> String {
    let (line, Tiling { radices: steps, lines, columns }) = (pass.line, tiling);
    let (real, len, team) = (type_name(line.dtype.real()), line.points(), steps.team);
    let (count, points, pitch) = (steps.factors.len(), steps.points(), tiling.pitch(line));
    let paired = line.is_paired();
    let [signal, spectrum] =
        [LineSide::Signal, LineSide::Spectrum].map(|side| tiling.registers(line, side));
    let (table, starts) = twiddles::table(line, steps);
    let functions = [
        by_step("radix", steps.each_radix()),
        by_step("gap", tiling.gaps(line)),
        by_step("table", starts.into_iter()),
    ];
    format!(
        "typedef {real} Real;\n\
         constexpr int LEN = {len}, TEAM = {team}, LINES = {lines}, STEPS = {count};\n\
         constexpr int POINTS = {points}, PITCH = {pitch}, PASS = {number};\n\
         constexpr int SIGNAL = {signal}, SPECTRUM = {spectrum};\n\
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
