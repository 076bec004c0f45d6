-- Times are microseconds since 1970, UTC.

CREATE TABLE instances (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT,
    labels TEXT NOT NULL, -- a JSON object of strings
    secret_hash TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    last_seen BIGINT,
    executor_version TEXT
);
CREATE UNIQUE INDEX instances_by_name ON instances (tenant, name, namespace);
CREATE INDEX instances_of_tenant ON instances (tenant, created_at, id);
CREATE INDEX instances_by_age ON instances (created_at, id);

-- Lets an executor that was away learn that its instance is gone, and exit.
CREATE TABLE tombstones (
    id TEXT PRIMARY KEY,
    deleted_at BIGINT NOT NULL
);

CREATE TABLE keys (
    purpose TEXT NOT NULL,
    generation BIGINT NOT NULL,
    material TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (purpose, generation)
);
