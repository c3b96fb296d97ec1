"""The options that choose a data set, and those that partition it among clients."""

import os
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..shared.errors import InputError
from ..shared.options import PATH_AS_TEXT, FolderOptions, UserPath, flag

TaskName = Literal["auto", "classification", "multilabel", "regression", "survival"]
MOST_CLIENTS = 10_000
LARGEST_SIDE = 512
PARTITIONS_WITH_ALPHA = ("dirichlet", "capped", "quantity", "silos")
_TABLE_OPTIONS = ("label", "positive", "time", "client_column", "drop", "categorical", "header")
# The partitions that each option goes with. Giving the option selects the first of them.
_PARTITIONS_BY_OPTION = {
    "counts": ["counts"],
    "shards": ["shards"],
    "quantity_alpha": ["silos"],
    "target_hd": ["dirichlet", "capped"],
}


def _default_partition(options: dict[str, Any]) -> Any:
    """Return the partition that the other options imply."""
    for name, partitions in _PARTITIONS_BY_OPTION.items():
        if options[name]:
            return partitions[0]
    return "dirichlet"


def recorded_if_given(default: Any, description: str) -> Any:
    """Declare an option that is left out of a run's records and identity while it has its default."""
    value: Any = {"default_factory": list} if default == [] else {"default": default}
    return Field(**value, description=description, exclude_if=lambda given: given == default)


class DataSpec(FolderOptions):
    """The options that say which data to read, and how to split and scale it."""

    # Whether another machine may name the label, as a server does for its sites.
    label_elsewhere: ClassVar[bool] = False
    dataset: str | tuple[str, ...] = Field(
        "fashion-mnist",
        description="fashion-mnist, mnist, cifar10, cifar100, digits, an .npz file, a folder of class folders, or a "
        "table (CSV, TSV, xlsx, Parquet). For one file per site, give their folder or repeat this.",
    )
    label: str | None = recorded_if_given(None, "A table's column to predict, or several yes-or-no columns as COL,COL.")
    positive: str | None = recorded_if_given(
        None, "Which of a label's two classes is the event. Default: one such as yes, 1 or died; else the second."
    )
    time: str | None = recorded_if_given(
        None, "For survival, a table's column of follow-up times. --label is the event."
    )
    task: TaskName = recorded_if_given(
        "auto",
        "What the label is. auto takes fractions and counts for regression, several columns for multilabel, --time "
        "for survival, and the rest for classes.",
    )
    client_column: str | None = recorded_if_given(None, "A table's column that says which site holds a row.")
    drop: list[str] = recorded_if_given([], "A table's columns to leave out, as COL,COL; repeatable.")
    categorical: list[str] = recorded_if_given([], "A table's columns to read as categories, as COL,COL; repeatable.")
    header: bool = recorded_if_given(True, "The table has a header. Without one, columns are numbered from 1.")
    split: Literal["auto", "pooled", "official", "silos"] = Field(
        "auto",
        description="Pool all rows and split 60/10/30, or keep the test split. auto pools built-in sets only. "
        "silos keeps any test split, and splits the other rows 70/30.",
    )
    scaling: Literal["auto", "none", "range", "standardize"] = recorded_if_given(
        "auto",
        "What is done to arrays and images before a model sees them. auto leaves token ids and values near unit scale "
        "unchanged, divides pixels by their range, and standardizes the rest per feature or channel.",
    )
    image_size: int | None = Field(
        None, ge=1, le=LARGEST_SIDE, description="Resize a folder's images to this many pixels per side."
    )
    sample: int | None = Field(None, ge=1, description="Use about this many rows, from every split and class alike.")
    data_dir: UserPath | None = Field(
        None, exclude=True, description="Where built-in sets are kept. Default: FLKIT_DATA, else the user's cache."
    )

    @field_validator("dataset", mode="before")
    @classmethod
    def _name_or_paths(cls, value: Any) -> Any:
        names = list(value) if isinstance(value, list | tuple) else [value]
        if not all(isinstance(name, str | os.PathLike) for name in names):
            raise InputError(
                "dataset takes a name or a path. Save arrays with numpy.savez or a DataFrame with to_parquet, "
                "and pass that file."
            )
        if not names or "" in names:
            raise InputError("--dataset is empty. Give it a name or a path.")
        return os.fspath(names[0]) if len(names) == 1 else tuple(map(os.fspath, names))

    @field_validator("label", "positive", "time", "client_column", mode="before")
    @classmethod
    def _columns_as_text(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        return str(value) if isinstance(value, int) else value

    @field_validator("drop", "categorical", mode="before")
    @classmethod
    def _one_column_or_many(cls, value: Any) -> Any:
        names = value if isinstance(value, list | tuple) else [value]
        return [str(name) for name in names]

    @model_validator(mode="after")
    def _require_one_kind_of_data(self) -> Self:
        table_options = self.model_dump(include=set(_TABLE_OPTIONS))
        if table_options and not self.label and not self.label_elsewhere:
            raise InputError("These options are for tables. Say which column to predict, with --label COLUMN.")
        if self.time and self.task not in ("auto", "survival"):
            raise InputError(f"--time is for survival, and --task says {self.task}. Leave one out.")
        if self.label and self.image_size:
            raise InputError("--image-size is for images, and --label for tables. Leave one out.")
        if self.label and self.scaling != "auto":
            raise InputError(
                "--scaling is for arrays and images. A table's columns are always encoded one by one, so leave it "
                "out, or save your prepared inputs as an .npz file."
            )
        return self


class PartitionSpec(DataSpec):
    """The options that say how a data set's rows are partitioned among simulated clients."""

    clients: int = Field(10, ge=1, le=MOST_CLIENTS, description="Number of clients.")
    alpha: float = Field(0.5, gt=0, le=1e9, description="Dirichlet concentration; the lower, the more skew.")
    target_hd: float | None = Field(None, gt=0, lt=1, description="Find the alpha that gives this Hellinger distance.")
    shards: int | None = Field(None, ge=1, description="Label shards per client. Default: 2 under --partition shards.")
    counts: Annotated[str | None, PATH_AS_TEXT] = Field(
        None, min_length=1, description="A CSV with a header of class names and one row of training counts per client."
    )
    quantity_alpha: float | None = Field(
        None, gt=0, le=1e9, description="Concentration of the clients' sizes. Default: 2.5 under --partition silos."
    )
    partition: Literal["dirichlet", "capped", "iid", "quantity", "shards", "counts", "silos", "paper-base", "sites"] = (
        Field(
            default_factory=_default_partition,
            description="How rows are divided among clients. Default: the sites of data that names them; else "
            "dirichlet, unless --shards, --counts or --quantity-alpha is given.",
        )
    )
    population: int | None = Field(
        None,
        ge=1,
        le=MOST_CLIENTS,
        description="Partition among this many clients, of whom the first --clients take part.",
    )

    @property
    def uses_all_rows(self) -> bool:
        """Whether every row is sure to go to a client that takes part."""
        return self.partition not in ("counts", "paper-base") and not self.population

    def unused(self) -> set[str]:
        """Return the options that cannot tell two runs apart, and so stay out of a run's identity."""
        names = {name for name in ("quantity_alpha", "population") if getattr(self, name) is None}
        names.update(_TABLE_OPTIONS, ["task"])  # The data's fingerprint stands for them.
        names.add("target_hd")  # The alpha that was found stands for it.
        if self.partition not in PARTITIONS_WITH_ALPHA:
            names.add("alpha")
        return names

    @model_validator(mode="after")
    def _require_one_partition(self) -> Self:
        for name, partitions in _PARTITIONS_BY_OPTION.items():
            if getattr(self, name) and self.partition not in partitions:
                raise InputError(f"{flag(name)} does not go with the {self.partition} partition. Leave one out.")
        if self.partition == "counts" and not self.counts:
            raise InputError("--partition counts needs a table. Pass --counts FILE.csv.")
        if self.target_hd and "alpha" in self.model_fields_set:
            raise InputError("--target-hd finds alpha. Leave out --alpha.")
        if self.population and self.population < self.clients:
            raise InputError(f"--population {self.population} is too few for --clients {self.clients}. Raise it.")
        return self


def without_unused_alpha(spec: dict[str, Any]) -> dict[str, Any]:
    """Return a recorded spec without its alpha, unless its partition has one."""
    return {
        name: value for name, value in spec.items() if name != "alpha" or spec["partition"] in PARTITIONS_WITH_ALPHA
    }


def describe_partition(spec: dict[str, Any]) -> str:
    """Describe the partition of a recorded spec in a few words, such as "10 clients, alpha 0.5"."""
    alpha = f"alpha {spec['alpha']:g}"
    descriptions = {
        "dirichlet": alpha,
        "iid": "IID",
        "shards": f"{spec.get('shards')} shards each",
        "counts": "given counts",
        "silos": f"{alpha}, quantity alpha {spec.get('quantity_alpha') or 0:g}",
        "paper-base": "Table I",
        "sites": "one per site",
    }
    description = descriptions.get(spec["partition"], f"{spec['partition']}, {alpha}")
    among = f" of {spec['population']}" if spec.get("population") else ""
    return f"{spec['clients']}{among} clients, {description}"
