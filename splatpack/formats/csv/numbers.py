"""Decimal text to and from floats, for CSV. Cells that are not numbers are reported by their place."""

from __future__ import annotations

import numpy as np

from splatpack.runtime.jit import helper, kernel

MAX_NUMBER_BYTES = 17
"""The longest float32 and its comma: -0.000123456789,"""

SKIP, SINGLE, DOUBLE, OPTIONAL = 0, 1, 2, 4
"""How to store a column. An `OPTIONAL` one takes an empty cell for NaN."""
BAD_CELL, SHORT_ROW, LONG_ROW, NO_ROW = 1, 2, 3, 4

_POWERS = np.array([float(f"1e{power}") for power in range(309)])
_PAIRS = np.frombuffer("".join(f"{pair:02}" for pair in range(100)).encode(), np.uint8)
_INFINITY = np.frombuffer(b"Infinity", np.uint8)
_LF, _CR, _TAB, _END_OF_FILE = 10, 13, 9, 26
_SPACE, _QUOTE, _HASH, _PLUS, _COMMA, _MINUS, _POINT, _SLASH, _ZERO, _CAPITAL_A, _LOWER_E = b' "#+,-./0Ae'


@helper
def _is_capital(byte: int) -> bool:
    return _CAPITAL_A <= byte < _CAPITAL_A + 26 or byte == _SLASH


@helper
def _is_blank(text: np.ndarray, at: np.uint64, delimiter: int) -> bool:
    """Whether a line has no values, or is a comment. Every text here ends with a line feed."""
    while text[at] in (delimiter, _SPACE, _TAB, _QUOTE, _END_OF_FILE):
        at += np.uint64(1)
    if text[at] != _HASH:
        return text[at] == _LF or text[at] == _CR
    # A spreadsheet's errors, such as #N/A and #DIV/0!, are cells.
    return not (_is_capital(text[at + np.uint64(1)]) and _is_capital(text[at + np.uint64(2)]))


@kernel
def mark_rows(text: np.ndarray, starts: np.ndarray, delimiter: int, rows: np.ndarray) -> None:
    """Set `rows[i]` to whether the line at `starts[i]` holds a splat."""
    for i in range(len(starts)):
        rows[i] = not _is_blank(text, np.uint64(starts[i]), delimiter)


@helper
def _digit(text: np.ndarray, at: np.uint64) -> np.uint64:
    """Ten or more for anything else."""
    return np.uint64(text[at]) - np.uint64(_ZERO)


@helper
def _word(text: np.ndarray, at: np.uint64) -> tuple[float, np.uint64]:
    """NaN, inf or Infinity in any case, and where it ends; `at` itself if it is none of them."""
    matched = np.uint64(0)
    while matched < 8 and text[at + matched] | 32 == _INFINITY[matched] | 32:
        matched += np.uint64(1)
    if matched == 3 or matched == 8:
        return np.inf, at + matched
    is_nan = (
        text[at] | 32 == 110 and text[at + np.uint64(1)] | 32 == 97 and text[at + np.uint64(2)] | 32 == 110
    )
    return np.nan, at + np.uint64(3) if is_nan else at


@helper
def _halves(value: float) -> tuple[float, float]:
    spread = value * (2.0**27 + 1)
    high = spread - (spread - value)
    return high, value - high


@helper
def _quotient(digits: int, divisor: float) -> float:
    """For more digits than a double holds: corrected by the exact remainder, from Dekker's product."""
    rounded = np.float64(digits)
    first = rounded / divisor
    (a, b), (c, d), product = _halves(first), _halves(divisor), first * divisor
    remainder = (rounded - product) - (((a * c - product) + a * d + b * c) + b * d)
    return first + (remainder + (digits - np.int64(rounded))) / divisor


@helper
def _number(text: np.ndarray, at: np.uint64, point: int) -> tuple[float, np.uint64]:
    """A number, and where it ends; `at` itself if there is none.

    Doubles from 1e-5 to 1e15, written with up to 17 digits, return exactly; others within two last places.
    """
    start, sign = at, 1.0 - 2.0 * (text[at] == _MINUS)
    at += np.uint64((text[at] == _MINUS) | (text[at] == _PLUS))
    first, digits, power = at, np.uint64(0), 0
    while _digit(text, at) < np.uint64(10):
        if digits < np.uint64(10**18):
            digits = digits * np.uint64(10) + _digit(text, at)
        else:
            power += 1
        at += np.uint64(1)
    found = at > first
    if text[at] == point:
        at += np.uint64(1)
        while _digit(text, at) < np.uint64(10):
            if digits < np.uint64(10**18):
                digits, power = digits * np.uint64(10) + _digit(text, at), power - 1
            at, found = at + np.uint64(1), np.True_
    if not found:
        value, at = _word(text, first)
        return sign * value, at if at > first else start
    if text[at] | 32 == _LOWER_E:
        negative = text[at + np.uint64(1)] == _MINUS
        at += np.uint64(1) + np.uint64(negative | (text[at + np.uint64(1)] == _PLUS))
        first, exponent = at, np.int64(0)
        while _digit(text, at) < np.uint64(10):
            if exponent < 1 << 30:
                exponent = 10 * exponent + np.int64(text[at]) - _ZERO
            at += np.uint64(1)
        power += int(-exponent if negative else exponent)
        at = at if at > first else start
    if digits >= np.uint64(1 << 53) and digits < np.uint64(1 << 62) and -22 <= power < 0:
        return sign * _quotient(np.int64(digits), _POWERS[-power]), at
    value = sign * np.float64(digits)
    if power < 0:
        value /= _POWERS[min(-power, 308)]
        return value / _POWERS[min(-power - 308, 308)] if power < -308 else value, at
    return value * _POWERS[min(power, 308)] * (10.0 if power > 308 else 1.0), at


@kernel
def parse_rows(
    text: np.ndarray,
    delimiter: int,
    point: int,
    kinds: np.ndarray,
    places: np.ndarray,
    singles: np.ndarray,
    doubles: np.ndarray,
) -> tuple[int, int, int | np.int64]:
    """Fill the rows of `singles` and `doubles`, two views of one table, at each column's place in its view.

    Gives 0, or the fault with its column and its offset in `text`.
    """
    at = np.uint64(0)
    for row in range(len(singles)):
        while at < len(text) and _is_blank(text, at, delimiter):
            while text[at] != _LF and text[at] != _CR:
                at += np.uint64(1)
            at += np.uint64(1)
        if at >= len(text):
            return NO_ROW, 0, len(text) - 1
        for column in range(len(kinds)):
            kind, start = kinds[column], at
            while text[at] == _SPACE:
                at += np.uint64(1)
            quoted = text[at] == _QUOTE
            at += np.uint64(quoted)
            if kind == SKIP:
                while text[at] != _LF and text[at] != _CR and (quoted or text[at] != delimiter):
                    quoted, at = quoted != (text[at] == _QUOTE), at + np.uint64(1)
            else:
                while text[at] == _SPACE:
                    at += np.uint64(1)
                value, end = _number(text, at, point if quoted or point != delimiter else _POINT)
                missing, at = end == at, end
                while text[at] != delimiter and text[at] in (_SPACE, _TAB, _QUOTE, _END_OF_FILE):
                    quoted, at = quoted != (text[at] == _QUOTE), at + np.uint64(1)
                ended = not quoted and (text[at] == delimiter or text[at] == _LF or text[at] == _CR)
                if not ended or (missing and not kind & OPTIONAL):
                    return BAD_CELL, column, np.int64(start)
                if kind & SINGLE:
                    singles[row, places[column]] = np.nan if missing else value
                else:
                    doubles[row, places[column]] = np.nan if missing else value
            if text[at] == delimiter:
                at += np.uint64(1)
            elif column + 1 < len(kinds) and kinds[column + 1] in (SINGLE, DOUBLE):
                return SHORT_ROW, column + 1, np.int64(at)
        if not _is_blank(text, at, delimiter):
            return LONG_ROW, len(kinds), np.int64(at)
    return 0, 0, 0


@helper
def _scaled(value: float, power: int) -> float:
    return value * _POWERS[power] if power >= 0 else value / _POWERS[-power]


@helper
def _put_digits(text: np.ndarray, end: np.uint64, digits: np.uint32, count: int) -> np.uint32:
    """Write the last `count` digits so that they stop before `end`, and give the others."""
    for _ in range(count >> 1):
        rest = np.uint32(digits // np.uint32(100))
        pair, end, digits = np.uint64(2 * (digits - 100 * rest)), end - np.uint64(2), rest
        text[end], text[end + np.uint64(1)] = _PAIRS[pair], _PAIRS[pair + np.uint64(1)]
    if count & 1:
        rest = np.uint32(digits // np.uint32(10))
        text[end - np.uint64(1)], digits = _ZERO + digits - 10 * rest, rest
    return digits


@helper
def _put_number(text: np.ndarray, at: np.uint64, value: np.float32) -> np.uint64:
    """Seven to nine significant digits, the fewest that read back as `value`, less any trailing zeros."""
    if np.isnan(value):
        text[at], text[at + np.uint64(1)], text[at + np.uint64(2)] = 78, 97, 78
        return at + np.uint64(3)
    text[at] = _MINUS
    at += np.uint64(np.float32(value).view(np.int32) < 0)
    size = np.float64(abs(value))
    if size == np.inf:
        for n in range(8):
            text[at + np.uint64(n)] = _INFINITY[n]
        return at + np.uint64(8)
    if size == 0:
        text[at] = _ZERO
        return at + np.uint64(1)
    exponent = ((np.float64(size).view(np.int64) >> 52) - 1023) * 78913 >> 18
    exponent += _scaled(size, -exponent) >= 10
    scaled = _scaled(size, 8 - exponent)
    digits, count = np.uint32(np.rint(scaled)), 9
    if -14 <= exponent <= 28:  # Powers of ten are exact here, so that every reader rounds as this test does.
        for fewer in range(1, 3):
            rounded = np.rint(scaled * (0.1 if fewer == 1 else 0.01))
            if np.float32(_scaled(rounded, exponent + fewer - 8)) == abs(value):
                digits, count = np.uint32(rounded), 9 - fewer
    if digits >= _POWERS[count]:
        digits, count, exponent = np.uint32(1), 1, exponent + 1
    while digits % np.uint32(10) == 0:
        digits, count = np.uint32(digits // np.uint32(10)), count - 1

    plain = -4 <= exponent < 9
    if plain and exponent >= count:
        digits, count = np.uint32(digits * _POWERS[exponent + 1 - count]), exponent + 1
    whole = max(exponent + 1, 1) if plain else 1
    decimals = count - 1 - (exponent if plain else 0)
    text[at + np.uint64(whole)] = _POINT
    end = at + np.uint64(whole + (decimals + 1 if decimals else 0))
    _put_digits(text, at + np.uint64(whole), _put_digits(text, end, digits, decimals), whole)
    if plain:
        return end
    text[end], text[end + np.uint64(1)] = _LOWER_E, _MINUS if exponent < 0 else _PLUS
    _put_digits(text, end + np.uint64(4), np.uint32(abs(exponent)), 2)
    return end + np.uint64(4)


@helper
def _put_text(text: np.ndarray, at: np.uint64, cells: np.ndarray, row: int) -> np.uint64:
    for n in range(cells.shape[1]):
        text[at] = cells[row, n]
        at += np.uint64(cells[row, n] != 0)
    return at


@kernel
def format_rows(before: np.ndarray, values: np.ndarray, after: np.ndarray, text: np.ndarray) -> np.int64:
    """Write a line for each row of float32 `values`, and give the length of them all.

    `before` and `after` hold each row's other cells as bytes, a comma after each; zero bytes are left out.
    """
    at = np.uint64(0)
    for row in range(len(values)):
        at = _put_text(text, at, before, row)
        for column in range(values.shape[1]):
            at = _put_number(text, at, values[row, column])
            text[at] = _COMMA
            at += np.uint64(1)
        at = _put_text(text, at, after, row)
        text[at - np.uint64(1)] = _LF
    return np.int64(at)
