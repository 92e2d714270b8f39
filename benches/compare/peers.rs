//! Runs `peers.py` on the same work, and checks its results against ours.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use ndcuda::prelude::*;

use super::Result;
use super::table::{Row, duration};

/// Adds the peers' times to the rows, and gives a line for each result that disagrees.
pub fn run(python: &str, device: &Device, rows: &mut [Row]) -> Result<Vec<String>> {
    let keys: Vec<&str> =
        rows.iter().filter_map(|row| Some(row.shared.as_ref()?.0.as_str())).collect();
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    // torch.compile reads the source of what it compiles, so the script has to be a file.
    let folder = tempfile::tempdir()?;
    let script = folder.path().join("peers.py");
    std::fs::write(&script, include_str!("peers.py"))?;
    let mut command = Command::new(python);
    command.arg(script).arg(device.id().ordinal().to_string()).args(keys).stdout(Stdio::piped());
    let mut child = command
        .spawn()
        .map_err(|error| format!("{python}: {error}; see --python and --no-peers"))?;

    let (mut disagreements, mut passed) = (Vec::new(), false);
    for line in BufReader::new(child.stdout.take().ok_or("no output from Python")?).lines() {
        let line = line?;
        if let Some(verdict) = line.strip_prefix("end\t") {
            passed = verdict == "ok";
            break;
        }
        let [key, peer, seconds, projection] = line.split('\t').collect::<Vec<_>>()[..] else {
            println!("{line}");
            continue;
        };
        for row in rows.iter_mut() {
            let Some((_, ours)) = row.shared.as_ref().filter(|shared| shared.0 == key) else {
                continue;
            };
            let apart = (projection.parse::<f64>()? - ours.projection).abs();
            let agrees = apart <= ours.tolerance * ours.norm;
            if !agrees {
                disagreements
                    .push(format!("{}: {peer} gives {projection}, and ndcuda {ours:?}", row.work));
                row.disagreeing.push(peer.to_owned());
            }
            row.others.push((peer.to_owned(), seconds.parse()?));
            let note = if agrees { "" } else { ", and disagrees" };
            eprintln!("  {}: {peer} {}{note}", row.work, duration(seconds.parse()?));
        }
    }
    // With all three libraries loaded, Python can hang as it exits.
    child.kill()?;
    child.wait()?;
    if !passed {
        disagreements.push("the Python peers failed; see --python and --no-peers".to_owned());
    }
    Ok(disagreements)
}
