#!/usr/bin/env bash
# Runs the examples that `cargo build --examples` has built, on host devices: the checks of `devices` and
# `file_fft` must pass, and each example must end quietly when its output is a closed pipe.
set -euo pipefail
cd "$(dirname "$0")/.."
built=${CARGO_TARGET_DIR:-$PWD/target}/debug/examples
export NDCUDA_DEVICES=host:3

"$built/devices" --check
"$built/file_fft" --size 80 --memory-limit 1

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"
exec {closed}> >(:)
wait $!
# custom_kernel prints nothing there without a GPU.
for example in devices multi_gpu_fft nas_ft taylor_green "kmeans --samples 100" \
    "deconvolve --size 16" "file_fft --size 16" "stress --operations 100"; do
    status=0
    # shellcheck disable=SC2086
    "$built"/$example 1>&"$closed" 2>errors || status=$?
    if [ "$(kill -l "$status")" != PIPE ] || [ -s errors ]; then
        cat errors
        echo "$example did not end quietly on a closed pipe; its status was $status"
        exit 1
    fi
done
