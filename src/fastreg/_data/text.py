"""Recognising text that does not hold categories: numbers, dates, and misspelt levels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

from fastreg._base.exceptions import warn
from fastreg._base.types import Indices
from fastreg._data.values import Level

_WITH_DIGIT = r"(?s)\D*\d.*"
_SIGNS = r"\s$€£¥₹\-\u2212"
_NUMBER = rf"[+({_SIGNS}]*[.,]?\d[\d.,'\u2019\s]*(e[-+]?\d+)?[)%{_SIGNS}]*"
# What people, R, databases and spreadsheets write in place of a number or a date.
_PLACEHOLDER = r"[-\u2013\u2014.?*_\s]*|n\.?/?a\.?|n/?d|na[nt]|null|none|missing|\\n|<na>|#.*"

_DAY, _MONTH, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])", r"([12]\d{3})"
_MONTH_NAME = (  # in English, French, German, Italian and Spanish
    r"((jan(v|uary?|vier)?|ene(ro)?|gen(naio)?|f[eé][bv](r|ruary?|rier|rero|braio)?|m[aä]r(ch|s|z|zo)?"
    r"|mrz|a[pbv]r(ile?)?|ma(y|i|yo|g|ggio)|jui?n(e|i|io)?|giu(gno)?|jul(y|i|io)?|juil(let)?"
    r"|lug(lio)?|aug(ust)?|ago(sto)?|ao[uû]t?|se[pt](t|t?i?emb(er|re))?|o[ckt]t([ou]b(er|re))?"
    r"|nov(i?emb(er|re))?|d[eéi][cz](i?emb(er|re))?)\.?)"
)
_DATES = (
    rf"{_YEAR}[-/._年]\s?{_MONTH}[-/._月]\s?{_DAY}日?",
    rf"({_DAY}[-/.]\s?{_MONTH}|{_MONTH}[-/.]{_DAY})[-/.]\s?({_YEAR}|\d\d)",
    rf"\d\d[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_YEAR}[-/](0[1-9]|1[0-2])|{_MONTH}[-/]{_YEAR}",
    rf"({_DAY}(st|nd|rd|th|\.)?[-/ ]?)?{_MONTH_NAME}[-/, ]*({_YEAR}|(?<=[-/. ])\d\d)",
    rf"{_DAY}[- ]?{_MONTH_NAME}(\d\d)?",
    rf"{_MONTH_NAME}[-/ ]{_DAY}(st|nd|rd|th)?[-/, ]+({_YEAR}|\d\d)",
    rf"{_YEAR}[-/ ]{_MONTH_NAME}([-/ ]{_DAY})?",
    rf"{_YEAR}\d{{4}}(T\d+z?|(?=\s\d\d?:))",
    rf"{_YEAR}(-?W\d\d(-?\d)?|M{_MONTH}|年{_MONTH}月|[- :]?Q[1-4])|Q[1-4][-/ ]{_YEAR}",
    r"(0[1-9]|1[0-2])/[0-3]\d|[0-3]\d/(0[1-9]|1[0-2])",
)
_WEEKDAY, _TIME = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", r"\d\d?(:\d\d|\s?[ap]m)"
_DATE = (
    rf"\s*({_TIME}\S*(\s[ap]m)?,?\s+)?({_WEEKDAY})?({'|'.join(_DATES)})"
    rf"(([T_:]|,?\s+(at )?){_TIME}.*|z)?\s*"
)

_READ_AS_MISSING = {"", " ", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"}
_MANY_NUMBERS = 4  # as many distinct numbers are measurements, however often the rest occurs
_SHOWN = 3  # cells in a message


@cache
def _matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.IGNORECASE).fullmatch


def _matching(pattern: str, levels: Iterable[Level]) -> list[Level]:
    matches = _matcher(pattern)
    return [level for level in levels if matches(str(level))]


def _is_most(some: list[Level], counts: Counter[Level]) -> bool:
    """Whether some levels make up most rows, placeholders apart, or most of many levels."""
    if not some:
        return False
    if len(some) >= _MANY_NUMBERS and 2 * len(some) > len(counts):
        return True
    placeholders = sum(counts[level] for level in _matching(_PLACEHOLDER, counts))
    return 2 * sum(counts[level] for level in some) > counts.total() - placeholders


def _is_plain_number(level: Level) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", str(level)) is not None


def worst_cells(counts: Counter[Level]) -> str:
    """Show the cells that kept a reader from taking a column for numbers."""
    numbers = set(_matching(_NUMBER, counts))
    levels = [level for level, _ in counts.most_common()]
    bad = [x for x in levels if x not in numbers] or [x for x in levels if not _is_plain_number(x)]
    return ", ".join(map(repr, (bad or levels)[:_SHOWN]))


def has_digits(levels: list[Level]) -> bool:
    """Whether any level could be a number or a date."""
    return bool(_matcher(_WITH_DIGIT)("".join(map(str, levels))))


def check_categories(name: str, counts: Counter[Level], *, numbers: bool) -> None:
    """Refuse text that is really dates or, if those are looked for, numbers."""
    if not (candidates := _matching(_WITH_DIGIT, counts)):
        return
    if _is_most(dates := _matching(_DATE, candidates), counts):
        raise ValueError(
            f"Column {name!r} of X holds dates as text, such as {dates[0]!r}. Parse it as dates "
            "for a trend, or make it categorical for an effect of each day. (Dask turns date "
            "objects into text; convert them to datetime64 first.)"
        )
    if numbers and _is_most(_matching(_NUMBER, candidates), counts):
        raise ValueError(
            f"Column {name!r} of X holds numbers as text, with cells such as "
            f"{worst_cells(counts)}. Convert it to numbers, reading any placeholder as missing, "
            "or, if they are labels, to a categorical type."
        )


def check_sortable(levels: list[Level]) -> None:
    """Refuse to order rows by sorted text whose numbers or dates might sort otherwise."""
    texts = [level for level in levels if isinstance(level, str)]
    iso = r"\d{4}(\W\d\d(\W\d\d([T ]\d\d:[\d:.]*(z|[-+][\d:]+)?)?)?|\W?[QWM]\d\d?)"
    dates = set(_matching(rf"{_DATE}|{_TIME}.*[ap]m", texts)) - set(_matching(iso, texts))
    by_value = sorted(texts, key=lambda text: re.sub(r"\d+", lambda run: run[0].zfill(30), text))
    moved = [a for a, b in zip(texts, by_value, strict=True) if a != b]
    signed = _matching(r"-\d[\d.]*", texts)
    if unsorted := (sorted(dates) if 2 * len(dates) > len(levels) else moved or signed):
        raise ValueError(
            f"order holds {'dates' if dates else 'numbers'} as text, such as {unsorted[0]!r}, "
            "which would sort by spelling. Parse them first."
        )


def warn_of_placeholders(name: str, levels: list[Level], counts: Indices) -> None:
    """Warn of a level that some CSV readers take for a missing value, and others do not."""
    if found := _READ_AS_MISSING.intersection(levels):
        level = min(found)
        warn(
            f"Column {name!r} has {counts[levels.index(level)]} row(s) of {level!r}, which count "
            "as a level. If they are missing, read them as such; if not, use a categorical type."
        )


def _spelling(text: str) -> str:
    """Return text without its case, spacing, invisible characters and Unicode form."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = "".join(c for c in text if unicodedata.category(c) != "Cf")
    return " ".join(text.casefold().split())


def warn_of_spellings(where: str, levels: Iterable[Level], known: Iterable[Level] = ()) -> None:
    """Warn if a level differs only in spelling from another, or from a known one."""
    levels, known = ([x for x in some if isinstance(x, str)] for some in (levels, known))
    if (text := "\0".join(known + levels)).isascii():  # all at once, as there may be millions
        folded = "".join(text.lower().split())
        if len(set(folded.split("\0"))) == len(known) + len(levels):
            return
    first = {_spelling(level): level for level in known}
    for level in levels:
        if (twin := first.setdefault(_spelling(level), level)) != level:
            pair = f"{twin!r} and {level!r}"
            if unicodedata.normalize("NFC", twin) == unicodedata.normalize("NFC", level):
                pair += f" ({twin!a} and {level!a})"
            warn(
                f"The levels {pair} of {where} differ only in case, spacing or Unicode form, but "
                "count as separate. Make them equal or, to keep both, use a categorical type."
            )
            return
