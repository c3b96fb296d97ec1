import importlib
import sys
from pathlib import Path

from flkit.shared.installed import is_library_file
from flkit.shared.user_code import load_named, source_digest


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_only_what_an_installer_has_recorded_is_a_library():
    write(
        {
            "tool-1.0.dist-info/RECORD": 'spaces/tool/core.py,sha256=x,1\n"a,b.py",,\n',
            "mine-1.0.dist-info/RECORD": "__editable__.mine-1.0.pth,,\n",
            "mine.egg-info/SOURCES.txt": "mine/net.py\n",
        }
    )
    assert all(map(is_library_file, ["spaces/tool/core.py", "spaces/tool", "spaces", "a,b.py", importlib.__file__]))
    assert not any(map(is_library_file, ["mine/net.py", "mine", "net.py", "spaces/tool/added.py"]))


def test_a_library_counts_by_name_wherever_it_is_installed(monkeypatch):
    write({"own.py": "from some_tool import layer\ndef net():\n    return layer()\n"})
    digests = []
    for folder in ("site-packages", "target"):
        write(
            {
                f"{folder}/some_tool/__init__.py": f"def layer():\n    return eval({folder!r})\n",
                f"{folder}/some_tool-1.0.dist-info/RECORD": "some_tool/__init__.py,,\n",
            }
        )
        monkeypatch.syspath_prepend(Path(folder).absolute())
        digests.append(source_digest(load_named("own.py:net", "--model")))
        assert folder in sys.modules.pop("some_tool").__file__
    assert digests[0] is not None
    assert digests[0] == digests[1]
