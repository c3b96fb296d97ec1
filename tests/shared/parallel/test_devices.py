import pytest
import torch
from torch import nn

from flkit.shared.errors import InputError
from flkit.shared.parallel import devices
from flkit.shared.training import planning


@pytest.mark.parametrize(
    ("cpu", "kernels", "fast"),
    [
        ({"cpu_name": "AMD EPYC 9654", "avx512_bf16": True}, "AVX512", True),
        ({"cpu_name": "Virtual CPU", "sse4a": True, "avx512_bf16": True}, "AVX512", True),
        ({"cpu_name": "AMD EPYC 9654", "avx512_bf16": True}, "AVX2", False),
        ({"cpu_name": "AMD Ryzen 5 3600", "avx512_bf16": False}, "AVX2", False),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": False}, "AVX512", False),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": True}, "AVX512", True),
        ({"cpu_name": "Apple M2", "bf16": True}, "DEFAULT", False),
    ],
)
def test_auto_picks_bf16_only_on_cpus_where_it_wins(cpu, kernels, fast, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: kernels)
    model = nn.Sequential(nn.Conv1d(1, 3, 4), nn.Flatten())
    plan = planning.choose_plan(model, torch.rand(4, 1, 4), device="cpu", precision="auto")
    assert plan.precision == ("bf16" if fast else "fp32")
    assert ("not known to be faster" in plan.dropped.get("precision", "")) == (not fast)


@pytest.fixture
def unusable_card(monkeypatch):
    ones = torch.ones

    def no_kernel(*size, device=None, **keywords):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return ones(*size, device=device, **keywords)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    devices._cuda_failure.cache_clear()
    planning._say_once.cache_clear()
    yield
    devices._cuda_failure.cache_clear()


def test_auto_falls_back_from_a_card_that_torch_cannot_use_and_says_so(unusable_card, run, capsys):
    plan = run(device="auto", rounds=1).summary["plan"]
    assert plan["device"] == "cpu"
    assert "no kernel image" in plan["dropped"]["device"]
    assert "Training on the CPU" in capsys.readouterr().err


def test_asking_for_such_a_card_names_the_cause_and_not_the_model(unusable_card, run):
    with pytest.raises(InputError, match=r"^PyTorch .* cannot run on it.*no kernel image"):
        run(device="cuda")
