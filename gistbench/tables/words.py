"""Columns of text: which spellings are one word, and when NA is a word."""

import logging
import re
from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench.tables.notation import plain_form
from gistbench.tables.written import WrittenColumn

logger = logging.getLogger(__name__)

ANSWERS = {"yes", "no", "true", "false", "ok", "on", "off"}
# Among so many words, which are names or free text, a doubtful pair stays apart at no cost.
MANY_WORDS = 100
# A spelling that so many rows have, and such a share of its word's rows, is no slip of the finger.
COMMON_ROWS, COMMON_SHARE = 3, 0.1
REGIONS = {"AF", "AS", "EU", "OC", "SA", "AFR", "EUR", "APAC", "EMEA", "LATAM", "ASIA", "EUROPE"}
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1[ ;]?)+")
_CODE = re.compile(r"(?=.*\d)\S+")


def with_gap_like_codes(column: WrittenColumn, file_writes_na: bool) -> np.ndarray:
    """Which cells are words. NA is one among EU and SA, as Na is among Cl and Fe, unless it marks the file's gaps."""
    is_word = column.is_word.copy()
    for position in np.flatnonzero(~is_word) if column.known is None else ():
        if (cell := column.distinct[position]).lower() != "na":
            continue
        n_alike = sum(len(word) == 2 and word.isalpha() and _style(word) == _style(cell) for word in column.values)
        is_region = cell == "NA" and 2 * sum(word.upper() in REGIONS for word in column.values) > len(column.values)
        is_gap_mark = cell == "NA" and file_writes_na and "" not in column.distinct
        n_others = sum(len(word) > 1 for word in column.values) - n_alike
        if is_region or (n_alike > n_others and not is_gap_mark):
            is_word[position] = True
            logger.info(
                "%s is read as a code, like the others. For a gap, give --missing %s.", column.place(cell), cell
            )
    return is_word


def merged_words(column: WrittenColumn, is_word: np.ndarray, letter_case: str | None) -> pd.Series:
    """Yes, yes and YES are one answer, under the training table's spelling or else the commonest."""
    words, known = column.kept(is_word), column.known or ()
    counts = dict.fromkeys(sorted(known), 0) | dict(zip(words, column.counts[is_word].tolist(), strict=True))
    forms = {word: _form(word) for word in counts}
    if len({form.casefold() for form in forms.values()}) == len(forms):
        return column.spread(np.array(words, object), is_word)
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for word, form in forms.items():
        groups[form.casefold()][form] += counts[word]
    chosen = {"keep": (), "ignore": groups}
    folded = chosen[letter_case] if letter_case else _folded(column, groups, forms)
    keys = {word: form.casefold() if form.casefold() in folded else form for word, form in forms.items()}
    ranked = sorted(counts, key=lambda word: (word not in known, -counts[word]))
    spellings = {keys[word]: word for word in reversed(ranked)}
    merged = [word if word in known else spellings[keys[word]] for word in words]
    if changed := next(((old, new) for old, new in zip(words, merged, strict=True) if old != new), None):
        form = " in another Unicode form" if len({*map(plain_form, changed)}) == 1 else ""
        logger.info("%s is read as %r%s, and so are like spellings.", column.place(changed[0]), changed[1], form)
    return column.spread(np.array(merged, object), is_word)


def _folded(column: WrittenColumn, groups: dict[str, Counter[str]], forms: dict[str, str]) -> set[str]:
    """The words whose letter case means nothing. What a word leaves open, the rest of its column may settle."""
    known = {forms[word] for word in column.known or ()}
    varied = {key: group for key, group in groups.items() if len(group) > 1}
    verdicts = {
        key: False if len(known & set(group)) > 1 else _is_one_word(key, group, is_alone=len(groups) == 1 and not known)
        for key, group in varied.items()
    }
    styles = {key: set(map(_style, group)) for key, group in varied.items()}
    careless = {style for key in varied if verdicts[key] for style in styles[key]} - {"mixed"}
    if sum(verdicts[key] is None and styles[key] == {"lower", "upper"} for key in varied) > 1:
        careless |= {"lower", "upper"}
    has_symbols = any(verdict is False and len(key) > 1 for key, verdict in verdicts.items())
    for key in [key for key, verdict in verdicts.items() if verdict is None and not has_symbols]:
        group = varied[key]
        is_deliberate = "lower" not in styles[key] and min(group.values()) >= max(
            COMMON_ROWS, COMMON_SHARE * group.total()
        )
        if styles[key] <= careless:
            verdicts[key] = True
        elif not is_deliberate and len(groups) <= MANY_WORDS:
            rarer = min((word for word in column.distinct if forms.get(word) in group), key=lambda w: forms[w] in known)
            other = next(form for form in group if form != forms[rarer])
            raise UserError(
                f"{column.place(rarer)} may or may not be {other!r}. Give --letter-case keep if they differ, or "
                "--letter-case ignore if they are one."
            )
    if apart := next((group for key, group in varied.items() if not verdicts[key] and not set(group) <= known), None):
        logger.info(
            "%s, column %r: %s stay apart. If they are one, give --letter-case ignore.",
            *(column.path, column.cells.name, " and ".join(map(repr, apart))),
        )
    return {key for key, verdict in verdicts.items() if verdict}


def _is_one_word(key: str, spellings: Counter[str], is_alone: bool) -> bool | None:
    """None where the spellings alone cannot tell, as with CO and Co, or NY and ny."""
    n_letters, is_mixed = sum(map(str.isalpha, key)), "mixed" in map(_style, spellings)
    if key in ANSWERS:
        return True
    # Case may be all that a column says.
    if is_alone or len(key) == 1 or _GENOTYPE.fullmatch(key):
        return False
    if _CODE.fullmatch(key):
        return False if is_mixed else None if n_letters <= 4 else True
    if is_mixed and n_letters <= 4:
        return None if n_letters == 4 else False
    return True if n_letters > 2 else None


def _style(word: str) -> str:
    if word.isupper() or word.islower():
        return "upper" if word.isupper() else "lower"
    return "title" if word in (word.capitalize(), word.title()) and not word[0].isdigit() else "mixed"


def _form(word: str) -> str:
    """The same for words that differ in Unicode form, spacing or a final period."""
    word = " ".join(plain_form(word).split())
    return word[:-1] if word.endswith(".") and word[-2:-1].isalpha() else word
