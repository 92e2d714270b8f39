//! Matrix and inner products.

use super::axes::{AxisList, check_axis};
use super::maths::unary;
use super::operand::receivers;
use super::operand::sealed::Receiver;
use super::rearrange::permuted;
use super::shaping::{insert_axis, remove_axes};
use super::{Axes, Expr, Place, Position, example};
use crate::element::Float;
use crate::error::{Error, Result};
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Fold, Unary};
use crate::layout::{self, Dims};

/// Products of real or complex matrices and vectors, with NumPy's rules.
///
/// ```
/// use ndcuda::prelude::*;
///
/// let a = DeviceArray::from_slice(&Devices::all()?[0], [2, 2], &[1.0_f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(a.matmul(a.t()).to_vec()?, [5.0, 11.0, 11.0, 25.0]);
/// assert_eq!(a.dot(a.index_axis(0, 0)).to_vec()?, [5.0, 11.0]);
/// assert_eq!(a.vdot(&a).item()?, 30.0);
/// # Ok::<(), Error>(())
/// ```
pub trait Products<'a, T: Float, P: Place>: Into<Expr<'a, T, P>> + Receiver {
    /// The matrix product over the last two axes; the axes before them broadcast.
    ///
    /// A vector is a row on the left and a column on the right, and the result lacks that axis.
    ///
    /// It fails if a side has no axes, if the rows of the first and the columns of the second
    /// differ in length, or if the axes before them do not broadcast.
    #[doc = example!([2, 2] [1.0_f32, 2.0, 3.0, 4.0]: x.matmul(&x) => [7.0, 10.0, 15.0, 22.0])]
    #[track_caller]
    fn matmul(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, T, P> {
        self.into().then(|x| matmul("matmul", x, other.into().node?))
    }

    /// Sums products over the last axis of `self` and the last but one, or only, axis of `other`.
    ///
    /// For vectors and matrices it is [`matmul`](Self::matmul). Other axes do not broadcast: the
    /// result has all of them. If either side has no axes, it is `*`.
    ///
    /// It fails if the two summed axes differ in length.
    #[doc = example!([2, 2] [1.0_f32, 2.0, 3.0, 4.0]: x.dot(x.index_axis(0, 0)) => [5.0, 11.0])]
    #[track_caller]
    fn dot(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, T, P> {
        self.into().then(|x| dot(x, other.into().node?))
    }

    /// The sum of `conj(self) * other` over all elements. It fails unless both sides have as many.
    #[doc = example!([2, 2] [1.0_f32, 2.0, 3.0, 4.0]: x.vdot(&x) => [30.0])]
    #[track_caller]
    fn vdot(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, T, P> {
        self.into().then(|x| vdot(x, other.into().node?))
    }

    /// The sum of `conj(self) * other` along `axis` of each; their other axes broadcast. It fails if
    /// the lengths on that axis differ, or the other axes do not broadcast.
    #[doc = example!([2, 2] [1.0_f32, 2.0, 3.0, 4.0]: x.vecdot(&x, -1) => [5.0, 25.0])]
    #[track_caller]
    fn vecdot(self, other: impl Into<Expr<'a, T, P>>, axis: impl Position) -> Expr<'a, T, P> {
        self.into().then(|x| vecdot(x, other.into().node?, axis.widened()))
    }

    /// Sums products over pairs of axes, one from each list. The result has the other axes of `self`,
    /// and then those of `other`. It fails unless the listed axes have the same lengths.
    #[doc = example!([2, 2] [1.0_f32, 2.0, 3.0, 4.0]: x.tensordot(&x, [0, 1], [1, 0]) => [29.0])]
    #[track_caller]
    fn tensordot(
        self,
        other: impl Into<Expr<'a, T, P>>,
        axes: impl Axes,
        other_axes: impl Axes,
    ) -> Expr<'a, T, P> {
        let (axes, other_axes) = (axes.axis_list(), other_axes.axis_list());
        self.into().then(|x| tensordot((x, &axes), (other.into().node?, &other_axes)))
    }
}

receivers!(Products where T: Float);

fn check_inner(op: &'static str, x: &[usize], y: &[usize]) -> Result<()> {
    match (x, y) {
        ([.., left], [right] | [.., right, _]) if left == right => Ok(()),
        ([.., left], [right] | [.., right, _]) => {
            let reason = format!(
                "the first has rows of {left} elements, but the second has columns of {right}"
            );
            Err(Error::misfit(op, x, y, &reason))
        }
        _ => Err(Error::misfit(op, x, y, "each needs at least one axis")),
    }
}

fn matmul(op: &'static str, x: NodeRef, y: NodeRef) -> Result<NodeRef> {
    check_inner(op, &x.shape, &y.shape)?;
    let (row, column) = (x.shape.len() == 1, y.shape.len() == 1);
    if row && column {
        return sum_of_products(op, x, y);
    }
    let x = if row { insert_axis(op, x, 0)? } else { x };
    let y = if column { insert_axis(op, y, 1)? } else { y };
    let (left, right) = (x.shape.split_at(x.shape.len() - 2), y.shape.split_at(y.shape.len() - 2));
    let batch = layout::broadcast_shapes(op, left.0, right.0)
        .map_err(|_| Error::misfit(op, &x.shape, &y.shape, "their batch axes do not broadcast"))?;
    let x = Node::broadcast(op, x.clone(), &[&batch, left.1].concat())?;
    let y = Node::broadcast(op, y.clone(), &[&batch, right.1].concat())?;
    let added = [row.then_some(batch.len()), column.then_some(batch.len() + 1)];
    remove_axes(op, Node::matmul(op, x, y)?, &added.into_iter().flatten().collect::<Dims>())
}

fn dot(mut x: NodeRef, y: NodeRef) -> Result<NodeRef> {
    let op = "dot";
    if x.shape.is_empty() || y.shape.is_empty() {
        return Node::binary(op, Binary::Mul, x, y);
    }
    if y.shape.len() <= 2 {
        return matmul(op, x, y);
    }
    // Each vector of `x` becomes a one-row matrix that broadcasts over the batch axes of `y`.
    check_inner(op, &x.shape, &y.shape)?;
    for _ in 1..y.shape.len() {
        x = insert_axis(op, x, -2)?;
    }
    let row = x.shape.len() - 2;
    remove_axes(op, matmul(op, x, y)?, &[row])
}

fn vdot(x: NodeRef, y: NodeRef) -> Result<NodeRef> {
    let op = "vdot";
    if x.len() != y.len() {
        return Err(Error::misfit(op, &x.shape, &y.shape, "their numbers of elements differ"));
    }
    let y = Node::reshape(op, y, &x.shape)?;
    sum_of_products(op, unary(Unary::Conj, Ok(x))?, y)
}

fn vecdot(x: NodeRef, y: NodeRef, axis: i128) -> Result<NodeRef> {
    let op = "vecdot";
    let with_axis_last = |x: &NodeRef| {
        let last = check_axis(op, axis, x.shape.len())?;
        let others = (0..x.shape.len()).filter(|&axis| axis != last);
        permuted(op, x.clone(), &others.chain([last]).collect::<Dims>())
    };
    let (left, right) = (with_axis_last(&x)?, with_axis_last(&y)?);
    if left.shape.last() != right.shape.last() {
        return Err(Error::misfit(op, &x.shape, &y.shape, &format!("they differ on axis {axis}")));
    }
    let products = Node::binary(op, Binary::Mul, unary(Unary::Conj, Ok(left))?, right)?;
    let last = [products.shape.len() - 1];
    remove_axes(op, Node::reduce(Fold::Sum, products, &last), &last)
}

fn tensordot((x, left): (NodeRef, &AxisList), (y, right): (NodeRef, &AxisList)) -> Result<NodeRef> {
    let op = "tensordot";
    let (left, right) = (left.resolve(op, x.shape.len())?, right.resolve(op, y.shape.len())?);
    let lengths =
        |x: &Node, axes: &[usize]| axes.iter().map(|&axis| x.shape[axis]).collect::<Dims>();
    if lengths(&x, &left) != lengths(&y, &right) {
        let why = format!("axes {left:?} of the first do not match axes {right:?} of the second");
        return Err(Error::misfit(op, &x.shape, &y.shape, &why));
    }
    let others = |x: &Node, axes: &Dims| {
        (0..x.shape.len()).filter(|at| !axes.contains(at)).collect::<Dims>()
    };
    let (rows, columns) = (others(&x, &left), others(&y, &right));
    let matrix = |x: &NodeRef, sides: [&[usize]; 2]| {
        let shape = sides.map(|axes| layout::count(&lengths(x, axes)));
        Node::reshape(op, permuted(op, x.clone(), &sides.concat())?, &shape)
    };
    let product = matmul(op, matrix(&x, [&rows, &left])?, matrix(&y, [&right, &columns])?)?;
    Node::reshape(op, product, &[&lengths(&x, &rows)[..], &lengths(&y, &columns)].concat())
}

fn sum_of_products(op: &'static str, x: NodeRef, y: NodeRef) -> Result<NodeRef> {
    let axes: Dims = (0..x.shape.len()).collect();
    remove_axes(op, Node::reduce(Fold::Sum, Node::binary(op, Binary::Mul, x, y)?, &axes), &axes)
}
