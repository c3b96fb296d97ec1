"""Write each public package's `__init__.pyi`, from which editors complete the keywords of its functions.

The functions take `**options`, so that a spec declares each option once. A stub spells those options out, since not
every editor understands `Unpack`. Docstrings stay in `__init__.py`, where editors look for them.
"""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

from flkit import datasets, horizontal, vertical

ROOT = Path(__file__).parents[1]
PACKAGES = (horizontal, vertical, datasets)
HEAD = """# `make reference` writes this file from __init__.py and the specs, so change those instead.
from pathlib import Path
from typing import Any, Literal
"""


def keyword(parameter):
    """Return the source text of one keyword parameter."""
    annotation = inspect.formatannotation(parameter.annotation).replace("pathlib.Path", "Path")
    annotation = re.sub(r"^Optional\[(.*)\]$", r"\1 | None", annotation)
    if parameter.default is inspect.Parameter.empty:
        return f"{parameter.name}: {annotation}"
    is_literal = isinstance(parameter.default, int | float | str | None)
    return f"{parameter.name}: {annotation} = {repr(parameter.default) if is_literal else '...'}"


def declaration(node, function):
    """Return a function's definition without its body, and with its options in place of `**options`."""
    if hasattr(function, "__signature__"):
        named = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
        options = [keyword(option) for name, option in function.__signature__.parameters.items() if name not in named]
        spelled_out = ast.parse(f"def f(*, {', '.join(options)}): ...").body[0].args
        node.args.kwonlyargs += spelled_out.kwonlyargs
        node.args.kw_defaults += spelled_out.kw_defaults
        node.args.kwarg = None
    return f"def {node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}: ..."


def ruff(arguments, path, text):
    command = [sys.executable, "-m", "ruff", *arguments, "--quiet", "--stdin-filename", str(path)]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=True, cwd=ROOT).stdout


def stub(package):
    """Return the path and the text of a package's stub."""
    source = ROOT / package.__name__.removeprefix("flkit.") / "__init__.py"
    imports = []
    definitions = []
    for node in ast.parse(source.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(ast.unparse(node))
        elif isinstance(node, ast.If):  # if TYPE_CHECKING:
            imports.extend(map(ast.unparse, node.body))
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in package.__all__:  # An alias.
            definitions.append(ast.unparse(node))
        elif isinstance(node, ast.FunctionDef) and node.name in package.__all__:
            definitions.append(declaration(node, getattr(package, node.name)))
    text = "\n".join([HEAD, *imports, "", f"__all__ = {package.__all__}", "", *definitions])

    # Under another name than __init__, ruff drops the imports that only the functions' bodies used.
    stand_in = source.with_name("stub.pyi")
    text = ruff(["check", "--fix-only", "--extend-select", "PYI020"], stand_in, text)
    return source.with_suffix(".pyi"), ruff(["format"], stand_in, text)


if __name__ == "__main__":
    for path, text in map(stub, PACKAGES):
        path.write_text(text, encoding="utf-8")
