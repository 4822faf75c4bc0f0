"""Files, the cache, the machine, telemetry and progress. Nothing here knows of models."""
