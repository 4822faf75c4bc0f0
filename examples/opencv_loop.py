"""The detector inside an OpenCV loop.

python examples/opencv_loop.py logo.png clip.mp4      # or a camera's number
"""

import sys

import cv2

from jnn_deploy import Detector


def main(example: str, source: str) -> None:
    capture = cv2.VideoCapture(int(source)) if source.isdecimal() else cv2.VideoCapture(source)
    with Detector() as detector:
        query = detector.encode(example)  # once; every frame reuses it
        while (read := capture.read())[0]:
            found = detector.detect(read[1], query)  # OpenCV's BGR, as it is
            for name, score, box in zip(found.names, found.confidence, found.xyxy, strict=True):
                print(f"{name} {score:.2f} at {box.round().tolist()}")
    capture.release()


if __name__ == "__main__":
    main(*sys.argv[1:])
