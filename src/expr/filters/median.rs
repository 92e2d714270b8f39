//! Median filters.

use super::super::axes::AxisList;
use super::super::formula::Formula;
use super::super::quantiles::{Nan, Rows};
use super::super::{network, shaping};
use super::{Window, too_wide};
use crate::error::{Error, Result};
use crate::graph::NodeRef;
use crate::graph::ops::Border;
use crate::layout::Dims;
use crate::shared_sort::SharedSort;

const MAX_LEN: usize = 1 << 16;
/// A hard limit: the comparisons that lead to the middle of up to this many elements are within one
/// kernel's [values](crate::ir::MAX_VALUES). They are always faster than a selection's own step.
const NETWORK_LEN: usize = 49;

pub(super) fn filter(x: NodeRef, axes: &AxisList, size: usize, border: Border) -> Result<NodeRef> {
    let f @ Formula(op) = Formula("median_filter");
    let axes = axes.resolve(op, x.shape.len())?;
    let mut window = Window { widths: Dims::from_elem(size, axes.len()), axes, gap: 1 };
    if size == 0 {
        return Err(Error::invalid(op, "a window of size 0 has no median"));
    }
    if window.len() > MAX_LEN {
        return Err(too_wide(
            op,
            format_args!("a window of {:?} elements", window.widths),
            MAX_LEN,
        ));
    }
    if x.len() == 0 || window.len() == 1 {
        return Ok(x);
    }
    // With the outermost axis last, a network sorts along that first. Neighbours along the innermost,
    // which one thread computes, then have most of those comparisons in common.
    window.axes.order_by(|a, b| b.cmp(a));
    let rank = x.shape.len();
    let padded = window.padded(f, x, border, |width| width / 2)?;
    let (windows, middle) = (window.view(op, padded)?, window.len() / 2);
    let within: Dims = (rank..windows.shape.len()).collect();
    let median = match window.len() {
        ..=NETWORK_LEN => network::elements(f, &windows, &within)?.swap_remove(middle),
        len => {
            let rows = Rows { f, x: &windows, axes: &within, nan: Nan::Spreads };
            rows.ranked(None, windows.dtype)?[middle - (len - 1) / 2].clone()
        }
    };
    shaping::remove_axes(op, median, &within)
}
