//! Futures of work that stands still, or is lost.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use super::support::{becomes, fails_with};
use super::*;
use crate::backend::Failure;

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[tokio::test]
async fn other_tasks_run_while_one_waits_and_a_dropped_one_leaves_nothing() -> Result<()> {
    let (slow, other) = (private_device(), private_device());
    let stalled = stall(&slow);
    let x = DeviceArray::full(&slow, [4], 2_i64)?;
    let [kept, dropped] = [(); 2].map(|()| tokio::spawn(x.sum(..).item_async()));
    let ready = tokio::spawn(x.ready());
    // The runtime has one thread, so this would never end if one of those tasks blocked it.
    tokio::task::yield_now().await;
    assert_eq!(DeviceArray::full(&other, [2], 5)?.to_vec_async().await?, [5, 5]);
    assert!(!x.is_ready()? && !kept.is_finished() && !ready.is_finished());

    dropped.abort();
    assert!(dropped.await.unwrap_err().is_cancelled());
    drop((x, stalled));
    assert_eq!((kept.await.unwrap()?, ready.await.unwrap()?), (8, ()));
    assert_eq!(slow.memory().live_bytes, 0);
    Ok(())
}

#[test]
fn a_fault_wakes_a_future_whoever_finds_it_and_a_wakers_panic_stops_no_other() {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("on purpose");
        }
    }

    for found_by in ["is_done", "bind"] {
        let device = Device::host().unwrap();
        let _stalled = stall(&device);
        let (x, wakes) = (DeviceArray::full(&device, [4], 2).unwrap(), Arc::new(Wakes::default()));
        let (mut first, mut values) = (pin!(x.ready()), pin!(x.to_vec_async()));
        let [bad, good] = [Waker::from(Arc::new(Panics)), Waker::from(wakes.clone())];
        assert!(first.as_mut().poll(&mut Context::from_waker(&bad)).is_pending());
        assert!(values.as_mut().poll(&mut Context::from_waker(&good)).is_pending());

        let before = wakes.0.load(SeqCst);
        spy::watch(device.id(), move |call| match call.name == found_by {
            true => Err(Failure::Fatal("an illegal address".into())),
            false => Ok(()),
        });
        drop(device.free_memory());
        becomes(true, || wakes.0.load(SeqCst) > before);
        let Poll::Ready(result) = values.poll(&mut Context::from_waker(&good)) else {
            panic!("the future was woken, but is not ready");
        };
        fails_with(result, &["has faulted", "an illegal address"]);
        fails_with(x.is_ready(), &["has faulted"]);
    }
}
