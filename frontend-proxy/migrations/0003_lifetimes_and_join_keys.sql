ALTER TABLE instances ADD COLUMN expires_at BIGINT;
-- The join key that it came from. It stays when that key is deleted.
ALTER TABLE instances ADD COLUMN join_key TEXT;
CREATE INDEX instances_by_expiry ON instances (expires_at);
CREATE INDEX instances_by_join_key ON instances (join_key);

-- 1 if it was deleted for having no tunnel, in which case its executor may join afresh.
ALTER TABLE tombstones ADD COLUMN lapsed BIGINT NOT NULL DEFAULT 0;

CREATE TABLE join_keys (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    labels TEXT NOT NULL, -- a JSON object of strings
    max_instances BIGINT,
    secret_hash TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT
);
CREATE INDEX join_keys_of_tenant ON join_keys (tenant, created_at);
