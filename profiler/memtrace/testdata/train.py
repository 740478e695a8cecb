"""Trains a small network: train.py DEVICE [leak] [workers] [out-of-memory]. It prints the bytes that PyTorch counts."""

import json
import sys

import torch

device, options = sys.argv[1], sys.argv[2:]
torch.manual_seed(0)
torch.set_num_threads(1)


def size(tensors):
    """CUDA's allocator rounds a block up to 512 bytes."""
    unit = 1 if device == "cpu" else 512
    return sum(
        -(-t.untyped_storage().nbytes() // unit) * unit
        for t in tensors
        if t.device.type == device
    )


frozen = torch.nn.Linear(64, 64).requires_grad_(False)
layers = [
    frozen,
    torch.nn.Linear(64, 256),
    torch.nn.BatchNorm1d(256),
    torch.nn.ReLU(),
    torch.nn.Linear(256, 10),
]
model = torch.nn.Sequential(*layers).to(device)
trained = [p for p in model.parameters() if p.requires_grad]
optimizer = torch.optim.Adam(trained)
data = torch.utils.data.TensorDataset(
    torch.randn(12 * 32, 64), torch.randint(10, (12 * 32,))
)
loader = torch.utils.data.DataLoader(
    data, batch_size=32, num_workers=2 if "workers" in options else 0
)

kept, cache = [], []
for step, (inputs, labels) in enumerate(loader):
    optimizer.zero_grad()
    outputs = model(inputs.to(device))
    if "out-of-memory" in options:
        torch.empty(1 << 48, device=device)  # site: too much
    loss = torch.nn.functional.cross_entropy(outputs, labels.to(device))
    loss.backward()
    if "leak" in options:
        kept.append(torch.zeros(1024, device=device))  # site: leak
    if step < 6:
        cache.append(torch.zeros(8192, device=device))
    until_next_step = torch.zeros(4096, device=device)
    optimizer.step()

state = [t for entry in optimizer.state.values() for t in entry.values()]
owners = {
    "weights": size(model.parameters()),
    "gradients": size(p.grad for p in trained),
    "optimizer": size(state),
    "buffers": size(model.buffers()),
}
counts = {"owners": owners, "loss": loss.item()}
if device == "cuda":
    counts.update(
        peak=torch.cuda.max_memory_allocated(),
        reserved=torch.cuda.max_memory_reserved(),
    )
print(json.dumps(counts))
