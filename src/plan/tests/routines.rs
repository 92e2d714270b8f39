//! Routines and tables of counts, as nodes, on one device and sharded.

use smallvec::smallvec;

use crate::graph::Node;
use crate::ir::Routine;
use crate::prelude::*;

fn check<P: Place>(x: &Array<i64, P>) {
    let node = || x.view().node.unwrap();
    let results = Node::routine("sort", Routine::Sort, smallvec![node()]).unwrap();
    let [values, places] = [0, 1].map(|at| Expr::<i64, P>::new(Ok(results[at].clone())));
    assert_eq!(places.to_vec().unwrap(), [1, 2, 0, 2, 0, 1]);
    let (values, twice) = (values, &places * 2).eval().unwrap();
    assert_eq!(values.view().to_vec().unwrap(), [1, 1, 3, 0, 2, 2]);
    assert_eq!(twice.view().to_vec().unwrap(), [2, 4, 0, 4, 0, 2]);

    let table = Expr::<i64, P>::from(10).broadcast([4]).node.unwrap();
    let sums = Expr::<i64, P>::new(Ok(Node::add_at(table, smallvec![node()], node())));
    assert_eq!(sums.to_vec().unwrap(), [10, 12, 14, 13]);
}

#[test]
fn results_do_not_depend_on_the_split() {
    let (devices, values) = (Devices::open("host:3").unwrap(), [3, 1, 1, 2, 2, 0]);
    check(&DeviceArray::from_slice(&devices[0], [2, 3], &values).unwrap());
    for split in [Split::axis(0), Split::axis(1)] {
        check(&ShardedArray::from_slice(&devices, [2, 3], split, &values).unwrap());
    }
}
