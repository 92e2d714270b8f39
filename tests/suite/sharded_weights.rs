//! Devices of unequal weights get shards in proportion.

use ndcuda::Result;
use ndcuda::prelude::*;

use crate::common;
use crate::sharded_costs::sharded;

fn lengths<T: Element>(x: &ShardedArray<T>) -> Vec<usize> {
    let axis = x.split().along().expect("it is split");
    x.shards().map(|shard| shard.shape()[axis]).collect()
}

#[test]
fn every_new_split_follows_the_weights() -> Result<()> {
    let devices = common::private_devices(3).weighted([3, 1, 2])?;
    let x = sharded(&devices, &[12, 24], 0)?;
    assert_eq!(lengths(&x), [6, 2, 4]);
    assert_eq!(lengths(&x.resplit(Split::axis(1))?), [12, 4, 8]);
    assert_eq!(lengths(&x.fft(..).eval()?), [12, 4, 8]);
    assert_eq!(lengths(&x.fft(..).ifft(..).eval()?), [6, 2, 4]);
    assert_eq!(lengths(&x.reshape([288]).eval()?), [144, 48, 96]);
    assert_eq!(lengths(&x.slice(s![..6, ..]).eval()?), [3, 1, 2]);
    assert_eq!(lengths(&x.index_axis(0, 1).eval()?), [12, 4, 8]);
    assert_eq!(lengths(&concatenate(0, [&x, &x]).eval()?), [12, 4, 8]);
    assert_eq!(lengths(&x.reshape([288]).fft(0).eval()?), [144, 48, 96]);
    Ok(())
}

#[test]
fn only_ratios_count_and_weights_can_be_zero_or_huge() -> Result<()> {
    let devices = common::private_devices(3);
    let of = |weights: [usize; 3], len| -> Result<_> {
        Ok(lengths(&ShardedArray::<u8>::new(&devices.weighted(weights)?, [len], Split::axis(0))?))
    };
    assert_eq!(of([3, 1, 1], 7)?, [4, 2, 1]);
    assert_eq!(of([0, 1, 1], 5)?, [0, 3, 2]);
    assert_eq!(of([usize::MAX, 1, usize::MAX - 1], 1001)?, [501, 0, 500]);
    assert_eq!(devices.weighted([7; 3])?, devices);
    assert_eq!(devices.weighted([6, 2, 0])?, devices.weighted([3, 1, 0])?);
    assert_ne!(devices.weighted([2, 1, 1])?, devices);
    let refusal = |result: Result<Devices>| result.unwrap_err().to_string();
    assert!(refusal(devices.weighted([0; 3])).contains("above 0"));
    assert!(refusal(devices.weighted([1, 2])).contains("fewer"));
    assert!(refusal(devices.weighted(1..)).contains("more"));
    Ok(())
}

#[test]
fn arrays_with_and_without_weights_meet() -> Result<()> {
    let devices = common::private_devices(2);
    let weighted = devices.weighted([3, 1])?;
    let (mut even, uneven) = (sharded(&devices, &[8, 4], 0)?, sharded(&weighted, &[8, 4], 0)?);
    let spectrum = (&even + &uneven).fft(..).eval()?;
    assert_eq!((lengths(&spectrum), spectrum.devices()), (vec![3, 1], &weighted));
    even.assign(&uneven * 2.0)?;
    assert_eq!((lengths(&even), even.to_vec()?), (vec![4, 4], (&uneven * 2.0).to_vec()?));
    Ok(())
}
