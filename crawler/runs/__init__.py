"""Opening, joining and ending a run."""
