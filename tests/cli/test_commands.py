import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

FLKIT = str(Path(sys.executable).with_name("flkit"))
DIGITS = "horizontal run --dataset digits --device cpu"


def flkit(line):
    return subprocess.run([FLKIT, *line.split()], capture_output=True, text=True, check=False)


def started(line, after, unit="round"):
    """The command and its workers, once it has reported that round."""
    process = psutil.Popen([FLKIT, *line.split()], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert any(text.startswith(f"{unit} {after}/") for text in process.stderr)
    return process, process.children(recursive=True)


def ended(process):
    for _ in range(600):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.1)
    return False


def test_json_is_all_that_stdout_carries():
    Path("net.py").write_text(
        "from torch import nn\nprint('loading')\n"
        "def Net(shape, n): return nn.Sequential(nn.Flatten(), nn.Linear(64, n))"
    )
    done = flkit(f"{DIGITS} --model net.py:Net --strategy fedprox --param mu=0.5 --rounds 2 --json --no-report --out r")
    summary = json.loads(done.stdout)
    assert (summary["parameters"], summary["rounds_run"], summary["spec"]["param"]) == (650, 2, {"mu": 0.5})
    assert summary["validation"].keys() == summary["test"].keys() == {"accuracy", "macro_f1", "loss"}
    assert [row["round"] for row in summary["history"]] == [0, 1, 2]
    assert summary["history"][summary["best_round"]]["validation_accuracy"] == summary["validation"]["accuracy"]
    assert "round 2/2" in done.stderr
    assert not Path("r/report.html").exists()
    assert f"{summary['test']['accuracy']:.4f}" in flkit("report r").stdout
    assert Path("r/report.html").exists()


def test_tables_are_taken_as_arguments_and_predicted(patients):
    patients[:200].to_csv("north.csv", index=False)
    patients[200:].to_csv("south.csv", index=False)
    assert "0: north, 1: south" in flkit("horizontal run north.csv south.csv --label ill --rounds 1 --out r").stdout
    said = json.loads(flkit("horizontal predict r south.csv --output p.csv --id ward --json").stdout)
    assert (said["rows"], said["output"]) == (100, "p.csv")
    assert Path("p.csv").read_text(encoding="utf-8-sig").startswith("ward,prediction,")


def test_an_error_in_a_users_code_names_its_line():
    Path("net.py").write_text("from torch import nn\n\ndef Net(shape, n):\n    return nn.Linear(n)")
    assert "(Net in net.py, line 4)" in flkit(f"{DIGITS} --model net.py:Net").stderr


def test_pima_with_chosen_columns():
    done = flkit("vertical pima --columns lab=Glucose,Insulin --columns gp=Age --folds 2 --repeats 1 --epochs 2 --json")
    models = json.loads(done.stdout)["models"]
    assert list(models) == ["lab", "gp", "split", "split_private", "centralized"]
    assert models["split"]["auc"].keys() == models["gp"]["accuracy"].keys() == {"mean", "std"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("horizontal run --strategy fedprocs", 'Did you mean "fedprox"?'),
        ("horizontal run --alpha 0", "--alpha should be greater than 0"),
        ("horizontal run --lr nan", "--lr should be a finite number"),
        ("horizontal run --rounds many", "--rounds should be a valid integer"),
        ("horizontal run --param mu=1", "fedavg takes no --param"),
        ("horizontal run --strategy fedadam --param beta1=0", 'Did you mean "beta_1"?'),
        ("horizontal run --strategy fedprox --param mu", "takes KEY=VALUE"),
        ("horizontal run --dataset cifar-10", 'Did you mean "cifar10"?'),
        ("vertical pima --clients 9", "--clients should be less than or equal to 8"),
        ("horizontal study course --alpha 0", "Error: --alpha should be greater than 0"),
        ("horizontal study cours", 'Did you mean "course"?'),
        ("horizontal partition --dataset digits --alpha 0.01 --clients 500", "Raise --alpha or lower --clients"),
        ("horizontal partition --alpha 1 --target-hd 0.5", "Leave out --alpha"),
        ("horizontal predict r new.csv", "with --output FILE.csv"),
        ("vertical predict r a.csv b.csv", "with --output FILE.csv"),
        ("report .", "not a run folder"),
    ],
)
def test_bad_input_exits_2_with_one_line(line, message):
    done = flkit(line)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert not Path("runs").exists()


def test_killed_and_interrupted_runs_end_their_workers_and_resume_to_the_same_weights():
    line = f"{DIGITS} --strategy fedadam --rounds 20 --local-epochs 2 --select last --no-report --json --workers"
    for round_, kill in ((2, signal.SIGKILL), (8, signal.SIGINT)):
        process, workers = started(f"{line} 2 --out cut", after=round_)
        process.send_signal(kill)
        assert len(workers) >= 2
        assert all(map(ended, [process, *workers]))
        assert "Traceback" not in process.communicate()[1]
    resumed = flkit(f"{line} 2 --out cut")
    whole = flkit(f"{line} 1 --out whole")
    assert "Resuming" in resumed.stderr
    assert json.loads(resumed.stdout)["weights_sha256"] == json.loads(whole.stdout)["weights_sha256"]


def test_a_dead_worker_gives_one_error():
    process, workers = started(f"{DIGITS} --rounds 1000 --workers 2", after=1)
    for worker in workers:
        worker.kill()
    assert process.communicate()[1].splitlines()[-1].startswith("Error: A worker process died")
    assert process.returncode == 1


def test_partition_and_explore_print_json_and_can_be_reported_again():
    summary = json.loads(flkit("horizontal partition --dataset digits --clients 4 --json --no-report --out p").stdout)
    assert (len(summary["counts"]), sum(map(sum, summary["counts"]))) == (4, 1078)
    assert summary["skew"].keys() == {"hd", "jsd", "emd", "psi"}
    assert json.loads(flkit("data explore digits --json --no-report --out d").stdout)["rows"]["test"] == 540
    for folder in ("p", "d"):
        assert flkit(f"report {folder}").returncode == 0
        assert Path(folder, "report.html").exists()


def test_a_killed_study_reports_what_it_has_and_resumes_to_the_same_scores():
    Path("s.toml").write_text(
        'base = { dataset = "digits", device = "cpu", optimizer = "sgd", rounds = 25, select = "last" }\n'
        'axes.strategy = ["scaffold", "fedyogi", "fedper", "fednova"]\n[quick]\nseeds = [1]'
    )
    line = "horizontal study s.toml --quick --no-report --json --workers"
    process, workers = started(f"{line} 1 --out cut", after=2, unit="run")
    process.kill()
    assert all(map(ended, [process, *workers]))
    assert "unfinished" in flkit("report cut").stdout
    resumed, whole = (json.loads(flkit(f"{line} 3 --out {out}").stdout) for out in ("cut", "whole"))
    assert resumed["counts"]["finished"] == 4
    losses = [[cell["measures"]["test_loss"] for cell in summary["cells"]] for summary in (resumed, whole)]
    assert losses[0] == losses[1]
