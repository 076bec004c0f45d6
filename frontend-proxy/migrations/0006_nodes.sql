-- Used only by a cluster. Leases run by the database's clock.

CREATE TABLE nodes (
    id TEXT PRIMARY KEY, -- random at each start
    address TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE tunnels (
    instance_id TEXT PRIMARY KEY REFERENCES instances (id) ON DELETE CASCADE,
    node TEXT, -- NULL once the tunnel has ended
    epoch BIGINT NOT NULL, -- grows with each tunnel and each rotation
    boot_id TEXT NOT NULL,
    boots TEXT NOT NULL, -- the last eight boot IDs, newest first, with commas between
    version TEXT NOT NULL,
    features TEXT NOT NULL -- with commas between
);
CREATE INDEX tunnels_of_node ON tunnels (node);
