//! Futures under tokio. The unit tests have those that need work to stand still.

use ndcuda::Result;
use ndcuda::prelude::*;

use crate::common::{device, devices};
use crate::support::fails_with;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tasks_that_move_between_threads_get_their_own_results() -> Result<()> {
    let request = |n: i64| async move {
        let devices = devices();
        let x = DeviceArray::full(&devices[n as usize % devices.len()], [1 << 12], n)?;
        // Futures that are dropped, polled or not, disturb nothing.
        drop(x.to_vec_async());
        tokio::select! { biased; _ = x.square().to_vec_async() => {}, () = async {} => {} }
        x.ready().await?;
        assert!(x.is_ready()?);
        Ok::<_, Error>((x.sum(..).item_async().await?, (&x + 1).to_vec_async().await?))
    };
    let tasks = Vec::from_iter((0..40).map(|n| tokio::spawn(request(n))));
    for (task, n) in tasks.into_iter().zip(0..) {
        assert_eq!(task.await.unwrap()?, (n << 12, vec![n + 1; 1 << 12]));
    }
    Ok(())
}

#[tokio::test]
async fn an_item_is_that_of_the_moment_of_the_call() -> Result<()> {
    let (mut x, mut items) = (DeviceArray::<i32>::new_pinned(&device(), [1])?, Vec::new());
    for _ in 0..5 {
        items.push(x.item_async());
        x.update(|x| x + 1)?;
    }
    drop(x);
    for (item, expected) in items.into_iter().zip(0..) {
        assert_eq!(item.await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn large_sharded_and_empty_arrays_arrive_whole() -> Result<()> {
    // A shard is more than one piece, and a piece ends within a row.
    let (shape, devices) = ([3, 5, 110_001], devices());
    let values = Vec::from_iter(0..3 * 5 * 110_001);
    let x = DeviceArray::from_slice(&devices[0], shape, &values)?;
    assert!(x.to_vec_async().await? == values);
    assert_eq!(x.slice(s![1, 0, 2..5]).to_vec_async().await?, [550_007, 550_008, 550_009]);
    assert_eq!(x.slice(s![.., 0, 0]).to_vec_async().await?, [0, 550_005, 1_100_010]);
    assert_eq!(x.slice(s![..0, .., ..]).to_vec_async().await?, [0; 0]);
    for split in [Split::axis(0), Split::axis(2), Split::replicated()] {
        let x = ShardedArray::from_slice(&devices, shape, split, &values)?;
        x.ready().await?;
        assert!(x.is_ready()? && x.to_vec_async().await? == values, "{split:?}");
    }
    let one = ShardedArray::from_slice(&devices, [1], Split::axis(0), &[7])?;
    assert_eq!((one.item_async().await?, one.max(..).item_async().await?), (7, 7));
    Ok(())
}

#[tokio::test]
async fn errors_come_from_the_await() -> Result<()> {
    let x = DeviceArray::<f32>::new(&device(), [2])?;
    fails_with(x.item_async().await, &["item_async", "exactly one element"]);
    fails_with(x.flip(1).to_vec_async().await, &["axis 1"]);
    Ok(())
}
