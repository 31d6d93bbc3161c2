"""Orientations, coded against the frame that a splat's neighbours share.

A needle is a direction and a twist about it that hardly shows; a disc likewise, with its normal. That
direction, the pole, is coded as a tilt and a bearing from where the neighbours put it. A symmetric tensor
is (xx, yy, zz, xy, xz, yz), and each number here is a vector of 16 splats.
"""

from __future__ import annotations

from typing import Any

from splatpack.codec.adaptive.exact import clamp, cos_sin, cross, dot, exact_helper, mix, normalised
from splatpack.kernels.simd import absolute, maximum, sqrt, where


@exact_helper
def choose(mask: Any, a: Any, b: Any) -> Any:
    return where(mask, a[0], b[0]), where(mask, a[1], b[1]), where(mask, a[2], b[2])


@exact_helper
def shape_tensor(long: Any, length: Any, thin: Any, flatness: Any) -> Any:
    """Positive along the long axis and negative along the thin one, each by how marked it is."""
    a, b = clamp(length, 0.0, 2.0), clamp(flatness, 0.0, 2.0)
    x, y = mix(long, a * long[0], thin, -b * thin[0]), mix(long, a * long[1], thin, -b * thin[1])
    return x[0], y[1], long[2] * (a * long[2]) - thin[2] * (b * thin[2]), x[1], x[2], y[2]


@exact_helper
def deviator(m: Any) -> Any:
    """The tensor without its trace and at unit norm; that norm; and the result's determinant."""
    third = (m[0] + m[1] + m[2]) / 3.0
    diagonal, rest = (m[0] - third, m[1] - third, m[2] - third), (m[3], m[4], m[5])
    norm = sqrt(dot(diagonal, diagonal) + 2.0 * dot(rest, rest))
    scale = 1.0 / (norm + 1e-6)
    xx, yy, zz = diagonal[0] * scale, diagonal[1] * scale, diagonal[2] * scale
    xy, xz, yz = m[3] * scale, m[4] * scale, m[5] * scale
    return (xx, yy, zz, xy, xz, yz), norm, dot((xx, xy, xz), cross((xy, yy, yz), (xz, yz, zz)))


@exact_helper
def expected_frame(m: Any, sign: Any) -> Any:
    """The eigenvectors of `sign * m` with the greatest and with the least eigenvalue."""
    x = m[0] * sign + 0.82, m[3] * sign, m[4] * sign
    y = x[1], m[1] * sign + 0.82, m[5] * sign
    z = x[2], y[2], m[2] * sign + 0.82
    a, b, c = x, y, z
    for _ in range(4):
        ab, ac, bc = dot(a, b), dot(a, c), dot(b, c)
        a, b, c = (dot(a, a), ab, ac), (ab, dot(b, b), bc), (ac, bc, dot(c, c))
    pole = normalised(choose(c[2] > maximum(a[0], b[1]), c, choose(b[1] > a[0], b, a)))
    zero = sign * 0.0
    u = normalised(choose(absolute(pole[0]) > 0.7, (-pole[1], pole[0], zero), (zero, -pole[2], pole[1])))
    v = cross(pole, u)
    along_u, along_v = (dot(x, u), dot(y, u), dot(z, u)), (dot(x, v), dot(y, v), dot(z, v))
    gap, mixed = (dot(v, along_v) - dot(u, along_u)) * 0.5, -dot(v, along_u)
    larger = absolute(gap) + sqrt(gap * gap + mixed * mixed) + 1e-6
    return pole, normalised(mix(u, where(gap > 0.0, larger, mixed), v, where(gap > 0.0, mixed, larger)))


@exact_helper
def tilted(pole: Any, side: Any, cos_tilt: Any, sin_tilt: Any, bearing: Any) -> Any:
    """The frame turned the shortest way, so that its pole leans towards `bearing`, in turns from `side`."""
    cos_bearing, sin_bearing = cos_sin(bearing)
    towards = mix(side, cos_bearing, cross(pole, side), sin_bearing)
    lean = mix(towards, cos_tilt - 1.0, pole, -sin_tilt)
    return mix(pole, cos_tilt, towards, sin_tilt), mix(side, 1.0, lean, cos_bearing)


@exact_helper
def twisted(pole: Any, side: Any, twist: Any) -> Any:
    cosine, sine = cos_sin(twist)
    return mix(side, cosine, cross(pole, side), sine)


@exact_helper
def quaternion(a: Any, c: Any) -> Any:
    """The unit quaternion (w, x, y, z) whose first and third axes are `a` and `c`."""
    b = cross(c, a)
    ww, xx = 1.0 + a[0] + b[1] + c[2], 1.0 + a[0] - b[1] - c[2]
    yy, zz = 1.0 - a[0] + b[1] - c[2], 1.0 - a[0] - b[1] + c[2]
    wx, wy, wz, xy, xz, yz = b[2] - c[1], c[0] - a[2], a[1] - b[0], a[1] + b[0], c[0] + a[2], b[2] + c[1]
    upper, w_wins, y_wins = c[2] < 0.0, ww > zz, yy > xx
    w = where(upper, where(y_wins, wy, wx), where(w_wins, ww, wz))
    v = choose(upper, choose(y_wins, (xy, yy, yz), (xx, xy, xz)), choose(w_wins, (wx, wy, wz), (xz, yz, zz)))
    scale = where(w < 0.0, -1.0, 1.0) / sqrt(w * w + dot(v, v))
    return w * scale, v[0] * scale, v[1] * scale, v[2] * scale
