"""The first step of `make gpu-check`: stop with one line if this host cannot run the rest."""

import sys
from importlib.util import find_spec

PACKAGES = [
    *("torch", "triton", "numpy", "scipy", "numba", "cv2", "pytest"),
    *("hypothesis", "pykdtree", "safetensors", "threadpoolctl", "tqdm", "PIL", "yaml"),
    *("accelerate", "filelock", "matplotlib", "pydantic", "tensorboard"),  # for training
]

if find_spec("torch"):
    import torch

    if not torch.cuda.is_available():
        cause = "finds none" if torch.backends.cuda.is_built() else "was built without CUDA"
        sys.exit(f"gpu-check needs an NVIDIA GPU, but torch {torch.__version__} of {sys.executable} {cause}")
if missing := [name for name in PACKAGES if not find_spec(name)]:
    sys.exit(f"gpu-check needs {', '.join(missing)}; install that for {sys.executable}, or set GPU_PYTHON")
print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, CUDA {torch.version.cuda}")
