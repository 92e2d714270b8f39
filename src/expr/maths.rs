//! Elementwise functions.

mod powers;

use super::formula::{Formula, apply, real};
use super::operand::sealed::Receiver;
use super::operand::{node, receivers};
use super::{Alternative, Expr, Operand, Place, Promote, Sorting, Views, example};
use crate::element::sealed::Typed;
use crate::element::{Complex, DType, Element, Float, Integer, Number, Ordered, Real, Scalar};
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
        #[doc = "\nIt fails if the shapes do not broadcast together."]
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
/// No value makes one fail: outside a function's domain a real result is NaN. One with arguments fails,
/// in the call that runs its expression, if their shapes do not broadcast together.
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
        #[doc = example!([1] [Complex::new(3.0_f64, 4.0)]: x.abs() => [5.0])]
        abs Abs,
    }

    unary_methods! { Number => T:
        /// −1, 0 or 1, and NaN for NaN. For a complex number, `z / |z|`, or 0 for 0.
        #[doc = example!([3] [-7, 0, 2]: x.sign() => [-1, 0, 1])]
        sign Sign,
    }

    unary_methods! { Float => T:
        /// The square root.
        #[doc = example!([1] [3.0_f64]: x.sqrt() => about 1.7321)]
        sqrt Sqrt,
        /// The exponential.
        #[doc = example!([1] [3.0_f64]: x.exp() => about 20.0855)]
        exp Exp,
        /// `exp(x) - 1`, accurate near 0.
        #[doc(alias = "exp_m1")]
        #[doc = example!([1] [3.0_f64]: x.expm1() => about 19.0855)]
        expm1 Expm1,
        /// The natural logarithm.
        #[doc(alias = "ln")]
        #[doc = example!([1] [3.0_f64]: x.log() => about 1.0986)]
        log Log,
        /// `log(1 + x)`, accurate near 0.
        #[doc(alias = "ln_1p")]
        #[doc = example!([1] [3.0_f64]: x.log1p() => about 1.3863)]
        log1p Log1p,
        /// The logarithm to base 2.
        #[doc = example!([1] [3.0_f64]: x.log2() => about 1.5850)]
        log2 Log2,
        /// The logarithm to base 10.
        #[doc = example!([1] [3.0_f64]: x.log10() => about 0.4771)]
        log10 Log10,
        /// The sine.
        #[doc = example!([1] [3.0_f64]: x.sin() => about 0.1411)]
        sin Sin,
        /// The cosine.
        #[doc = example!([1] [0.5_f64]: x.cos() => about 0.8776)]
        cos Cos,
        /// The tangent.
        #[doc = example!([1] [0.5_f64]: x.tan() => about 0.5463)]
        tan Tan,
        /// The inverse sine.
        #[doc = example!([1] [0.5_f64]: x.asin() => about 0.5236)]
        asin Asin,
        /// The inverse cosine.
        #[doc = example!([1] [0.5_f64]: x.acos() => about 1.0472)]
        acos Acos,
        /// The inverse tangent.
        #[doc = example!([1] [3.0_f64]: x.atan() => about 1.2490)]
        atan Atan,
        /// The hyperbolic sine.
        #[doc = example!([1] [3.0_f64]: x.sinh() => about 10.0179)]
        sinh Sinh,
        /// The hyperbolic cosine.
        #[doc = example!([1] [3.0_f64]: x.cosh() => about 10.0677)]
        cosh Cosh,
        /// The hyperbolic tangent.
        #[doc = example!([1] [3.0_f64]: x.tanh() => about 0.9951)]
        tanh Tanh,
        /// The inverse hyperbolic sine.
        #[doc = example!([1] [3.0_f64]: x.asinh() => about 1.8184)]
        asinh Asinh,
        /// The inverse hyperbolic cosine.
        #[doc = example!([1] [3.0_f64]: x.acosh() => about 1.7627)]
        acosh Acosh,
        /// The inverse hyperbolic tangent.
        #[doc = example!([1] [0.5_f64]: x.atanh() => about 0.5493)]
        atanh Atanh,
        /// The nearest whole number. Halves go to the even one, unlike in [`f64::round`].
        #[doc = example!([3] [-1.5_f64, 0.5, 2.5]: x.round() => [-2.0, 0.0, 2.0])]
        round Round,
        /// The complex conjugate.
        #[doc = example!([1] [Complex::new(3.0_f64, 4.0)]: x.conj().im() => [-4.0])]
        conj Conj,
    }

    unary_methods! { Float => <T as Float>::Real:
        /// The real part.
        #[doc(alias = "real")]
        #[doc = example!([1] [Complex::new(3.0_f64, 4.0)]: x.re() => [3.0])]
        re Re,
        /// The imaginary part.
        #[doc(alias = "imag")]
        #[doc = example!([1] [Complex::new(3.0_f64, 4.0)]: x.im() => [4.0])]
        im Im,
        /// The angle from the positive real axis, from −π to π.
        #[doc(alias = "angle")]
        #[doc = example!([1] [Complex::new(3.0_f64, 4.0)]: x.arg() => about 0.9273)]
        arg Arg,
        /// The square of the absolute value.
        #[doc = example!([1] [Complex::new(3.0_f64, 4.0)]: x.norm_sqr() => [25.0])]
        norm_sqr NormSqr,
    }

    unary_methods! { Real => T:
        /// Rounds down.
        #[doc = example!([3] [-1.5_f64, 0.5, 2.5]: x.floor() => [-2.0, 0.0, 2.0])]
        floor Floor,
        /// Rounds up.
        #[doc = example!([3] [-1.5_f64, 0.5, 2.5]: x.ceil() => [-1.0, 1.0, 3.0])]
        ceil Ceil,
        /// Rounds towards zero.
        #[doc = example!([3] [-1.5_f64, 0.5, 2.5]: x.trunc() => [-1.0, 0.0, 2.0])]
        trunc Trunc,
        /// The error function.
        #[doc = example!([1] [0.5_f64]: x.erf() => about 0.5205)]
        erf Erf,
        /// `1 - erf(x)`, accurate for large `x`.
        #[doc = example!([1] [0.5_f64]: x.erfc() => about 0.4795)]
        erfc Erfc,
        /// The modified Bessel function of the first kind and of order 0, as in a Kaiser window.
        #[doc = example!([1] [2.0_f64]: x.i0() => about 2.2796)]
        i0 I0,
    }

    unary_methods! { Integer => T:
        /// How many bits are 1. As in Rust, and unlike in NumPy, a negative number counts as it is stored.
        #[doc = example!([3] [0_i8, 6, -1]: x.count_ones() => [0, 2, 8])]
        #[doc(alias = "bitwise_count", alias = "popcount")]
        count_ones CountOnes,
    }

    unary_methods! { Real => bool:
        /// Whether the sign bit is set, as it is in −0.
        #[doc = example!([2] [-0.0_f64, 0.0]: x.signbit() => [true, false])]
        signbit SignBit,
    }

    unary_methods! { Float => bool:
        /// Whether the value, or either of its parts, is NaN.
        #[doc(alias = "is_nan")]
        #[doc = example!([3] [1.0, f64::NAN, f64::INFINITY]: x.isnan() => [false, true, false])]
        isnan IsNan,
        /// Whether the value, or either of its parts, is infinite.
        #[doc(alias = "is_infinite")]
        #[doc = example!([3] [1.0, f64::NAN, f64::INFINITY]: x.isinf() => [false, false, true])]
        isinf IsInf,
        /// Whether the value is neither NaN nor infinite.
        #[doc(alias = "is_finite")]
        #[doc = example!([3] [1.0, f64::NAN, f64::INFINITY]: x.isfinite() => [true, false, false])]
        isfinite IsFinite,
    }

    /// `self == other`.
    ///
    /// It fails if the shapes do not broadcast together.
    #[doc = example!([3] [1, 2, 3]: x.equal(2) => [false, true, false])]
    #[track_caller]
    fn equal(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, bool, P> {
        Expr::new(equality("equal", Binary::Eq, self.into().node, other.into().node))
    }

    /// `self != other`.
    ///
    /// It fails if the shapes do not broadcast together.
    #[doc = example!([3] [1, 2, 3]: x.not_equal(2) => [true, false, true])]
    #[track_caller]
    fn not_equal(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, bool, P> {
        Expr::new(equality("not_equal", Binary::Ne, self.into().node, other.into().node))
    }

    binary_methods! { Ordered => bool:
        /// `self < other`.
        #[doc = example!([3] [1, 2, 3]: x.less(2) => [true, false, false])]
        less Lt,
        /// `self <= other`.
        #[doc = example!([3] [1, 2, 3]: x.less_equal(2) => [true, true, false])]
        less_equal Le,
    }

    /// `self > other`.
    ///
    /// It fails if the shapes do not broadcast together.
    #[doc = example!([3] [1, 2, 3]: x.greater(2) => [false, false, true])]
    #[track_caller]
    fn greater(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, bool, P>
    where
        T: Ordered,
    {
        Expr::new(swapped("greater", Binary::Lt, self.into().node, other.into().node))
    }

    /// `self >= other`.
    ///
    /// It fails if the shapes do not broadcast together.
    #[doc = example!([3] [1, 2, 3]: x.greater_equal(2) => [false, true, true])]
    #[track_caller]
    fn greater_equal(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, bool, P>
    where
        T: Ordered,
    {
        Expr::new(swapped("greater_equal", Binary::Le, self.into().node, other.into().node))
    }

    binary_methods! { Ordered => T:
        /// The smaller of the two, or NaN if either is.
        #[doc = example!([3] [1, 2, 3]: x.minimum(2) => [1, 2, 2])]
        minimum Min,
        /// The larger of the two, or NaN if either is.
        #[doc = example!([3] [1, 2, 3]: x.maximum(2) => [2, 2, 3])]
        maximum Max,
    }

    binary_methods! { Real => T:
        /// The angle of the point whose y is `self` and whose x is `other`.
        #[doc = example!([1] [3.0_f64]: x.atan2(4.0) => about 0.6435)]
        atan2 Atan2,
        /// `sqrt(self² + other²)`, without needless overflow.
        #[doc = example!([1] [3.0_f64]: x.hypot(4.0) => about 5.0)]
        hypot Hypot,
        /// The magnitude of `self` with the sign of `other`.
        #[doc = example!([1] [3.0_f64]: x.copysign(-1.0) => [-3.0])]
        copysign CopySign,
        /// The next value after `self` in the direction of `other`.
        #[doc = example!([1] [1.0_f64]: x.nextafter(2.0) => [1.0 + f64::EPSILON])]
        nextafter NextAfter,
        /// `log(exp(self) + exp(other))`, without needless overflow.
        #[doc = example!([1] [1000.0_f64]: x.logaddexp(&x) => about 1000.6931)]
        logaddexp LogAddExp,
    }

    binary_methods! { Real => Complex<T>:
        /// The complex number whose real part is `self` and whose imaginary part is `other`.
        #[doc = example!([1] [3.0_f64]: x.complex(4.0) => [Complex::new(3.0, 4.0)])]
        complex Complex,
    }

    /// The quotient, rounded down. `%` gives the matching remainder.
    ///
    /// It fails if the shapes do not broadcast together.
    #[doc = example!([2] [7.0_f64, -7.0]: x.floor_divide(2.0) => [3.0, -4.0])]
    #[track_caller]
    fn floor_divide(self, other: impl Into<Expr<'a, T, P>>) -> Expr<'a, T, P>
    where
        T: Number + Ordered,
    {
        Expr::new(binary("floor_divide", Binary::FloorDiv, self.into().node, other.into().node))
    }

    /// `exp(i x)`, the complex number of size 1 at an angle.
    #[doc = example!([1] [0.0_f32]: x.cis() => [Complex::new(1.0, 0.0)])]
    #[doc(alias = "polar", alias = "phasor")]
    #[track_caller]
    fn cis(self) -> Expr<'a, Complex<T>, P>
    where
        T: Real,
    {
        self.into().then(|x| Formula("cis").complex(&apply(Unary::Cos, &x), &apply(Unary::Sin, &x)))
    }

    /// `sin(πx) / (πx)`, and 1 at 0.
    #[doc = example!([1] [0.5_f64]: x.sinc() => about 0.6366)]
    #[track_caller]
    fn sinc(self) -> Expr<'a, T, P>
    where
        T: Real,
    {
        let f = Formula("sinc");
        self.into().then(|x| {
            let angle = f.mul(&x, &real(T::DTYPE, std::f64::consts::PI))?;
            let ratio = f.div(&apply(Unary::Sin, &angle), &angle)?;
            f.select(&f.cast(&x, DType::Bool)?, &ratio, &real(T::DTYPE, 1.0))
        })
    }

    /// `self * self`.
    #[doc = example!([3] [1, 2, 3]: x.square() => [1, 4, 9])]
    #[track_caller]
    fn square(self) -> Expr<'a, T, P>
    where
        T: Number,
    {
        self.into().then(|x| Node::binary("square", Binary::Mul, x.clone(), x))
    }

    /// `1 / self`.
    #[doc = example!([2] [4.0_f64, 0.0]: x.reciprocal() => [0.25, f64::INFINITY])]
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
    ///
    /// A scalar exponent that is whole and at most 8 in size, or is ±0.5, ±1.5 or ±2.5, takes only
    /// products and a root, unless the numbers are complex or shared among MPI ranks.
    ///
    /// It fails if the shapes do not broadcast together.
    #[doc = example!([3] [1_i32, 2, 3]: x.pow(3) => [1, 8, 27])]
    #[doc(alias = "powf", alias = "powi")]
    #[track_caller]
    fn pow<R: Operand<'a, P>>(self, exponent: R) -> Expr<'a, <T as Promote<R::Elem>>::Output, P>
    where
        T: Promote<R::Elem>,
    {
        let dtype = <T as Promote<R::Elem>>::Output::DTYPE;
        self.into().then(|x| powers::pow(x, node(exponent)?, dtype))
    }

    /// Limits the values to `low..=high`. NaN stays NaN, and `high` wins if the two cross.
    ///
    /// It fails if the shapes do not broadcast together.
    #[doc = example!([3] [-5, 2, 70]: x.clip(0, 9) => [0, 2, 9])]
    #[doc(alias = "clamp")]
    #[track_caller]
    fn clip(self, low: impl Into<Expr<'a, T, P>>, high: impl Into<Expr<'a, T, P>>) -> Expr<'a, T, P>
    where
        T: Ordered,
    {
        let raised = binary("clip", Binary::Max, self.into().node, low.into().node);
        Expr::new(binary("clip", Binary::Min, raised, high.into().node))
    }

    /// Whether each element equals some element of `set`, which has any shape and is sorted first.
    #[doc = example!([4] [1, 2, 3, 4]: x.isin(&x + &x) => [false, true, false, true])]
    #[track_caller]
    fn isin(self, set: impl Into<Expr<'a, T, P>>) -> Expr<'a, bool, P>
    where
        T: Ordered,
    {
        let (x, set): (Expr<'a, T, P>, _) = (self.into(), set.into().ravel().sort(0));
        set.searchsorted(&x).less(set.searchsorted_right(&x)) & x.equal(&x)
    }

    /// On a mask: `yes` where it is true, and `no` elsewhere. NumPy's `where`.
    ///
    /// Beside a complex `yes`, `no` can be a real scalar. It fails if the three shapes do not
    /// broadcast together.
    #[doc = example!([3] [1, 2, 3]: x.less(3).select(&x, 0) => [1, 2, 0])]
    #[doc(alias = "where")]
    #[track_caller]
    fn select<U: Element>(
        self,
        yes: impl Into<Expr<'a, U, P>>,
        no: impl Alternative<'a, U, P>,
    ) -> Expr<'a, U, P>
    where
        Self: Into<Expr<'a, bool, P>>,
    {
        let (mask, yes, no): (Expr<'a, bool, P>, _, _) = (self.into(), yes.into(), no.into_expr());
        mask.then(|mask| Node::select("select", mask, yes.node?, no.node?))
    }

    /// Converts to another element type, as Rust's `as` does. To `bool` it gives `self != 0`, and
    /// from complex to any other type it takes the real part.
    #[doc = example!([3] [-1.0_f64, 2.9, 300.0]: x.cast::<u8>() => [0, 2, 255])]
    #[doc(alias = "astype")]
    #[track_caller]
    fn cast<U: Element>(self) -> Expr<'a, U, P> {
        self.into().then(|x| Node::cast("cast", x, U::DTYPE))
    }
}

receivers!(Maths where T: Element);

pub(super) fn unary(op: Unary, x: Result<NodeRef>) -> Result<NodeRef> {
    x.map(|x| if changes_nothing(op, x.dtype) { x } else { Node::unary(op, x) })
}

/// Leaving such an operation out keeps a view a view.
pub(super) fn changes_nothing(op: Unary, dtype: DType) -> bool {
    matches!(op, Unary::Re | Unary::Conj) && !dtype.is_complex()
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
