//! The least and the greatest value that an integer node can have, whatever its arrays hold.
//!
//! An index that is proved in range is not checked, so a wrong bound here would be a wild read.
//! Whatever has no rule, or could wrap, has the bounds of its type.

use super::{Map, Operation};
use crate::element::Class;
use crate::graph::{Kind, Node, NodeRef};
use crate::ir::{Binary, Routine, Unary};

/// The most nodes that one proof looks at, which keeps building a graph linear.
const BUDGET: u32 = 48;

type Bounds = (i128, i128);

/// `None` for floats.
pub(super) fn of(node: &Node) -> Option<Bounds> {
    Prover { budget: BUDGET }.integer(node)
}

struct Prover {
    budget: u32,
}

impl Prover {
    fn spend(&mut self) -> Option<()> {
        self.budget.checked_sub(1).map(|left| self.budget = left)
    }

    fn integer(&mut self, node: &Node) -> Option<Bounds> {
        let all = node.dtype.bounds()?;
        let found = self.spend().and_then(|()| self.unwrapped(node));
        Some(found.filter(|&(low, high)| all.0 <= low && high <= all.1).unwrap_or(all))
    }

    /// The bounds if integers had no limits.
    fn unwrapped(&mut self, node: &Node) -> Option<Bounds> {
        let args = &node.args[..];
        match &node.kind {
            Kind::Array(_) | Kind::Sharded(_) => None,
            Kind::Scalar(value) => value.to_integer().map(|value| (value, value)),
            Kind::Iota => Some((0, (node.len() as i128 - 1).max(0))),
            Kind::Operation(operation) => match operation {
                Operation::Map(map) => self.map(*map, args),
                Operation::View(_) | Operation::Reshape(_) | Operation::Gather(_) => {
                    self.integer(&args[0])
                }
                Operation::Extend(extension) if extension.edge.is_some() => self.integer(&args[0]),
                Operation::Extend(_) | Operation::Concat(_) | Operation::Either(_) => {
                    self.either(args)
                }
                Operation::ArgReduce(_) => self.integer(&args[1]),
                Operation::Routine(routine) => routine.bounds(args),
                Operation::LaterResult(_) => self.places(&args[0]),
                Operation::AddAt(_)
                | Operation::Reduce(_)
                | Operation::Cumsum(_)
                | Operation::Recurrence(_)
                | Operation::Fft(_)
                | Operation::Contraction(_) => None,
            },
        }
    }

    /// The bounds of the places that a routine gives beside its values, as in `top_k`.
    fn places(&mut self, first: &Node) -> Option<Bounds> {
        let Operation::Routine(routine) = first.operation()? else { return None };
        match (**routine, &first.args[..]) {
            (Routine::SortDown, [_, places]) => self.integer(places),
            (Routine::SortDown | Routine::Largest { .. }, [rows]) => {
                Some((0, *rows.shape.last()? as i128 - 1))
            }
            _ => None,
        }
    }

    /// The bounds of a value that is taken from any of some nodes.
    fn either(&mut self, nodes: &[NodeRef]) -> Option<Bounds> {
        nodes.iter().try_fold((i128::MAX, i128::MIN), |(least, greatest), node| {
            let (low, high) = self.spend().and_then(|()| self.integer(node))?;
            Some((least.min(low), greatest.max(high)))
        })
    }

    fn map(&mut self, map: Map, args: &[NodeRef]) -> Option<Bounds> {
        let x = args.first()?;
        match map {
            Map::Select => self.either(&args[1..]),
            Map::Cast(to) if to.class() == Class::Bool => None,
            Map::Cast(to) if x.dtype.is_float() => {
                // The cast saturates, and NaN gives 0.
                let ((low, high), all) = (self.real(x), to.bounds()?);
                Some(((low as i128).clamp(all.0, 0), (high as i128).clamp(0, all.1)))
            }
            Map::Cast(_) => self.integer(x),
            Map::Position { len, .. } => Some((0, len as i128 - 1)),
            Map::Unary(Unary::Neg) => self.integer(x).map(|(low, high)| (-high, -low)),
            Map::Unary(Unary::Abs) => self.integer(x).map(|(low, high)| (0, high.max(-low))),
            Map::Unary(_) => None,
            Map::Binary(op) => {
                // The right side is often a constant that settles it, so it gets the budget first.
                let right = self.integer(&args[1])?;
                if op == Binary::Rem && right.0 > 0 {
                    return Some((0, right.1 - 1));
                }
                binary(op, self.integer(x)?, right)
            }
        }
    }

    /// The bounds of those values of a float node that are not NaN.
    fn real(&mut self, node: &Node) -> (f64, f64) {
        const ALL: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);
        if self.spend().is_none() || node.dtype.class() != Class::Real {
            return ALL;
        }
        if let Kind::Scalar(value) = node.kind {
            return value.to_real().filter(|value| !value.is_nan()).map_or(ALL, |x| (x, x));
        }
        match (node.operation(), &node.args[..]) {
            (Some(Operation::View(_) | Operation::Reshape(_)), [x]) => self.real(x),
            (
                Some(Operation::Map(Map::Unary(
                    Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round,
                ))),
                [x],
            ) => {
                let (low, high) = self.real(x);
                (low.floor(), high.ceil())
            }
            (Some(Operation::Map(Map::Binary(op @ (Binary::Min | Binary::Max)))), [x, y]) => {
                let (y, x) = (self.real(y), self.real(x));
                let pick = if *op == Binary::Min { f64::min } else { f64::max };
                (pick(x.0, y.0), pick(x.1, y.1))
            }
            _ => ALL,
        }
    }
}

fn binary(op: Binary, x: Bounds, y: Bounds) -> Option<Bounds> {
    // For operations that rise or fall with each operand, the corners are the extremes.
    let corners = |apply: fn(i128, i128) -> Option<i128>| {
        let [a, b, c, d] =
            [(x.0, y.0), (x.0, y.1), (x.1, y.0), (x.1, y.1)].map(|(x, y)| apply(x, y));
        let all = [a?, b?, c?, d?];
        Some((all.into_iter().min()?, all.into_iter().max()?))
    };
    match op {
        Binary::Add => corners(i128::checked_add),
        Binary::Sub => corners(i128::checked_sub),
        Binary::Mul => corners(i128::checked_mul),
        Binary::Min => corners(|x, y| Some(x.min(y))),
        Binary::Max => corners(|x, y| Some(x.max(y))),
        Binary::Div | Binary::FloorDiv if y.0 > 0 => corners(i128::checked_div_euclid),
        Binary::Shr if y.0 >= 0 && y.1 < 64 => corners(|x, y| Some(x >> y)),
        Binary::And if y.0 >= 0 => Some((0, y.1)),
        Binary::And if x.0 >= 0 => Some((0, x.1)),
        _ => None,
    }
}
