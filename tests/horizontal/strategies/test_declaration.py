"""What the author of a strategy is told about mistakes in the class itself."""

import pytest
from pydantic import Field, field_validator

from flkit.horizontal import InputError, Strategy
from flkit.horizontal.strategies.loading import build_own
from flkit.horizontal.strategies.registry import BUILT_IN


@pytest.mark.parametrize(
    ("base", "attributes", "advice"),
    [
        (Strategy, {"mu": 0.01}, "`mu: float = 0.01`"),
        (Strategy, {"steps": Field(3, gt=0)}, "`steps: int = Field(...)`"),
        (BUILT_IN["fedprox"], {"mu": 0.5}, "`mu: float = 0.5`"),
        (Strategy, {"needs_each_updates": True}, 'Did you mean "needs_each_update"?'),
    ],
)
def test_an_attribute_without_a_type_is_told_how_to_have_one(base, attributes, advice):
    with pytest.raises(InputError) as caught:
        type("Mine", (base,), attributes | {"__module__": __name__})
    assert advice in str(caught.value)


@pytest.mark.parametrize("base", [Strategy, BUILT_IN["fedprox"]])
@pytest.mark.parametrize(("method", "hook"), [("compute_loss", "loss"), ("agregate", "aggregate")])
def test_a_misnamed_hook_is_refused(run, base, method, hook):
    mine = type("Mine", (base,), {method: lambda self: None, "__module__": __name__})
    with pytest.raises(InputError, match=f'"{method}" is not one.* Did you mean "{hook}"'):
        run(strategy=mine)


def test_helpers_validators_and_new_defaults_are_no_mistakes():
    class WithHelper(Strategy):
        def loss(self, client, inputs, targets):
            return self.penalty()

        def penalty(self):
            return 0

    class OtherPenalty(WithHelper):
        def penalty(self):
            return 1

    class Stronger(BUILT_IN["fedprox"]):
        mu: float = 1.0

        @field_validator("mu")
        @classmethod
        def rounded(cls, value):
            return round(value)

    for strategy in (WithHelper, OtherPenalty, Stronger, *BUILT_IN.values()):
        assert isinstance(build_own(strategy, {}), strategy)
