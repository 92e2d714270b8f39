"""Times the peers on the work that peers.rs names.

    main.py programs|operations GPU|cpu RUNS PEER,PEER... KEY...

The fields of each line of output are parted by tabs:

    version  TEXT
    KEY      PEER  SECONDS,SECONDS...  CHECKSUM
    failed   TEXT
    end
"""

import importlib
import os
import sys
import warnings

import libraries

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# This process is killed when it is done, which would orphan the workers of torch.compile.
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
warnings.simplefilter("ignore")


def say(*fields: object) -> None:
    print(*fields, sep="\t", flush=True)


def complain(what: str, error: Exception) -> None:
    say("failed", f"{what}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")


def main(kind: str, device: str, runs: str, names: str, *keys: str) -> None:
    gpu = None if device == "cpu" else int(device)
    measure = importlib.import_module(kind).measure
    # One library computes the checksums of all, where their results are.
    checker = libraries.Library(gpu) if gpu is None else libraries.CuPy(gpu)
    peers = [libraries.BY_NAME[name](gpu) for name in names.split(",")]
    for peer in peers:
        say("version", peer.version)
    for key in keys:
        for peer in peers:
            try:
                if measured := measure(peer, checker, key, int(runs)):
                    times, checksum = measured
                    say(key, peer.name, ",".join(map(str, times)), checksum)
            except Exception as error:
                complain(f"{key}, {peer.name}", error)
            try:
                peer.free()
                checker.free()
            except Exception as error:
                complain(f"freeing after {key}, {peer.name}", error)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        complain(" ".join(sys.argv[1:5]), error)
    say("end")
