//! Targets for sets of programs. Those of single operations stand where each row is made.

use super::programs::{BLIND, GUIDING, NEW, SMALL, STENCILS, TRANSFORMS};
use super::summary::{Ratio, Summary};
use super::table::{Kind, NUMPY, Row, marked};

/// Names of programs or of groups, a bound on their geometric mean, and one on the worst of them.
pub type Target = (&'static [&'static str], f64, f64);

/// The least lead over the fastest peer.
pub const LEADS: &[Target] = &[
    (GUIDING, 2.4, 1.0),
    (NEW, 2.0, 1.0),
    (BLIND, 2.0, 0.9),
    (&[STENCILS], 2.2, 1.1),
    (&[TRANSFORMS], 2.2, 1.6),
    (&[SMALL], 4.0, 2.0),
    (&["neurons", "dopri"], 1.6, 1.6),
    (&["fdtd"], 2.0, 2.0),
    (&["multigrid"], 1.5, 1.5),
    (&[FIRST_STEPS], 1.0, 0.0),
];

/// The group of the rows that time a program's first steps, with their planning and compiling.
pub const FIRST_STEPS: &str = "first_steps";

pub const HOST_OPERATIONS: &str = "host_operations";
pub const HOST_SMALL: &str = "host_small";
pub const HOST_EXAMPLE: &str = "host_example";
pub const HOST_PROGRAMS: &str = "host_programs";
pub const HOST_LATER: &str = "host_later_programs";

/// A host device's least lead over NumPy and SciPy, on two cores.
const HOST_LEADS: &[Target] = &[
    (&[HOST_OPERATIONS], 1.5, 0.6),
    (&[HOST_PROGRAMS], 3.0, 1.0),
    (&[HOST_LATER], 1.0, 1.0),
    (&[HOST_EXAMPLE], 1.2, 1.2),
];

/// The most time when sharded, as a multiple of the unsharded time.
#[rustfmt::skip]
pub const SHARDED: &[Target] = &[
    (&["gpe2d", "gpe3d", "vort2d", "lucy3d", "wiener1024", "wave3d", "wave3d_roll", "cg", "lbm", "gauss", "solvers"], 1.6, 1.6),
    (&[STENCILS, TRANSFORMS], 3.0, 3.0),
];

/// The programs of each target, and how those that were measured stand against it.
pub fn verdicts(rows: &[Row], leads: &[Target], sharded: &[Target]) -> Vec<[String; 2]> {
    let verdict = |&(names, mean, worst): &Target, what: &str, ratio: Ratio, at_least: bool| {
        // A target for a program by name is for its warm steps on a GPU, and not for its other rows.
        let named = |row: &&Row| {
            let is_usual = row.kind != Kind::Host && row.group != FIRST_STEPS;
            names.contains(&row.group) || (is_usual && names.contains(&row.work.as_str()))
        };
        let found = Summary::of(rows.iter().filter(named), ratio)?;
        let (row, extreme) = if at_least { found.least } else { found.most };
        let judge = |what: &str, found: f64, goal: f64| match at_least {
            true => marked(format!("{what} {found:.2}× (≥ {goal})"), found >= goal),
            false => marked(format!("{what} {found:.2}× (≤ {goal})"), found <= goal),
        };
        let mean = judge(&format!("geometric mean of {},", found.count), found.mean, mean);
        let worst = judge(&format!("worst {}", row.work), extreme, worst);
        Some([names.join(", "), format!("{what}: {mean}; {worst}")])
    };
    let leads = leads.iter().filter_map(|target| verdict(target, "Lead", Row::lead, true));
    let sharded = sharded
        .iter()
        .filter_map(|target| verdict(target, "Sharded time", Row::over_unsharded, false));
    let over_numpy: Ratio = |row| row.lead_over(NUMPY);
    let host =
        HOST_LEADS.iter().filter_map(|target| verdict(target, "Lead over NumPy", over_numpy, true));
    leads.chain(sharded).chain(host).collect()
}
