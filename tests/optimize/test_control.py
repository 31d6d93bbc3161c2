"""Meeting a size over many regions, with a formula in place of an encoder."""

from types import SimpleNamespace

import numpy as np
import pytest

from splatpack.optimize.rate import control
from splatpack.optimize.rate.regions import EncodedRegion
from splatpack.optimize.rate.request import Request
from splatpack.optimize.rate.search import Target

COUNT = 24


@pytest.mark.parametrize("power", [0.22, 0.32, 0.4])
@pytest.mark.parametrize("seed", range(8))
def test_unlike_regions_meet_a_size_in_under_two_passes(power, seed, monkeypatch):
    sizes, encoded = np.random.default_rng(seed).lognormal(14, 0.12, COUNT), []
    target = Target(size=round(0.97 * sizes.sum()))
    request = Request(size=target.size, sh_degree=0)
    regions = [
        SimpleNamespace(share=1 / COUNT, region=SimpleNamespace(index=n), request=request)
        for n in range(COUNT)
    ]

    def encode(job, encoder, wave, price):
        encoded.extend(wave)
        return [
            EncodedRegion(own, price, "", round(sizes[own.region.index] / price**power), None) for own in wave
        ]

    monkeypatch.setattr(control, "encode_regions", encode)
    monkeypatch.setattr(control, "size_of", lambda job, encoding: encoding.count)
    pilots = control.trial_of(
        None, control.Encoding(None, encode(None, None, regions[2::4], 1.0)), target, 1.0
    )
    best = control._corrected(None, control._from_pilots(None, pilots, regions, target), target)
    assert len(best.result.parts) == COUNT and 0.97 * target.size <= best.size <= target.size
    assert len(encoded) < 2 * COUNT
