-- Each is JSON: the services and hosts that were asked for. NULL if none ever were.
ALTER TABLE instances ADD COLUMN gateway TEXT;
ALTER TABLE join_keys ADD COLUMN gateway TEXT;
ALTER TABLE snapshots ADD COLUMN gateway TEXT;

ALTER TABLE launches ADD COLUMN is_isolated BIGINT NOT NULL DEFAULT 0; -- 1 if it has no network
-- Why its sandboxes that have a network can have no gateway, or empty.
ALTER TABLE engines ADD COLUMN no_gateway TEXT NOT NULL DEFAULT '';
