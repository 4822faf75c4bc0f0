"""A real jnn-serve on loopback."""

import os
import subprocess
import tempfile
from contextlib import contextmanager

from tests.support.commands import script


@contextmanager
def server(*arguments):
    """Yields the process and its address. Its state folder is its own, in benchmarks too."""
    command = [*script("serve"), "--port", "0", *map(str, arguments)]
    with (
        tempfile.TemporaryDirectory() as state,
        subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=os.environ | {"JNN_STATE_DIR": state}
        ) as process,
    ):
        try:
            yield process, next(line for line in process.stderr if "Listening" in line).split()[-1]
        finally:
            process.kill()
