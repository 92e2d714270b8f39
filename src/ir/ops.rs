//! The table of elementwise operations, and the reductions.
//!
//! Values are NumPy 2's. Integers wrap, and nothing traps.

use crate::element::{Class, DType, Scalar};

/// The element types that an operation takes. None takes `F16`.
#[derive(Clone, Copy)]
enum Takes {
    Any,
    Numbers,
    /// All but the complex ones.
    Ordered,
    OrderedNumbers,
    /// `bool` and the integers.
    Bits,
    Integers,
    /// Real and complex.
    Floats,
    Reals,
    /// `u64` alone.
    Words,
}

impl Takes {
    fn includes(self, dtype: DType) -> bool {
        let (number, complex, float) = (dtype != DType::Bool, dtype.is_complex(), dtype.is_float());
        match self {
            _ if dtype == DType::F16 => false,
            Self::Any => true,
            Self::Numbers => number,
            Self::Ordered => !complex,
            Self::OrderedNumbers => number && !complex,
            Self::Bits => !float,
            Self::Integers => number && !float,
            Self::Floats => float,
            Self::Reals => dtype.class() == Class::Real,
            Self::Words => dtype == DType::U64,
        }
    }
}

/// The type of an operation's result, from that of its operands.
#[derive(Clone, Copy)]
enum Gives {
    Same,
    Real,
    Complex,
    Bool,
    F32,
    F64,
}

impl Gives {
    fn of(self, dtype: DType) -> DType {
        match self {
            Self::Same => dtype,
            Self::Real => dtype.real(),
            Self::Complex => dtype.complex(),
            Self::Bool => DType::Bool,
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
        }
    }
}

/// Declares an enum of operations from rows of `Variant "name" takes gives cost`.
macro_rules! table {
    (
        $(#[$doc:meta])* $enum:ident:
        $($(#[$row_doc:meta])* $op:ident $name:literal $takes:ident $gives:ident $cost:literal,)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum $enum {
            $($(#[$row_doc])* $op,)*
        }

        impl $enum {
            #[cfg(test)]
            pub const ALL: &[Self] = &[$(Self::$op,)*];

            /// Its name in plans, which is also C's name for it if it has one.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$op => $name,)*
                }
            }

            pub fn takes(self, dtype: DType) -> bool {
                match self {
                    $(Self::$op => Takes::$takes.includes(dtype),)*
                }
            }

            fn gives(self) -> Gives {
                match self {
                    $(Self::$op => Gives::$gives,)*
                }
            }

            /// About how many additions it is worth on operands of this type, in time and in code.
            pub fn cost(self, dtype: DType) -> usize {
                let real: usize = match self {
                    $(Self::$op => $cost,)*
                };
                if dtype.is_complex() { 3 * real } else { real }
            }
        }
    };
}

table! {
    /// An operation on one value.
    Unary:
    Neg      "neg"      Numbers Same  1,
    Abs      "abs"      Numbers Real  1,
    /// Of a complex number, z/|z|; and of zero, zero.
    Sign     "sign"     Numbers Same  3,
    /// Logical on `bool`, bitwise on integers.
    Not      "not"      Bits    Same  1,
    CountOnes "count_ones" Integers Same 2,
    Sqrt     "sqrt"     Floats  Same  8,
    /// `1 / sqrt(x)`, to two units in the last place.
    Rsqrt    "rsqrt"    Reals   Same  4,
    Exp      "exp"      Floats  Same 12,
    Expm1    "expm1"    Floats  Same 16,
    Log      "log"      Floats  Same 16,
    Log1p    "log1p"    Floats  Same 16,
    Log2     "log2"     Floats  Same 16,
    Log10    "log10"    Floats  Same 16,
    Sin      "sin"      Floats  Same 24,
    Cos      "cos"      Floats  Same 24,
    Tan      "tan"      Floats  Same 24,
    Asin     "asin"     Floats  Same 16,
    Acos     "acos"     Floats  Same 16,
    Atan     "atan"     Floats  Same 16,
    Sinh     "sinh"     Floats  Same 16,
    Cosh     "cosh"     Floats  Same 16,
    Tanh     "tanh"     Floats  Same 16,
    Asinh    "asinh"    Floats  Same 24,
    Acosh    "acosh"    Floats  Same 24,
    Atanh    "atanh"    Floats  Same 24,
    Erf      "erf"      Reals   Same 24,
    Erfc     "erfc"     Reals   Same 40,
    /// The modified Bessel function of the first kind and of order 0.
    I0       "i0"       Reals   Same 48,
    /// Halves go to the even neighbour; the parts of a complex number are rounded apart.
    Round    "round"    Floats  Same  1,
    Conj     "conj"     Floats  Same  1,
    Re       "re"       Floats  Real  0,
    Im       "im"       Floats  Real  0,
    Arg      "arg"      Floats  Real  8,
    NormSqr  "norm_sqr" Floats  Real  1,
    Floor    "floor"    Reals   Same  1,
    Ceil     "ceil"     Reals   Same  1,
    Trunc    "trunc"    Reals   Same  1,
    /// The `e` of C's `frexp`, for which the value is `2^e` times a size from 0.5 to under 1. It is
    /// 0 for zeros, infinities and NaN.
    Exponent "exponent" Reals   Same  4,
    SignBit  "signbit"  Reals   Bool  1,
    IsNan    "isnan"    Floats  Bool  1,
    IsInf    "isinf"    Floats  Bool  1,
    IsFinite "isfinite" Floats  Bool  1,
}

impl Unary {
    pub fn result(self, operand: DType) -> DType {
        self.gives().of(operand)
    }
}

table! {
    /// An operation on two values of one type. In the first four, either side can be real and the
    /// other complex.
    Binary:
    Add        "add"       Numbers        Same     1,
    Sub        "sub"       Numbers        Same     1,
    Mul        "mul"       Numbers        Same     1,
    /// Floor division on integers, where a zero divisor gives 0.
    Div        "div"       Numbers        Same     8,
    /// The product, but 0 if the right operand is zero, even if the left is NaN or infinite.
    Weigh      "weigh"     Floats         Same     2,
    /// A negative power of an integer is 0, unless the base is 1 or -1.
    Pow        "pow"       Numbers        Same    32,
    FloorDiv   "floor_div" OrderedNumbers Same    16,
    /// It has the divisor's sign. An integer zero gives 0.
    Rem        "rem"       OrderedNumbers Same    12,
    /// NaN wins.
    Min        "min"       Ordered        Same     1,
    /// NaN wins.
    Max        "max"       Ordered        Same     1,
    Eq         "eq"        Any            Bool     1,
    Ne         "ne"        Any            Bool     1,
    Lt         "lt"        Ordered        Bool     1,
    Le         "le"        Ordered        Bool     1,
    And        "and"       Bits           Same     1,
    Or         "or"        Bits           Same     1,
    Xor        "xor"       Bits           Same     1,
    /// A count that is negative or past the width shifts everything out.
    Shl        "shl"       Integers       Same     1,
    /// Likewise.
    Shr        "shr"       Integers       Same     1,
    Atan2      "atan2"     Reals          Same    24,
    Hypot      "hypot"     Reals          Same     8,
    CopySign   "copysign"  Reals          Same     1,
    NextAfter  "nextafter" Reals          Same     4,
    /// The left operand times 2 to the power of the right, which is first cast to `i32`.
    Ldexp      "ldexp"     Reals          Same     4,
    LogAddExp  "logaddexp" Reals          Same    32,
    /// Two real floats as the parts of a complex number.
    Complex    "complex"   Reals          Complex  0,
    /// The upper half of the 128-bit product.
    MulHigh    "mul_high"  Words          Same     4,
    /// This and the rest are random values. The left operand is a position, and the right is the seed.
    /// See [`Draw`]. This one is a block's first half.
    PhiloxLow  "philox"    Words          Same    20,
    /// The second half of the same block.
    PhiloxHigh "philox"    Words          Same    20,
    /// The leading 24 bits of a word, as a fraction from 0 to under 1.
    Uniform32  "uniform"   Words          F32     12,
    /// Likewise for 53 bits of a half.
    Uniform64  "uniform"   Words          F64     24,
    /// Each half gives two values, `r cos t` and `r sin t`, by the Box-Muller transform. With `n` for its
    /// leading 40 bits, `r²` is `-2 log((n + 1) / 2⁴⁰)`. The other 24 bits are `t`, as a fraction of a turn.
    Normal32   "normal"    Words          F32     24,
    /// Likewise, with 53 bits of the first half for `n`, and 53 of the second for `t`.
    Normal64   "normal"    Words          F64     56,
}

/// Where a random operation finds its bits. The value at position `p` is number `p % values` of block
/// `p / values`. A *block* is the four 32-bit words, or two 64-bit halves, that Philox4x32-10 gives for
/// the counter `[block, stream]` and for the seed as its key. Low words come first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Draw {
    /// Each law has its own, so no two positions share bits, whichever laws they are drawn with. Stream
    /// 0 was release 0.1's, and is left unused so that a run which resumes from there repeats no number.
    pub stream: u32,
    pub values: u64,
}

impl Binary {
    /// This is `None` unless the operation is a random one.
    pub const fn draw(self) -> Option<Draw> {
        let (stream, values) = match self {
            Self::PhiloxLow | Self::PhiloxHigh => (1, 1),
            Self::Uniform32 => (2, 4),
            Self::Uniform64 => (3, 2),
            Self::Normal32 => (4, 4),
            Self::Normal64 => (5, 2),
            _ => return None,
        };
        Some(Draw { stream, values })
    }

    /// Whether one operand can be real and the other complex.
    pub fn mixes(self) -> bool {
        matches!(self, Self::Add | Self::Sub | Self::Mul | Self::Div)
    }

    pub fn result(self, left: DType, right: DType) -> DType {
        self.gives().of(if right.is_complex() { right } else { left })
    }
}

/// A reduction, whose result has its operand's type. The same input gives the same bits each run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fold {
    /// On numbers. Rounding error must not grow with the length as a running sum's does, unless the
    /// kernel is [a product of matrices](super::StagedProduct).
    Sum,
    /// On numbers.
    Prod,
    /// On ordered types, never over nothing. NaN wins. On `bool` this is "all".
    Min,
    /// Likewise. On `bool` this is "any".
    Max,
    /// On complex numbers, each of which stands for `im * exp(re)`, and never over nothing. The result
    /// stands for their sum. Its real part is at most 1 below the greatest of theirs, so nothing overflows.
    /// Equal real parts cancel even if they are infinite. It is only ever taken in a loop.
    SumExp,
}

impl Fold {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Prod => "prod",
            Self::Min => "min",
            Self::Max => "max",
            Self::SumExp => "sum_exp",
        }
    }

    /// About how many additions one term is worth.
    pub fn cost(self) -> usize {
        if self == Self::SumExp { Unary::Exp.cost(DType::F32) + 8 } else { 1 }
    }

    /// The operation that joins two partial results.
    pub fn join(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Prod => Binary::Mul,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
            Self::SumExp => unreachable!("it is only taken in a loop"),
        }
    }

    /// The result over nothing, as a `bool` to be cast, if there is one.
    pub fn of_nothing(self) -> Option<Scalar> {
        match self {
            Self::Sum => Some(Scalar::new(false)),
            Self::Prod => Some(Scalar::new(true)),
            Self::Min | Self::Max | Self::SumExp => None,
        }
    }
}

/// Which extreme an arg-reduction looks for. NaN wins, and among equals the lowest index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Extreme {
    Min,
    Max,
}

impl Extreme {
    /// The reduction that finds the extreme value itself.
    pub fn fold(self) -> Fold {
        match self {
            Self::Min => Fold::Min,
            Self::Max => Fold::Max,
        }
    }
}

/// How an index outside an axis of length `n` is brought into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Edge {
    /// To the nearest end.
    Clamp,
    /// By adding or subtracting `n`. The index is from `-n` to `2n - 1`.
    Wrap,
    /// To its mirror image about the nearest end. The index is from `1 - n` to `2n - 2`.
    Reflect,
    /// To its mirror image about the nearest end's outer side. The index is from `-n` to `2n - 1`.
    Symmetric,
}

impl Edge {
    pub fn apply(self, index: i64, len: i64) -> i64 {
        match self {
            Self::Clamp => index.max(0).min(len - 1),
            Self::Wrap if index < 0 => index + len,
            Self::Wrap if index >= len => index - len,
            Self::Wrap => index,
            Self::Reflect => index.abs().min(2 * (len - 1) - index),
            Self::Symmetric => index.max(-1 - index).min(2 * len - 1 - index),
        }
    }
}
