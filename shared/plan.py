"""How a model is executed. The plan depends on the model and the hardware, never on timings or workers."""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from .errors import InputError
from .isolation import repeatable
from .layers import quicken


@dataclass(frozen=True)
class Plan:
    """The default is plain PyTorch."""

    device: str = "cpu"
    precision: str = "fp32"
    quick_layers: bool = False
    channels_last: bool = False

    def prepare(self, model: nn.Module) -> nn.Module:
        """A copy of the model to execute under this plan."""
        model = copy.deepcopy(model).to(self.device)
        if self.channels_last:
            nn.utils.convert_conv2d_weight_memory_format(model, torch.channels_last)
        if self.quick_layers:
            quicken(model)
        return model

    def inputs(self, batch: Tensor) -> Tensor:
        """A float32 copy of the batch in this plan's memory layout."""
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return batch.to(self.device, torch.float32, copy=True, memory_format=layout)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.precision == "bf16", cache_enabled=False)


def choose_plan(model: nn.Module, batch: Tensor, *, device: str, precision: str) -> Plan:
    """Add each speed-up under which the model still trains on `batch` and gives the same outputs."""
    plan = Plan(device=_pick_device(device))
    expected = _trial(model, batch, plan)
    if plan.device == "cpu" and _tolerates(model, batch, replace(plan, quick_layers=True), expected):
        plan = replace(plan, quick_layers=True)
    if batch.ndim == 4 and _tolerates(model, batch, replace(plan, channels_last=True), expected):
        plan = replace(plan, channels_last=True)
    if precision == "auto" and _has_bf16(plan) and _tolerates(model, batch, replace(plan, precision="bf16"), expected):
        plan = replace(plan, precision="bf16")
    return plan


def _pick_device(device: str) -> str:
    if device == "cpu":
        return device
    if torch.cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise InputError("PyTorch finds no CUDA device here. Use --device cpu.")
    return "cpu"


def _has_bf16(plan: Plan) -> bool:
    """Emulated bf16 is slower than fp32, so only native support counts."""
    if plan.device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _trial(model: nn.Module, batch: Tensor, plan: Plan) -> Tensor:
    model = plan.prepare(model)
    with repeatable(0, plan.device):
        with plan.autocast():
            with torch.no_grad():
                outputs: Tensor = model.eval()(plan.inputs(batch))
            logits = model.train()(plan.inputs(batch))
        logits.float().sum().backward()
    return outputs.float()


def _tolerates(model: nn.Module, batch: Tensor, plan: Plan, expected: Tensor) -> bool:
    try:
        error = (_trial(model, batch, plan) - expected).norm()
    except Exception:  # A user's model can object to a speed-up in any way.
        return False
    return bool(error <= (0.1 if plan.precision == "bf16" else 1e-4) * expected.norm())
