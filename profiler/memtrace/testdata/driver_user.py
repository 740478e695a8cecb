"""Allocates through ctypes, which lets go of the GIL: driver_user.py LIBCUDA."""

import ctypes
import sys
import threading

import gpuctl

cuda = ctypes.CDLL(sys.argv[1])


def allocate(size):
    block = ctypes.c_uint64()
    cuda.cuCtxSetCurrent(ctypes.c_void_p(0x100))
    cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size))  # site: allocate
    return block.value


class Größe:
    def __init__(self):
        self.block = next(allocate(size) for size in [1000])


for _ in range(50):
    gpuctl.report_tensor([(Größe().block + 999, "größe")])
    gpuctl.step()

thread = threading.Thread(target=allocate, args=(7,))
thread.start()
thread.join()

# Each of these code objects dies before the next is made, and so can take its address.
for number in range(20):
    code = "cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(1))"
    eval(compile(code, f"made{number}", "eval"))

for wrong in [
    5,
    "ab",
    [5],
    [("1", "a")],
    [(1, 2)],
    [(True, "a")],
    [(-1, "a")],
    [(1, "")],
    [(1, "a", 2)],
    {1: "a"},
]:
    try:
        gpuctl.report_tensor(wrong)
    except TypeError:
        continue
    sys.exit(f"{wrong} was accepted")
