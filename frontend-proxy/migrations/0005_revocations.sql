CREATE TABLE revoked_tokens (
    tenant TEXT NOT NULL, -- empty if the operator revoked it, whoever's it is
    jti TEXT NOT NULL, -- in lower case
    revoked_at BIGINT NOT NULL,
    expires_at BIGINT, -- the token's, where its ID tells
    PRIMARY KEY (tenant, jti)
);

CREATE TABLE token_cutoffs (
    tenant TEXT PRIMARY KEY,
    issued_before BIGINT NOT NULL
);

-- One row that counts changes to the two tables, so that frontends reread them only after one.
CREATE TABLE revocation_edition (
    edition BIGINT NOT NULL
);
INSERT INTO revocation_edition (edition) VALUES (0);
