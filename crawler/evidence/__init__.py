"""Responses kept as WARC files, apart from the records, to look at and to parse again."""
