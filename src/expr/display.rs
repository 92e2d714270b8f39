//! Printing arrays in ndarray's format.

use std::fmt::{self, Display, Formatter};

use super::Place;
use super::run::download;
use crate::array::Array;
use crate::element::Element;
use crate::error::Result;
use crate::graph::{Node, NodeRef};
use crate::id::Site;
use crate::layout::{self, AxisStep, Dims, IndexMap};

/// Smaller arrays are shown whole.
const LARGE: usize = 500;
/// The longest that each of the last two axes of a large array is shown.
const INNER_LIMIT: usize = 11;
/// The same for its other axes.
const OUTER_LIMIT: usize = 6;

/// Prints as ndarray does, and downloads only what it shows.
///
/// Width and precision apply to each element. An array of 500 or more elements shows only the ends
/// of its long axes, unless the format is `{:#}`. If the download fails, the error is shown.
impl<T: Element, P: Place> Display for Array<T, P> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (shape, site) = (self.shape(), Site::here("display"));
        if self.is_empty() {
            return write!(f, "{}{}", "[".repeat(shape.len()), "]".repeat(shape.len()));
        }
        let shown = shown(shape, f.alternate());
        match ends(P::leaf(&self.data), &shown).and_then(|ends| download::<T, P>(&ends, site)) {
            Ok(values) => {
                let mut values = values.iter();
                let mut next =
                    |f: &mut Formatter<'_>| values.next().map_or(Ok(()), |x| Display::fmt(x, f));
                write_axis(f, shape, &shown, 0, &mut next)
            }
            Err(error) => write!(f, "<{error}>"),
        }
    }
}

/// How many indices of each axis are shown. Of a shortened axis, half come from each end.
fn shown(shape: &[usize], whole: bool) -> Dims {
    let whole = whole || layout::count(shape) < LARGE;
    let shown = shape.iter().enumerate().map(|(axis, &len)| {
        let limit = if axis + 2 >= shape.len() { INNER_LIMIT } else { OUTER_LIMIT };
        if whole || len <= limit { len } else { limit / 2 * 2 }
    });
    shown.collect()
}

/// One view of the shown elements. A shortened axis becomes two: which end, and where in it.
fn ends(x: NodeRef, shown: &[usize]) -> Result<NodeRef> {
    if x.shape[..] == *shown {
        return Ok(x);
    }
    let mut map = IndexMap::permute(&x.shape, 0..0);
    for (axis, (&len, &shown)) in x.shape.iter().zip(shown).enumerate() {
        if shown < len {
            map.shape.extend([2, shown / 2]);
            map.steps.extend([len - shown / 2, 1].map(|by| AxisStep { axis, by: by as isize }));
        } else if len > 1 {
            map.shape.push(len);
            map.steps.push(AxisStep { axis, by: 1 });
        }
    }
    Node::view("display", x, map)
}

fn write_axis(
    f: &mut Formatter<'_>,
    shape: &[usize],
    shown: &[usize],
    axis: usize,
    next: &mut dyn FnMut(&mut Formatter<'_>) -> fmt::Result,
) -> fmt::Result {
    let separator = match shape.len() - axis {
        0 => return next(f),
        1 => ", ".to_owned(),
        left => format!(",{}{}", "\n".repeat(left - 1), " ".repeat(axis + 1)),
    };
    f.write_str("[")?;
    for index in 0..shown[axis] {
        if index > 0 {
            f.write_str(&separator)?;
        }
        if shown[axis] < shape[axis] && index == shown[axis] / 2 {
            write!(f, "...{separator}")?;
        }
        write_axis(f, shape, shown, axis + 1, next)?;
    }
    f.write_str("]")
}
