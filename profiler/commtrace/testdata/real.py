"""The calls of real.c through ctypes, in a region: real.py LIBRARY."""

import ctypes
import sys

import gpuctl

nccl, version = ctypes.CDLL(sys.argv[1]), ctypes.c_int()
nccl.ncclGetVersion(ctypes.byref(version))
with gpuctl.comm_region():
    results = [nccl.ncclGetVersion(ctypes.byref(version))]  # site: version
    with gpuctl.comm_region():
        results += [nccl.ncclGroupStart(), nccl.ncclGroupEnd()]
    results += [nccl.ncclGroupEnd()]
    results += [nccl.ncclBcast(None, ctypes.c_size_t(8), 7, 0, None, None)]
nccl.ncclGetVersion(ctypes.byref(version))
print(*results, int(version.value > 20000), sep="", end="")
