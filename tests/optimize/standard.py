"""Running the SPZ, SOG and compressed PLY encoders on sensitivities that are measured once."""

import pickle
from dataclasses import replace
from functools import cache
from importlib import import_module

import numpy as np

import splatpack
from splatpack.formats.registry import output_format
from splatpack.kernels.morton import morton_order
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.encoders.sh_degree import lower_degree
from splatpack.optimize.importance.measure import importance
from splatpack.runtime.outputs import Output
from splatpack.scene import Metadata
from splatpack.source import MemorySource
from tests.interop.agreement import assert_same

PRICE = 1e-10


@cache
def measured(degree=3, mode="default"):
    scene = splatpack.demo_scene(4000, degree)
    if mode == "2dgs":
        scene = scene.replace(log_scales=scene.log_scales + np.array([0, 0, -np.inf]))
    scene = scene[morton_order(scene.positions)].replace(meta=Metadata(mode))
    return Measured(scene, importance(scene, views=12))


def changed(region, **arrays):
    return Measured(region.splats.replace(**arrays), region.sensitivity)


def fitted(path, region, price=PRICE, sh_degree=None, pieces=1, **options):
    """The encoder, and the scene cut into regions."""
    module = import_module(f"splatpack.optimize.encoders.{output_format(path).name}")
    encoder, losses = module.start(MemorySource(region.splats), sh_degree, {}, **options)
    region = lower_degree(region, losses.sh_degree)
    regions = [region.take(rows) for rows in np.array_split(np.arange(len(region.splats)), pieces)]
    return pickle.loads(pickle.dumps(encoder.fitted(regions, price))), regions


def written(path, region, price=PRICE, **options):
    """What a reader gets and the report, once it is checked that the encoder foresaw both."""
    encoder, regions = fitted(path, region, price, **options)
    encoded = [encoder.encode(piece, price) for piece in regions]
    payloads = pickle.loads(pickle.dumps([own.payload for own in encoded]))
    with Output(path, force=True) as output:
        report = encoder.write(output, lambda: payloads)
    read = splatpack.read(path)
    origin = region.splats.meta.origin
    shift = np.subtract(read.meta.origin, origin)
    read = read.replace(positions=read.positions + shift, meta=replace(read.meta, origin=origin))
    assert_same(read, splatpack.Splats.concatenate([own.decoded for own in encoded]))
    assert (report.count, report.size) == (len(read), path.stat().st_size)
    assert encoder.size(lambda: payloads) == report.size
    return read, report
