ALTER TABLE instances ADD COLUMN last_activity BIGINT;
-- Digests of the Idempotency-Key and of the body with which it was created.
ALTER TABLE instances ADD COLUMN request_key TEXT;
ALTER TABLE instances ADD COLUMN request_body TEXT;
CREATE UNIQUE INDEX instances_by_request ON instances (tenant, request_key);

-- A launch's phase may now also be stopping, stopped, idling or idle. `failure` also says what a
-- booting container waits for, and `attended_at` is when the phase last changed.
ALTER TABLE launches ADD COLUMN spec TEXT; -- JSON. NULL until it is read from an older container
ALTER TABLE launches ADD COLUMN snapshot_id TEXT; -- whose files its container is made from
-- The container's latest start: NULL while it has no files, and empty if it is not known.
ALTER TABLE launches ADD COLUMN run TEXT;
ALTER TABLE launches ADD COLUMN idle_stop BIGINT; -- in microseconds
-- NULL but for a warm sandbox: a digest of its template, or empty once it can no longer be claimed.
ALTER TABLE launches ADD COLUMN pool TEXT;
UPDATE launches SET run = '' WHERE phase <> 'creating';
CREATE INDEX launches_by_idle_stop ON launches (phase, idle_stop);
CREATE INDEX launches_of_pool ON launches (pool);

CREATE TABLE engines (
    name TEXT PRIMARY KEY,
    node TEXT NOT NULL, -- the frontend that drives it, for as long as that is in `nodes`
    no_stop TEXT NOT NULL, -- why it cannot stop a sandbox, or empty
    no_snapshot TEXT NOT NULL
);

CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    name TEXT,
    instance_id TEXT NOT NULL,
    engine TEXT NOT NULL,
    phase TEXT NOT NULL, -- taking, ready or failed
    failure TEXT NOT NULL,
    image TEXT NOT NULL, -- this and `spec` are empty until it is ready
    spec TEXT NOT NULL,
    idle_stop BIGINT,
    created_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX snapshots_by_name ON snapshots (tenant, name);
CREATE INDEX snapshots_by_phase ON snapshots (phase, instance_id);
