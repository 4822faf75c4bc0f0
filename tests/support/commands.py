import importlib
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

ROOT = Path(__file__).parents[2]
MODULES = {"eval": "evaluate"}


def run(command, *args):
    """In this process. An exception that is no exit is raised, as users would see a traceback."""
    module = importlib.import_module(f"jnn_deploy.cli.{MODULES.get(command, command)}")
    return CliRunner().invoke(module.main, [str(arg) for arg in args], catch_exceptions=False)


def succeeds(command, *args):
    result = run(command, *args)
    assert result.exit_code == 0, result.stderr
    return result


def refuses(command, *args):
    """The one line that a mistake gets."""
    result = run(command, *args)
    assert result.exit_code != 0
    assert result.stderr.splitlines()[-1].startswith("Error: "), result.stderr
    return result.stderr.splitlines()[-1]


def script(command):
    return [
        sys.executable,
        "-c",
        f"from jnn_deploy.cli.{MODULES.get(command, command)} import main; main()",
    ]


def python(code, *args, seconds=300, **options):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)],
        capture_output=True,
        text=True,
        timeout=seconds,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
