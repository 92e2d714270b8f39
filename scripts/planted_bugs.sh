#!/usr/bin/env bash
# Shows that the model check would find a mistake in the runtime. It plants six in a copy of the
# source, switches on one at a time, and expects a test to fail for the right reason.
set -euo pipefail
cd "$(dirname "$0")/.."

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
copy=$CARGO_TARGET_DIR/planted
rm -rf "$copy"
mkdir -p "$copy"
cp -r Cargo.toml Cargo.lock src tests benches examples "$copy"
cd "$copy"

# plant FILE TEXT REPLACEMENT, where the file has that text once.
plant() {
    local file=src/runtime/$1 source
    [ "$(grep -cF -- "$2" "$file")" = 1 ] || { echo "$file should have this once: $2"; exit 1; }
    source=$(<"$file")
    printf '%s\n' "${source/"$2"/"$3"}" >"$file"
}

# Work does not wait for other streams.
plant order/uses.rs 'if !found.missing.is_empty() {' \
    'if std::env::var("NO_ORDERING").is_ok() { found.missing.clear(); } if !found.missing.is_empty() {'
# A use waits only for those with the very same region.
plant order/uses.rs 'has_run(ticket) && self.region.overlaps(&usage.region)' \
    'has_run(ticket) && self.region.overlaps(&usage.region)
        && (self.region == usage.region || std::env::var("NO_OVERLAP").is_err())'
# A write stands for earlier uses that it covers only in part.
plant order/uses.rs 'region.contains(&used.region);' \
    '(region.contains(&used.region)
        || region.overlaps(&used.region) && std::env::var("FALSE_COVER").is_ok());'
# When two regions become one, the older is lost.
plant order/uses.rs 'second.region = second.region.joined(&first.region);' \
    'if std::env::var("LOST_REGION").is_err() { second.region = second.region.joined(&first.region); }'
# Blocks are freed without waiting for their work.
plant memory/free_rule.rs 'if block.in_use {' \
    'if block.in_use && std::env::var("NO_DEFERRAL").is_err() {'
# Before it sleeps, the reclaimer misses drops that another thread has moved out of the channel.
plant memory/block_cache.rs 'fn has_unseen_drop(&self) -> bool {' \
    'fn has_unseen_drop(&self) -> bool {
        if std::env::var("LOST_WAKEUP").is_ok() { return !self.receiver.is_empty(); }'

# The bugs show early, so a quick build counts for more than quick code.
tests=(cargo test --quiet --lib --config profile.dev.opt-level=0)
"${tests[@]}" --no-run

# expect BUG TEST VIOLATION
expect() {
    if env "$1=1" "${tests[@]}" "model::$2" >log 2>&1 || ! grep -F "$3" log; then
        cat log
        echo "with $1, the model check did not report that $3"
        exit 1
    fi
}

expect NO_ORDERING drops_and_reuse_wait_for_every_reader "two streams raced for a block"
expect NO_DEFERRAL drops_and_reuse_wait_for_every_reader "a block was freed under queued work"
expect NO_OVERLAP parts_wait_for_all_that_they_overlap "two streams raced for a block"
expect FALSE_COVER parts_wait_for_all_that_they_overlap "two streams raced for a block"
expect LOST_REGION parts_wait_for_all_that_they_overlap "two streams raced for a block"
expect LOST_WAKEUP no_drop_is_slept_through "the reclaimer slept through a drop"
