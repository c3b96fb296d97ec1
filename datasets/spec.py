"""The options that choose a data set, and those that deal it to clients."""

import os
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..shared.errors import InputError
from ..shared.options import PATH_AS_TEXT, FolderOptions, UserPath, flag

MOST_CLIENTS = 10_000
LARGEST_SIDE = 512
_TABLE_OPTIONS = ("label", "client_column", "drop", "categorical", "header")
# The partitions that an option goes with. It implies the first.
_NEEDS = {"counts": ["counts"], "shards": ["shards"], "quantity_alpha": ["silos"], "target_hd": ["dirichlet", "capped"]}


def _implied(given: dict[str, Any]) -> Any:
    return next((kinds[0] for name, kinds in _NEEDS.items() if given[name]), "dirichlet")


def _for_tables(default: Any, description: str) -> Any:
    """An option that is recorded only where it is given, so that runs on images show none of them."""
    value: Any = {"default_factory": list} if default == [] else {"default": default}
    return Field(**value, description=description, exclude_if=lambda given: given == default)


class DataSpec(FolderOptions):
    label_elsewhere: ClassVar[bool] = False  # Another party may name it.
    dataset: str | tuple[str, ...] = Field(
        "fashion-mnist",
        description="fashion-mnist, mnist, cifar10, cifar100, digits, an .npz file, a folder of class folders, or a "
        "table (CSV, TSV, xlsx, Parquet). For a table a site, give their folder or repeat this.",
    )
    label: str | None = _for_tables(None, "A table's column to predict.")
    client_column: str | None = _for_tables(None, "A table's column that says which site holds a row.")
    drop: list[str] = _for_tables([], "A table's columns to leave out, as COL,COL; repeatable.")
    categorical: list[str] = _for_tables([], "A table's columns to read as categories, as COL,COL; repeatable.")
    header: bool = _for_tables(True, "The table has a header. Without one, columns are numbered from 1.")
    split: Literal["auto", "pooled", "official", "silos"] = Field(
        "auto",
        description="Pool all rows and split 60/10/30, or keep the test split. auto pools built-in sets only. "
        "silos keeps any test split, and splits the other rows 70/30.",
    )
    image_size: int | None = Field(
        None, ge=1, le=LARGEST_SIDE, description="Resize a folder's images to this many pixels a side."
    )
    sample: int | None = Field(None, ge=1, description="Use about this many rows, from every split and class alike.")
    data_dir: UserPath | None = Field(
        None, exclude=True, description="Where built-in sets are kept. Default: FLKIT_DATA, else the user's cache."
    )

    @field_validator("dataset", mode="before")
    @classmethod
    def _name_or_path(cls, value: Any) -> Any:
        names = list(value) if isinstance(value, list | tuple) else [value]
        if not all(isinstance(name, str | os.PathLike) for name in names):
            raise InputError(
                "dataset takes a name or a path. Save arrays with numpy.savez or a DataFrame with to_parquet, "
                "and pass that file."
            )
        if not names or "" in names:
            raise InputError("--dataset is empty. Give it a name or a path.")
        return os.fspath(names[0]) if len(names) == 1 else tuple(map(os.fspath, names))

    @field_validator("label", "client_column", mode="before")
    @classmethod
    def _number_as_name(cls, value: Any) -> Any:
        return str(value) if isinstance(value, int) else value

    @field_validator("drop", "categorical", mode="before")
    @classmethod
    def _one_column_or_many(cls, value: Any) -> Any:
        return [str(name) for name in (value if isinstance(value, list | tuple) else [value])]

    @model_validator(mode="after")
    def _table_or_not(self) -> Self:
        for_tables = self.model_dump(include=set(_TABLE_OPTIONS)) or isinstance(self.dataset, tuple)
        if for_tables and not self.label and not self.label_elsewhere:
            raise InputError("These options are for tables. Say which column to predict, with --label COLUMN.")
        if self.label and self.image_size:
            raise InputError("--image-size is for images, and --label for tables. Leave one out.")
        return self


class PartitionSpec(DataSpec):
    clients: int = Field(10, ge=1, le=MOST_CLIENTS, description="Number of clients.")
    alpha: float = Field(0.5, gt=0, le=1e9, description="Dirichlet concentration; the lower, the more skew.")
    target_hd: float | None = Field(None, gt=0, lt=1, description="Find the alpha that gives this Hellinger distance.")
    shards: int | None = Field(None, ge=1, description="Label shards a client. Default: 2 under --partition shards.")
    counts: Annotated[str | None, PATH_AS_TEXT] = Field(
        None, min_length=1, description="A CSV with a header of class names and a row of training counts a client."
    )
    quantity_alpha: float | None = Field(
        None, gt=0, le=1e9, description="Concentration of the clients' sizes. Default: 2.5 under --partition silos."
    )
    partition: Literal["dirichlet", "capped", "iid", "quantity", "shards", "counts", "silos", "paper-base", "sites"] = (
        Field(
            default_factory=_implied,
            description="How rows are dealt. Default: the sites of a table that has them; else dirichlet, unless "
            "--shards, --counts or --quantity-alpha is given.",
        )
    )
    population: int | None = Field(
        None, ge=1, le=MOST_CLIENTS, description="Deal to this many clients, of whom the first --clients take part."
    )

    @property
    def deals_all(self) -> bool:
        """Whether every row is sure to be at a client that takes part."""
        return self.partition not in ("counts", "paper-base") and not self.population

    def unused(self) -> set[str]:
        """The options that the others leave without effect, and that so cannot tell two runs apart."""
        drawn = self.partition in ("dirichlet", "capped", "quantity", "silos")
        unset = {name for name in ("quantity_alpha", "population") if getattr(self, name) is None}
        # The alpha that was found stands for the target.
        unset |= set(_TABLE_OPTIONS)  # The data's fingerprint stands for them.
        return unset | ({"target_hd"} if drawn else {"target_hd", "alpha"})

    @model_validator(mode="after")
    def _one_way_to_deal(self) -> Self:
        for name, kinds in _NEEDS.items():
            if getattr(self, name) and self.partition not in kinds:
                raise InputError(f"{flag(name)} does not go with the {self.partition} partition. Leave one out.")
        if self.partition == "counts" and not self.counts:
            raise InputError("--partition counts needs a table. Pass --counts FILE.csv.")
        if self.target_hd and "alpha" in self.model_fields_set:
            raise InputError("--target-hd finds alpha. Leave out --alpha.")
        if self.population and self.population < self.clients:
            raise InputError(f"--population {self.population} is too few for --clients {self.clients}. Raise it.")
        return self


def dealing(spec: dict[str, Any]) -> str:
    """A recorded partition in a few words."""
    how = {
        "dirichlet": f"alpha {spec['alpha']:g}",
        "iid": "IID",
        "shards": f"{spec.get('shards')} shards each",
        "counts": "given counts",
        "silos": f"alpha {spec['alpha']:g}, quantity alpha {spec.get('quantity_alpha') or 0:g}",
        "paper-base": "Table I",
        "sites": "a site each",
    }
    among = f" of {spec['population']}" if spec.get("population") else ""
    return f"{spec['clients']}{among} clients, " + how.get(
        spec["partition"], f"{spec['partition']}, alpha {spec['alpha']:g}"
    )
