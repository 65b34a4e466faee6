"""A program that compiles every Triton kernel for the GPUs named on its command line (80, 90), without having one.

It calls the operations as the networks do, so the signatures are the real ones. It prints a line for each binary.
"""

import sys
from types import SimpleNamespace

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from sceneflow_perception.ops import gpu
from sceneflow_perception.ops.gpu import tiles


def compile_instead_of_launching(capability):
    def launch(kernel, grid, *arguments, **constants):
        binary = kernel.warmup(*arguments, grid=grid, **constants)
        print(kernel.__name__, f"sm_{binary.metadata.target.arch}", len(binary.asm["cubin"]))

    tiles.launch = launch
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,  # Triton keeps its binaries by device
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )


def call_every_operation():
    cloud, features = torch.empty(1, 8192, 3), torch.empty(1, 8192, 35, requires_grad=True)
    image = torch.empty(1, 96, 320, 32, dtype=torch.float16, requires_grad=True)
    gpu.furthest_points(cloud, 4096)
    neighbours = gpu.nearest_neighbours(cloud, cloud[:, :4096], 16)
    gpu.neighbour_sums(torch.empty(1, 4096, 16, 16), features, neighbours)
    sampled = gpu.sample(image, torch.empty(1, 4096, 2))
    gpu.indexed_dot(image, sampled, torch.empty(1, 96, 320, dtype=torch.int64))
    for result in (
        gpu.gather(features, neighbours),
        gpu.local_correlation(image, image.float(), 4),
        gpu.window_lookup([torch.empty(1, 3328, 4, 13, requires_grad=True)], torch.empty(1, 2, 32, 104), 4),
    ):
        result.backward(torch.empty_like(result))


if __name__ == "__main__":
    for word in sys.argv[1:]:
        compile_instead_of_launching(int(word))
        call_every_operation()
