//! Phylogenetics.

use std::f64::consts::PI;

use ndcuda::prelude::*;

use super::super::common::scramble;
use super::{Bench, Home, Outcome, Result};

/// The likelihood of each site of a protein alignment on a balanced tree, by Felsenstein's pruning with four rates.
pub fn felsenstein<H: Home>(b: &Bench<H>, taxa: usize, sites: usize) -> Result<Outcome> {
    let residues = b.array([taxa, 1, sites], |[t, _, s]| {
        ((scramble(t * sites as f64 + s) + 1.0) * 10.0).floor().cast::<i32>()
    })?;
    let lengths = b.replicated([2 * taxa - 2], |[e]| 0.2 + 0.15 * scramble(e))?;
    let rates = b.table(&[4], &[0.137, 0.477, 1.0, 2.386])?;
    // The eigenvalues and eigenvectors of a symmetric rate matrix.
    let decay =
        b.replicated([20], |[k]| 2.0 * (&k * (PI / 20.0)).cos() - 2.0 - 0.5 * k.minimum(1.0))?;
    let modes = b.replicated([20, 20], |[i, k]| {
        ((i + 0.5) * &k * (PI / 20.0)).cos() * ((k.minimum(1.0) + 1.0) / 20.0).sqrt()
    })?;
    let mut likelihood = b.zeros::<f64>(&[sites])?;
    let timed = b.time(|| {
        let growth = (lengths.reshape([2 * taxa - 2, 1, 1]) * rates.insert_axis(1) * &decay).exp();
        let change = (growth.insert_axis(2) * &modes).matmul(modes.t());
        let tips = exprs![
            residues.indices(0),
            rates.reshape([1, 4, 1]).indices(1),
            residues.cast::<i64>()
        ];
        let mut partial = change.gather(tips);
        let (mut nodes, mut branch, mut logs) = (taxa, taxa, Vec::new());
        while nodes > 1 {
            nodes /= 2;
            partial = partial.slice(s![..;2, .., .., ..]) * partial.slice(s![1..;2, .., .., ..]);
            let scale = partial.max(Keep([1, 3]));
            partial = partial / &scale;
            logs.push(scale.log().sum([0, 1, 3]));
            if nodes > 1 {
                partial = partial.matmul(change.slice_axis(0, branch..branch + nodes));
                branch += nodes;
            }
        }
        likelihood.assign(partial.mean([0, 1, 3]).log() + logs.into_iter().sum::<Expr<_, _>>())?;
        Ok(())
    })?;
    b.report(timed, likelihood.cast::<f64>())
}
