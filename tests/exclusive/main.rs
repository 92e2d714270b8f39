//! Tests that need a whole GPU, because they fill it or count its free memory.
//!
//! Cargo runs one test program at a time, and here each test is `#[serial]`. So nothing else of
//! `cargo test -- --include-ignored` runs beside one of them.

#[path = "../suite/common.rs"]
#[allow(dead_code, reason = "the suite uses the rest")]
mod common;
mod full;
mod large;
#[path = "../suite/scenarios/mod.rs"]
#[allow(dead_code, reason = "the suite uses the rest")]
mod scenarios;
#[path = "../suite/support/mod.rs"]
#[allow(dead_code, reason = "the suite uses the rest")]
mod support;
