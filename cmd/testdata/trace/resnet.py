"""Trains resnet18 on one CPU thread, and prints the median CPU time of a step."""

import statistics
import time

import torch
import torchvision

torch.set_num_threads(1)
model = torchvision.models.resnet18()
optimizer = torch.optim.Adam(model.parameters())
images, labels = torch.randn(4, 3, 112, 112), torch.randint(1000, (4,))
times = []
for _ in range(12):
    start = time.process_time()
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
    times.append(time.process_time() - start)
print("s/step", statistics.median(times[2:]))
