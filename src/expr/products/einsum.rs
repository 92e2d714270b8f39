//! Einstein's summation, as a series of contractions of two operands each.

use rustc_hash::FxHashMap;

use super::labelled::{Labelled, contract};
use super::notation;
use crate::element::Number;
use crate::error::{Error, Result};
use crate::expr::formula::Formula;
use crate::expr::rearrange::permuted;
use crate::expr::{Expr, Place, vectors};
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Fold};
use crate::layout::Dims;
use crate::shared_sort::SharedSort;

const OP: &str = "einsum";
/// As in NumPy. The time to choose their order grows with the cube of their number.
const MAX_OPERANDS: usize = 64;
/// An error quotes at most this many characters of the subscripts.
const MAX_QUOTED: usize = 400;

/// Sums products of any number of operands, in NumPy's notation.
///
/// The subscripts have a letter for each axis of each operand, and after `->` for each axis of the
/// result. Letters that the result lacks are summed over, and a letter that one operand has twice takes
/// its diagonal. `...` stands for any further axes, which broadcast, as do axes of length 1. Without
/// `->`, the result has the axes of `...` and then the letters that occur once, in ASCII order.
///
/// Operands are multiplied two at a time, in an order that keeps the intermediate results small. To
/// mix arrays and expressions, list them in [`exprs!`](crate::exprs).
///
/// It fails, quoting the subscripts, if they are malformed or do not suit the operands' shapes, or if
/// there are more than 64 operands.
///
/// ```
/// use ndcuda::prelude::*;
///
/// let a = DeviceArray::from_slice(&Devices::all()?[0], [2, 2], &[1.0_f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(einsum("ij,kj->ik", [&a, &a]).to_vec()?, [5.0, 11.0, 11.0, 25.0]);
/// assert_eq!(einsum("...j,...j", exprs![&a, &a + 1.0]).to_vec()?, [8.0, 32.0]);
/// assert_eq!(einsum("ii", [&a]).item()?, 5.0);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn einsum<'a, T: Number, P: Place>(
    subscripts: &str,
    operands: impl IntoIterator<Item: Into<Expr<'a, T, P>>>,
) -> Expr<'a, T, P> {
    let operands = operands.into_iter().take(MAX_OPERANDS + 1).map(|operand| operand.into().node);
    Expr::new(operands.collect::<Result<_>>().and_then(|operands| summed(subscripts, operands)))
}

fn summed(text: &str, nodes: Vec<NodeRef>) -> Result<NodeRef> {
    let quoting = |why: String| match text.char_indices().nth(MAX_QUOTED) {
        Some((end, _)) => format!("in {:?}…, {why}", &text[..end]),
        None => format!("in {text:?}, {why}"),
    };
    if nodes.len() > MAX_OPERANDS {
        let why = format!("there are more operands than the limit of {MAX_OPERANDS}");
        return Err(Error::too_large(OP, quoting(why)));
    }
    let shapes = Vec::from_iter(nodes.iter().map(|node| &node.shape[..]));
    let refuse = |why| Error::invalid(OP, quoting(why));
    let notation = notation::read(text, &shapes).map_err(refuse)?;
    let lengths = lengths(&notation.operands, &shapes).map_err(refuse)?;

    let mut operands = Vec::new();
    for (node, labels) in nodes.into_iter().zip(notation.operands) {
        // An axis of length 1 that is broadcast might as well not be there.
        let own = diagonal(node, labels)?;
        let mut labels = own.labels.clone();
        labels.retain(|label| own.len_of(*label) == lengths[label]);
        operands.push(Labelled::new(own.arranged(OP, &labels)?, labels));
    }
    let mut sum = Summation { operands, result: notation.result, lengths };
    (0..sum.operands.len()).try_for_each(|at| sum.sum_own_labels(at))?;
    while let Some(pair) = sum.next_pair() {
        sum.multiply(pair)?;
    }
    sum.operands[0].arranged(OP, &sum.result)
}

/// The length that each label has, or else why the operands do not agree on one.
fn lengths(labels: &[Dims], shapes: &[&[usize]]) -> std::result::Result<Lengths, String> {
    let mut lengths = Lengths::default();
    for (number, (labels, shape)) in labels.iter().zip(shapes).enumerate() {
        for (&label, &len) in labels.iter().zip(*shape) {
            let first = labels.iter().position(|&own| own == label).map_or(len, |axis| shape[axis]);
            let known = lengths.entry(label).or_insert(len);
            if first != len || (*known != len && *known != 1 && len != 1) {
                let (name, before) =
                    (notation::name(label), if first != len { first } else { *known });
                return Err(format!(
                    "{name} has length {before}, but then {len} in operand {number}, of shape {shape:?}"
                ));
            }
            *known = if len == 1 { *known } else { len };
        }
    }
    Ok(lengths)
}

type Lengths = FxHashMap<usize, usize>;

/// Takes the diagonal of each two axes that have one label.
fn diagonal(mut node: NodeRef, mut labels: Dims) -> Result<Labelled> {
    let twins = |labels: &Dims| {
        let earlier = |at: usize| labels[..at].iter().position(|&own| own == labels[at]);
        (0..labels.len()).find_map(|at| Some([earlier(at)?, at]))
    };
    while let Some(pair) = twins(&labels) {
        let order = Dims::from_iter((0..labels.len()).filter(|at| !pair.contains(at)).chain(pair));
        node = vectors::diagonal(OP, permuted(OP, node, &order)?, 0)?;
        labels = order[..order.len() - 1].iter().map(|&axis| labels[axis]).collect();
    }
    Ok(Labelled::new(node, labels))
}

/// The operands that are still to be multiplied.
struct Summation {
    operands: Vec<Labelled>,
    result: Dims,
    lengths: Lengths,
}

impl Summation {
    /// Whether the result has a label, or any operand but those that are `taken`.
    fn is_needed(&self, label: usize, taken: &[usize]) -> bool {
        let mut others = self.operands.iter().enumerate().filter(|(at, _)| !taken.contains(at));
        self.result.contains(&label) || others.any(|(_, other)| other.labels.contains(&label))
    }

    /// Sums an operand over the labels that nothing else has.
    fn sum_own_labels(&mut self, at: usize) -> Result<()> {
        let Labelled { node, labels } = &self.operands[at];
        let (kept, summed): (Dims, Dims) =
            (0..labels.len()).partition(|&axis| self.is_needed(labels[axis], &[at]));
        let sum = Formula(OP).fold(Fold::Sum, node, &summed)?;
        self.operands[at] = Labelled::new(sum, kept.iter().map(|&axis| labels[axis]));
        Ok(())
    }

    /// The labels of the product of two operands. Those of the result come first, and in its order.
    fn kept(&self, pair: [usize; 2]) -> Dims {
        let [x, y] = pair.map(|at| &self.operands[at].labels);
        let all = x.iter().chain(y.iter().filter(|label| !x.contains(label)));
        let mut kept: Dims = all.copied().filter(|&label| self.is_needed(label, &pair)).collect();
        kept.order_by_key(|label| self.result.iter().take_while(|&own| own != label).count());
        kept
    }

    /// The two operands to multiply next: of those that share a label, if any do, the ones whose product
    /// takes away the most elements. In `"ij,jk,k"` they are the last two, so no matrix is made.
    fn next_pair(&self) -> Option<[usize; 2]> {
        let count = self.operands.len();
        let price = |pair: [usize; 2]| {
            let [x, y] = pair.map(|at| &self.operands[at]);
            let made: f64 =
                self.kept(pair).iter().map(|label| self.lengths[label] as f64).product();
            let is_outer = !x.labels.iter().any(|label| y.labels.contains(label));
            (is_outer, made - x.node.len() as f64 - y.node.len() as f64, pair)
        };
        let pairs = (0..count).flat_map(|second| (0..second).map(move |first| [first, second]));
        let best = pairs.map(price).min_by(|x, y| x.0.cmp(&y.0).then(x.1.total_cmp(&y.1)));
        best.map(|best| best.2)
    }

    fn multiply(&mut self, pair: [usize; 2]) -> Result<()> {
        let (kept, [x, y]) = (self.kept(pair), pair.map(|at| &self.operands[at]));
        let product = match x.labels.iter().all(|label| kept.contains(label)) {
            true => Node::binary(OP, Binary::Mul, x.arranged(OP, &kept)?, y.arranged(OP, &kept)?)?,
            false => contract(OP, [x, y], &kept)?,
        };
        self.operands[pair[0]] = Labelled::new(product, kept);
        self.operands.remove(pair[1]);
        Ok(())
    }
}
