//! `einsum`, and the other spellings of a contraction, against sums that are taken term by term.

use std::collections::BTreeMap;

use fastrand::Rng;
use ndarray::Dimension;
use ndcuda::prelude::*;

use super::{Host, everywhere, near, random};
use crate::common::{device, private_device};
use crate::oracle::upload;

/// The definition, for subscripts with `->` and no `...`.
fn by_definition(text: &str, operands: &[&Host]) -> Host {
    let (inputs, output) = text.split_once("->").unwrap();
    let inputs = Vec::from_iter(inputs.split(',').map(str::as_bytes));
    let mut lengths = BTreeMap::new();
    for (letters, x) in inputs.iter().zip(operands) {
        for (&letter, &len) in letters.iter().zip(x.shape()) {
            let known = lengths.entry(letter).or_insert(len);
            *known = if len == 1 { *known } else { len };
        }
    }
    let mut sum = Host::zeros(Vec::from_iter(output.bytes().map(|letter| lengths[&letter])));
    let mut at = [0; 128];
    for index in ndarray::indices(Vec::from_iter(lengths.values().copied())) {
        lengths.keys().zip(index.slice()).for_each(|(&letter, &own)| at[usize::from(letter)] = own);
        let index = |letters: &[u8], shape: &[usize]| {
            Vec::from_iter(letters.iter().zip(shape).map(|(&x, len)| at[usize::from(x)] % len))
        };
        let factors = inputs.iter().zip(operands).map(|(own, x)| x[&index(own, x.shape())[..]]);
        let to = index(output.as_bytes(), sum.shape());
        sum[&to[..]] += factors.product::<f64>();
    }
    sum
}

/// The same values, lying in memory in another order and perhaps with gaps, or computed.
fn disguised<'a, T: ndcuda::Float>(rng: &mut Rng, x: Expr<'a, T>) -> Expr<'a, T> {
    let mut order = Vec::from_iter(0..x.ndim().unwrap());
    rng.shuffle(&mut order);
    let (mut back, axis) = (order.clone(), rng.usize(..order.len()));
    back.sort_by_key(|&at| order[at]);
    let x = x.permuted_axes(&order[..]);
    let stored = |x: Expr<T>| Expr::from(x.eval().unwrap());
    let x = match rng.u8(..5) {
        0 => stored(x.flip(axis)).flip(axis),
        1 => stored(stack(axis, [&x, &x])).index_axis(axis, 1),
        2 => -stored(-x),
        _ => stored(x),
    };
    x.permuted_axes(&back[..])
}

#[test]
fn any_subscripts_give_the_sum_of_their_terms() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..40 {
        let lengths = [(); 5].map(|()| [0, 1, 2, 2, 3, 3, 3, 4, 4, 5][rng.usize(..10)]);
        let letters =
            [(); 3].map(|()| Vec::from_iter((0..rng.u8(..4)).map(|_| rng.u8(b'a'..b'f'))));
        let [x, y, z] = letters.each_ref().map(|own| {
            let short = rng.u8(b'a'..b'p');
            let len = |&at: &u8| if at == short { 1 } else { lengths[usize::from(at - b'a')] };
            random(&mut rng, &Vec::from_iter(own.iter().map(len)))
        });
        let mut kept = Vec::from_iter((b'a'..b'f').filter(|at| letters.concat().contains(at)));
        kept.retain(|_| rng.bool());
        rng.shuffle(&mut kept);
        let text = String::from_utf8([letters.join(&b','), b"->".into(), kept].concat()).unwrap();
        let expected = by_definition(&text, &[&x, &y, &z]);
        everywhere!(rng, (&text, lengths), |x, y, z| einsum(&text, [&x, &y, &z]), expected);
    }
}

/// These are large enough that a host device gives most of them to its library.
#[test]
fn matrices_can_lie_in_any_way_and_be_conjugated() {
    let mut rng = Rng::with_seed(2);
    let lengths = |letter: u8| [2, 3, 15, 2, 7, 2, 16][usize::from(letter - b'a')];
    for text in ["ce,eg->cg", "ace,ge->gac", "cae,aeg->acg", "cdef,feg->dgc", "abce,bage->cbga"] {
        let mut inputs = text.split(['-', ',']).map(|own| Vec::from_iter(own.bytes().map(lengths)));
        let [x, y] = [(); 2].map(|()| random(&mut rng, &inputs.next().unwrap()));
        let expected = by_definition(text, &[&x, &y]);
        everywhere!(rng, text, |x, y| einsum(text, [&x, &y]), expected);
        for case in 0..12 {
            let factors = [(&x, Complex::new(1.0, 2.0)), (&y, Complex::new(3.0, -1.0))];
            let [(x, left), (y, right)] = factors.map(|(x, by)| {
                let x = disguised(&mut rng, upload(x) * by);
                if rng.bool() { (x.conj(), by.conj()) } else { (x, by) }
            });
            let (found, by) = (einsum(text, [x, y]).eval().unwrap(), left * right);
            for (part, by) in [(found.re(), by.re), (found.im(), by.im)] {
                near(found.shape(), &part.to_vec().unwrap(), &(&expected * by), &(text, case));
            }
        }
    }
}

#[test]
fn the_result_and_the_ellipsis_follow_numpy() {
    let mut rng = Rng::with_seed(3);
    let (x, y) = (random(&mut rng, &[2, 3, 4]), random(&mut rng, &[3, 4]));
    for (text, explicit) in [
        ("...j,...j", "abj,bj->ab"),
        ("baC,ad", "baC,ad->Cbd"),
        ("i...,...->...i", "iab,ab->abi"),
        (" i ... j,\t... j\u{a0}-> ... ", "iaj,aj->a"),
        ("ijk...,jk->", "ijk,jk->"),
    ] {
        let expected = by_definition(explicit, &[&x, &y]);
        everywhere!(rng, text, |x, y| einsum(text, [&x, &y]), expected);
    }
    let counts = DeviceArray::from_slice(&device(), [2, 2], &[1_i32, 2, 3, 4]).unwrap();
    assert_eq!(einsum("ij,jk", [&counts, &counts]).to_vec().unwrap(), [7, 10, 15, 22]);
    assert_eq!(einsum("", [counts.sum(..)]).item().unwrap(), 10);
}

#[test]
fn a_bad_einsum_is_an_error_that_quotes_it() {
    let x = DeviceArray::<f32>::new(&device(), [2, 3]).unwrap();
    for (text, why) in [
        ("", "is 1 in the subscripts, but 2 are given"),
        ("ij,jk->ik", "`j` has length 3, but then 2 in operand 1, of shape [2, 3]"),
        ("ii,ij", "`i` has length 2, but then 3 in operand 0"),
        ("...i,i...", "`i` has length 3, but then 2"),
        ("i,ij", "operand 0 has shape [2, 3], but its number of subscripts is 1"),
        ("ij,ij->k", "the result has `k`, which no operand has"),
        ("ij,ij->ii", "the result has `i` more than once"),
        ("...j,...j->j", "the result needs a `...`"),
        ("...i...,ij", "more than one `...`"),
        ("i..,ij", "'.' is out of place"),
        ("ij,ij- >i", "'-' is out of place"),
        ("ij,ij->i->i", "'-' is out of place"),
        ("ij,ij->i,j", "',' is out of place"),
        ("ij,ij→i", "'→' is out of place"),
        ("ié,ij", "'é' is out of place"),
        ("i\u{200b}j,ij", "'\\u{200b}' is out of place"),
        ("i\0,ij", "'\\0' is out of place"),
    ] {
        let error = einsum(text, [&x, &x]).eval().unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("einsum: in {text:?}, ")) && error.contains(why),
            "{error}"
        );
    }
    let long = einsum(&"é".repeat(1 << 20), [&x]).eval().unwrap_err();
    assert!(long.to_string().len() < 2000);
    assert!(matches!(einsum("ij", std::iter::repeat(&x)).eval(), Err(Error::TooLarge { .. })));
    assert!(einsum("", [&x; 0]).eval().is_err());
}

#[test]
fn operands_are_multiplied_in_an_order_that_makes_no_large_result() {
    let device = private_device();
    let x = DeviceArray::full(&device, [1 << 16, 2], 0.5_f32).unwrap();
    let sum = einsum("ij,kj,kl->il", [&x, &x, &x]).max(..);
    assert_eq!(sum.item().unwrap(), 16384.0);
    assert!(device.memory().peak_bytes < 4 << 20);
}

#[test]
fn real_and_complex_factors_mix() {
    let mut rng = Rng::with_seed(4);
    for [m, k, n] in [[3, 3, 3], [5, 40, 1], [32, 31, 32]] {
        let (x, y) = (random(&mut rng, &[m, k]), random(&mut rng, &[k, n]));
        let (expected, by) = (by_definition("ij,jk->ik", &[&x, &y]) * 2.0, Complex::new(1.0, 2.0));
        everywhere!(rng, k, |x, y| x.matmul(&y * by).im(), expected);
        everywhere!(rng, k, |x, y| -(&x * by).conj().tensordot(&y, 1, 0).im(), expected);
    }
}

#[test]
fn every_spelling_has_one_plan() {
    let mut rng = Rng::with_seed(5);
    for (shape, is_generated) in [([500, 3, 3], true), ([2, 512, 512], false)] {
        let (x, y) = (upload(&random(&mut rng, &shape)), upload(&random(&mut rng, &shape)));
        let spellings = [
            (&x * 2.0).matmul(&y),
            einsum("bij,bjk->bik", exprs![&x * 2.0, &y]),
            ((&x * 2.0).insert_axis(2) * y.matrix_transpose().insert_axis(1)).sum(3),
        ];
        let plans = spellings.each_ref().map(|product| (product + 1.0).explain().unwrap());
        assert!(plans.iter().all(|plan| *plan == plans[0]), "{}", plans.join("\n"));
        assert_eq!(plans[0].contains("library matmul"), !is_generated, "{}", plans[0]);
    }
}

#[test]
fn a_product_with_the_adjoint_copies_nothing() {
    let z = DeviceArray::<Complex<f32>>::new(&device(), [512, 256]).unwrap();
    for product in [z.matmul(z.conj().t()), z.t().conj().matmul(&z)] {
        let plan = product.explain().unwrap();
        assert!(plan.contains("library matmul") && !plan.contains("kernel"), "{plan}");
    }
}

#[test]
fn a_product_can_have_the_most_axes() {
    let mut shape = [1; ndcuda::MAX_RANK];
    shape[30..].fill(2);
    let x = DeviceArray::from_slice(&device(), shape, &[1.0_f32, 2.0, 3.0, 4.0]).unwrap();
    assert_eq!(x.matmul(&x).to_vec().unwrap(), [7.0, 10.0, 15.0, 22.0]);
}

/// A GPU stages these in shared memory. Their small whole numbers are summed exactly in any order.
#[test]
#[ignore = "needs a GPU"]
fn products_in_tiles_equal_those_of_a_host_device() {
    fn check<T: ndcuda::Float>(rng: &mut Rng, [batch, rows, depth, columns]: [usize; 4]) {
        let seed = rng.u64(..);
        let sums = |device: &Device| {
            let mut rng = Rng::with_seed(seed);
            let [x, y] = [[batch, rows, 1, depth], [batch, 1, columns, depth]].map(|shape| {
                let mut part = || f64::from(rng.i8(-2..3));
                let x = DeviceArray::from_fn(device, shape, |_| Complex::new(part(), part()));
                disguised(&mut rng, x.unwrap().cast::<T>().eval().unwrap().into())
            });
            let terms = [x.conj() * &y, (&x - &y).square(), x.roll(1, 1) * y.re().cast::<T>()];
            let [a, b, c] = terms.map(|terms| terms.sum(3).cast::<Complex<f64>>());
            let (a, b) = (a, b).eval().unwrap();
            [a.to_vec().unwrap(), b.to_vec().unwrap(), c.to_vec().unwrap()]
        };
        let (found, expected) = (sums(&Device::cuda(0).unwrap()), sums(&Device::host().unwrap()));
        assert!(found == expected, "{batch} of [{rows}, {depth}] by {columns}, seed {seed}");
    }
    let mut rng = Rng::with_seed(6);
    for lens in
        [[1, 1501, 33, 10], [1, 13, 9001, 7], [203, 15, 21, 17], [3, 131, 9, 257], [2, 70, 301, 65]]
    {
        check::<f32>(&mut rng, lens);
        check::<Complex<f64>>(&mut rng, lens);
    }
}
