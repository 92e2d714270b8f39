//! The parts of the benchmark that need no GPU: its tables, its files and its check of the peers.

// The benchmark uses more of these than the tests do.
#![allow(dead_code)]

#[path = "../../benches/compare/chart.rs"]
mod chart;
#[path = "../../benches/compare/checksums.rs"]
pub mod checksums;
#[path = "../../benches/compare/data.rs"]
pub mod data;
#[path = "../../benches/compare/markdown.rs"]
mod markdown;
#[path = "../../benches/compare/peers.rs"]
mod peers;
#[path = "../../benches/compare/programs/mod.rs"]
pub mod programs;
#[path = "../../benches/compare/report.rs"]
mod report;
#[path = "../../benches/compare/saved.rs"]
mod saved;
#[path = "../../benches/compare/summary.rs"]
mod summary;
#[path = "../../benches/compare/table.rs"]
mod table;
#[path = "../../benches/compare/targets.rs"]
mod targets;
#[path = "../../benches/compare/timing.rs"]
mod timing;
#[path = "../../benches/compare/worker.rs"]
mod worker;

/// In place of the benchmark's, whose lines the test harness could not capture.
mod output {
    pub fn progress(line: impl std::fmt::Display) {
        eprintln!("{line}");
    }
}

use report::Report;
use table::{CUPY, JAX, Kind, Row, UNSHARDED};
use timing::Time;

use crate::support::fails_with;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[test]
fn the_chart_shows_each_lead_over_the_fastest_peer() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("chart.svg");
    for count in [1, 2, 50] {
        let row = |at| Row::new(format!("`work {at}`"), 2.0).beside(CUPY, 900.0);
        let mut rows = Vec::from_iter((1..=count).map(|at| row(at).beside(JAX, f64::from(at))));
        rows.push(Row::new("without peers", 1.0));
        chart::draw(&path, "a GPU", &rows)?;
        let svg = std::fs::read_to_string(&path)?;
        for at in 1..=count {
            assert!(svg.contains(&format!("\nwork {at}\n")), "{at} of {count}");
            assert!(svg.contains(&format!("\n{:.2}×\n", f64::from(at) / 2.0)), "{at} of {count}");
        }
        assert!(!svg.contains("without peers"));
    }
    Ok(())
}

/// Times rows of these names with a stand-in for Python, which runs `greeting` in the shell and then
/// answers each request as its key says. The whole run may take `seconds`.
#[cfg(unix)]
fn with_peers(keys: &[&str], greeting: &str, seconds: u64) -> Result<Report> {
    const ANSWERS: &str = r"
        while read verb runs key; do
            case $key in
                same) printf 'time\tCuPy\t1,9,2\t1.00001\n' ;;
                far) printf 'time\tCuPy\t2\t1.1\n' ;;
                nan) printf 'time\tCuPy\t2\tnan\n' ;;
                garbled) printf 'time\tCuPy\t\t1\n' ;;
                raises) printf 'failed\tCuPy\tno memory\n' ;;
                faults) printf 'failed\tCuPy\ta fault\nbroken\n'; exec sleep 100000 ;;
                dies) exit ;;
                hangs) exec sleep 100000 ;;
            esac
            echo ready
        done
        exec sleep 100000";
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("python");
    // A child writes it, since a file that this process has open for writing cannot be run.
    let write = r#"printf '#!/bin/sh\n%s\n%s\n' "$1" "$2" >"$3" && chmod +x "$3""#;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", write, "sh", greeting, ANSWERS]).arg(&path).status()?;
    let python = worker::Python::new(path.to_str().unwrap(), &crate::common::device())?;
    let (mut report, ours) =
        (Report::default(), data::Fingerprint { projection: 1.0, norm: 1.0, tolerance: 1e-4 });
    keys.iter().for_each(|&key| report.push(Row::new(key, 1.0).with_peers(key, ours)));
    let end = std::time::Instant::now() + std::time::Duration::from_secs(seconds);
    peers::Peers::new(&python, Some(end)).time_operations(&[CUPY], 1, &mut report);
    Ok(report)
}

#[test]
fn every_python_source_file_is_built_in() -> Result<()> {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/compare/python");
    for folder in ["", "libraries/", "operations/", "programs/"] {
        for entry in std::fs::read_dir(root.join(folder))? {
            let path = format!("{folder}{}", entry?.file_name().display());
            let is_built_in = worker::SOURCES.iter().any(|source| source.0 == path);
            assert!(is_built_in || !path.ends_with(".py"), "worker.rs does not list {path}");
        }
    }
    Ok(())
}

fn cells(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| row.cell(CUPY)).collect()
}

#[test]
#[cfg(unix)]
fn a_peer_that_disagrees_is_marked_in_its_row() -> Result<()> {
    let report = with_peers(&["same", "far", "nan"], "echo ready", 600)?;
    assert_eq!(report.problems.len(), 2, "{:?}", report.problems);
    assert_eq!(
        cells(&report.rows),
        ["2.00 s ±350%", "2.00 s **disagrees**", "2.00 s **disagrees**"]
    );
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_peer_that_fails_or_dies_loses_only_that_row() -> Result<()> {
    let report = with_peers(&["raises", "garbled", "faults", "dies", "same"], "echo ready", 600)?;
    assert_eq!(cells(&report.rows), [&["**failed**"; 4][..], &["2.00 s ±350%"]].concat());
    assert_eq!(report.problems[0], "raises, CuPy: no memory");
    assert_eq!(report.problems[3], "dies, CuPy: Python ended early");
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_peer_that_hangs_or_cannot_start_is_given_up() -> Result<()> {
    let report = with_peers(&["hangs", "same"], "echo ready", 1)?;
    assert_eq!(cells(&report.rows), ["**out of time**"; 2]);
    let report = with_peers(&["same", "far"], r"printf 'failed\tCuPy\tno module\nbroken\n'", 600)?;
    assert_eq!(cells(&report.rows), ["**failed**"; 2]);
    assert_has(&report.problems[1], &["no module; see --python"]);
    Ok(())
}

/// Three programs that lead by 8, 2 and 0.5, and one with no peer.
fn program_rows() -> Vec<Row> {
    let rows =
        [("a", "x", Some(8.0)), ("b", "x", Some(2.0)), ("c", "y", Some(0.5)), ("d", "y", None)];
    Vec::from(rows.map(|(name, group, peer)| {
        let mut row = Row::new(name, 1.0);
        (row.kind, row.group) = (Kind::Program, group);
        peer.into_iter().fold(row, |row, time| row.beside(CUPY, 9.0).beside(JAX, time))
    }))
}

fn assert_has(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.contains(line), "{line:?} is not in:\n{text}");
    }
}

#[test]
fn a_time_is_the_median_of_its_runs_with_the_furthest_as_its_spread() {
    let cell = |runs: &[f64]| table::spread(Time::of(runs.to_vec()));
    assert_eq!(cell(&[2.1, 1.0, 2.0]), "2.00 s ±50%");
    assert_eq!(cell(&[6.0, 3.0, 5.0, 3.0]), "4.00 s ±50%");
    assert_eq!(cell(&[2.0]), "2.00 s");
}

#[test]
fn the_tables_give_the_geometric_mean_with_the_best_and_the_worst_program() {
    let text = markdown::tables(&program_rows());
    assert_has(
        &text,
        &[
            "| All | 3 | 2.00× | 8.00× (a) | 0.50× (c) |",
            "| `x` | 2 | 4.00× | 8.00× (a) | 2.00× (b) |",
            "| Program | ndcuda | CuPy | jax.jit | Lead |\n|---|--:|--:|--:|--:|\n",
            "| c | 1.00 s | 9.00 s | 500 ms | 0.50× |\n| d | 1.00 s |  |  |  |",
        ],
    );
}

#[test]
fn the_filters_are_also_given_as_ranges() {
    let rows = [1.0, 4.0, 2.0].map(|time| {
        let mut row = Row::new("filter", time).beside("copy", 1.0).beside(JAX, 8.0);
        row.group = markdown::FILTERS;
        row
    });
    let line = "| 3 | 1.00 s to 4.00 s | 1.00 s to 1.00 s | 8.00 s to 8.00 s | 2.00× to 8.00× |";
    assert_has(&markdown::tables(&rows), &[line]);
}

#[test]
fn the_chart_shows_the_programs_and_their_mean_in_place_of_the_operations() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let mut rows = program_rows();
    rows.push(Row::new("an operation", 1.0).beside(JAX, 3.0));
    chart::draw(file.path(), "a GPU", &rows)?;
    let svg = std::fs::read_to_string(file.path())?;
    assert_has(&svg, &["\na\n", "\n8.00×\n", "\nc\n", "\n0.50×\n", "\nGeometric mean of 3\n"]);
    assert!(!svg.contains("an operation"));
    Ok(())
}

#[test]
fn a_target_for_a_set_of_programs_judges_their_mean_and_their_worst() {
    let mut rows = program_rows();
    for (name, time) in [("a", 1.0), ("b", 4.0)] {
        let mut row = Row::new(name, time).beside(UNSHARDED, 1.0);
        (row.kind, row.group) = (Kind::ShardedProgram, "x");
        rows.push(row);
    }
    let leads: &[targets::Target] = &[(&["x", "c"], 1.5, 1.0), (&["not run"], 1.0, 1.0)];
    let verdicts = targets::verdicts(&rows, leads, &[(&["x"], 1.5, 5.0)]);
    let expected = [
        ["x, c", "Lead: geometric mean of 3, 2.00× (≥ 1.5); worst c 0.50× (≥ 1) **missed**"],
        ["x", "Sharded time: geometric mean of 2, 2.00× (≤ 1.5) **missed**; worst b 4.00× (≤ 5)"],
    ];
    assert_eq!(verdicts, expected);
}

#[test]
fn a_run_is_set_against_the_rows_that_an_unfinished_one_has_saved() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let mut first = Report::new("a GPU", Some(file.path()), None)?;
    first.push(Row::new("a", 2.0));
    first.push(Row::new("b", 1.0));
    let mut second = Report::new("a GPU", None, Some(file.path()))?;
    ["a", "b", "new"].into_iter().for_each(|name| second.push(Row::new(name, 1.5)));
    assert_has(
        &markdown::tables(&second.rows),
        &[
            "| a | 2.00 s | 1.50 s | 0.750× |",
            "| new |  | 1.50 s |  |",
            "| 2 | 1.06× | 0.75× (a) | 1.50× (b) |",
        ],
    );
    Ok(())
}

#[test]
fn a_saved_run_gives_the_same_tables_again() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let mut report = Report::new("a GPU", Some(file.path()), None)?;
    let ours = data::Fingerprint { projection: 1.0, norm: 1.0, tolerance: 1e-4 };
    for mut row in program_rows() {
        row.counts = Some(table::Counts { kernels: 3.0, transforms: 1.0, moved_bytes: 0.0 });
        let key = row.work.clone();
        report.push(row.with_peers(key, ours));
    }
    let (peer, time) = (table::TORCH.to_owned(), Time::of(vec![1.0, 2.0, 4.0]));
    report.add_peer(Kind::Program, "a", &worker::Measurement { peer, time, projection: 2.0 });
    report.lose_peer(Kind::Program, "b", table::TORCH, &worker::Failure::OutOfTime);
    let (run, tables) = (saved::read(file.path())?, markdown::tables(&report.rows));
    assert_has(&tables, &["3 + 1", "2.00 s ±100% **disagrees**", "**out of time**"]);
    assert_eq!((run.device.as_str(), markdown::tables(&run.rows)), ("a GPU", tables));
    Ok(())
}

#[test]
fn no_mean_of_leads_mixes_the_two_sets_of_programs() -> Result<()> {
    let (mut rows, file) = (program_rows(), tempfile::NamedTempFile::new()?);
    let groups = [programs::STENCILS, programs::SMALL, programs::NEW_LARGE];
    rows.iter_mut().zip(groups).for_each(|(row, group)| row.group = group);
    let text = markdown::tables(&rows);
    assert_has(&text, &["| All `guiding` | 2 | 4.00× |", "| All `new` | 1 | 0.50× |"]);
    assert!(!text.contains("| All |"), "{text}");
    chart::draw(file.path(), "a GPU", &rows)?;
    let svg = std::fs::read_to_string(file.path())?;
    assert_has(&svg, &["mean of 2 guiding programs\n", "mean of 1 new programs\n", "\n4.00×\n"]);
    Ok(())
}

#[test]
fn a_file_that_holds_no_times_is_refused_by_name_and_line() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("times");
    fails_with(saved::read(&path).map(drop), &["times: "]);
    let line = |median| format!("a\t{median}\t\tndcuda\tprogram\tx\ta\t\t\t\n");
    for (text, words) in [
        (String::new(), "no times"),
        (line("1") + "b", "times:2"),
        (line("1") + "b\t1\t\tCuPy\t", "times:2"),
        (line("0"), "times:1"),
        (line("NaN"), "times:1"),
    ] {
        std::fs::write(&path, text)?;
        fails_with(saved::read(&path).map(drop), &[words]);
    }
    Ok(())
}

#[test]
fn a_part_that_fails_or_panics_keeps_its_rows_and_stops_no_other() {
    let mut report = Report::default();
    report.attempt("a", |report| -> Result<()> {
        report.push(Row::new("before", 1.0));
        Err("no memory".into())
    });
    report.attempt("b", |_| -> Result<()> { panic!("on purpose") });
    assert_eq!(report.attempt("c", |_| Ok(7)), Some(7));
    assert_eq!(report.problems, ["a: no memory", "b: it panicked"]);
    assert_eq!(report.rows.len(), 1);
}
