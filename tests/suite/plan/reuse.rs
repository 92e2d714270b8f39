//! One random graph, run again and again on other memory, with other constants, by several threads.
//!
//! Calls that the cache takes for equal must be so. Each choice here has so few values that most
//! calls find a plan, and the rest differ from a known graph in just one way.

use fastrand::Rng;
use ndarray::{ArrayD, s as part};
use ndcuda::prelude::*;

use crate::oracle::{cases, download, upload};
use crate::property::{Pair, random_map, random_shuffle};

const THREADS: u64 = 3;
const LEN: usize = 48;

/// `form` decides the graph, and `call` its operands and constants.
fn check(mut form: Rng, call: &mut Rng, context: &str) {
    let mut hosts = [(); 3].map(|()| ArrayD::from_shape_fn(vec![LEN], |_| call.i64(-9..10)));
    let [a, b, mut written] = hosts.each_ref().map(upload);
    let shape = [form.usize(1..5), form.usize(2..9)];
    let len = shape[0] * shape[1];
    let shaped = |host: &ArrayD<i64>, at: usize| {
        ArrayD::from_shape_vec(&shape[..], host.slice(part![at..at + len]).to_vec()).unwrap()
    };
    // Offsets that are aligned alike and otherwise, and that overlap or not.
    let offset = |call: &mut Rng| call.choice([0, 0, 0, 1, 2, 16]).unwrap();

    let at = offset(call);
    let mut target = written.slice_mut(s![at as isize..(at + len) as isize]).unwrap();
    let mut expected = shaped(&hosts[2], at);
    let updated = target.update(|old| {
        let mut pool = vec![Pair(old.reshape(shape), expected.clone())];
        for _ in 0..2 {
            let (which, at) = (usize::from(call.u8(..4) == 0), offset(call));
            let view = [&a, &b][which].slice(s![at as isize..(at + len) as isize]);
            pool.push(Pair(view.reshape(shape), shaped(&hosts[which], at)));
        }
        for _ in 0..form.u8(2..7) {
            let [x, y] = [pool.len() - 1, form.usize(..pool.len())].map(|at| pool[at].clone());
            let k = call.i64(0..3);
            pool.push(match form.u8(..4) {
                0 => random_shuffle(&mut form, y),
                1 => {
                    let [x, y] = [(x, k), (y, 1)]
                        .map(|(Pair(x, host), k)| Pair(x * k, host.mapv(|x| x.wrapping_mul(k))));
                    random_map(&mut form, x, y)
                }
                _ => random_map(&mut form, x, y),
            });
        }
        let Pair(new, host) = pool.pop().unwrap();
        assert_eq!(download(&new).unwrap(), host, "{context}");
        expected = host;
        new.reshape([len])
    });
    updated.unwrap_or_else(|error| panic!("{context}: {error}"));
    hosts[2]
        .slice_mut(part![at..at + len])
        .iter_mut()
        .zip(&expected)
        .for_each(|(to, &new)| *to = new);
    assert_eq!(download(&written).unwrap(), hosts[2], "{context}");
}

#[test]
fn each_call_of_a_known_graph_gets_its_own_results() {
    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            scope.spawn(move || {
                for seed in cases(150, 6) {
                    let call = &mut Rng::with_seed(seed * THREADS + thread);
                    for round in 0..16 {
                        check(
                            Rng::with_seed(seed),
                            call,
                            &format!("seed {seed}, thread {thread}, round {round}"),
                        );
                    }
                }
            });
        }
    });
}
