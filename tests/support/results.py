"""Made-up JSON lines."""

import json
from pathlib import Path


def box(query, confidence, xyxy=(0, 0, 10, 10)):
    return {"query": query, "confidence": confidence, "xyxy": list(xyxy)}


def line(frame, time, boxes, source="clip", duration=0.1, queries=("a", "b"), **rest):
    where = {
        "source": source,
        "frame": frame,
        "time": round(float(time), 6),
        "width": 100,
        "height": 100,
    }
    return {
        **where,
        "detections": boxes,
        "duration": duration,
        "queries": dict.fromkeys(queries, 0.5),
        **rest,
    }


def write(lines, path="r.jsonl"):
    with Path(path).open("w") as file:
        file.writelines(json.dumps(each) + "\n" for each in lines)
    return Path(path)
