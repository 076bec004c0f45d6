-- The join key that the instance came from. Empty if it came from none, and NULL if that is not known.
ALTER TABLE tombstones ADD COLUMN join_key TEXT;
CREATE INDEX tombstones_by_join_key ON tombstones (join_key, deleted_at);
CREATE INDEX join_keys_by_expiry ON join_keys (expires_at);
CREATE INDEX revoked_tokens_by_expiry ON revoked_tokens (expires_at);
