"""Item pipelines: validate, dedupe, persist."""
