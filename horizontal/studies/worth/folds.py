"""Dividing each site's patients into folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ....datasets.dataset import SPLITS, Dataset
from ....datasets.splits import SplitRows
from ....shared import seeds
from ....shared.arrays import Array, Rows
from ....shared.errors import InputError

_FEWEST_PATIENTS = 4
_VALIDATION_EVERY = 7  # As in a run, which validates on 10 of every 70 rows that it does not test on.


@dataclass(frozen=True)
class SiteFolds:
    """The rows of all sites, and their folds in each repeat. Every array has one entry for each of `rows`.

    Attributes:
        names: The names of the sites.
        rows: The numbers of the rows in the data set, site after site.
        site: Each row's site.
        patient: A number from 0 that the rows of one patient share.
        stratum: Each row's class, or what stands for it in a task without classes.
    """

    names: list[str]
    rows: Rows
    site: Rows
    patient: Rows
    stratum: Rows
    n_folds: int
    seed: int

    @classmethod
    def of(cls, data: Dataset, clients: Sequence[SplitRows], n_folds: int, seed: int) -> Self:
        """Gather all rows of each client, whichever split a run would have put them in."""
        names = data.sites if len(data.sites) == len(clients) else [f"client {n}" for n in range(len(clients))]
        if len(clients) < 2:
            raise InputError("There is only one site, so nothing to federate. Give a table for each, or --clients.")
        by_site = [np.sort(np.concatenate([own[split] for split in SPLITS])) for own in clients]
        rows = np.concatenate(by_site)
        site = np.repeat(np.arange(len(clients)), [len(own) for own in by_site])
        patients = data.table.patients if data.table else None
        patient = np.unique(rows if patients is None else patients[rows], return_inverse=True)[1]
        for number, name in enumerate(names):
            if len(np.unique(patient[site == number])) < _FEWEST_PATIENTS:
                cure = "Leave that site out." if data.sites else "Lower --clients, or pass --partition iid."
                raise InputError(f"Folds need {_FEWEST_PATIENTS} patients at each site, and {name} has fewer. {cure}")
        return cls(names, rows, site, patient, data.y[rows], n_folds, seed)

    def fold_of_row(self, repeat: int) -> Rows:
        """Assign the patients to the folds in turn, so that each fold has its share of every site and class."""
        ranks = self._shuffled_ranks(np.ones(len(self.rows), bool), seeds.rng(self.seed, "folds", repeat))
        return ranks % self.n_folds

    @property
    def n_shared_patients(self) -> int:
        """The number of patients who have rows at several sites."""
        patient_at_each_site = np.unique([self.patient, self.site], axis=1)[0]
        return int(np.count_nonzero(np.bincount(patient_at_each_site) > 1))

    def has_patient_of(self, site: int) -> Array:
        """Say of each row whether its patient has a row at `site`."""
        return np.isin(self.patient, self.patient[self.site == site])

    def overlap_with(self, site: int) -> float:
        """Return the share of the other sites' rows whose patient has a row at `site` too."""
        return float(self.has_patient_of(site)[self.site != site].mean())

    def split(self, is_test: Array, *key: int) -> list[SplitRows]:
        """Return each site's rows by split, given those to test on. `key` seeds the choice of validation rows."""
        ranks = self._shuffled_ranks(~is_test, seeds.rng(self.seed, "validation rows", *key))
        is_validation = ~is_test & (ranks % _VALIDATION_EVERY == _VALIDATION_EVERY // 2)
        sites = []
        for number in range(len(self.names)):
            here = self.site == number
            train = self.rows[here & ~is_test & ~is_validation]
            validation = self.rows[here & is_validation]
            if len(train) < 2:
                train = self.rows[here & ~is_test]
            # A site with a handful of patients has none to spare, and judges its rounds by its training rows.
            validation = validation if len(validation) else train
            sites.append({"train": train, "validation": validation, "test": self.rows[here & is_test]})
        return sites

    @cached_property
    def _representatives(self) -> Rows:
        """For each patient, the position of its row of the rarest combination of site and class."""
        combination = self.site * (self.stratum.max() + 1) + self.stratum
        rarest_first = np.argsort(np.bincount(combination)[combination], kind="stable")
        return rarest_first[np.unique(self.patient[rarest_first], return_index=True)[1]]

    def _shuffled_ranks(self, is_included: Array, rng: np.random.Generator) -> Rows:
        """Sort the included patients by site and class, at random within those, and return each row's rank."""
        rows = self._representatives
        order = np.lexsort((rng.random(len(rows)), self.stratum[rows], self.site[rows], ~is_included[rows]))
        return np.argsort(order)[self.patient]
