CREATE TABLE ssh_keys (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    is_operator BIGINT NOT NULL, -- 1 if it reaches every tenant's instances
    fingerprint TEXT NOT NULL,
    public_key TEXT NOT NULL, -- as in authorized_keys
    created_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX ssh_keys_by_fingerprint ON ssh_keys (fingerprint, tenant, is_operator);
CREATE INDEX ssh_keys_of_tenant ON ssh_keys (tenant, created_at);
