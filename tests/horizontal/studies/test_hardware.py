"""Which precision a study trains in, and where its runs go. Fast bf16, GPUs and Ray are stand-ins here."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from flkit import horizontal
from flkit.horizontal import InputError
from flkit.horizontal.studies.adapter import HorizontalAdapter
from flkit.shared.study import executors, runner, scheduler
from flkit.shared.training import planning

# By itself, conv trains in bf16 where that is fast. dense runs in stacks, which on a CPU are fp32.
MODELS = """
from torch import nn
def conv(shape, n): return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(72, n))
def dense(shape, n): return nn.Sequential(nn.Flatten(), nn.Linear(64, n))
"""
BASE = 'base = { dataset = "digits", sample = 200, clients = 2, rounds = 1, model = "m.py:conv" }\n'
BOTH_MODELS = BASE + 'axes.model = ["m.py:conv", "m.py:dense"]'


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """The hardware that the planner sees."""
    Path("m.py").write_text(MODELS)
    machine = SimpleNamespace(fast_bf16=True)
    monkeypatch.setattr(planning, "has_fast_bf16", lambda device: machine.fast_bf16)
    return machine


def study(text, **options):
    Path("s.toml").write_text(text)
    return horizontal.study("s.toml", **{"device": "cpu", "report": False, "progress": False} | options)


def precisions(result):
    return [result.run_summary(row).get("plan", {}).get("precision") for row in result.summary["cells"]]


def test_one_model_that_needs_fp32_decides_for_all_and_no_earlier_bf16_run_is_copied():
    assert precisions(study(BASE)) == ["bf16"]
    both = study(BOTH_MODELS)
    assert precisions(both) == ["fp32", "fp32"]
    assert "other runs of its study" in both.open(both.runs["run"][0]).summary["plan"]["dropped"]["precision"]


def test_a_model_that_cannot_join_a_bf16_study_fails_and_is_told_the_cure(monkeypatch):
    study(BASE, out="s")
    monkeypatch.setattr(planning._Planner, "check_bf16", lambda planner, plan: "It misbehaves.")
    extended = study(BOTH_MODELS, out="s")
    assert extended.runs["status"].tolist() == ["finished", "failed"]
    assert "It misbehaves. Pass --precision fp32" in extended.runs["message"][1]


@pytest.mark.parametrize("first", ["bf16", "fp32"])
def test_a_study_keeps_its_precision_on_another_machine(machine, first):
    machine.fast_bf16 = first == "bf16"
    assert precisions(study(BASE + "seeds = [0, 1]", only="seed=0")) == [first, None]
    machine.fast_bf16 = not machine.fast_bf16
    assert precisions(study(BASE + "seeds = [0, 1]")) == [first, first]


def test_only_an_axis_of_precision_mixes_them_and_the_overview_says_so():
    compared = study(BASE + 'axes.precision = ["auto", "fp32"]')
    assert precisions(compared) == ["bf16", "fp32"]
    assert "Some runs trained in bf16 and others in fp32" in str(compared)
    parts = BASE + '[parts.open]\n[parts.exact]\nbase = { precision = "fp32", lr = 0.1 }'
    assert precisions(study(parts)) == ["fp32", "fp32"]
    study(BASE, out="begun")
    with pytest.raises(InputError, match="trained in bf16, and the new cells ask for fp32"):
        study(parts, out="begun")
    assert len(horizontal.load_study("begun").runs) == 1


def test_runs_that_cannot_share_a_gpu_take_one_process_at_a_time(monkeypatch):
    estimate = HorizontalAdapter.estimate_cost
    submit = executors.LocalExecutor.submit
    submitted = []

    def record(executor, run, spec, *rest):
        submitted.append((len(executor.running), spec.workers))
        submit(executor, run, spec, *rest)

    monkeypatch.setattr(scheduler, "available_cores", lambda: 16)
    monkeypatch.setattr(HorizontalAdapter, "estimate_cost", lambda *given: replace(estimate(*given), uses_gpu=True))
    monkeypatch.setattr(executors.LocalExecutor, "submit", record)
    study(BASE + "axes.lr = [0.1, 0.01]", precision="fp32")
    assert submitted == [(0, 1), (0, 1)]


class FakeRay:
    """Runs each task at once in this process, while the planner sees the node's hardware."""

    util = SimpleNamespace(register_serializer=lambda *_, **__: None)
    exceptions = SimpleNamespace(RayError=ConnectionError)

    def __init__(self, machine, *, gpus, fast_bf16):
        self.machine = machine
        self.gpus = gpus
        self.fast_bf16 = fast_bf16
        self.on_node = False
        self.reserved = []

    def cluster_resources(self):
        return {"CPU": 2, "GPU": self.gpus}

    def put(self, value):
        return value

    def get(self, value):
        return value

    def wait(self, futures, timeout):
        return futures, []

    def remote(self, **_):
        return lambda function: SimpleNamespace(options=lambda num_gpus: self._task(function, num_gpus))

    def _task(self, function, gpus):
        def call(*arguments):
            self.reserved.append(gpus)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(self.machine, "fast_bf16", self.fast_bf16)
                patch.setattr(self, "on_node", True)
                return function(*arguments)

        return SimpleNamespace(remote=call)


@pytest.mark.parametrize(
    ("device", "gpus", "node", "reserved"),
    [("auto", 1, "bf16", 1), ("auto", 0, "fp32", 0), ("cuda", 1, "fp32", 1), ("cpu", 1, "bf16", 0)],
)
def test_a_cluster_s_runs_are_planned_for_its_nodes(machine, monkeypatch, device, gpus, node, reserved):
    machine.fast_bf16 = node != "bf16"
    ray = FakeRay(machine, gpus=gpus, fast_bf16=node == "bf16")
    asked = set()

    def pick_device(wanted):
        asked.add(("node" if ray.on_node else "driver", wanted))
        return "cpu", None

    monkeypatch.setattr(planning, "pick_device", pick_device)
    monkeypatch.setattr(runner, "require_cluster", lambda address: None)
    monkeypatch.setattr(runner, "joined_cluster", lambda address: nullcontext(ray))
    monkeypatch.setattr(executors, "set_up_ray_worker", lambda: None)
    result = study(BASE, ray="auto", device=device)
    assert precisions(result) == [node]
    assert asked == {("driver", "cpu"), ("node", device)}
    assert set(ray.reserved) == {reserved}
    assert result.open(result.runs["run"][0]).summary["spec"]["device"] == device
