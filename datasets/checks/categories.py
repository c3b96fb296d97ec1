"""Checking a column of categories for a second spelling.

A site may lack a category, and it may have one of its own. It is suspect when it does both, and the word that it has
looks like the word that it lacks, or is as common.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

import numpy as np

from ...shared.arrays import Array
from ...shared.data_problems import DataProblem
from .numbers import FEWEST_VALUES

_MOST_QUOTED = 3
_COMMON = 0.1  # The share of a site's rows from which its own categories matter.
_SAME_MIX = 0.15  # The share of rows by which two sites' mixes of categories can differ and still be alike.


def category_sums(counts: Array) -> Array:
    """Return a site's part of the sums, as 2 × categories: whether it has each, and in what share of its rows."""
    shared = np.where(counts >= FEWEST_VALUES, counts, 0)
    return np.array([shared > 0, shared / max(shared.sum(), 1)], np.float64)


def check_categories(column: str, words: Sequence[str], counts: Array, pooled: Array) -> DataProblem | None:
    """Compare a site's rows of each of the agreed `words` with the `category_sums` of all sites, its own included."""
    has_word, shares = category_sums(counts)
    sites_with_word, summed_shares = pooled
    n_sites = round(summed_shares.sum())
    if n_sites < 2 or not has_word.any():
        return None
    # Each word's mean share at the sites that have it.
    usual_shares = summed_shares / sites_with_word.clip(min=1)
    commonest_first = np.argsort(-usual_shares, kind="stable")
    own = [word for word in commonest_first if has_word[word] and 2 * sites_with_word[word] <= n_sites]
    # A word is lacking only if the site is large enough to have shown it.
    lacking = [word for word in commonest_first if not counts[word] and usual_shares[word] * counts.sum() >= 3]

    for mine in own:
        for theirs in lacking:
            is_rarer = sites_with_word[mine] <= min(sites_with_word[theirs], n_sites - sites_with_word[theirs])
            if is_rarer and look_alike(words[mine], words[theirs]):
                return DataProblem("spelling", column, quoted_against([words[mine]], [words[theirs]]))

    lacking = [word for word in lacking if 2 * sites_with_word[word] >= n_sites]
    # A column with one value per site, such as the hospital's name, is no matter of spelling.
    if has_word.sum() < 2 or shares[own].sum() < _COMMON or usual_shares[lacking].sum() < _COMMON:
        return None
    translated = shares.copy()
    translated[own] = 0
    pairs = min(len(own), len(lacking))
    translated[lacking[:pairs]] = shares[own[:pairs]]
    expected = np.where(2 * sites_with_word >= n_sites, usual_shares, 0)
    expected[own] = 0
    expected /= expected.sum()
    same_mix = np.abs(translated - expected).sum() / 2 < _SAME_MIX
    lacks_all_that_others_share = expected[lacking].sum() > 1 - _COMMON and sites_with_word[lacking].min() > 1
    is_translation = len(own) == len(lacking) and (same_mix or lacks_all_that_others_share)
    evidence = quoted_against([words[word] for word in own], [words[word] for word in lacking])
    if is_translation:
        return DataProblem("spelling", column, evidence)
    # Among many small sites, even a usual word is common enough to count at only a few.
    return DataProblem("categories", column, evidence) if sites_with_word[own].max() == 1 else None


def look_alike(first: str, second: str) -> bool:
    """Say whether one folded word is an abbreviation of the other, or differs in punctuation or by a slip."""
    short, long = sorted((_parts(first), _parts(second)), key=lambda parts: len("".join(parts)))
    # Signs and numerals tell neighbours apart, as in "ER+" and "ER-", "<50" and ">50", or "stage II" and "stage III".
    if not short or _marks(first) != _marks(second):
        return False
    if "".join(short) == "".join(long):
        return True
    if len(short) != len(long):
        return short == ["".join(part[0] for part in long)]
    for part, other in zip(short, long, strict=True):
        is_abbreviation = (len(other) >= max(2 * len(part), 3) and other.startswith(part)) or (part, other) == (
            "n",
            "no",
        )
        is_slip = len(other) >= 5 and part[0] == other[0] and SequenceMatcher(None, part, other).ratio() >= 0.88
        if part != other and not is_abbreviation and not is_slip:
            return False
    return True


def quoted_against(own: Iterable[str], usual: Iterable[str]) -> str:
    """Word the evidence for a second spelling."""

    def quoted(words: Iterable[str]) -> str:
        return ", ".join(f'"{word[:40]}"' for word in list(words)[:_MOST_QUOTED])

    return f"it has {quoted(own)}, and lacks {quoted(usual)}"


def _parts(word: str) -> list[str]:
    """Split a word into its runs of letters and of digits, without accents."""
    letters = "".join(letter for letter in unicodedata.normalize("NFKD", word) if not unicodedata.combining(letter))
    return re.findall(r"[^\W\d_]+|\d+", letters)


def _marks(word: str) -> list[str]:
    return re.findall(r"\d+|[<>=≤≥+]|^-|-$|\b[ivx]+[abc]?\b", word)
