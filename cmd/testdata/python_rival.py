"""What a user would write in place of bench-model: python_rival.py MODEL INPUT CALLS. It prints the median in microseconds."""

import statistics
import sys
import time

import numpy
import torch

model = torch._inductor.aoti_load_package(sys.argv[1])
x = torch.from_numpy(numpy.load(sys.argv[2]))
times = []
with torch.inference_mode():
    for _ in range(int(sys.argv[3])):
        start = time.perf_counter_ns()
        model(x)
        times.append(time.perf_counter_ns() - start)
print(statistics.median(times) / 1000)
