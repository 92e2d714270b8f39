//! The parts of the benchmark that need no GPU: its chart, and its check of the peers' results.

// The benchmark uses more of these than the tests do.
#![allow(dead_code)]

#[path = "../../benches/compare/chart.rs"]
mod chart;
#[path = "../../benches/compare/data.rs"]
mod data;
#[path = "../../benches/compare/peers.rs"]
mod peers;
#[path = "../../benches/compare/table.rs"]
mod table;

use table::{CUPY, JAX, Row};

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
    peers::run(python.to_str().unwrap(), &crate::common::device(), rows)
}

fn row(key: &str) -> Row {
    let ours = data::Fingerprint { projection: 1.0, norm: 1.0, tolerance: 1e-4 };
    Row::new(key, 1.0).with_peers(key, ours)
}

#[test]
#[cfg(unix)]
fn the_peers_are_done_at_their_last_line_and_not_at_their_exit() -> Result<()> {
    let hang = "exec sleep 100000";
    for (lines, last, problems) in
        [(r"end\tok\n", hang, 0), (r"end\tfailed\n", hang, 1), (r"a\tCuPy\t2\t1\n", "exit", 1)]
    {
        assert_eq!(with_peers(&mut [row("a")], lines, last)?.len(), problems, "{lines}");
    }
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_peer_that_disagrees_is_marked_in_its_row() -> Result<()> {
    let lines = r"same\tCuPy\t2\t1.00001\nfar\tCuPy\t2\t1.1\nnan\tCuPy\t2\tnan\nend\tok\n";
    let mut rows = ["same", "far", "nan"].map(row);
    let problems = with_peers(&mut rows, lines, "exit")?;
    assert_eq!(problems.len(), 2, "{problems:?}");
    assert_eq!(rows.each_ref().map(Row::lead), [Some(2.0); 3]);
    let marked = rows.each_ref().map(|row| row.verdicts().contains("**CuPy disagrees**"));
    assert_eq!(marked, [false, true, true]);
    Ok(())
}
