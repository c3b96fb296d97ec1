"""What this machine's hardware can do: whether its GPU works, and whether bf16 is faster on it than fp32."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Self

import torch

from ..errors import FlkitError, InputError, describe


class InsufficientMemoryError(FlkitError):
    """The memory ran out. That ends the run, since no client is to blame for it."""

    @classmethod
    def caused_by(cls, error: BaseException) -> Self:
        return cls(
            f"The memory ran out. {describe(error)}\n"
            "Use a smaller --batch-size or model, or fewer --workers, or free the GPU of other work."
        )


def pick_device(requested: str) -> tuple[str, str | None]:
    """Resolve `--device` to "cpu" or "cuda". The second value says why a card that is there was passed over.

    Raises:
        InputError: If "cuda" was requested and cannot be used.
    """
    if requested == "cpu":
        return "cpu", None
    if not torch.cuda.is_available():
        if requested == "cuda":
            raise InputError("PyTorch finds no CUDA device here. Use --device cpu.")
        return "cpu", None
    failure = _cuda_failure()
    if failure is None:
        return "cuda", None
    problem = f"PyTorch {torch.__version__} finds a CUDA device but cannot run on it. {failure}"
    if requested == "cuda":
        raise InputError(f"{problem}\nInstall a build of PyTorch for this card and its driver, or use --device cpu.")
    return "cpu", problem


def cuda_is_usable() -> bool:
    """Return whether there is a CUDA device on which this build of PyTorch can run."""
    return pick_device("auto")[0] == "cuda"


@cache
def _cuda_failure() -> str | None:
    """Run a kernel, because `torch.cuda.is_available()` is also true for a card that the build has no code for."""
    try:
        ones = torch.ones(2, 2, device="cuda")
        (ones @ ones).sum().item()
    except Exception as error:
        return describe(error)
    return None


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error means that the GPU's or the machine's memory ran out."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    # The CPU's allocator, the CUDA driver, cuBLAS and cuDNN raise plain RuntimeErrors.
    phrases = ("can't allocate memory", "not enough memory", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)


def cpu_capabilities() -> Mapping[str, Any]:
    """Return the CPU's name and instruction sets, or nothing under a version of torch that does not tell."""
    get_capabilities = getattr(torch.cpu, "get_capabilities", dict)
    return get_capabilities()


def has_fast_bf16(device: str) -> bool:
    """Return whether bf16 is known to train faster than fp32 on this device."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    cpu = cpu_capabilities()
    # A virtual machine may hide the name, but no Intel CPU has SSE4a.
    is_amd = "AMD" in cpu.get("cpu_name", "") or cpu.get("sse4a", False)
    # Intel's CPUs have avx512_bf16 too, but without AMX they run it more slowly than fp32.
    return bool(cpu.get("avx512_bf16") if is_amd else cpu.get("amx_bf16"))
