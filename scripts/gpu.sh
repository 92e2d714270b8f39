#!/usr/bin/env bash
# Tests and benchmarks on a GPU machine that has no Rust toolchain.
#
#   scripts/gpu.sh pack             builds stripped binaries into gpu-pack/; copy that folder over
#   gpu-pack/gpu.sh run [STEP...]   runs them there, with logs in $LOGS (default: gpu-pack/logs)
#
# The steps are tests, many_gpus, exclusive, mpi, nccl, examples, sanitize, stress, bench and sharded;
# the default is all of them. A step that fails does not stop the others. BENCH holds the benchmark's
# arguments, and LIMIT the seconds that one program may take. Both machines need Open MPI, and the GPU's
# needs `cc`. `exclusive` fills and faults GPU 0, so nothing else should be using it.
set -uo pipefail

pack() {
    cd "$(dirname "$0")/.."
    mkdir -p gpu-pack
    local options=(--features "linalg,mpi,npz" --message-format=json-render-diagnostics)
    # Tests keep their debug assertions; what is timed is built for release.
    cargo test --no-run --lib --tests "${options[@]}" | collect
    cargo build --profile bench --examples --bench compare --bench exchange "${options[@]}" | collect
    cp scripts/gpu.sh scripts/*.py gpu-pack/
    cp examples/dlpack/check.py gpu-pack/check_dlpack.py
    cp -r tests/many_gpus gpu-pack/
    du -sh gpu-pack
}

collect() {
    python3 -c '
import json, sys
for message in map(json.loads, sys.stdin):
    name = message.get("target", {}).get("name")
    if message.get("executable"):
        print("unit" if name == "ndcuda" else name, message["executable"])
    elif name == "dlpack" and "filenames" in message:
        print("libdlpack.so", message["filenames"][0])
' | while read -r name path; do strip -o "gpu-pack/$name" "$path"; done
}

# job NAME COMMAND...: runs it under a time limit, and shows the end of its log if it fails.
job() {
    local name=$1 start=$SECONDS verdict=ok
    shift
    timeout -k 5 "${LIMIT:-600}" "$@" >"$LOGS/$name.log" 2>&1 || verdict=FAILED
    echo "$verdict $name ($((SECONDS - start)) s) $(grep '^test result' "$LOGS/$name.log" | tail -1)"
    [ $verdict = ok ] || { echo "$name" >>"$LOGS/failed"; tail -n 15 "$LOGS/$name.log"; }
}

# Many tests open contexts of their own, at 500 MiB each, so only a few run at once. Those named
# `source_` read the source, which is not here.
step_tests() {
    local options=(--include-ignored --skip exclusive --skip mpi:: --skip source_ --skip for_volta)
    job unit env NDCUDA_DEVICES=cuda:0 ./unit "${options[@]}" --test-threads 4 &
    for list in cuda:0 cuda:0,0; do
        job "suite-$list" env NDCUDA_DEVICES=$list ./suite "${options[@]}" --test-threads 5 &
    done
    wait
}

# shim NAME SETTING... -- COMMAND...: a job with GPU 0 shown as several.
shim() {
    local name=many_gpus-$1 settings=()
    shift
    while [ "$1" != -- ]; do settings+=("$1"); shift; done
    shift
    job "$name" env NDCUDA_DEVICES=cuda NDCUDA_TEST_EXITS=4 "${settings[@]}" many_gpus/run "$@"
}

# The whole suite runs on mixed models with peer access. The other settings change how memory is
# allocated and copied, so they leave out the tests of what kernels compute on one device. Run this
# after `tests`, which fills the cache of compiled kernels.
step_many_gpus() {
    local suite=(./suite --include-ignored --skip mpi:: --skip mock_driver:: --skip source_)
    local memory=("${suite[@]}" --test-threads 3)
    for module in benchmark expressions fft maths matmul property reductions spellings views; do
        memory+=(--skip "$module::")
    done
    shim peers SHIM_GPUS=3 SHIM_SM=90,76,81 -- "${suite[@]}" --test-threads 6 &
    shim no-peers SHIM_P2P=0 -- "${memory[@]}" &
    shim no-pools SHIM_POOLS=0 SHIM_GPUS=3 SHIM_P2P=2 -- "${memory[@]}" &
    shim wsl SHIM_P2P=0 SHIM_CONCURRENT=0 -- "${memory[@]}" &
    shim check SHIM_GPUS=4 SHIM_P2P=2 -- ./devices --check
    shim shared SHIM_GPUS=8 SHIM_SHARED=1 -- ./devices --check
    # Its memory limit has no room for a trial.
    shim stress NDCUDA_PEER_COPIES=direct -- ./stress --seconds 5
    wait
}

step_exclusive() {
    job exclusive-unit env NDCUDA_DEVICES=cuda:0,0 ./unit exclusive --include-ignored
    job exclusive env NDCUDA_DEVICES=cuda:0,0 ./exclusive --include-ignored
}

# Two ranks share GPU 0, and talk through this machine's shared memory.
step_mpi() {
    job mpi env NDCUDA_TRANSPORT=mpi NDCUDA_DEVICES=cuda:0 ./suite mpi:: --include-ignored --skip nccl_
    local run=(env NDCUDA_TRANSPORT=mpi NDCUDA_DEVICES=cuda:0 OMPI_MCA_pml=ob1 "OMPI_MCA_btl=self,vader"
        OMPI_MCA_oob_tcp_if_include=lo mpirun --host localhost:2 -n 2 --bind-to none)
    [ "$(id -u)" != 0 ] || run+=(--allow-run-as-root)
    job mpi-nas_ft "${run[@]}" ./nas_ft --mpi --class A
    job mpi-taylor_green "${run[@]}" ./taylor_green --mpi
    job mpi-exchange "${run[@]}" ./exchange
}

# Up to four ranks share GPU 0, and NCCL joins them by sockets on the loopback interface. That shows
# values and order, and never speed. NCCL comes from Python's wheel, if there is one.
step_nccl() {
    local wheel
    wheel=$(python3 -c 'import nvidia.nccl as it; print(it.__path__[0] + "/lib")' 2>/dev/null)
    job nccl env NDCUDA_DEVICES=cuda:0 LD_LIBRARY_PATH="${wheel:-/nonexistent}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
        ./suite mpi::nccl_gpu --ignored
}

step_examples() {
    for list in cuda:0 cuda:0,0; do
        for example in multi_gpu_fft kmeans file_fft; do
            job "$example-$list" ./$example --devices $list
        done
        job "deconvolve-$list" ./deconvolve --devices $list --output "$LOGS/deconvolved"
        job "custom_kernel-$list" env NDCUDA_DEVICES=$list ./custom_kernel
    done &
    for list in cuda:0 cuda:0,0,0; do
        job "nas_ft-$list" ./nas_ft --devices $list --class C
        job "taylor_green-$list" ./taylor_green --devices $list
    done &
    job devices ./devices --check --devices cuda:0,0
    job camera python3 check_camera.py ./multi_gpu_fft cuda:0 cuda:0,0 host:2
    job dlpack python3 check_dlpack.py ./libdlpack.so
    wait
}

# The random kernels and transforms reach every form of generated code.
step_sanitize() {
    local memcheck=(compute-sanitizer --error-exitcode 1)
    for cases in kernels stencils; do
        local test=(./unit --ignored "gpu::random_$cases")
        job memcheck-$cases "${memcheck[@]}" "${test[@]}" &
        # This tool loses track of launches from several threads.
        job racecheck-$cases env RAYON_NUM_THREADS=1 "${memcheck[@]}" --tool racecheck "${test[@]}" &
    done
    # The routines' own kernels. Those of libraries, and generated ones, would take most of the time.
    local own=(--kernel-name "regex=^(sort|count|sweep|select_short|pick|add_up|pack)$"
        --kernel-name "regex=^(copy|point|pivots|expand_q|spoil|note|report|small_.*)$")
    local routines=(./suite --test-threads 1 sorts_of_floats quantiles_of_floats masks_pick
        long_rows_sort_when a_long_mask api::linalg qr_has_the_signs a_bad_matrix single_matrices_are)
    for tool in memcheck racecheck; do
        job $tool-routines "${memcheck[@]}" --tool $tool "${own[@]}" "${routines[@]}" &
    done
    local passes=(./suite fused_fft::random fused_fft::chains::chains_agree)
    job memcheck-passes "${memcheck[@]}" "${passes[@]}" &
    for test in "${passes[@]:1}"; do
        job "racecheck-${test##*:}" env RAYON_NUM_THREADS=1 "${memcheck[@]}" --tool racecheck ./suite "$test" &
    done
    job memcheck-main "${memcheck[@]}" ./multi_gpu_fft --devices cuda:0,0 --iterations 200
    job memcheck-stress "${memcheck[@]}" ./stress --devices cuda:0,0 --seconds 5
    wait
}

step_stress() {
    job stress ./stress --devices cuda:0,0 --seconds 60
}

# bench NAME ARGUMENT...: a run of the benchmark.
bench() {
    local name=$1
    shift
    job "$name" env NDCUDA_DEVICES="${NDCUDA_DEVICES:-cuda:0}" ./compare --save "$LOGS/$name.tsv" "$@"
    # The tables; or, if the run was cut short, those of the times that it had saved.
    grep -E '^(ndcuda |beside |#|\||$)' "$LOGS/$name.log"
    grep -q '^|' "$LOGS/$name.log" || ./compare --load "$LOGS/$name.tsv"
}

step_bench() {
    # shellcheck disable=SC2086
    [ -z "${BENCH:-}" ] || { bench bench $BENCH; return; }
    local options=(--precompile --time-limit $((${LIMIT:-600} * 9 / 10)))
    bench programs programs "${options[@]}" --chart "$LOGS/benchmarks.svg"
    bench operations operations "${options[@]}"
}

# The cost of sharding, on one GPU shown as eight: as peers, and then with copies through the host.
step_sharded() {
    local eight=(SHIM_GPUS=8 SHIM_SHARED=1)
    shim sharded "${eight[@]}" -- ./compare --sharded --precompile
    shim sharded-no-peers "${eight[@]}" SHIM_P2P=0 -- ./compare --sharded --precompile --runs 3
    grep -h -A 60 '^### Sharded programs' "$LOGS"/many_gpus-sharded{,-no-peers}.log
}

run() {
    cd "$(dirname "$0")" || exit
    LOGS=${LOGS:-logs}
    mkdir -p "$LOGS"
    : >"$LOGS/failed"
    [ $# -gt 0 ] || set -- tests many_gpus exclusive mpi nccl examples sanitize stress bench sharded
    for step; do
        "step_$step" || true
    done
    [ ! -s "$LOGS/failed" ] || { echo "failed: $(xargs <"$LOGS/failed")"; exit 1; }
}

case "${1:-}" in
    pack) set -e; pack ;;
    run) shift; run "$@" ;;
    *) sed -n '2,10s/^# \?//p' "$0"; exit 2 ;;
esac
