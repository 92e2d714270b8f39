//! Measures the programs, on one device and sharded.

use ndcuda::prelude::*;

use crate::Result;
use crate::options::Options;
use crate::output::progress;
use crate::programs::{self, Home, Outcome, Program, Scale, Spelling};
use crate::report::Report;
use crate::table::{Kind, Mark, Row, UNSCOPED, UNSHARDED};
use crate::targets::FIRST_STEPS;

const BY_HAND: &str = "by hand";

pub fn measure(devices: &Devices, options: &Options, report: &mut Report) -> Result<()> {
    let (chosen, scale) = (options.chosen(), options.scale());
    let mut programs = Vec::from_iter(programs::all::<Device>().into_iter().zip(programs::all()));
    programs.retain(|(program, _)| chosen.contains(&program.name));
    if programs.is_empty() {
        return Ok(());
    }
    if devices[0].backend() != ndcuda::Backend::Cuda && scale == Scale::Full {
        progress("skipping the programs: they need a GPU, or --small-sizes");
        return Ok(());
    }
    progress("measuring programs");
    let mut with_routines = Vec::new();
    for (program, sharded) in programs {
        let (name, key) = (program.name, program.key(scale));
        let Some(alone) = attempt(name, (&program, Spelling::ByHand), &devices[0], options, report)
        else {
            continue;
        };
        let row = |kind, id, outcome: &Outcome| {
            let mut row = Row::new(name, outcome.step.time);
            (row.id, row.kind, row.group) = (id, kind, program.group);
            row.counts = Some(outcome.step.counts);
            row
        };
        let mut own = row(Kind::Program, key.clone(), &alone).with_peers(&key, alone.checksum);
        if options.first_steps {
            own.group = FIRST_STEPS;
            report.push(own);
            continue;
        }
        if !options.sharded && options.model.is_none() {
            own = beside_unscoped(own, &program, &alone, &devices[0], options, report);
        }
        report.push(own);
        if !options.sharded {
            with_routines.extend(routines_row(&program, &alone, &devices[0], options, report));
            continue;
        }
        let label = format!("{name}, sharded");
        let Some(split) = attempt(&label, (&sharded, Spelling::ByHand), devices, options, report)
        else {
            continue;
        };
        let id = format!("{key} in {} shards", devices.len());
        let mut row = row(Kind::ShardedProgram, id, &split).beside(UNSHARDED, alone.step.time);
        check(&mut row, &split, (UNSHARDED, &alone), report);
        report.push(row);
    }
    with_routines.into_iter().for_each(|row| report.push(row));
    Ok(())
}

/// Adds the time of the program as it was first written.
fn beside_unscoped(
    row: Row,
    program: &Program<Device>,
    scoped: &Outcome,
    device: &Device,
    options: &Options,
    report: &mut Report,
) -> Row {
    let label = format!("{}, {UNSCOPED}", program.name);
    let Some(plain) = attempt(&label, (program, Spelling::Unscoped), device, options, report)
    else {
        return row;
    };
    let mut row = row.beside(UNSCOPED, plain.step.time);
    check(&mut row, scoped, (UNSCOPED, &plain), report);
    row
}

/// Marks a row, and fails the run, unless its result is that of another way to compute it.
fn check(row: &mut Row, own: &Outcome, (name, other): (&str, &Outcome), report: &mut Report) {
    let (found, expected) = (own.checksum.projection, other.checksum);
    if !expected.agrees(found) {
        report.fail(format!("{} gives {found}, and {name} {expected:?}", row.label()));
        row.mark(name, Mark::Disagrees);
    }
}

/// The program's second spelling beside its first. It has no peers, and so is in no mean of leads.
fn routines_row(
    program: &Program<Device>,
    by_hand: &Outcome,
    device: &Device,
    options: &Options,
    report: &mut Report,
) -> Option<Row> {
    let label = program.has_routines().then(|| format!("{}, with routines", program.name))?;
    let outcome = attempt(&label, (program, Spelling::Routines), device, options, report)?;
    let mut row = Row::new(&label, outcome.step.time).beside(BY_HAND, by_hand.step.time);
    row.id = format!("{} with routines", program.key(options.scale()));
    (row.kind, row.group, row.counts) = (Kind::Program, "with routines", Some(outcome.step.counts));
    check(&mut row, &outcome, (BY_HAND, by_hand), report);
    Some(row.time(1.0, BY_HAND))
}

/// Runs a program, and then gives back the memory that it has left in the caches.
fn attempt<H: Home>(
    name: &str,
    (program, spelling): (&Program<H>, Spelling),
    home: &H,
    options: &Options,
    report: &mut Report,
) -> Option<Outcome> {
    let outcome = report
        .attempt(name, |_| program.run(spelling, home, options.scale(), options.program_runs()));
    report.attempt(name, |_| Ok(home.devices().iter().try_for_each(Device::reclaim)?));
    outcome
}
