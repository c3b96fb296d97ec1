"""A script that kills the Ray processes of its parent when that parent ends.

Ray's agents outlive a driver that is killed. This script's stdin is a pipe from the driver, which closes however the
driver ends.
"""

import sys
import threading
from contextlib import suppress

import psutil


def main() -> None:
    """Note the parent's Ray processes until stdin closes, then kill them."""
    parent = psutil.Process(int(sys.argv[1]))
    stdin_reader = threading.Thread(target=sys.stdin.read)
    ray_processes: set[psutil.Process] = set()
    stdin_reader.start()
    while stdin_reader.is_alive():
        with suppress(psutil.Error):
            for child in parent.children():
                if child.name() == "raylet":
                    ray_processes |= {child, *child.children(recursive=True)}
        stdin_reader.join(0.5)
    for process in ray_processes:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    main()
