//! Short examples for the documentation, which run as its tests.

/// The text of an example. `example!([3] [1, 2, 3]: x.flip(0) => [3, 2, 1])` makes an array `x` of
/// that shape and those values, and asserts the elements of an expression. With `=> about` it asserts
/// the only element, to four places. Given strings, it shows those lines, which can use `device`.
macro_rules! example {
    ($($line:literal)+) => {
        $crate::expr::example!(@ $($line, "\n",)+)
    };
    ($shape:tt $values:tt: $call:expr => about $value:expr) => {
        $crate::expr::example!(
            @ $crate::expr::example!(@@ $shape $values),
            "assert!((", stringify!($call), ".item()? - ", stringify!($value), ").abs() < 1e-4);\n",
        )
    };
    ($shape:tt $values:tt: $($call:expr => $elements:expr),+) => {
        $crate::expr::example!(
            @ $crate::expr::example!(@@ $shape $values),
            $("assert_eq!(", stringify!($call), ".to_vec()?, ", stringify!($elements), ");\n",)+
        )
    };
    (@@ $shape:tt $values:tt) => {
        concat!(
            "let x = DeviceArray::from_slice(device, ",
            stringify!($shape), ", &", stringify!($values), ")?;\n",
        )
    };
    (@ $($text:expr,)+) => {
        concat!(
            "\n```\n# use ndcuda::prelude::*;\n# let device = &Devices::all()?[0];\n",
            $($text,)+
            "# Ok::<(), Error>(())\n```",
        )
    };
}

pub(crate) use example;
