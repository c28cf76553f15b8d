"""Runs the checks of the official Python client. ../../../doc.go describes the settings and the report."""

import base64
import importlib
import os
import re
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

from scope import CHECKS, KEYS, Scope

THREADS: int = 12

# The client's native library logs to standard output, so that is moved aside.
OUTPUT: int = os.dup(1)
os.dup2(2, 1)


def say(line: str) -> None:
    os.write(OUTPUT, f"{line}\n".encode())


def run(name: str) -> None:
    try:
        with Scope("python-" + name.replace(".", "-")) as scope:
            CHECKS[name](scope)
        say(f"pass {name}")
    except Exception:
        say(f"fail {name} {base64.b64encode(traceback.format_exc()[-3000:].encode()).decode()}")


def main(wanted: str) -> None:
    for area in ["policing", "producing", "consuming", "reading", "schemas", "gateway"] + (["security"] if KEYS else []):
        importlib.import_module(area)
    names = [name for name in CHECKS if re.search(wanted, name)]
    for name in names:
        say(f"plan {name}")
    with ThreadPoolExecutor(THREADS) as pool:
        pool.map(run, names)
    os._exit(0)  # The native library's threads may call into Python while it shuts down.


if __name__ == "__main__":
    main(sys.argv[1])
