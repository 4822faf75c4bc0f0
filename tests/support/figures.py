"""What the slow tests measure, gathered in out/benchmarks/slow.json."""

import json

from jnn_deploy.engines import info
from tests.support.commands import ROOT

PATH = ROOT / "out" / "benchmarks" / "slow.json"


def record(check, **figures):
    print(check, figures := {name: round(float(value), 3) for name, value in figures.items()})
    earlier = json.loads(PATH.read_text()) if PATH.exists() else {}
    PATH.parent.mkdir(parents=True, exist_ok=True)
    content = earlier | {check: figures, "hardware": info.hardware(), "versions": info.versions()}
    PATH.write_text(json.dumps(content, indent=1) + "\n")
