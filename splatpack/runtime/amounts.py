"""Numbers of splats as people write them: 50000, 500k, 1.5M, or a share such as 25%."""

from __future__ import annotations

import re
from fractions import Fraction

from splatpack.errors import OptionError

_AMOUNT = re.compile(r"((?:\d{1,18}(?:\.\d{0,24})?|\.\d{1,24})(?:e[-+]?\d\d?)?)\s*([%km]?)")
_UNITS: dict[str, Fraction | int] = {"%": Fraction(1, 100), "": 1, "k": 10**3, "m": 10**6}


def share_or_count(given: object) -> Fraction | int | None:
    """A share above 0 and up to 1, as a `Fraction`; a count from 1 up; or None if `given` is neither.

    A bare number below 1 is a share. So is 1.0, while 1 is a count.
    """
    if not (match := _AMOUNT.fullmatch(str(given).strip().lower())):
        return None
    number, unit = match.groups()
    value = Fraction(number) * _UNITS[unit]
    if unit == "%" or (not unit and value <= 1 and not number.isdecimal()):
        return value if 0 < value <= 1 else None
    return int(value) if 1 <= value < 2**53 and value == int(value) else None


def parse_count(given: object) -> int:
    """Raises `OptionError` for a share, and for anything else that is not a count."""
    if not isinstance(count := share_or_count(given), int):
        raise OptionError(f"{given!r} is not a count of splats; write it like 50000, 500k or 1.5M")
    return count
