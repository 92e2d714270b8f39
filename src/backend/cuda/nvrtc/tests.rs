use super::*;

const HOPPER: Target = Target::HOPPER;
const SOURCE: &str = "extern \"C\" __global__ void set(int* x) { *x = 1; }";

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

#[test]
#[ignore = "needs NVRTC"]
fn only_the_log_of_a_users_source_has_warnings() {
    let source = "__global__ void f() { int unused; }\nint x = missing_name;";
    let warns = |result| matches!(result, Err(Failure::Compile(log)) if log.contains("warning"));
    assert!(warns(compile_with(source, &[], &HOPPER)));
    assert!(!warns(compile(source, &HOPPER)));
}
