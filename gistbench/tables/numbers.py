"""Numbers as people write them: with either decimal mark, grouped digits, a currency or a percent sign."""

import re
from collections.abc import Collection
from decimal import Decimal

SIGNS = re.compile(r"[$€£¥%\s]")


def _pattern(decimal: str, group: str) -> re.Pattern:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}'\u2019\s][0-9]{{2,3}})*[{group}'\u2019\s][0-9]{{3}})"
    digits = rf"(?:(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?)"
    amount = rf"(?:[$€£¥]\s?)?{digits}(?:\s?[$€£¥%])?"
    return re.compile(rf"(?:[$€£¥]\s?)?[-+\u2212]?{amount}|\({amount}\)|{amount}-", re.IGNORECASE)


PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def possible_marks(values: Collection[str]) -> str:
    """The decimal marks under which every value is a number: none, one or both."""
    return "".join(mark for mark, pattern in PATTERNS.items() if all(map(pattern.fullmatch, values)))


def is_number(value: str) -> bool:
    return any(pattern.fullmatch(value) for pattern in PATTERNS.values())


def parse_number(value: str, mark: str) -> float:
    """`value` must match the mark's pattern."""
    if mark == ".":
        try:
            return float(value)
        except ValueError:
            pass
    plain = re.sub(r"['\u2019]", "", SIGNS.sub("", value)).replace("," if mark == "." else ".", "")
    plain = plain.replace(",", ".").replace("\u2212", "-")
    # Accountants write a negative amount in brackets, or with the sign behind it.
    if plain.endswith((")", "-")):
        plain = "-" + plain.strip("()-")
    # Shifting the digits, unlike dividing, gives the very float that 0.07 would.
    return float(Decimal(plain).scaleb(-2)) if "%" in value else float(plain)
