"""Checks trace-comm on real GPUs, with PyTorch and NCCL: nccl_job.py GPUCTL.

It traces itself as a job with a rank for each GPU, up to four. GPU times and a hang take two.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import torch
import torch.distributed as dist

ELEMENTS, STEPS = 1 << 22, 20


def play(folder: str, hang: bool) -> None:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.cuda.set_device(rank)
    dist.init_process_group(
        "nccl", f"file://{folder}/store", rank=rank, world_size=size
    )
    data = torch.ones(ELEMENTS, device="cuda")
    dist.broadcast(data, 0)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(STEPS):
        dist.all_reduce(data)
    torch.cuda.synchronize()
    with open(f"{folder}/seconds{rank}", "w") as file:
        print(time.perf_counter() - start, file=file)
    if hang:
        time.sleep(60 if rank == 1 else 0)
        dist.all_reduce(data)
        torch.cuda.synchronize()
    dist.destroy_process_group()


def trace(folder: str, size: int, mode: str, *flags: str) -> tuple[int, Any]:
    launch = 'for r in $(seq 0 $((WORLD_SIZE - 1))); do RANK=$r "$@" & done; wait'
    job = ["sh", "-c", launch, "sh", sys.executable, __file__, mode, folder]
    done = subprocess.run(
        [sys.argv[1], "trace-comm", "-o", "json", *flags, "--", *job],
        env={**os.environ, "WORLD_SIZE": str(size), "NCCL_SOCKET_IFNAME": "lo"},
        stdout=subprocess.PIPE,
        check=False,
    )
    return done.returncode, json.loads(done.stdout)


def check_healthy(folder: str, size: int) -> None:
    code, report = trace(folder, size, "healthy")
    rows = [row for row in report["results"] if row["function"] == "ncclAllReduce"]
    print(*rows, sep="\n")
    assert code == 0 and [row["rank"] for row in rows] == list(range(size)), code
    for row in rows:
        assert (row["calls"], row["bytes"]) == (STEPS, STEPS * ELEMENTS * 4)
        assert os.path.basename(__file__) in row["sites"][0]["site"]
        if size < 2 or torch.cuda.nccl.version() < (2, 27):
            print("GPU times are not checked: they take two GPUs and NCCL 2.27")
            continue
        with open(f"{folder}/seconds{row['rank']}") as file:
            share = row["gpuTimeUs"]["mean"] * STEPS / 1e6 / float(file.read())
        print(f"rank {row['rank']}: kernels took {share:.0%} of the loop")
        # A wrong unit or a missed channel would put it far from the host's own clock.
        assert row["gpuRuns"] == STEPS and 0.2 < share < 1.02


def check_hang(folder: str, size: int) -> None:
    code, report = trace(folder, size, "hang", "--hang-after", "15s", "--kill-on-hang")
    blamed = [f["ranks"] for f in report["findings"] if f["kind"] == "hang"]
    assert (code, blamed) == (5, [[1]]), (code, blamed)


def main() -> None:
    if len(sys.argv) == 3:
        play(sys.argv[2], hang=sys.argv[1] == "hang")
        return
    size = min(torch.cuda.device_count(), 4)
    assert size > 0, "this PyTorch sees no GPU"
    for check in [check_healthy, check_hang][:size]:
        with tempfile.TemporaryDirectory() as folder:
            check(folder, size)


if __name__ == "__main__":
    main()
