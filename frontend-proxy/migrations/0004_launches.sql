-- The instances whose container a launcher starts. A container without a row here is removed.
CREATE TABLE launches (
    instance_id TEXT PRIMARY KEY REFERENCES instances (id) ON DELETE CASCADE,
    engine TEXT NOT NULL, -- where the container is, since frontends may have an engine each
    phase TEXT NOT NULL, -- creating, booting, ready or failed
    failure TEXT,
    boot TEXT NOT NULL, -- JSON: the commands to start and the port to wait for
    attended_at BIGINT NOT NULL -- when a frontend last said that it is creating the container
);
CREATE INDEX launches_of_engine ON launches (engine);
