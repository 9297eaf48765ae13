"""Whole commands, each in a process of its own and by default with an empty cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import Measured, process_memory

COMPOGEN = sys.executable, "-m", "compogen"


def timed(*command: object, cache: Path | None = None) -> Measured:
    """Its memory is the most anonymous memory that it held, without mapped data, which the system can drop."""
    with tempfile.TemporaryDirectory() as empty:
        most, started, settings = 0, time.perf_counter(), os.environ | {"COMPOGEN_CACHE": str(cache or empty)}
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=settings) as process:
            while process.poll() is None:
                most = max(most, process_memory("RssAnon", process.pid) or 0)
                time.sleep(0.02)
        seconds = time.perf_counter() - started
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Measured(seconds, most or None)
