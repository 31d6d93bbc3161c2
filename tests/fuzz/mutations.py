"""Seeded changes to bytes, text and JSON. Each takes a `random.Random` and gives new bytes."""

import copy
import json
import math
import re
import struct

_EDGES = [0, 1, 2, 3, 4, 5, 15, 16, 17, 63, 64, 65]
_EDGES += [2**bits + step for bits in (7, 8, 14, 15, 16, 18, 24, 31, 32, 53, 63, 64) for step in (-1, 0, 1)]
INTEGERS = [*_EDGES, -1, -2, -(2**31), -(2**63), 10**6, 10**12, 10**400]
FLOATS = [0.0, -0.0, 0.5, -1.0, 88.0, 89.0, -104.0, 1e-45, 1e-38, 1e-20, 1e10, 1e20, -1e30, 3.4e38, -3.4e38]
FLOATS += [math.inf, -math.inf, math.nan]
_DOUBLES = [*FLOATS, 1e39, 1e160, 1.7e308, -1.7e308, 5e-324]
_WORDS = ["", " ", "\0", "\n", "\x1b[2J", "é", "²", "٣", "\ud800", "{input}", '"', "a" * 300, "9" * 5000, "x"]
_WORDS += [".", "..", "../x", "/x", "a/b", "data:", "data:;base64,A", "%00", "%ff", "meta.json", "opacity"]
_TOKEN = re.compile(rb"[\w.+-]+|\S")
_DEEP = "\0deep"


def mutate_in_place(data, rng):
    """The same length, with a few bytes or numbers replaced. Headers come first, so the start gets more."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4, 16]) if data else 0):
        at = int(len(data) * rng.random() ** rng.choice([1, 1, 4]))
        width = rng.choice([1, 2, 4, 4, 8])
        old = int.from_bytes(data[at - at % width :][:width], "little")
        kind = rng.randrange(6)
        if kind == 0:
            new = bytes([data[at] ^ 1 << rng.randrange(8)])
        elif kind == 1:
            new = rng.choice([rng.randbytes(width), b"\0" * 4 * width, b"\xff" * 4 * width])
        elif kind == 2:
            new = (
                struct.pack("<d", rng.choice(_DOUBLES))
                if width == 8
                else struct.pack("<f", rng.choice(FLOATS))
            )
        else:
            new = (_near(old, rng) % 256**width).to_bytes(width, "little")
        at -= at % len(new) if kind > 1 and rng.random() < 0.8 else 0
        data[at : at + len(new)] = new[: len(data) - at]
    return bytes(data)


def mutate_bytes(data, rng):
    """As `mutate_in_place`, or cut, or with a run left out, repeated or added."""
    if rng.random() < 0.75:
        return mutate_in_place(data, rng)
    at, length = rng.randint(0, len(data)), rng.choice([1, 2, 4, 32, 500])
    return rng.choice(
        [
            data[:at],
            data[:-length],
            data[:at] + data[at + length :],
            data[: at + length] + data[at:],
            data[:at] + rng.randbytes(length) + data[at:],
            data + bytes(length),
        ]
    )


def mutate_text(data, rng):
    """With a word replaced, or a line left out, repeated or moved."""
    tokens, lines = list(_TOKEN.finditer(data)), data.splitlines(keepends=True)
    if not tokens or rng.random() < 0.15:
        return mutate_bytes(data, rng)
    if rng.random() < 0.25:
        line = lines.pop(at := rng.randrange(len(lines)))
        for _ in range(rng.randrange(3)):
            lines.insert(rng.choice([at, rng.randint(0, len(lines))]), line)
        return b"".join(lines)
    token = tokens[int(len(tokens) * rng.random() ** rng.choice([1, 3]))]
    old = int(token[0]) if token[0].isdigit() and len(token[0]) < 20 else 0
    choices = [_near(old, rng), rng.choice(_DOUBLES), rng.choice(_WORDS)]
    word = rng.choice([str(rng.choice(choices)).encode(errors="surrogatepass"), rng.choice(tokens)[0]])
    data = data[: token.start()] + word + data[token.end() :]
    return mutate_text(data, rng) if rng.random() < 0.2 else data


def mutate_value(document, rng):
    """A copy of a JSON value in which some value is left out, repeated, changed or of another type."""
    holder = [copy.deepcopy(document)]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        places = list(_places(holder, rng))
        parent, key = rng.choice(places)
        old, (other, other_key) = parent[key], rng.choice(places)
        kind = rng.randrange(10)
        if kind == 0 and parent is not holder:
            del parent[key]
        elif kind == 1 and isinstance(old, list):
            parent[key] = rng.choice([old * 2, old[1:], old[::-1]])
        elif kind == 2:
            parent[key] = copy.deepcopy(other[other_key])
        elif kind == 3:
            parent[key] = rng.choice([None, True, False, [], {}, [old], {"0": old}, "1", 1, 1.5, _DEEP])
        elif isinstance(old, str):
            texts = [p[k] for p, k in places if isinstance(p[k], str)]
            parent[key] = rng.choice([rng.choice(_WORDS), rng.choice(texts), old + rng.choice(_WORDS)])
        elif type(old) is int and kind < 9:
            parent[key] = _near(old, rng)
        elif isinstance(old, dict):
            old[rng.choice([k for p, k in places if isinstance(p, dict)] or ["x"])] = _near(0, rng)
        else:
            parent[key] = rng.choice([*_DOUBLES, 10**400, 1, -1])
    return holder[0]


def mutate_json(data, rng):
    if rng.random() < 0.05:
        return mutate_text(data, rng)
    depth = rng.choice([40, 400, 900, 5000])
    text = json.dumps(mutate_value(json.loads(data), rng))
    return text.replace(json.dumps(_DEEP), "[" * depth + "]" * depth).encode()


def _near(number, rng):
    return rng.choice([number + 1, number - 1, number * 2, number // 2, *rng.sample(INTEGERS, 3)])


def _places(parent, rng):
    """Container and key of each value; of a long list, only a few."""
    keys = list(parent) if isinstance(parent, dict) else range(len(parent))
    for key in [0, *rng.sample(keys, 3)] if isinstance(parent, list) and len(keys) > 8 else keys:
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key], rng)
