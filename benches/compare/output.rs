//! Printing that does not panic when the reader has gone, as `println!` does.

use std::fmt::Display;
use std::io::{Write, stderr, stdout};

use super::Result;

pub fn print(text: impl Display) -> Result<()> {
    writeln!(stdout(), "{text}").map_err(|error| format!("standard output: {error}").into())
}

/// A line on standard error. The measurements go on whether or not anyone reads it.
pub fn progress(line: impl Display) {
    writeln!(stderr(), "{line}").ok();
}
