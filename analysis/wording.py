"""Numbers and lists as they appear in sentences and cells."""

import math

from gistbench._lists import listed as listed

BLANK = "-"
# Two or three datasets can put the end of an interval at billions of percent, whose digits say nothing.
_LARGEST_PERCENT = 999


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spanned(least: object, most: object) -> str:
    return f"{least}" if least == most else f"{least} to {most}"


def millions(count: float) -> str:
    return f"{count / 1e6:.2g}M" if count >= 1e4 else f"{count:,.0f}"


def number(value: float, spec: str) -> str:
    """A mean of 8.125 comes out a hair above or below by the order of summation, which must not decide its rounding."""
    return BLANK if math.isnan(value) else format(float(f"{value:.12g}"), spec)


def with_interval(value: float, low: float, high: float, spec: str) -> str:
    return number(value, spec) + ("" if math.isnan(low) else f" [{low:{spec}}, {high:{spec}}]")


def percent_bound(change: float) -> str:
    """An end of the interval of a change, without the percent sign."""
    return f">+{_LARGEST_PERCENT}" if 100 * change > _LARGEST_PERCENT else f"{100 * change:+.1f}"


def p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, ".3f")


def seconds(value: float) -> str:
    return number(value, ",.0f" if value >= 100 else ".1f" if value >= 10 else ".2f" if value >= 0.1 else ".3f")


def printable(text: str) -> str:
    """Line breaks and terminal escapes in a name would otherwise act on the page that shows it."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)
