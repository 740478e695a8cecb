"""Compiles a PyTorch module for gpuctl bench-model.

    python configs/export_model.py torchvision.models:resnet18 --shape 1x3x224x224 --out resnet18
    gpuctl bench-model resnet18/model.pt2 --input resnet18/inputs.safetensors --expect resnet18/outputs.safetensors

The folder gets model.pt2, random inputs, and eager PyTorch's outputs for them.
"""

import argparse
import importlib
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.utils._pytree import tree_leaves


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("factory", help="MODULE:NAME of a class or function that returns the torch.nn.Module")
    parser.add_argument("--shape", action="append", required=True, help="a float32 input's shape, once for each input")
    parser.add_argument("--out", type=Path, required=True, help="the folder to write")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--max-batch", type=int, help="let the inputs' first dimension vary up to this")
    parser.add_argument("--profile", action="store_true", help="mark each kernel, for bench-model --profile")
    return parser.parse_args()


def build_module(factory: str) -> torch.nn.Module:
    module_name, _, name = factory.partition(":")
    if not name:
        sys.exit(f"{factory} is not MODULE:NAME, such as torchvision.models:resnet18")
    sys.path.insert(0, "")
    module: torch.nn.Module = getattr(importlib.import_module(module_name), name)()
    return module.eval()


def save(tensors: list[torch.Tensor], path: Path) -> None:
    """gpuctl takes tensors that are named 0, 1, ... by position."""
    save_file({str(i): t.cpu().contiguous().clone() for i, t in enumerate(tensors)}, path)


def main() -> None:
    arguments = parse_arguments()
    torch.manual_seed(0)
    module = build_module(arguments.factory).to(arguments.device)
    inputs = [
        torch.randn([int(size) for size in shape.split("x")], device=arguments.device) for shape in arguments.shape
    ]
    dynamic_shapes = None
    if arguments.max_batch:
        if inputs[0].shape[0] < 2:
            sys.exit("PyTorch fixes a dimension whose example is 1, so give --shape a batch of 2 or more")
        batch = torch.export.Dim("batch", min=1, max=arguments.max_batch)
        dynamic_shapes = [{0: batch} for _ in inputs]

    arguments.out.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        save(inputs, arguments.out / "inputs.safetensors")
        save(tree_leaves(module(*(t.clone() for t in inputs))), arguments.out / "outputs.safetensors")
        torch._inductor.aoti_compile_and_package(
            torch.export.export(module, tuple(inputs), dynamic_shapes=dynamic_shapes),
            package_path=str(arguments.out / "model.pt2"),
            inductor_configs={"cpp.enable_kernel_profile": arguments.profile},
        )


if __name__ == "__main__":
    main()
