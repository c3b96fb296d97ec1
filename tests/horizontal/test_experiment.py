"""What the runs of a study share through their cache."""

from flkit.datasets import DataSpec
from flkit.horizontal import Spec, experiment
from flkit.horizontal.experiment import Experiment
from flkit.horizontal.spec import AFFECTS_NETWORK
from flkit.shared.cache import Cache

SMALL = {"dataset": "digits", "model": "mlp", "sample": 200, "clients": 2, "device": "cpu", "precision": "fp32"}


def test_runs_share_a_network_unless_an_option_affects_it():
    cache = Cache()

    def network(**changes):
        return Experiment.prepare(Spec.build(SMALL | changes), cache).network

    assert network(lr=0.1, clients=3, strategy="fedprox") is network()
    for change in ({"seed": 1}, {"batch_size": 8}, {"precision": "auto"}, {"scaling": "none"}):
        assert network(**change) is not network()


def test_every_option_that_building_a_network_reads_is_in_its_key(monkeypatch):
    spec = Spec.build(SMALL)
    data = Experiment.prepare(spec).data
    read = set()

    def recording(self, name):
        read.add(name)
        return object.__getattribute__(self, name)

    monkeypatch.setattr(Spec, "__getattribute__", recording)
    experiment._network(spec, data, "", Cache())
    options = {name: option for name, option in Spec.model_fields.items() if name in read - set(DataSpec.model_fields)}
    assert "scaling" in read
    assert [name for name, option in options.items() if AFFECTS_NETWORK not in option.metadata] == []
