-- JSON: what a create through E2B's API said of it. NULL for any other instance.
ALTER TABLE instances ADD COLUMN e2b TEXT;
-- When it is stopped with its files, where `expires_at` would delete it. It stays once it has passed.
ALTER TABLE instances ADD COLUMN stop_at BIGINT;
CREATE INDEX instances_by_stop ON instances (stop_at);

-- The access tokens that a signed URL may have been made with. Each lacks its signature.
CREATE TABLE passes (
    instance_id TEXT NOT NULL REFERENCES instances (id) ON DELETE CASCADE,
    digest      TEXT NOT NULL, -- of `claims`, which is too long for an index
    claims      TEXT NOT NULL,
    issued_at   BIGINT NOT NULL,
    PRIMARY KEY (instance_id, digest)
);
