"""Sources of frames, the pipeline that runs them, and what records its results."""
