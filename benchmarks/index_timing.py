"""Searches of a large index, timed in a process that imports nothing else, for its memory's sake.

benchmarks/index.py runs it, with the pickled arguments of `searched` on stdin.
"""

import json
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import psutil

from jnn_deploy import Detector, Index, Query


def searched(
    folder: Path, queries: Mapping[str, Sequence[Query]], exact: Sequence[Sequence[str]]
) -> dict[str, float]:
    """`exact` has each query's best photos. The time includes encoding words, but not a picture."""
    figures = {}
    answers = iter(exact)
    top = len(exact[0])
    memory = 0
    with Detector() as detector, Index(folder) as index:
        index.search(detector, detector.describe("a cup"), top=top)
        for label, group in queries.items():
            seconds = []
            shares = []
            for query in group:
                if query.pictures:
                    detector.encode(query)
                began = time.perf_counter()
                results = index.search(detector, query, top=top)
                seconds.append(time.perf_counter() - began)
                shares.append(np.isin([result.source for result in results], next(answers)).mean())
                memory = max(memory, psutil.Process().memory_info().rss)
            figures[f"{label}, median s"] = round(float(np.median(seconds)), 2)
            figures[f"{label}, slowest s"] = round(max(seconds), 2)
            figures[f"{label}, % of exact"] = round(100 * float(np.mean(shares)), 1)
    return figures | {"MB": round(memory / 1e6)}


if __name__ == "__main__":
    print(json.dumps(searched(*pickle.load(sys.stdin.buffer))))
