"""Round 0 of an exact model: from the sites' counts of categories and missing values to the model's terms."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...datasets.tables.words import column_key, folded, in_natural_order
from ...shared.arrays import Array
from ...shared.errors import InputError, suggest
from ...shared.storage.formats import array_to_json
from ...shared.wording import first_few
from ..federation import Reply
from ..regression.design import MISSING, NUMBER, OTHER, Design, Variable
from . import protocol
from .pooling import added_up
from .problem import RegressionProblem

MOST_TERMS = 1000
_SHARE_MISSING_TO_NAME = 0.25


@dataclass(frozen=True)
class Survey:
    """What the sites' rows hold.

    Attributes:
        variables: The problem's, with their categories spelled as in the sites' files.
        level_counts: For each variable, the rows to fit that have each level. `MISSING` indexes the last entry.
        missing: The rows in which each column is missing, for those that ever are.
        rows_by_site: The rows to fit at each site.
        missing_by_site: The rows in which each variable is missing, as sites × variables.
        fractional_labels: For a Poisson model, the rows to fit whose label is no whole number.
    """

    problem: RegressionProblem
    variables: list[Variable]
    level_counts: list[Array]
    missing: dict[str, int]
    rows_by_site: list[int]
    missing_by_site: Array
    fractional_labels: int

    @classmethod
    def of(cls, problem: RegressionProblem, replies: list[Reply]) -> Self:
        """Add up the sites' answers."""
        total = added_up(protocol.empty_survey(problem.variables), replies)
        spellings = [array_to_json(reply.update[protocol.SPELLINGS]) for reply in replies]
        variables = [_respelled(variable, spellings) for variable in problem.variables]
        level_counts = [total["levels"][str(number)] for number in range(len(variables))]
        missing = {own.name: count for own, count in zip(variables, total["missing"].tolist(), strict=True) if count}
        rows_by_site = [reply.n_rows for reply in replies]
        missing_by_site = np.array([reply.update["missing"] for reply in replies])
        fractional_labels = int(total["fractional_labels"].sum())
        return cls(problem, variables, level_counts, missing, rows_by_site, missing_by_site, fractional_labels)

    @property
    def rows(self) -> int:
        """The number of rows to fit."""
        return sum(self.rows_by_site)

    @property
    def most_missing(self) -> str:
        """The column whose missing values keep the most rows out of the fit."""
        costly = [own.name for own in self.variables if own.name in self.missing and not own.keeps_missing]
        return max(costly, key=self.missing.__getitem__)

    def require_most_rows(self, labelled_rows: Array, *, each_site: bool) -> None:
        """Refuse to drop over half of all rows as incomplete, or of any site's. What is left would be another cohort.

        Args:
            labelled_rows: Each site's rows, complete or not.
            each_site: Whether the clients are the data's own sites. A simulated partition's can lose rows by chance.
        """
        fitted = np.array(self.rows_by_site)
        depleted = np.flatnonzero((2 * fitted < labelled_rows) & each_site)
        total = int(labelled_rows.sum())
        if not len(depleted) and 2 * self.rows >= total:
            return
        kept = [f"{fitted[site]:,} of {labelled_rows[site]:,} at {self.problem.sites[site]}" for site in depleted]
        where = f", and only {first_few(kept)}" if kept else ""
        if len(depleted):
            shares = (self.missing_by_site[depleted] / labelled_rows[depleted, None]).max(axis=0)
        else:
            shares = self.missing_by_site.sum(axis=0) / total
        shares = np.where([own.keeps_missing for own in self.variables], 0, shares)
        least_named = min(_SHARE_MISSING_TO_NAME, shares.max() / 2)
        named = [number for number in np.argsort(-shares, kind="stable") if shares[number] >= least_named]
        columns = [f'"{self.variables[number].name}" ({shares[number]:.0%})' for number in named]
        raise InputError(
            f"Dropping the rows with a missing value would keep {self.rows:,} of {total:,} rows{where}. "
            f"The columns that lack the most{', each at its worst site,' if kept else ''} are {first_few(columns)}. "
            "Leave out such columns with --drop, keep every row with --missing indicator, or fit the complete rows "
            "anyway with --missing drop."
        )

    def design(self, references: list[str]) -> Design:
        """Give a term to each number, and to each level that occurs but its variable's reference.

        Args:
            references: The user's choices, as COLUMN=LEVEL. The other variables take their first level.
        """
        if not self.rows:
            raise InputError(
                f'Every row has a missing value, most often in column "{self.most_missing}". Leave that out with '
                "--drop, or pass --missing indicator."
            )
        chosen = dict(map(self._find_reference, references))
        if len(chosen) < len(references):
            raise InputError("--reference names a column twice. Give each column one category.")
        reference_levels = []
        terms = []
        for number, (variable, counts) in enumerate(zip(self.variables, self.level_counts, strict=True)):
            levels = self._levels_that_occur(number)
            reference_levels.append(chosen.get(number, levels[0]))
            if not variable.levels:
                terms.append((number, NUMBER, variable.center))
            terms += [(number, level, counts[level] / self.rows) for level in levels if level != reference_levels[-1]]
        if not terms:
            raise InputError("No column varies in the rows to fit. Add some beside the label.")
        if len(terms) > MOST_TERMS:
            raise InputError(
                f"The model would have {len(terms):,} coefficients, and the limit is {MOST_TERMS:,}. Leave out columns "
                "with --drop."
            )
        has_intercept = self.problem.family.has_intercept
        return Design(
            self.variables, has_intercept, np.array(reference_levels), *map(np.array, zip(*terms, strict=True))
        )

    def _levels_that_occur(self, number: int) -> list[int]:
        """Return a variable's levels in natural order, and then the rare and the missing ones, if rows have them."""
        names = self.variables[number].levels
        level_of_name = {name: level for level, name in enumerate(names)}
        in_order = sorted(in_natural_order(names), key=lambda name: name == OTHER)
        levels = [level_of_name[name] for name in in_order] or [0]
        return [level for level in (*levels, MISSING) if self.level_counts[number][level]]

    def _find_reference(self, choice: str) -> tuple[int, int]:
        """Return the variable and the level that COLUMN=LEVEL names. Either name may itself hold an equals sign."""
        numbers = {column_key(variable.name): number for number, variable in enumerate(self.variables)}
        cuts = [cut for cut, letter in enumerate(choice) if letter == "=" and column_key(choice[:cut]) in numbers]
        if not cuts:
            hint = suggest(choice.partition("=")[0], [variable.name for variable in self.variables])
            raise InputError(f'--reference "{choice}" names no column of the model. {hint}')
        number = numbers[column_key(choice[: cuts[-1]])]
        wanted = choice[cuts[-1] + 1 :]
        variable = self.variables[number]
        if not variable.levels:
            raise InputError(f'--reference is for categories, and "{variable.name}" holds numbers. Pass --categorical.')
        levels = {variable.levels[level]: level for level in self._levels_that_occur(number) if level != MISSING}
        for name, level in levels.items():
            if folded(name) == folded(wanted):
                return number, level
        raise InputError(f'Column "{variable.name}" has no common category "{wanted}". {suggest(wanted, levels)}')


def _respelled(variable: Variable, spellings: list[dict[str, list[str]]]) -> Variable:
    """Spell each level as the first site that has it does. The agreed names are in lower case."""
    words = [word for site in reversed(spellings) for word in site.get(variable.name, [])]
    by_key = {folded(word): word for word in words}
    return replace(variable, levels=tuple(by_key.get(level, level) for level in variable.levels))
