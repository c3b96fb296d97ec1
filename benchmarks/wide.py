"""Time each feature as a whole process, through the CLI and Python, on small and large inputs, and rank the gaps.

Results are kept in FOLDER as they come, so the same command resumes. The network cases listen on 127.0.0.1.
"""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path

import pandas as pd
from measuring import measure
from wide_cases import CASES, FLKIT, OUT, Case, Code

# A refusal is what is timed, so here it counts as success, and anything else as failure.
_REFUSED = ["sh", "-c", '"$@" 2>&1 | grep -q "Error: "', "refused"]


class Bench:
    """The folder that holds the benchmark's inputs and the results so far."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.file = folder / "results.json"
        self.results: dict[str, dict[str, float]] = json.loads(self.file.read_text()) if self.file.exists() else {}
        self.environment = {"FLKIT_DATA": str(self.folder / "cache"), "CUDA_VISIBLE_DEVICES": ""}

    def inputs(self, size: str) -> Path:
        """Return the folder of this size's inputs, and make them if need be."""
        place = self.folder / size
        if not (place / "made").exists():
            maker = [sys.executable, Path(__file__).with_name("wide_inputs.py"), place, size]
            measure(maker, environment=self.environment)
            measure([FLKIT, "certs", self.folder / "certs", "--host", "127.0.0.1", "--parties", "north,south"])
            (place / "made").touch()
        return place

    def cost(self, case: Case, size: str, way: str) -> dict[str, float]:
        """Return what a case costs, and measure that if it is not known yet."""
        key = f"{case.name} {size} {way}"
        if key in self.results:
            return self.results[key]
        place = self.inputs(size)
        earlier = self._left_by(CASES[case.after], size) if case.after else None
        for old in place.glob(f"{OUT}*"):
            if old.is_dir():
                shutil.rmtree(old)
            else:
                old.unlink()
        if earlier:
            shutil.copytree(earlier, place / OUT)
        calls = case.calls if isinstance(case.calls, list) else [case.calls]
        wrapper = _REFUSED if case.refused else []
        commands = [wrapper + call.words(size, way) for call in calls]
        seconds, cpu, gb, _ = measure(*commands, environment=self.environment, folder=place)
        if any(other.after == case.name for other in CASES.values()):
            kept = place / "kept" / case.name
            shutil.rmtree(kept, ignore_errors=True)
            shutil.copytree(place / OUT, kept)
        print(f"{key}: {seconds:.2f} s, CPU {cpu:.2f} s, {gb:.2f} GB", file=sys.stderr, flush=True)
        self.results[key] = {"seconds": seconds, "cpu": cpu, "GB": gb}
        self.file.write_text(json.dumps(self.results, indent=1))
        return self.results[key]

    def floor(self, case: Case, size: str, way: str) -> dict[str, float]:
        """Return the cost of a case's floor, or nothing if it has none."""
        if isinstance(case.floor, Code):  # Named by its text, so that cases share it.
            return self.cost(Case(case.floor.text, case.floor), size, "python")
        return self.cost(CASES[case.floor], size, way) if case.floor else {}

    def _left_by(self, case: Case, size: str) -> Path:
        """Return the folder that a case wrote, and run the case if need be."""
        self.cost(case, size, next(way for own, way in case.where if own == size))
        return self.folder / size / "kept" / case.name


def ranked(rows: list[dict[str, object]], by: str) -> pd.DataFrame:
    """Sort the results by their gap, which is the larger of two ratios: to the floor, and of Python to the CLI."""
    table = pd.DataFrame(rows).set_index(["case", "size", "way"])
    table["over"] = table[by] - table["floor"]
    table["× floor"] = table[by] / table["floor"]
    cli = table[by].reindex([(case, size, "cli") for case, size, _ in table.index]).to_numpy()
    table["× CLI"] = (table[by] / cli).where(table.index.get_level_values("way") == "python")
    return table.loc[table[["× floor", "× CLI"]].max(axis=1).sort_values(ascending=False).index].reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the inputs and the results")
    parser.add_argument("names", nargs="?", default="^(?!million)", help="a regular expression; default: not million")
    parser.add_argument("--by", choices=["seconds", "cpu"], default="seconds", help="cpu suits a busy machine")
    parser.add_argument("--again", action="store_true", help="forget these cases' results first")
    options = parser.parse_args()
    bench = Bench(options.folder)
    rows = []
    failures = []
    cases = [case for name, case in CASES.items() if re.search(options.names, name)]
    if not cases:
        parser.error(f"no case matches. They are {', '.join(CASES)}")
    if options.again:
        bench.results = {key: cost for key, cost in bench.results.items() if CASES.get(key.split()[0]) not in cases}
    for case in cases:
        for size, way in case.where:
            try:
                cost = bench.cost(case, size, way)
                floor = bench.floor(case, size, way).get(options.by, float("nan"))
                rows.append({"case": case.name, "size": size, "way": way, **cost, "floor": floor})
            except RuntimeError as error:
                failures.append(f"{case.name} {size} {way}: {error}")
    if rows:
        print(ranked(rows, options.by).to_string(index=False, na_rep="", float_format="{:.2f}".format))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
