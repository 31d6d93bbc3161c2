"""The constants that decide quality, in one place. Those of a file format stay with that format.

Values were chosen on plush, tree, plant, campsite and apartment, by the bytes at equal PSNR on cameras that
the encoder never sees, under the condition that the generated scenes of `tests/optimize/test_promise.py`
pass. "Widths" are multiples of the size of the splats in the part of the scene concerned.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The promise
    default_quality: float = 42.0
    """dB. An error of two steps of an 8-bit screen."""
    default_price: float = 0.7
    """Where the search starts. The error model says 1; real captures end between 0.3 and 1.2."""
    most_price_rise: tuple[float, float] = (1.35, 4.5)
    """How far above that the search may go: in a small scene, and in one with twice the held-out views, where
    the grants for untried sides have also raised every floor."""
    fixed_width_rise: float = 3.0
    """How much further in a format whose steps are fixed, and so fine that only lost splats make errors."""
    weakest_db: float = 7.0
    """How far below the target a part may fall."""
    floor_db: float = 5.0
    """How far below the target the error model lets a part fall in the view that asks most of it. Other
    views ask for other bits, so that parts come out about 4 dB better than this."""
    unlikely_floor_db: tuple[float, float] = (8.0, 11.0)
    """The same, from a side that the capture's cameras did not see: as SH suggest, and as poses show."""
    close_up_db: float = 2.5
    """How far below the target the weakest quarter of the close-ups may begin."""
    safety_margin_db: float = 0.3
    """Taken off the measured PSNR, since real cameras never quite match generated ones."""
    dark: tuple[float, float] = (0.25, 0.5)
    """Of white. A view whose highlights are under the first is brightened fully; over the second, not."""
    highlight: float = 0.75
    """Of white: where brightening puts the highlights, as a camera's exposure would."""
    most_brightening: float = 16.0
    """Four stops. Below that, an 8-bit photo held nothing but noise."""

    # Views
    region_splats: int = 560_000
    """Splats that one task measures and encodes: about 1 GB at SH degree 3."""
    surroundings_share: float = 0.2
    """Splats from other regions that are drawn with a region, as a share of `region_splats`."""
    likely_views: int = 64
    """For a scene of one region. Fewer cost bytes, since sensitivities grow noisy."""
    held_out_views: int = 24
    """For a scene of one region. Their mean is good to about 0.4 dB."""
    fewest_views_share: float = 0.2
    """Of those two counts, what each region of a large scene still gets."""
    usual_distance: float = 260.0
    """Widths from a camera to what it looks at: training refines splats until they are 2 pixels wide."""
    close_up_pixels: float = 1.3
    """Pixels to a width, in a close-up that measures a part. Fewer pixels cover more of the scene."""
    spot_check_pixels: float = 3.0
    """The same, in one that grades or teaches. The screen's filter then hides none of the detail."""
    resolved_pixels: float = 0.7
    """Pixels to a width, below which a view has not seen a part's detail."""
    least_free_space: float = 10.0
    """Widths. Nobody looks at a part from a narrower gap."""
    coverage_draws: tuple[float, float] = (2.5, 2.5e6)
    """Splats that close-ups of unseen parts may draw: so many for each splat, and so many in a scene."""
    opaque: float = 0.004
    """The transmittance at which the encoder's renders stop blending: one step of an 8-bit screen."""
    measuring_zoom: float = 0.6
    """Likely views measure at this share of their resolution, which is that of a close-up."""
    sharpening: float = 0.12
    """Of the screen filter's variance, what sensitivities to shape allow for. Visitors see three times the
    detail that measuring views do, and so resolve the needles that the filter blurs."""

    attention_bits: float = 4.0
    """Sets how many bits follow the likely views: they then give a third of a splat's worth, and the floor
    the rest. From none to all, sizes move by 3%."""

    # What views miss
    neighbour_share: tuple[float, float] = (0.1, 1.5)
    """Of its neighbours' visibility, what a splat is granted however hidden it was: if its part has been
    tried from every side, and if from none."""
    scene_share: tuple[float, float] = (0.02, 3.0)
    """The same, of the visibility that is usual in the scene."""
    small_scene_bits: float = 1e5
    """Worth that is shared out among all splats. A scene that is no larger than a header then stays whole."""

    # The error model
    dropped_gain: float = 1.8
    """The rendered error of dropping splats, over the sum of what each alone would make."""
    kept_bits: tuple[float, float] = (12.75, 2.55)
    """The error that rounding leaves in a splat, in bits' worth: this, and this much for each SH degree."""
    worth_bits: float = 10.0
    """A splat stays if dropping it alone would cost this many bits' worth of error. It takes several times as
    many to store, but the errors of neighbours that go together add up faster than their squares."""
    worth_power: float = 0.6
    faint_power: float = 0.4
    """Above a price of 1, `worth_bits` and the `faint_` pair rise only with these powers of it. A tight
    size is better met by merging and by coarse steps than by holes."""
    position_gain: float = 1.5
    shape_gain: float = 1.7
    alpha_gain: float = 1.2
    """The rendered cost of real rounding errors, over that of small errors in one splat."""
    made_up: float = 0.8
    """How much of a scale's error, of the part that opacity could make up for, it does."""
    faint_bits: float = 200.0
    faint_colour_bits: float = 50.0
    """Geometry, and colour, are weighed as if each splat were worth this much more. Coarse errors in faint
    splats show beyond their sensitivity: their tails come out past edges, and all blur them alike."""
    heavy_bits: float = 1e4
    """Past this worth, a move costs more by changing the order of blending than by changing the footprint."""

    # Merging
    merge_bits: float = 6.0
    """Two splats are merged if that alone would cost less than this many bits' worth of error."""
    tight_price: float = 9.0
    """Above this price, about 34 dB, that bar rises with its power of 1.5."""
    coarse_price: float = 3.0
    coarse_power: float = 0.5
    """Above this price, about 38 dB, the errors of splats that are left weigh more by this power of it."""
    unseen_bits: float = 0.5
    """A splat worth less is dropped without being merged, which would only cost time."""
    least_contrast: float = 0.01
    """Squared colour difference that a change of outline is charged for, even against the same colour."""

    # Fitting
    fitted_merge_gain: float = 6.0
    """How much harder splats are merged when a fit follows, which repairs most of the error."""
    thinning_price: float = 0.65
    """The price at which splats are thinned for a quality, over the one that reaches it without."""
    fit_price: float = 1.4
    """The price of a bit in a fit, over the encoder's. The fit's own errors are mostly repaired."""
    fading_share: float = 0.6
    """Of a splat's bits, what it pays for being e times as conspicuous."""
    usual_splat_bits: float = 55.0
    """What a splat takes in a `.spk`, for which the thresholds above were chosen."""
    quick_steps: tuple[int, int] = (140, 70)
    """The fit that a scene of one region, or each region of many, gets without `--refine`. It doubles the
    time, and saves a tenth."""
    quick_thinning_power: float = 0.7
    """Above 1, it thins at this power of the price, since it is too short to repair more."""
    quick_fit_splats: int = 20_000
    quick_fit_spare: float = 0.25
    """That fit pays for a scene with this many splats, of which this share could be merged or dropped."""
    splats_per_step: int = 200
    refine_steps: tuple[int, int] = (200, 1200)
    """The default budget of `--refine`: a step for so many splats, within these bounds."""
    bits_per_db: tuple[float, float] = (2.0, 1.2)
    """What a decibel costs each splat: this, and this much for each SH degree."""
    least_saving: float = 0.02
    """The share of the bytes that a fit must save. Less is within the noise of the held-out views."""


TUNING = Tuning()
