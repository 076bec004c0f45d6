CREATE TABLE previews (
    id TEXT PRIMARY KEY,
    instance_id TEXT NOT NULL REFERENCES instances (id) ON DELETE CASCADE,
    port BIGINT NOT NULL,
    secret_hash TEXT NOT NULL, -- empty if it is public
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    -- The rest is of the token that made it.
    tenant TEXT NOT NULL,
    signing_key TEXT, -- NULL if tokens were turned off
    token_ids TEXT NOT NULL, -- a JSON array: its ancestors' IDs and its own, in lower case
    token_origin BIGINT NOT NULL -- when its oldest ancestor was issued
);
CREATE INDEX previews_of_port ON previews (instance_id, port, secret_hash);
CREATE INDEX previews_by_expiry ON previews (expires_at);
