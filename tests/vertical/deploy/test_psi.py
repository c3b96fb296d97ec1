import numpy as np
import pytest
from nacl import bindings as sodium

from flkit.vertical.deploy import psi
from flkit.vertical.deploy.messages import MalformedMessageError


def test_only_shared_ids_meet_and_no_point_comes_twice():
    a = psi.Blinder()
    b = psi.Blinder()
    mine = a.blind_ids(["007", "x", "é"])
    theirs = b.blind_ids(["é", "7", "007"])
    assert psi.find_points(b.blind_points(mine), a.blind_points(theirs)).tolist() == [2, -1, 0]
    assert (
        psi.find_points(mine, theirs).tolist()
        == psi.find_points(mine, psi.Blinder().blind_ids(["007"])).tolist()
        == [-1] * 3
    )
    assert psi.find_points(mine, theirs[[0, 0]]) is None


def test_points_outside_the_group_are_refused():
    of_order_four = bytes(32)
    good = psi.Blinder().blind_ids(["a"]).tobytes()
    for point in (
        of_order_four,
        b"\x01" + bytes(31),
        b"\xff" * 32,
        sodium.crypto_core_ed25519_add(good, of_order_four),
    ):
        for check in (psi.Blinder().blind_points, psi.check_points):
            with pytest.raises(MalformedMessageError):
                check(np.frombuffer(point, np.uint8)[None])
