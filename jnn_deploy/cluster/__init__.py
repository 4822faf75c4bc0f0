"""Work on many files, spread over a Ray cluster. Only the driver writes."""
