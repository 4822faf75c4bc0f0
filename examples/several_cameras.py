"""Follow one example through several cameras or files, and say when each sighting begins.

python examples/several_cameras.py logo.png rtsp://door/live rtsp://yard/live
"""

import sys

from jnn_deploy import Detector


def main(example: str, *sources: str) -> None:
    cameras = {f"camera {number}": source for number, source in enumerate(sources, start=1)}
    newest: dict[str, int] = {}
    with Detector() as detector:
        # A camera that drops is reconnected while the others go on. Leaving the block stops all.
        with detector.stream(cameras, detector.encode(example), track=True) as stream:
            for result in stream:
                tracks = result.detections.tracker_id
                if tracks is not None and tracks.max(initial=0) > newest.get(result.source, 0):
                    newest[result.source] = tracks.max()
                    print(f"{result.source}: a new sighting at {result.time:.1f} s", flush=True)
        print(stream.counters)


if __name__ == "__main__":
    main(*sys.argv[1:])
