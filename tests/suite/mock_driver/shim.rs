//! `tests/many_gpus/`, which shows one GPU as several, over a mock driver with one GPU.

use std::process::Command;

use ndcuda::prelude::*;

use super::machine::Machine;
use super::{MIB, assert_arrives};
use crate::process::every_kind;
use crate::support::child;

macro_rules! shim_files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../many_gpus/", $name)))),*] };
}

#[test]
fn the_shim_shows_one_gpu_as_several_with_each_setting() {
    let mut machine = None;
    let prepare = |role: &str, command: &mut Command| {
        let machine = machine.get_or_insert_with(|| {
            let mut machine = Machine::new();
            for (name, text) in shim_files!("run", "shim.h", "devices.c", "memory.c", "redirect.c")
            {
                machine.write(&format!("shim/{name}"), text.as_bytes());
            }
            machine.install(13, "path");
            machine.set("SHIM_DRIVER", machine.path("path/libcuda.so.1"));
            machine.set("XDG_CACHE_HOME", machine.path("built"));
            machine
        });
        let mut wrapped = Command::new("bash");
        wrapped.arg(machine.path("shim/run")).arg(command.get_program()).args(command.get_args());
        wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        machine.apply(&mut wrapped);
        wrapped.envs([("MOCK_GPUS", "1"), ("MOCK_MIB", "256"), ("SHIM_GPUS", "3")]);
        wrapped.envs(role.split_once('='));
        *command = wrapped;
    };
    let roles = [
        "SHIM_P2P=1",
        "SHIM_P2P=0",
        "SHIM_P2P=2",
        "SHIM_POOLS=0",
        "SHIM_CONCURRENT=0",
        "SHIM_SHARED=1",
    ];
    child::each(&roles, prepare, |role| {
        let devices = Devices::all().unwrap();
        assert_eq!((devices.len(), devices[2].name()), (3, "Mock (one GPU shown as several)"));
        let direct = match role {
            "SHIM_P2P=0" => [false, false],
            "SHIM_P2P=2" => [true, false],
            _ => [true, true],
        };
        for (other, direct) in devices[1..].iter().zip(direct) {
            assert_arrives(&devices[0], other, MIB);
            assert_arrives(other, &devices[0], MIB);
            assert_eq!(other.copies_directly_from(&devices[0]).unwrap(), direct);
            drop(every_kind(other).unwrap());
            // The mock checks that a launch arrives with its own kernel.
            DeviceArray::full(other, [8], 1).unwrap();
            other.reclaim().unwrap();
            assert_eq!(other.reclaimer().errors, 0);
        }
    });
}
