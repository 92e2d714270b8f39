//! Each value of a program as a C++ expression.

use super::params::Fields;
use crate::element::{Class, DType};
use crate::ir::{Binary, Edge, Fold, Instr, Op, Program, Unary, Value};

/// The name that `device/base.cuh` and `device/complex.cuh` give a type.
pub(super) fn type_name(dtype: DType) -> String {
    format!("{dtype:?}").to_lowercase()
}

/// The expression for a scalar, or for a value that needs nothing but other values, whose variables
/// `name` gives. Its type need only convert implicitly to the value's.
pub(super) fn expression(
    program: &Program,
    fields: &Fields,
    instr: Instr,
    name: impl Fn(Value) -> String,
) -> String {
    let kind = type_name(instr.dtype);
    match instr.op {
        Op::Scalar(slot) => {
            let word = fields.scalar_word(Some(slot));
            match instr.dtype {
                DType::C64 => format!(
                    "c64(bit_cast<f64>(p.scalar[{word}]), bit_cast<f64>(p.scalar[{word} + 1]))"
                ),
                _ => format!("bit_cast<Memory<{kind}>::Type>(p.scalar[{word}])"),
            }
        }
        Op::Unary(op, a) => unary(op, program.dtype(a), &name(a)),
        Op::Binary(op, a, b) => {
            let dtype = if instr.dtype.is_complex() { instr.dtype } else { program.dtype(a) };
            // As in NumPy, a real operand becomes complex, which shows in zeros and infinities.
            let promotes = matches!(op, Binary::Add | Binary::Sub | Binary::Mul);
            let operand = |value| match promotes && program.dtype(value) != dtype {
                true => format!("{kind}({})", name(value)),
                false => name(value),
            };
            binary(op, dtype, &operand(a), &operand(b))
        }
        Op::Select(condition, yes, no) => {
            format!("{} ? {} : {}", name(condition), name(yes), name(no))
        }
        Op::MulAdd(a, b, sum) => format!("mul_add({}, {}, {})", name(a), name(b), name(sum)),
        Op::Cast(a) => cast(program.dtype(a), instr.dtype, &name(a)),
        Op::Wrapped(index, len) => format!("bounded<Wrap>({}, {})", name(index), name(len)),
        Op::Inside(index, len) => format!("Pos({}) < Pos({})", name(index), name(len)),
        Op::Quotient(index, by) => format!("Pos({}) / Pos({})", name(index), name(by)),
        Op::Load(_)
        | Op::Index(_)
        | Op::Border(_)
        | Op::Checked(..)
        | Op::Folded(..)
        | Op::Carried(_)
        | Op::Transform(..) => {
            unreachable!("{:?} needs more than other values", instr.op)
        }
    }
}

/// For each value, whether the optimiser must not see how it was made.
///
/// NVRTC works out how an integer follows a loop's counter, in a time that is exponential in the
/// minima and maxima on the way: six nested `clip`s under a sum would take 15 s. So such chains are cut.
pub(super) fn opaque_values(program: &Program) -> Vec<bool> {
    const MOST_CHOICES: u8 = 2;
    // For each integer that follows the indices, the most choices on a path from them or from a cut.
    let mut choices: Vec<Option<u8>> = Vec::new();
    let is_cut = |instr: &Instr| {
        let inputs = program.inputs(instr.op).into_iter();
        let before = inputs.filter_map(|input| choices[usize::from(input)]).max();
        let own = match instr.op {
            _ if instr.dtype.is_float() || instr.dtype == DType::Bool => None,
            Op::Index(_) => before.or(Some(0)),
            Op::Border(border) => Some(before.unwrap_or(0) + u8::from(border.edge == Edge::Clamp)),
            Op::Binary(Binary::Min | Binary::Max, ..)
            | Op::Unary(Unary::Abs, _)
            | Op::Select(..) => before.map(|count| count + 1),
            Op::Load(_) => None,
            _ => before,
        };
        let cut = own > Some(MOST_CHOICES);
        choices.push(if cut { Some(0) } else { own });
        cut
    };
    program.values.iter().map(is_cut).collect()
}

/// Whether this is a function of CUDA's library, and for complex numbers of `complex_math.cuh`.
fn is_transcendental(op: Unary) -> bool {
    use Unary::*;
    match op {
        Sqrt | Exp | Expm1 | Log | Log1p | Log2 | Log10 => true,
        Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh => true,
        Rsqrt | Erf | Erfc | I0 => true,
        Neg | Abs | Sign | Not | CountOnes | Round | Conj | Re | Im | Arg | NormSqr => false,
        Floor | Ceil | Trunc | Exponent | SignBit | IsNan | IsInf | IsFinite => false,
    }
}

fn unary(op: Unary, dtype: DType, a: &str) -> String {
    if dtype.is_complex() {
        return complex_unary(op, &type_name(dtype), a);
    }
    let name = type_name(dtype);
    match op {
        Unary::Not if dtype.class() == Class::Bool => format!("!{a}"),
        Unary::Not => format!("~{a}"),
        Unary::Neg | Unary::Abs | Unary::Sign | Unary::CountOnes if !dtype.is_float() => {
            format!("int_{}({a})", op.name())
        }
        Unary::Neg => format!("-{a}"),
        Unary::Abs => format!("fabs({a})"),
        Unary::Sign => format!("real_sign({a})"),
        Unary::Round => format!("rint({a})"),
        Unary::Exponent => format!("real_exponent({a})"),
        Unary::I0 => format!("real_i0({a})"),
        Unary::Conj | Unary::Re => a.to_owned(),
        Unary::Im => "0".to_owned(),
        Unary::Arg => format!("atan2({name}(0), {a})"),
        Unary::NormSqr => format!("op_mul({a}, {a})"),
        _ => format!("{}({a})", op.name()),
    }
}

fn complex_unary(op: Unary, name: &str, a: &str) -> String {
    match op {
        Unary::Neg => format!("{name}(-{a}.re, -{a}.im)"),
        Unary::Abs => format!("real_hypot({a}.re, {a}.im)"),
        Unary::Round => format!("{name}(rint({a}.re), rint({a}.im))"),
        Unary::Conj => format!("{name}({a}.re, -{a}.im)"),
        Unary::Re => format!("{a}.re"),
        Unary::Im => format!("{a}.im"),
        Unary::Arg => format!("atan2({a}.im, {a}.re)"),
        Unary::NormSqr => format!("op_add(op_mul({a}.re, {a}.re), op_mul({a}.im, {a}.im))"),
        Unary::IsNan => format!("isnan({a}.re) || isnan({a}.im)"),
        Unary::IsInf => format!("isinf({a}.re) || isinf({a}.im)"),
        Unary::IsFinite => format!("isfinite({a}.re) && isfinite({a}.im)"),
        _ => format!("complex_{}({a})", op.name()),
    }
}

/// `dtype` is complex if either operand or the result is.
fn binary(op: Binary, dtype: DType, a: &str, b: &str) -> String {
    let call = |function: &str| format!("{function}({a}, {b})");
    let infix = |symbol: &str| format!("{a} {symbol} {b}");
    let (complex, float) = (dtype.is_complex(), dtype.is_float());
    match op {
        Binary::Add | Binary::Sub | Binary::Mul | Binary::Min | Binary::Max => {
            call(&format!("op_{}", op.name()))
        }
        Binary::Weigh if complex => format!("{b}.re == 0 && {b}.im == 0 ? {b} : op_mul({a}, {b})"),
        Binary::Weigh => format!("{b} == 0 ? {b} : op_mul({a}, {b})"),
        Binary::Div if complex => call("complex_div"),
        Binary::Div if float => infix("/"),
        Binary::FloorDiv if float => call("real_floor_div"),
        Binary::Div | Binary::FloorDiv => call("int_div"),
        Binary::Pow if complex => call("complex_pow"),
        Binary::Pow => call(if float { "pow" } else { "int_pow" }),
        Binary::Rem => call(if float { "real_rem" } else { "int_rem" }),
        Binary::Eq if complex => call("complex_eq"),
        Binary::Ne if complex => call("!complex_eq"),
        Binary::Eq => infix("=="),
        Binary::Ne => infix("!="),
        Binary::Lt => infix("<"),
        Binary::Le => infix("<="),
        Binary::And => infix("&"),
        Binary::Or => infix("|"),
        Binary::Xor => infix("^"),
        Binary::Shl => call("int_shl"),
        Binary::Shr => call("int_shr"),
        Binary::Hypot => call("real_hypot"),
        Binary::Atan2 | Binary::CopySign | Binary::NextAfter => call(op.name()),
        Binary::Ldexp => call("real_ldexp"),
        Binary::LogAddExp => call("log_add_exp"),
        Binary::Complex => call(&type_name(dtype)),
        Binary::MulHigh => call("__umul64hi"),
        Binary::PhiloxLow | Binary::PhiloxHigh => {
            format!("philox({a}, {}, {b}).lane[{}]", stream(op), u8::from(op == Binary::PhiloxHigh))
        }
        Binary::Uniform32 | Binary::Uniform64 | Binary::Normal32 | Binary::Normal64 => {
            call(&draws_function(op, op.result(dtype, dtype), 1)) + ".lane[0]"
        }
    }
}

fn stream(op: Binary) -> u32 {
    op.draw().expect("the operation is a random one").stream
}

/// The function that gives a pack of random floats, from the first of their positions and the seed.
pub(super) fn draws_function(op: Binary, dtype: DType, count: usize) -> String {
    format!("draws<{}, {count}, {}, draw_{}>", type_name(dtype), stream(op), op.name())
}

fn cast(from: DType, to: DType, a: &str) -> String {
    let (name, part) = (type_name(to), type_name(to.real()));
    match (from.is_complex(), to) {
        _ if from == to => a.to_owned(),
        _ if from == DType::F16 => cast(DType::F32, to, &format!("from_f16({a})")),
        (false, DType::F16) if from == DType::F64 => format!("to_f16({a})"),
        (false, DType::F16) => format!("to_f16(f32({a}))"),
        (true, DType::Bool) => format!("{a}.re != 0 || {a}.im != 0"),
        (true, DType::C32 | DType::C64) => format!("{name}({part}({a}.re), {part}({a}.im))"),
        (true, _) => cast(from.real(), to, &format!("{a}.re")),
        (false, DType::Bool) => format!("{a} != 0"),
        (false, _) if from.is_float() && !to.is_float() => format!("saturate<{name}>({a})"),
        (false, _) => format!("{name}({part}({a}))"),
    }
}

/// Whether a value calls into `complex_math.cuh`.
pub(super) fn needs_complex_math(instr: &Instr) -> bool {
    instr.dtype.is_complex()
        && match instr.op {
            Op::Unary(op, _) => is_transcendental(op),
            Op::Binary(op, ..) => op == Binary::Pow,
            _ => false,
        }
}

/// Whether a value calls into `draws.cuh`.
pub(super) fn is_random(instr: &Instr) -> bool {
    matches!(instr.op, Op::Binary(op, ..) if op.draw().is_some())
}

/// The types that hold a fold over a few terms, and over any number.
pub(super) fn fold_states(fold: Fold, dtype: DType) -> [String; 2] {
    let (long, name) = (
        if matches!(fold, Fold::Sum | Fold::SumExp) && dtype.is_float() { "Long" } else { "" },
        type_name(dtype),
    );
    [format!("{fold:?}<{name}>"), format!("{long}{fold:?}<{name}>")]
}
