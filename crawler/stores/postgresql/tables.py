"""PostgreSQL's tables, and how they came to be."""

_RUN_COLUMNS = """ADD first_run bigint, ADD last_run bigint, ADD gone_at timestamptz,
    ADD history text, ADD noted_run bigint, ADD changed_run bigint"""
#: Entry N takes a database from format N to N + 1. Never edit one that was released.
MIGRATIONS = [
    """
    CREATE TABLE fleet_records (
        spider text COLLATE "C" NOT NULL,
        key text COLLATE "C" NOT NULL,
        kind text COLLATE "C" NOT NULL,
        revision integer NOT NULL,
        content_hash text NOT NULL,
        schema_version text,
        source_url text,
        fetch_mode text NOT NULL,
        job_id text,
        captured_at timestamptz NOT NULL,
        last_seen_at timestamptz NOT NULL,
        published_day date,
        section text,
        data jsonb NOT NULL,
        -- The key leads. The planner takes a new spider for a small one, and would scan it all.
        PRIMARY KEY (key, spider, kind)
    );
    -- Partial for the same reason: it cannot then be chosen to look up keys.
    CREATE INDEX fleet_records_day ON fleet_records (spider, published_day, section)
        WHERE published_day IS NOT NULL;
    -- A B-tree refuses long URLs, and a hash index slows down when many records share one.
    CREATE INDEX fleet_records_url ON fleet_records (left(source_url, 400) COLLATE "C");

    CREATE TABLE fleet_revisions (LIKE fleet_records, PRIMARY KEY (key, spider, kind, revision));

    CREATE TABLE fleet_articles (
        spider text COLLATE "C" NOT NULL,
        key text COLLATE "C" NOT NULL,
        kind text COLLATE "C" NOT NULL,
        id text,
        url text,
        title text,
        summary text,
        body text,
        authors text[] NOT NULL,
        published_at timestamptz,
        updated_at timestamptz,
        section text,
        topics text[] NOT NULL,
        language text,
        image_url text,
        PRIMARY KEY (key, spider, kind),
        FOREIGN KEY (key, spider, kind) REFERENCES fleet_records ON DELETE CASCADE
    );
    CREATE INDEX fleet_articles_published ON fleet_articles (published_at);

    CREATE TABLE fleet_quarantine (
        spider text COLLATE "C" NOT NULL,
        id text COLLATE "C" NOT NULL,
        source_url text,
        schema_version text,
        captured_at timestamptz NOT NULL,
        reason text NOT NULL,
        item text NOT NULL,
        PRIMARY KEY (spider, id)
    );
    CREATE INDEX fleet_quarantine_url ON fleet_quarantine (left(source_url, 400) COLLATE "C");

    CREATE TABLE fleet_notes (
        spider text COLLATE "C" NOT NULL,
        kind text COLLATE "C" NOT NULL,
        key text COLLATE "C" NOT NULL,
        value text NOT NULL,
        PRIMARY KEY (spider, kind, key)
    );
    """,
    f"""
    ALTER TABLE fleet_records {_RUN_COLUMNS};
    ALTER TABLE fleet_revisions {_RUN_COLUMNS};
    CREATE INDEX fleet_records_run ON fleet_records (spider, noted_run) WHERE noted_run IS NOT NULL;
    CREATE INDEX fleet_records_time ON fleet_records (spider, captured_at) WHERE revision > 0;
    CREATE INDEX fleet_quarantine_time ON fleet_quarantine (spider, captured_at) WHERE id != '';

    CREATE TABLE fleet_pages (
        spider text COLLATE "C" NOT NULL,
        series text COLLATE "C" NOT NULL,
        id text COLLATE "C" NOT NULL,
        parent text NOT NULL,
        target text NOT NULL,
        read_at text COLLATE "C" NOT NULL,
        answered_at text COLLATE "C" NOT NULL,
        visited bigint NOT NULL,
        records_unsure bigint NOT NULL,
        links_unsure bigint NOT NULL,
        not_found bigint NOT NULL,
        unchanged bigint NOT NULL,
        kept bigint NOT NULL,
        next_failed bigint NOT NULL,
        url_hash bigint NOT NULL,
        links text NOT NULL,
        PRIMARY KEY (id, series, spider)
    );
    """,
]

#: Copies the named records' fields into typed columns.
COPY_ARTICLES = """
    INSERT INTO fleet_articles (spider, key, kind, id, url, title, summary, body, authors,
        published_at, updated_at, section, topics, language, image_url)
    SELECT r.spider, r.key, r.kind, a.id, a.url, a.title, a.summary, a.body,
        coalesce(a.authors, '{}'), a.published_at, a.updated_at, a.section,
        coalesce(a.topics, '{}'), a.language, a.image_url
    FROM fleet_records r, jsonb_to_record(r.data) AS a (id text, url text, title text,
        summary text, body text, authors text[], published_at timestamptz, updated_at timestamptz,
        section text, topics text[], language text, image_url text)
    WHERE r.spider = %s AND r.key = ANY(%s) AND r.schema_version = 'article-v1'
"""
