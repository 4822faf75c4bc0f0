"""Hand the boxes to supervision: count them inside a zone, and draw the last frame.

python examples/with_supervision.py logo.png clip.mp4 last.jpg
"""

import sys

import cv2
import numpy as np
import supervision as sv

from jnn_deploy import Detector


def main(example: str, source: str, picture: str) -> None:
    with Detector() as detector:
        for result in detector.stream(source, detector.encode(example)):
            boxes = result.detections.to_supervision()
            corners = np.array([[0, 0], [0.5, 0], [0.5, 1], [0, 1]]) * (result.width, result.height)
            inside = sv.PolygonZone(corners.astype(int), [sv.Position.CENTER]).trigger(boxes)
            print(f"{result.time:.2f} s: {inside.sum()} of {len(boxes)} in the left half")
    drawn = sv.BoxAnnotator().annotate(result.frame, boxes)
    cv2.imwrite(picture, sv.LabelAnnotator().annotate(drawn, boxes))


if __name__ == "__main__":
    main(*sys.argv[1:])
