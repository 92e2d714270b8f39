//! Elementwise functions.

use super::operand::sealed::Receiver;
use super::operand::{node, receivers};
use super::{Expr, Operand, Place, Promote};
use crate::element::sealed::Typed;
use crate::element::{Complex, DType, Element, Float, Number, Ordered, Real, Scalar};
use crate::error::Result;
use crate::graph::{Node, NodeRef};
use crate::ir::{Binary, Unary};

macro_rules! unary_methods {
    ($bound:ident => $out:ty: $($(#[$doc:meta])* $name:ident $op:ident,)*) => {$(
        $(#[$doc])*
        fn $name(self) -> Expr<'a, $out, P>
        where
            T: $bound,
        {
            Expr::new(unary(Unary::$op, self.into().node))
        }
    )*};
}

macro_rules! binary_methods {
    ($bound:ident => $out:ty: $($(#[$doc:meta])* $name:ident $op:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        fn $name(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, $out, P>
        where
            T: $bound,
        {
            Expr::new(binary(stringify!($name), Binary::$op, self.into().node, other.into().node))
        }
    )*};
}

/// Elementwise functions, with the names and values of the Python array API standard.
///
/// Arguments can be arrays, expressions or scalars, and broadcast as in NumPy. The standard's
/// arithmetic, logical and bitwise functions are Rust's operators. Integers wrap; their `/` rounds
/// down, their `%` has the divisor's sign, and both give 0 for a divisor of 0.
///
/// ```
/// use ndcuda::prelude::*;
///
/// let device = &Devices::all()?[0];
/// let x = DeviceArray::from_slice(device, [4], &[-4.0_f32, 1.0, 4.0, 25.0])?;
/// let inside = x.greater(0.0) & x.less(10.0);
/// assert_eq!(inside.select(x.sqrt(), 0.0).to_vec()?, [0.0, 1.0, 2.0, 0.0]);
/// assert_eq!(x.clip(0.0, 9.0).cast::<u8>().to_vec()?, [0, 1, 4, 9]);
/// # Ok::<(), Error>(())
/// ```
pub trait Maths<'a, T: Element, P: Place>: Into<Expr<'a, T, P>> + Receiver {
    unary_methods! { Number => <T as Number>::Abs:
        /// The absolute value, which is real for a complex number.
        abs Abs,
    }

    unary_methods! { Number => T:
        /// −1, 0 or 1, and NaN for NaN. For a complex number, `z / |z|`, or 0 for 0.
        sign Sign,
    }

    unary_methods! { Float => T:
        /// The square root.
        sqrt Sqrt,
        /// The exponential.
        exp Exp,
        /// `exp(x) - 1`, accurate near 0.
        #[doc(alias = "exp_m1")]
        expm1 Expm1,
        /// The natural logarithm.
        #[doc(alias = "ln")]
        log Log,
        /// `log(1 + x)`, accurate near 0.
        #[doc(alias = "ln_1p")]
        log1p Log1p,
        /// The logarithm to base 2.
        log2 Log2,
        /// The logarithm to base 10.
        log10 Log10,
        /// The sine.
        sin Sin,
        /// The cosine.
        cos Cos,
        /// The tangent.
        tan Tan,
        /// The inverse sine.
        asin Asin,
        /// The inverse cosine.
        acos Acos,
        /// The inverse tangent.
        atan Atan,
        /// The hyperbolic sine.
        sinh Sinh,
        /// The hyperbolic cosine.
        cosh Cosh,
        /// The hyperbolic tangent.
        tanh Tanh,
        /// The inverse hyperbolic sine.
        asinh Asinh,
        /// The inverse hyperbolic cosine.
        acosh Acosh,
        /// The inverse hyperbolic tangent.
        atanh Atanh,
        /// The nearest whole number. Halves go to the even one, unlike in [`f64::round`].
        round Round,
        /// The complex conjugate.
        conj Conj,
    }

    unary_methods! { Float => <T as Float>::Real:
        /// The real part.
        #[doc(alias = "real")]
        re Re,
        /// The imaginary part.
        #[doc(alias = "imag")]
        im Im,
        /// The angle from the positive real axis, from −π to π.
        #[doc(alias = "angle")]
        arg Arg,
        /// The square of the absolute value.
        norm_sqr NormSqr,
    }

    unary_methods! { Real => T:
        /// Rounds down.
        floor Floor,
        /// Rounds up.
        ceil Ceil,
        /// Rounds towards zero.
        trunc Trunc,
    }

    unary_methods! { Real => bool:
        /// Whether the sign bit is set, as it is in −0.
        signbit SignBit,
    }

    unary_methods! { Float => bool:
        /// Whether the value, or either of its parts, is NaN.
        #[doc(alias = "is_nan")]
        isnan IsNan,
        /// Whether the value, or either of its parts, is infinite.
        #[doc(alias = "is_infinite")]
        isinf IsInf,
        /// Whether the value is neither NaN nor infinite.
        #[doc(alias = "is_finite")]
        isfinite IsFinite,
    }

    /// `self == other`.
    #[track_caller]
    fn equal(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, bool, P> {
        Expr::new(equality("equal", Binary::Eq, self.into().node, other.into().node))
    }

    /// `self != other`.
    #[track_caller]
    fn not_equal(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, bool, P> {
        Expr::new(equality("not_equal", Binary::Ne, self.into().node, other.into().node))
    }

    binary_methods! { Ordered => bool:
        /// `self < other`.
        less Lt,
        /// `self <= other`.
        less_equal Le,
    }

    /// `self > other`.
    #[track_caller]
    fn greater(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, bool, P>
    where
        T: Ordered,
    {
        Expr::new(swapped("greater", Binary::Lt, self.into().node, other.into().node))
    }

    /// `self >= other`.
    #[track_caller]
    fn greater_equal(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, bool, P>
    where
        T: Ordered,
    {
        Expr::new(swapped("greater_equal", Binary::Le, self.into().node, other.into().node))
    }

    binary_methods! { Ordered => T:
        /// The smaller of the two, or NaN if either is.
        minimum Min,
        /// The larger of the two, or NaN if either is.
        maximum Max,
    }

    binary_methods! { Real => T:
        /// The angle of the point whose y is `self` and whose x is `other`.
        atan2 Atan2,
        /// `sqrt(self² + other²)`, without needless overflow.
        hypot Hypot,
        /// The magnitude of `self` with the sign of `other`.
        copysign CopySign,
        /// The next value after `self` in the direction of `other`.
        nextafter NextAfter,
        /// `log(exp(self) + exp(other))`, without needless overflow.
        logaddexp LogAddExp,
    }

    binary_methods! { Real => Complex<T>:
        /// The complex number whose real part is `self` and whose imaginary part is `other`.
        complex Complex,
    }

    /// The quotient, rounded down. `%` gives the matching remainder.
    #[track_caller]
    fn floor_divide(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, T, P>
    where
        T: Number + Ordered,
    {
        Expr::new(binary("floor_divide", Binary::FloorDiv, self.into().node, other.into().node))
    }

    /// `self * self`.
    #[track_caller]
    fn square(self) -> Expr<'a, T, P>
    where
        T: Number,
    {
        self.into().then(|x| Node::binary("square", Binary::Mul, x.clone(), x))
    }

    /// `1 / self`.
    #[doc(alias = "recip")]
    #[track_caller]
    fn reciprocal(self) -> Expr<'a, T, P>
    where
        T: Float,
    {
        let one = Node::scalar(Scalar::real(T::DTYPE, 1.0));
        self.into().then(|x| Node::binary("reciprocal", Binary::Div, one, x))
    }

    /// `self` to a power. A negative power of an integer other than 1 and −1 is 0.
    #[doc(alias = "powf", alias = "powi")]
    #[track_caller]
    fn pow<R: Operand<'a, P>>(self, exponent: R) -> Expr<'a, <T as Promote<R::Elem>>::Output, P>
    where
        T: Promote<R::Elem>,
    {
        let dtype = <T as Promote<R::Elem>>::Output::DTYPE;
        Expr::new(pow(self.into().node, node(exponent), dtype))
    }

    /// Limits the values to `low..=high`. NaN stays NaN, and `high` wins if the two cross.
    #[doc(alias = "clamp")]
    #[track_caller]
    fn clip(self, low: impl Into<Expr<'a, T, P>>, high: impl Into<Expr<'a, T, P>>) -> Expr<'a, T, P>
    where
        T: Ordered,
    {
        let raised = binary("clip", Binary::Max, self.into().node, low.into().node);
        Expr::new(binary("clip", Binary::Min, raised, high.into().node))
    }

    /// On a mask: `yes` where it is true, and `no` elsewhere. NumPy's `where`.
    #[doc(alias = "where")]
    #[track_caller]
    fn select<U: Element>(
        self,
        yes: impl Into<Expr<'a, U, P>>,
        no: impl Into<Expr<'a, U, P>>,
    ) -> Expr<'a, U, P>
    where
        Self: Into<Expr<'a, bool, P>>,
    {
        let (mask, yes, no): (Expr<'a, bool, P>, _, _) = (self.into(), yes.into(), no.into());
        mask.then(|mask| Node::select("select", mask, yes.node?, no.node?))
    }

    /// Converts to another element type, as Rust's `as` does. To `bool` it gives `self != 0`, and
    /// from complex to any other type it takes the real part.
    #[doc(alias = "astype")]
    #[track_caller]
    fn cast<U: Element>(self) -> Expr<'a, U, P> {
        self.into().then(|x| Node::cast("cast", x, U::DTYPE))
    }
}

receivers!(Maths where T: Element);

pub(super) fn unary(op: Unary, x: Result<NodeRef>) -> Result<NodeRef> {
    x.map(|x| match op {
        // These change nothing in a real number, and leaving them out keeps a view a view.
        Unary::Re | Unary::Conj if !x.dtype.is_complex() => x,
        _ => Node::unary(op, x),
    })
}

pub(super) fn binary(
    name: &'static str,
    op: Binary,
    x: Result<NodeRef>,
    y: Result<NodeRef>,
) -> Result<NodeRef> {
    Node::binary(name, op, x?, y?)
}

fn equality(
    name: &'static str,
    op: Binary,
    x: Result<NodeRef>,
    y: Result<NodeRef>,
) -> Result<NodeRef> {
    let widened = |x: NodeRef| match x.dtype {
        DType::F16 => Node::cast(name, x, DType::F32),
        _ => Ok(x),
    };
    binary(name, op, x.and_then(widened), y.and_then(widened))
}

/// `y op x`, whose errors still name `x` first.
fn swapped(
    name: &'static str,
    op: Binary,
    x: Result<NodeRef>,
    y: Result<NodeRef>,
) -> Result<NodeRef> {
    let (x, y) = (x?, y?);
    crate::layout::broadcast_shapes(name, &x.shape, &y.shape)?;
    Node::binary(name, op, y, x)
}

fn pow(x: Result<NodeRef>, y: Result<NodeRef>, dtype: DType) -> Result<NodeRef> {
    Node::binary("pow", Binary::Pow, Node::cast("pow", x?, dtype)?, Node::cast("pow", y?, dtype)?)
}
