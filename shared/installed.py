"""Whether a file belongs to Python or to an installed distribution, wherever that was installed."""

import csv
import os
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_INSTALL_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


def is_library_file(path: str) -> bool:
    """Return whether a file, or a package's folder, belongs to Python or to an installed distribution.

    Outside the usual folders, as after `pip install --target`, a distribution's RECORD must list it. That of an
    editable install lists only a pointer to the user's source, which therefore is no library.
    """
    if path.startswith(_STANDARD_LIBRARY) or any(folder in path for folder in _INSTALL_FOLDERS):
        return True
    file = Path(path).absolute()
    return any(
        file.relative_to(folder).as_posix() in installed
        for folder in file.parents
        if (installed := _installed_in(folder))
    )


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    """Return the relative paths of the files that installers put into a folder, and of the folders between."""
    files: set[str] = set()
    # Distribution.files in importlib.metadata would look for every file on disk, which is slow on a cluster.
    for record in folder.glob("*.dist-info/RECORD"):
        with suppress(OSError, UnicodeError, csv.Error), record.open(encoding="utf-8", newline="") as lines:
            files.update(row[0] for row in csv.reader(lines) if row)
    innermost = {file.rpartition("/")[0] for file in files}
    outer = {str(parent) for name in innermost for parent in PurePosixPath(name).parents}
    return frozenset(files | innermost | outer)
