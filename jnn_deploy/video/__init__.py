"""Sources, the pipeline behind `Detector.stream`, and sinks for its results."""
