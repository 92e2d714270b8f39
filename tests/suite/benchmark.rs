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

/// Checks rows against a stand-in for Python, which prints `lines` and then runs `last`.
#[cfg(unix)]
fn with_peers(rows: &mut [Row], lines: &str, last: &str) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let python = folder.path().join("python");
    // A child writes it, since a file that this process has open for writing cannot be run.
    let write = r#"printf '#!/bin/sh\nprintf "%s"\n%s\n' "$1" "$2" >"$3" && chmod +x "$3""#;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", write, "sh", lines, last]).arg(&python).status()?;
    let (python, device) = (python.to_str().unwrap(), &crate::common::device());
    let peers = peers::Peers { python, device, kind: Kind::Operation, names: &[CUPY], runs: 1 };
    Ok(peers.compare(rows)?.problems)
}

fn row(key: &str) -> Row {
    let ours = data::Fingerprint { projection: 1.0, norm: 1.0, tolerance: 1e-4 };
    Row::new(key, 1.0).with_peers(key, ours)
}

#[test]
#[cfg(unix)]
fn the_peers_are_done_at_their_last_line_and_not_at_their_exit() -> Result<()> {
    let hang = "exec sleep 100000";
    for (lines, last, problems) in [
        (r"end\n", hang, 0),
        (r"failed\ta\nend\n", hang, 1),
        (r"a\tCuPy\t2\t1\n", "exit", 1),
        (r"a\tCuPy\t\t1\nend\n", "exit", 1),
    ] {
        assert_eq!(with_peers(&mut [row("a")], lines, last)?.len(), problems, "{lines}");
    }
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_peer_that_disagrees_is_marked_in_its_row() -> Result<()> {
    let lines = r"same\tCuPy\t1,9,2\t1.00001\nfar\tCuPy\t2\t1.1\nnan\tCuPy\t2\tnan\nend\n";
    let mut rows = ["same", "far", "nan"].map(row);
    let problems = with_peers(&mut rows, lines, "exit")?;
    assert_eq!(problems.len(), 2, "{problems:?}");
    assert_eq!(rows.each_ref().map(Row::lead), [Some(2.0); 3]);
    let marked = rows.each_ref().map(|row| row.cell(CUPY).contains("**disagrees**"));
    assert_eq!(marked, [false, true, true]);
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
    let mut first = Report::new(Some(file.path()), None)?;
    first.push(Row::new("a", 2.0));
    first.push(Row::new("b", 1.0));
    let mut second = Report::new(None, Some(file.path()))?;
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
fn a_file_that_holds_no_times_is_refused_by_name_and_line() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("times");
    fails_with(saved::read(&path), &["times: "]);
    for (text, words) in
        [("", "no times"), ("a\t1\nb", "times:2"), ("a\t0", "times:1"), ("a\tNaN", "times:1")]
    {
        std::fs::write(&path, text)?;
        fails_with(saved::read(&path), &[words]);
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
