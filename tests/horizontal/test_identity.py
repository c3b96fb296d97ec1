import json
import pickle
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

from flkit import horizontal
from flkit.horizontal import format_2
from flkit.horizontal.experiment import Experiment
from flkit.horizontal.identity import why_not_servers_code
from flkit.horizontal.spec import Spec
from flkit.shared.cache import Cache
from flkit.shared.errors import FlkitError, InputError
from flkit.shared.storage.run_folder import RunFolder, folder_name
from flkit.shared.user_code import load_named

STORED = Path(__file__).parents[1] / "stored" / "set-1"
SMALL = {"dataset": "digits", "clients": 2, "rounds": 1, "workers": 1, "report": False, "progress": False}
FILE = "from torch import nn\n\ndef net(shape, n):\n    return nn.Sequential(nn.Flatten(), nn.Linear(64, n))\n"


class LateNoise(nn.Module):
    """The noise sets in after 10 steps, so that no trial step can see it."""

    def __init__(self, shape, n_classes, noise=0.0):
        super().__init__()
        self.noise = noise
        self.out = nn.Linear(64, n_classes)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        if self.training:
            self.steps += 1
            x = x + self.noise * (self.steps > 10) * torch.randn_like(x)
        return self.out(x.flatten(1))


def from_file(shape, n_classes):
    bias, noise = json.loads(Path("settings.json").read_text())
    model = LateNoise(shape, n_classes, noise)
    nn.init.constant_(model.out.bias, bias)
    return model


def unreadable():
    return eval("lambda shape, n: nn.Sequential(nn.Flatten(), nn.Linear(64, n))")


def run(**options):
    return horizontal.run(**SMALL | options)


def identity(spec=Spec, **options):
    return Experiment.prepare(spec.build(SMALL | options)).chosen_identity()


def test_other_arguments_train_again_and_the_same_are_returned_with_a_word(capsys):
    quiet, noisy = (run(model=partial(LateNoise, noise=noise)) for noise in (0, 5))
    assert quiet.summary["test"]["loss"] < noisy.summary["test"]["loss"]
    assert "stored result" not in capsys.readouterr().err
    assert run(model=partial(LateNoise, noise=0)).folder == quiet.folder
    assert f"stored result of this run from {quiet.folder}" in capsys.readouterr().err


def test_what_a_model_reads_from_a_file_counts():
    found = []
    for settings in ([0, 0], [1, 0], [0, 1], [0, 0]):
        Path("settings.json").write_text(json.dumps(settings))
        found.append(identity(model=from_file))
    assert found[0] == found[3]
    assert found[0] != found[1] != found[2] != found[0]


def test_a_strategys_arguments_count():
    def strategy(gain):
        class Scaled(horizontal.Strategy):
            def loss(self, client, inputs, targets):
                return gain * super().loss(client, inputs, targets)

        return Scaled

    assert identity(strategy=strategy(1)) == identity(strategy=strategy(1)) != identity(strategy=strategy(2))


def test_code_without_source_always_trains_in_a_new_folder():
    model = unreadable()
    first = run(model=model)
    assert run(model=model).folder != first.folder
    with pytest.raises(InputError, match=r"cannot tell whether this is the same one.*no source text"):
        run(model=model, out=first.folder)


def test_a_study_of_code_without_source_works_and_inherits_nothing():
    Path("study.toml").write_text("seeds = [0]\nbase.rounds = 1\naxes.lr = [0.1, 0.2]\n")
    options = {"dataset": "digits", "clients": 2, "model": unreadable(), "report": False, "workers": 2}
    studies = [horizontal.study("study.toml", **options) for _ in range(2)]
    assert [study.summary["counts"]["finished"] for study in studies] == [2, 2]
    assert len({cell["run"] for study in studies for cell in study.summary["cells"]}) == 4


def test_a_new_option_changes_only_the_runs_that_use_it():
    class Later(Spec):
        clip: float = 1.0

    assert json.dumps(identity(Later)) == json.dumps(identity())
    assert identity(Later, clip=2) != identity()


def test_predict_and_join_go_by_source(monkeypatch, capsys):
    Path("own.py").write_text(FILE)
    trained = run(model="own.py:net")
    Path("own.py").write_text(f"rounds = 20\n{FILE}", newline="\r\n")
    # Another torch or CPU gives other initial weights.
    monkeypatch.setattr(nn.init, "kaiming_uniform_", lambda tensor, **_: nn.init.zeros_(tensor))
    assert torch.equal(horizontal.load(trained.folder).model[1].weight, trained.model[1].weight)
    digest = trained.manifest["code"]["model"]
    assert why_not_servers_code("model", digest, load_named("own.py:net", "--model")) is None
    Path("own.py").write_text(FILE.replace("n))", "n), nn.Identity())"))
    with pytest.raises(InputError, match="edited after training"):
        horizontal.load(trained.folder).client_model(0)
    horizontal.load(trained.folder, model="own.py:net").client_model(0)
    assert "source or arguments differ" in capsys.readouterr().err
    assert "not the server's model" in why_not_servers_code("model", digest, load_named("own.py:net", "--model"))
    # Code that cannot be identified is not shown to be the same.
    Path("own.py").write_text(FILE.replace("n))", "eval('n')))"))
    assert "uses eval()" in why_not_servers_code("model", digest, load_named("own.py:net", "--model"))
    with pytest.raises(InputError, match="cannot be identified"):
        horizontal.load(trained.folder).client_model(0)


def stored_by_default_name(name, label, **changes):
    """Put a format-2 run where the release would have, and return its folder and options."""
    manifest = RunFolder(STORED / name).manifest()
    manifest["identity"] |= changes
    folder = Path("runs", folder_name(label, manifest["identity"])).absolute()
    shutil.copytree(STORED / name, folder)
    RunFolder(folder).write_json("run.json", manifest)
    options = ("model", "strategy", "clients", "rounds", "lr", "precision", "device", "available")
    return folder, {key: manifest["spec"][key] for key in options}


def test_a_built_in_run_of_format_2_is_found_by_its_default_name():
    folder, options = stored_by_default_name("images", "digits-fedavg")
    assert run(**options, local_epochs=4).folder == folder


def test_local_steps_of_format_2_match_only_where_they_fit_in_an_epoch():
    short, options = stored_by_default_name("images", "digits-fedavg", local_epochs=1, local_steps=2)
    assert run(**options, local_steps=2).folder == short
    long, _ = stored_by_default_name("images", "digits-fedavg", local_epochs=1, local_steps=500)
    with pytest.raises(InputError, match="local_epochs is 1 there and None here"):
        run(**options, local_steps=500, out=long)
    assert run(**options, local_steps=500, local_epochs=1).folder == long


def test_a_users_model_of_format_2_is_never_found_by_name_and_never_refused_for_rounding(monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(STORED / "stored_model.py", ".")
    folder, options = stored_by_default_name("personal", "digits-fedper")
    assert run(**options).folder != folder
    monkeypatch.setattr(format_2, "_trial_fingerprint", lambda *_: "rounded otherwise")
    assert horizontal.load(folder).client_model(1)
    assert "does not compute exactly" in capsys.readouterr().err


def test_a_file_that_is_edited_during_a_study_is_not_run_under_its_old_identity():
    Path("own.py").write_text(FILE)
    spec = Spec.build(SMALL | {"model": "own.py:net"})
    cache = Cache()
    Experiment.prepare(spec, cache)
    in_a_worker = pickle.loads(pickle.dumps(cache))
    Path("own.py").write_text(FILE.replace("n))", "n), nn.Identity())"))
    with pytest.raises(FlkitError, match="edited while the study ran"):
        Experiment.prepare(spec, in_a_worker)
