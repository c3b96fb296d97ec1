"""How a model is executed. The plan depends on the model and the hardware, never on timings or workers."""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from .errors import InputError
from .layers import quicken
from .trial import Behaviour, jolted, trial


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
    """Add each speed-up under which the model behaves on `batch` as it did without."""
    plan, model = Plan(device=_pick_device(device)), jolted(model)
    for layer in model.modules():
        if type(layer) is nn.Dropout:
            layer.p = 0.0  # The quick one draws other masks.

    def behaviour(plan: Plan) -> Behaviour:
        return trial(plan.prepare(model), plan.inputs(batch), plan.autocast())

    def tolerated(candidate: Plan, **limits: float) -> bool:
        try:
            found = behaviour(candidate)._asdict()
            return all((found[key] - plain[key]).norm() <= limit * plain[key].norm() for key, limit in limits.items())
        except Exception:  # A user's model can object to a speed-up in any way.
            return False

    plain = behaviour(plan)._asdict()
    # Swapped layers could change what a model computes. Layout and precision change only how it rounds.
    quick = replace(plan, quick_layers=True)
    if plan.device == "cpu" and tolerated(quick, eval_outputs=1e-4, train_outputs=1e-3, gradients=1e-2):
        plan = quick
    if batch.ndim == 4 and tolerated(replace(plan, channels_last=True), eval_outputs=1e-4):
        plan = replace(plan, channels_last=True)
    if precision == "auto" and _has_bf16(plan) and tolerated(replace(plan, precision="bf16"), eval_outputs=0.1):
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
