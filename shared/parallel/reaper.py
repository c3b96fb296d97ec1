"""A script that ends its parent's Ray processes once its input closes, as Ray's agents outlive a killed driver."""

import sys
import threading
from contextlib import suppress

import psutil


def main() -> None:
    parent = psutil.Process(int(sys.argv[1]))
    closing = threading.Thread(target=sys.stdin.read)
    started: set[psutil.Process] = set()
    closing.start()
    while closing.is_alive():
        with suppress(psutil.Error):
            for child in parent.children():
                if child.name() == "raylet":
                    started |= {child, *child.children(recursive=True)}
        closing.join(0.5)
    for process in started:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    main()
