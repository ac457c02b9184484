"""SQLite's tables, and how they came to be."""

_RECORD_COLUMNS = """
    spider TEXT NOT NULL, key TEXT NOT NULL, kind TEXT NOT NULL, revision INTEGER NOT NULL,
    content_hash TEXT NOT NULL, schema_version TEXT, source_url TEXT, fetch_mode TEXT NOT NULL,
    job_id TEXT, captured_at TEXT NOT NULL, last_seen_at TEXT NOT NULL, published_day TEXT,
    section TEXT, data TEXT NOT NULL"""
_RUN_COLUMNS = (
    *("first_run INTEGER", "last_run INTEGER", "gone_at TEXT"),
    *("history TEXT", "noted_run INTEGER", "changed_run INTEGER"),
)
#: Entry N takes a file from format N to N + 1. Never edit one that was released.
MIGRATIONS: list[list[str]] = [
    [
        f"CREATE TABLE fleet_records ({_RECORD_COLUMNS}, UNIQUE (spider, key, kind))",
        "CREATE INDEX fleet_records_day ON fleet_records (spider, published_day, section)",
        "CREATE INDEX fleet_records_url ON fleet_records (source_url, spider)",
        f"CREATE TABLE fleet_revisions ({_RECORD_COLUMNS}, UNIQUE (spider, key, kind, revision))",
        """CREATE TABLE fleet_quarantine (
            spider TEXT NOT NULL, id TEXT NOT NULL, source_url TEXT, schema_version TEXT,
            captured_at TEXT NOT NULL, reason TEXT NOT NULL, item TEXT NOT NULL,
            UNIQUE (spider, id))""",
        "CREATE INDEX fleet_quarantine_url ON fleet_quarantine (source_url, spider)",
        """CREATE TABLE fleet_notes (
            spider TEXT NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (spider, kind, key)) WITHOUT ROWID""",
    ],
    [
        *(f"ALTER TABLE fleet_records ADD COLUMN {column}" for column in _RUN_COLUMNS),
        *(f"ALTER TABLE fleet_revisions ADD COLUMN {column}" for column in _RUN_COLUMNS),
        """CREATE INDEX fleet_records_run ON fleet_records (spider, noted_run)
            WHERE noted_run IS NOT NULL""",
        "CREATE INDEX fleet_records_time ON fleet_records (spider, captured_at) WHERE revision > 0",
        """CREATE INDEX fleet_quarantine_time ON fleet_quarantine (spider, captured_at)
            WHERE id != ''""",
        """CREATE TABLE fleet_pages (
            spider TEXT NOT NULL, series TEXT NOT NULL, id TEXT NOT NULL, parent TEXT NOT NULL,
            target TEXT NOT NULL, read_at TEXT NOT NULL, answered_at TEXT NOT NULL,
            visited INTEGER NOT NULL, records_unsure INTEGER NOT NULL,
            links_unsure INTEGER NOT NULL, not_found INTEGER NOT NULL, unchanged INTEGER NOT NULL,
            kept INTEGER NOT NULL, next_failed INTEGER NOT NULL, url_hash INTEGER NOT NULL,
            links TEXT NOT NULL, UNIQUE (spider, series, id))""",
    ],
]

#: The columns that, after ``spider``, name a row.
KEYS = {
    "fleet_records": "key, kind",
    "fleet_revisions": "key, kind, revision",
    "fleet_quarantine": "id",
    "fleet_notes": "kind, key",
    "fleet_pages": "series, id",
}
