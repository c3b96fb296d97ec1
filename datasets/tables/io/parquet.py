"""Reading a Parquet file."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ....shared.errors import InputError, describe
from .cells import check_size

# These keep their Arrow types, because long IDs do not fit floats, and each date would become a Python object.
_ARROW_TYPES = {kind: pd.ArrowDtype(kind) for kind in (pa.int64(), pa.uint64(), pa.date32())}


def read_parquet(path: Path, name: str) -> pd.DataFrame:
    """Read the file, unless it is too large. `name` is what messages call it."""
    try:
        with path.open("rb") as stream, pq.ParquetFile(stream) as file:
            check_size(name, file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
            frame: pd.DataFrame = table.to_pandas(types_mapper=_ARROW_TYPES.get, split_blocks=True, self_destruct=True)
            return frame
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{name} does not open as Parquet ({describe(error)}). Save it again.") from None
