//! The races that the real cuFFT has with our streams, the sanitizer and exit.

use std::path::Path;

use ndcuda::prelude::*;

use super::machine::{CUFFT_CALLS, Machine, compile, complete};
use super::mocked;
use crate::process::{every_kind, forked};
use crate::support::becomes;

fn install_cufft(machine: &Machine, mock: &str) {
    machine.write("path/libcufft.so.12", &complete(mock, CUFFT_CALLS, &["cufft"]));
}

#[test]
fn a_new_plan_does_not_overtake_the_setup_of_its_tables() {
    let prepare = |_: &str, machine: &mut Machine| {
        install_cufft(machine, include_str!("c/cufft_tables.c"));
    };
    mocked(&["mock"], prepare, |_| {
        let device = Device::cuda(0).unwrap();
        for len in [8, 16] {
            DeviceArray::<Complex<f32>>::new(&device, [len]).unwrap().fft(0).eval().unwrap();
        }
        assert_eq!(device.work().transforms, 2);
    });
}

#[test]
fn under_the_sanitizer_code_is_loaded_by_one_thread_at_a_time() {
    let prepare = |_: &str, machine: &mut Machine| {
        install_cufft(machine, include_str!("c/cufft_turns.c"));
        machine.preload("libsanitizer-collection.so", &compile("int nothing;"));
    };
    mocked(&["mock"], prepare, |_| {
        let devices = Devices::all().unwrap();
        let transforms = devices.par_map(|device| {
            DeviceArray::<Complex<f32>>::new(device, [8])?.fft(0).eval()?;
            Ok(device.work().transforms)
        });
        assert_eq!(transforms.unwrap(), [1, 1]);
    });
}

#[test]
fn exit_waits_for_a_librarys_first_call() {
    let prepare = |role: &str, machine: &mut Machine| {
        install_cufft(machine, include_str!("c/cufft_slow.c"));
        machine.set("MOCK_BUSY", machine.path("busy"));
        if role != "on loading" {
            machine.set("MOCK_LATE_HANDLER", "1");
        }
    };
    // The library registers its handler when it loads, or later. The fork's thread is a main one.
    mocked(&["on loading", "in the call", "main returns", "a worker exits"], prepare, |role| {
        let start = || {
            let device = Device::cuda(0).unwrap();
            let busy = device.clone();
            std::thread::spawn(move || DeviceArray::<Complex<f32>>::new(&busy, [8])?.fft(0).eval());
            std::thread::spawn(move || {
                loop {
                    if every_kind(&device).is_ok() {
                        let _ = device.synchronize();
                    }
                    std::thread::sleep(std::time::Duration::from_millis(1));
                }
            });
            becomes(true, || Path::new(&std::env::var("MOCK_BUSY").unwrap()).exists());
        };
        // The test harness's own main thread has never called the crate.
        if role == "main returns" {
            return start();
        }
        let scenario = || {
            if role == "a worker exits" {
                std::thread::scope(|scope| {
                    scope.spawn(|| {
                        every_kind(&Device::cuda(0).unwrap()).unwrap();
                        start();
                        std::process::exit(0)
                    });
                });
            }
            start();
            if role == "on loading" {
                std::thread::spawn(|| std::process::exit(0)).join().unwrap();
            }
            std::process::exit(0);
        };
        assert_eq!(forked(scenario), 0, "the wait status");
    });
}
