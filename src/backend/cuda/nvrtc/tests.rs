use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

const HOPPER: Target = Target::HOPPER;
const SOURCE: &str = "extern \"C\" __global__ void set(int* x) { *x = 1; }";

#[test]
fn threads_that_want_one_image_make_it_once() {
    let (cache, made) = (MemoryCache::new(2), AtomicUsize::new(0));
    let get = |key: u8| {
        let image = cache.get_or_make([key; 32], || {
            made.fetch_add(1, Ordering::Relaxed);
            std::thread::sleep(std::time::Duration::from_millis(5));
            Ok([key].into())
        });
        assert_eq!(*image.unwrap(), [key]);
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| get(1)))));
    assert_eq!(made.load(Ordering::Relaxed), 1);

    [2, 3, 2, 1].into_iter().for_each(get);
    assert_eq!(made.load(Ordering::Relaxed), 4, "only the oldest image falls out");
}

#[test]
fn a_failure_is_not_cached() {
    let cache = MemoryCache::new(2);
    assert!(cache.get_or_make([0; 32], || Err(Failure::OutOfMemory)).is_err());
    assert_eq!(*cache.get_or_make([0; 32], || Ok([7].into())).unwrap(), [7]);
}

#[test]
fn ptx_is_only_for_unknown_gpus() {
    let choose = |wanted| Architecture::choose(&[75, 80, 90], wanted);
    assert_eq!(choose(80), Some(Architecture::Real(80)));
    assert_eq!(choose(120), Some(Architecture::Virtual(90)));
    assert_eq!(choose(61), None);
}

#[test]
#[ignore = "needs NVRTC"]
fn images_suit_the_gpu() {
    let image = compile(SOURCE, &HOPPER).unwrap();
    assert!(image.starts_with(b"\x7fELF"));

    let ptx = compile(SOURCE, &Target { architecture: 990, ..HOPPER }).unwrap();
    assert!(String::from_utf8_lossy(&ptx).contains(".entry set") && ptx.ends_with(&[0]));

    let old = compile(SOURCE, &Target { architecture: 20, ..HOPPER });
    assert!(matches!(old, Err(Failure::Unavailable { reason, .. }) if reason.contains("2.0")));
}

#[test]
#[ignore = "needs NVRTC"]
fn bad_source_gives_the_log() {
    for (source, expected) in [("int x = missing_name;", "missing_name"), ("int\0", "byte 3")] {
        let result = compile(source, &HOPPER);
        assert!(matches!(result, Err(Failure::Compile(log)) if log.contains(expected)));
    }
}
