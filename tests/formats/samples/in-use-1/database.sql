BEGIN TRANSACTION;
CREATE TABLE access_keys (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    holder TEXT NOT NULL,
    tenant TEXT,
    created_at DOUBLE PRECISION NOT NULL,
    created_by TEXT NOT NULL,
    expires_at DOUBLE PRECISION,
    revoked_at DOUBLE PRECISION,
    revoked_by TEXT
);
INSERT INTO "access_keys" VALUES('clerk','f0a0cc1ed4dabb0660e4cc86eba1780cb9b7d56c357c1417404ccf5902de58fd','agent','clerk','acme',1893456000.0,'admin',1901232000.0,NULL,NULL);
INSERT INTO "access_keys" VALUES('staff','60fd1160f4ffeb1b2380217b5c99932fa4ed928c3ccf8bde7bcd7e853a49d24f','role','staff','acme',1893456000.0,'admin',1901232000.0,NULL,NULL);
INSERT INTO "access_keys" VALUES('approver','e1c9b8a42535cb935ce73fae349798819aa9f68e1afbc20f53eb5bbf270ede9b','operator','approver',NULL,1893456000.0,'admin',1901232000.0,NULL,NULL);
INSERT INTO "access_keys" VALUES('revoked','d192de457a9e4d824b34f0dad18fdb72011e4f9872c821be3444da773aa73721','agent','clerk','acme',1893456000.0,'admin',1901232000.0,1893456000.0,'admin');
CREATE TABLE activity (
    grain INTEGER NOT NULL,
    at BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    kind TEXT NOT NULL,
    system TEXT NOT NULL,
    name TEXT NOT NULL,
    outcome TEXT NOT NULL,
    end_user TEXT NOT NULL,
    shard INTEGER NOT NULL,
    calls BIGINT NOT NULL,
    duration_ms DOUBLE PRECISION NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cost_usd DOUBLE PRECISION NOT NULL,
    unpriced BIGINT NOT NULL,
    under_0 BIGINT NOT NULL,
    under_1 BIGINT NOT NULL,
    under_2 BIGINT NOT NULL,
    under_3 BIGINT NOT NULL,
    under_4 BIGINT NOT NULL,
    under_5 BIGINT NOT NULL,
    under_6 BIGINT NOT NULL,
    under_7 BIGINT NOT NULL,
    under_8 BIGINT NOT NULL,
    under_9 BIGINT NOT NULL,
    PRIMARY KEY (grain, at, tenant, agent, kind, system, name, outcome, end_user, shard)
);
INSERT INTO "activity" VALUES(60,1799083980,'acme','clerk','model','vendor','vendor/m','ok','',0,1,0.0,69,9,7.8e-05,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(3600,1799082000,'acme','clerk','model','vendor','vendor/m','ok','',0,1,0.0,69,9,7.8e-05,0,1,0,0,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(86400,1799020800,'acme','clerk','model','vendor','vendor/m','ok','',0,1,0.0,69,9,7.8e-05,0,1,0,0,0,0,0,0,0,0,0);
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    state TEXT NOT NULL,
    intent TEXT NOT NULL,
    asked_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    decided_by TEXT,
    note TEXT
);
INSERT INTO "approvals" VALUES('ap_fcb9932f7ace','acme','clerk','8131fb4fdc70d8db9687008d52d2ec0dbb328e68f81986fd91d19334ff967743','waiting','{"request_id":"waiting","trace_id":null,"tenant":"acme","agent":"clerk","user_stamp":"李雷","action":"bank.refund","params":{"to":{"name":"Zoë 李雷 🏦","ids":[3,1,18446744073709551616]},"amount":40.1,"rates":[0.1,1.1,1e22,1e-7,2.0,-0.0],"memo":"a\"b\n ","urgent":true,"due":null}}',1.89345600010000109682e+09,1.89354240010000109666e+09,NULL,NULL);
CREATE TABLE board (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    value TEXT NOT NULL
);
CREATE TABLE call_batches (
    writer TEXT PRIMARY KEY,
    batch BIGINT NOT NULL,
    written_at DOUBLE PRECISION NOT NULL
);
INSERT INTO "call_batches" VALUES('7f807599860c8b3e',3,1.8934560101800029277e+09);
CREATE TABLE calls (
    ended_at DOUBLE PRECISION NOT NULL,
    request_id TEXT NOT NULL,
    trace_id TEXT,
    kind TEXT NOT NULL,
    tenant TEXT,
    agent TEXT,
    action TEXT,
    outcome TEXT NOT NULL,
    record TEXT NOT NULL
);
INSERT INTO "calls" VALUES(1.79908398585959696772e+09,'unknown',NULL,'action','acme','clerk','bank.pay','outcome_unknown','{"request_id":"unknown","trace_id":null,"parent_span":null,"kind":"action","via":"http","started_at":"2027-01-04T17:33:05.859597Z","duration_ms":0.0,"agent":"clerk","tenant":"acme","operator":null,"user_stamp":"李雷","action":"bank.pay","system":"bank","price_usd":null,"params":{"to":{"name":"Zoë 李雷 🏦","ids":[3,1,18446744073709551616]},"amount":20.25,"rates":[0.1,1.1,1e22,1e-7,2.0,-0.0],"memo":"a\"b\n ","urgent":true,"due":null},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":0.0},{"stage":"params","verdict":"valid","at_ms":0.0},{"stage":"deadline","verdict":"set","at_ms":0.0,"detail":"1000 ms"},{"stage":"duplicate","verdict":"new","at_ms":0.0},{"stage":"claim","verdict":"taken","at_ms":0.0,"detail":"wr_8cfb25516c53"}],"attempts":[{"target":"http://127.0.0.1:33395","at_ms":0.0,"duration_ms":0.0,"outcome":"outcome_unknown"}],"upstream_status":null,"outcome":"outcome_unknown","message":"bank.pay was sent, and may or may not have taken effect. Do not send it again: check with a read, or ask a person. bank failed: the connection to http://127.0.0.1:33395 broke before the answer was complete."}');
INSERT INTO "calls" VALUES(1799083985.86352,'settled',NULL,'action','acme','clerk','bank.pay','outcome_unknown','{"request_id":"settled","trace_id":null,"parent_span":null,"kind":"action","via":"http","started_at":"2027-01-04T17:33:05.863520Z","duration_ms":0.0,"agent":"clerk","tenant":"acme","operator":null,"user_stamp":"李雷","action":"bank.pay","system":"bank","price_usd":null,"params":{"to":{"name":"Zoë 李雷 🏦","ids":[3,1,18446744073709551616]},"amount":30.75,"rates":[0.1,1.1,1e22,1e-7,2.0,-0.0],"memo":"a\"b\n ","urgent":true,"due":null},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":0.0},{"stage":"params","verdict":"valid","at_ms":0.0},{"stage":"deadline","verdict":"set","at_ms":0.0,"detail":"1000 ms"},{"stage":"duplicate","verdict":"new","at_ms":0.0},{"stage":"claim","verdict":"taken","at_ms":0.0,"detail":"wr_bc7fd102d22a"}],"attempts":[{"target":"http://127.0.0.1:33395","at_ms":0.0,"duration_ms":0.0,"outcome":"outcome_unknown"}],"upstream_status":null,"outcome":"outcome_unknown","message":"bank.pay was sent, and may or may not have taken effect. Do not send it again: check with a read, or ask a person. bank failed: the connection to http://127.0.0.1:33395 broke before the answer was complete."}');
INSERT INTO "calls" VALUES(1.79908398588713598249e+09,'unknown-rounded',NULL,'action','acme','clerk','bank.pay','outcome_unknown','{"request_id":"unknown-rounded","trace_id":null,"parent_span":null,"kind":"action","via":"http","started_at":"2027-01-04T17:33:05.887136Z","duration_ms":0.0,"agent":"clerk","tenant":"acme","operator":null,"user_stamp":"李雷","action":"bank.pay","system":"bank","price_usd":null,"params":{"to":{"name":"Zoë 李雷 🏦","ids":[3,1,18446744073709551616]},"amount":0.12345678901234568,"rates":[0.1,1.1,1e22,1e-7,2.0,-0.0],"memo":"a\"b\n ","urgent":true,"due":null},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":0.0},{"stage":"params","verdict":"valid","at_ms":0.0},{"stage":"deadline","verdict":"set","at_ms":0.0,"detail":"1000 ms"},{"stage":"duplicate","verdict":"new","at_ms":0.0},{"stage":"claim","verdict":"taken","at_ms":0.0,"detail":"wr_d8a74b3be1d2"}],"attempts":[{"target":"http://127.0.0.1:33395","at_ms":0.0,"duration_ms":0.0,"outcome":"outcome_unknown"}],"upstream_status":null,"outcome":"outcome_unknown","message":"bank.pay was sent, and may or may not have taken effect. Do not send it again: check with a read, or ask a person. bank failed: the connection to http://127.0.0.1:33395 broke before the answer was complete."}');
INSERT INTO "calls" VALUES(1.79908398593884205811e+09,'settled',NULL,'operator','acme','clerk','bank.pay','happened','{"request_id":"settled","trace_id":null,"parent_span":null,"kind":"operator","via":"http","started_at":"2027-01-04T17:33:05.938842Z","duration_ms":0.0,"agent":"clerk","tenant":"acme","operator":"admin","user_stamp":"李雷","action":"bank.pay","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[{"stage":"settlement","verdict":"happened","at_ms":0.0,"detail":"wr_bc7fd102d22a"}],"attempts":[],"upstream_status":null,"outcome":"happened","message":null}');
INSERT INTO "calls" VALUES(1.79908398594125699997e+09,'ar_1a2e1c30c15880fabf4e6cf0e9a',NULL,'model','acme','clerk','vendor/m','ok','{"request_id":"ar_1a2e1c30c15880fabf4e6cf0e9a","trace_id":null,"parent_span":null,"kind":"model","via":"anthropic","started_at":"2027-01-04T17:33:05.941257Z","duration_ms":0.0,"agent":"clerk","tenant":"acme","operator":null,"user_stamp":null,"action":"vendor/m","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[],"attempts":[{"target":"vendor/m","at_ms":0.0,"duration_ms":0.0,"outcome":"ok"}],"model":{"answered_by":"vendor/m","finish":"tool_calls","task":null,"session":null,"first_output_ms":0.0,"input_tokens":69,"output_tokens":9,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":0.000078,"estimated":false,"notices":[]},"upstream_status":null,"outcome":"ok","message":null}');
CREATE TABLE export_pieces (
    id TEXT NOT NULL,
    start BIGINT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (id, start)
);
CREATE TABLE exports (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    action TEXT NOT NULL,
    format TEXT NOT NULL,
    size BIGINT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);
CREATE TABLE migrations (version TEXT PRIMARY KEY);
INSERT INTO "migrations" VALUES('0001-calls');
INSERT INTO "migrations" VALUES('0002-access');
INSERT INTO "migrations" VALUES('0003-writes');
INSERT INTO "migrations" VALUES('0005-quotas');
INSERT INTO "migrations" VALUES('0006-sessions');
INSERT INTO "migrations" VALUES('0007-exports');
INSERT INTO "migrations" VALUES('0008-reasoning');
INSERT INTO "migrations" VALUES('0009-board');
INSERT INTO "migrations" VALUES('0010-registrations');
INSERT INTO "migrations" VALUES('0011-holds');
CREATE TABLE nonces (
    digest TEXT PRIMARY KEY,
    expires_at DOUBLE PRECISION NOT NULL
);
CREATE TABLE quota_leases (
    counter TEXT NOT NULL,
    lease TEXT NOT NULL,
    ends_at DOUBLE PRECISION NOT NULL,
    held BIGINT NOT NULL,
    recalled_at DOUBLE PRECISION,
    PRIMARY KEY (counter, lease)
);
CREATE TABLE quotas (
    counter TEXT PRIMARY KEY,
    ends_at DOUBLE PRECISION NOT NULL,
    debited BIGINT NOT NULL DEFAULT 0,
    drawn DOUBLE PRECISION NOT NULL DEFAULT 0,
    refilled_at DOUBLE PRECISION NOT NULL DEFAULT 0,
    warned INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "quotas" VALUES('9a9bb5a1d66ad0320f7fc5eff6c3f0bb',1893456060.0,2,0.0,1.89345600510002088547e+09,1);
INSERT INTO "quotas" VALUES('fae74e18dcc772f2496431e45a0aae9d',1893459600.0,1000000000,0.0,1.89345600510002088547e+09,1);
INSERT INTO "quotas" VALUES('f51f99c42a8d88a826dbe8b230a57ef3',1896134400.0,2,2.0,1.89345600010000109682e+09,0);
INSERT INTO "quotas" VALUES('8da1440244b70e3068fa2371962109c7',1893513600.0,2,0.0,1.89345600510002088547e+09,1);
INSERT INTO "quotas" VALUES('7d95742c6d2aaf39b7552c8597f16fd3',1893974400.0,2,0.0,1.89345600510002088547e+09,1);
INSERT INTO "quotas" VALUES('c0070240e85b1a34d9b7d27a282ce1f8',1893474000.0,1000020000,0.0,1.89345600030000209808e+09,1);
INSERT INTO "quotas" VALUES('7b91f4ce4a51f37a512aeff754ed63bf',1893542400.0,2,0.0,1.89345600510002088547e+09,0);
INSERT INTO "quotas" VALUES('f6a3a2ce229eb3b958fdc7da51a0ffa6',1893542400.0,1000010000,0.0,1.89345600030000209808e+09,1);
INSERT INTO "quotas" VALUES('25f9382f8fc9cc7c2fa18225b5bb3df4',1893542400.0,1,0.0,1.89345600510002088547e+09,1);
CREATE TABLE reasoning (
    digest TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    sealed TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);
INSERT INTO "reasoning" VALUES('96d75c509f69e648568e04ff09828562','4:acme/clerk','SRv1g8uw8zzdOoDKxB5DyFFsagOTXSuTykBlukI66WmU2/IVcA/e5Ndhs9BXkLrfjq+TxdfSTYxhh9ZARB6lXlNc+/uoVQQ3W6jPeA4loamwQIKsOoSI0W77q/vC85mbLjGveRhAvlm9dq9gbYouRahhd7J31+dZxeLt4A/UOW19nF9rVYAAewgccFu/V/w/lxDihBBmWtoTsinGE8xIXV0lH1b0eLbbqL2sxqsnUiKybsdZ7Ue0O/eE0OweJagE+De/IjY1n42YHTbfYpA5fsO7eqJhdGff7db8ApJyKO9x31q4dX9N/m5Oqhk0SE8xXNfiCHZ36khIME/gE7dFUZv7pS1p2dFa7/Tt+tTTnQry9RcdcQF1aJAN7XC57JPRYt/CJunhZQ==',1.89347761010000205034e+09);
CREATE TABLE registrations (
    connector TEXT NOT NULL,
    instance TEXT NOT NULL,
    position INTEGER NOT NULL,
    event TEXT NOT NULL,
    happened_at DOUBLE PRECISION NOT NULL,
    registration TEXT NOT NULL,
    PRIMARY KEY (connector, instance, position)
);
CREATE TABLE sealing_keys (
    purpose TEXT PRIMARY KEY,
    secret TEXT NOT NULL
);
INSERT INTO "sealing_keys" VALUES('reasoning','2dc9f0d230c8f935f6bae1d99fab86ec4eccaba2e799e1b0f2d8d376e936f722');
CREATE TABLE session_entries (
    session TEXT NOT NULL,
    position BIGINT NOT NULL,
    entry TEXT NOT NULL,
    written_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (session, position)
);
CREATE TABLE writes (
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    request_id TEXT NOT NULL,
    id TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    hold TEXT,
    state TEXT NOT NULL,
    action TEXT NOT NULL,
    intent TEXT,
    outcome TEXT,
    claimed_at DOUBLE PRECISION NOT NULL,
    busy_until DOUBLE PRECISION NOT NULL,
    ended_at DOUBLE PRECISION,
    settled_by TEXT,
    PRIMARY KEY (tenant, agent, request_id)
);
INSERT INTO "writes" VALUES('acme','clerk','paid','wr_2a9c6df53484','6d2e1e4a989d04af51a65c9c41d7738152bf1691a4ff75bf84bda9d06f78b70e',NULL,'ok','bank.pay',NULL,'{"receipt": "r-1"}',1.89345600010000109682e+09,1.89345600210000109672e+09,1.89345600010000109682e+09,NULL);
INSERT INTO "writes" VALUES('acme','clerk','unknown','wr_8cfb25516c53','4b0b1159efc348ad3d913a9fec9002b653705833dbd450c7aee03b3bbe2eac9a','','unknown','bank.pay','{"request_id":"unknown","trace_id":null,"tenant":"acme","agent":"clerk","user_stamp":"李雷","action":"bank.pay","params":{"to":{"name":"Zoë 李雷 🏦","ids":[3,1,18446744073709551616]},"amount":20.25,"rates":[0.1,1.1,1e22,1e-7,2.0,-0.0],"memo":"a\"b\n ","urgent":true,"due":null}}','{"code":"outcome_unknown","message":"bank.pay was sent, and may or may not have taken effect. Do not send it again: check with a read, or ask a person. bank failed: the connection to http://127.0.0.1:33395 broke before the answer was complete.","retryable":false,"retry_after_ms":null,"upstream_status":null,"alternatives":[],"details":{"cause":"upstream_failed","pending_id":"wr_8cfb25516c53"}}',1.89345600010000109682e+09,1.89345600610000109678e+09,NULL,NULL);
INSERT INTO "writes" VALUES('acme','clerk','settled','wr_bc7fd102d22a','b428852c909b1d187a2f8c7027f5b80d8a02d6ecfb2517db06cd234c05002f4d','','ok','bank.pay',NULL,'{"settled":true,"note":"An operator confirmed that this call took effect. Its result was lost."}',1.89345600010000109682e+09,1.89345600610000109678e+09,1.89345601010000205034e+09,'admin');
INSERT INTO "writes" VALUES('acme','clerk','paid-rounded','wr_915d839ef2b5','a29a849b7bc36c801b229d1389b403017379b5648b4afa9b04dc3044ceddae6a',NULL,'ok','bank.pay',NULL,'{"receipt": "r-2"}',1.89345600010000109682e+09,1.89345600210000109672e+09,1.89345600010000109682e+09,NULL);
INSERT INTO "writes" VALUES('acme','clerk','unknown-rounded','wr_d8a74b3be1d2','13f4bb9dd3b28a5deea72c738ca40c1d1edc400e6cd888f9dbe008756548c9d3','','unknown','bank.pay','{"request_id":"unknown-rounded","trace_id":null,"tenant":"acme","agent":"clerk","user_stamp":"李雷","action":"bank.pay","params":{"to":{"name":"Zoë 李雷 🏦","ids":[3,1,18446744073709551616]},"amount":0.12345678901234568,"rates":[0.1,1.1,1e22,1e-7,2.0,-0.0],"memo":"a\"b\n ","urgent":true,"due":null}}','{"code":"outcome_unknown","message":"bank.pay was sent, and may or may not have taken effect. Do not send it again: check with a read, or ask a person. bank failed: the connection to http://127.0.0.1:33395 broke before the answer was complete.","retryable":false,"retry_after_ms":null,"upstream_status":null,"alternatives":[],"details":{"cause":"upstream_failed","pending_id":"wr_d8a74b3be1d2"}}',1.89345600010000109682e+09,1.89345600610000109678e+09,NULL,NULL);
CREATE INDEX calls_by_request ON calls (request_id, ended_at);
CREATE INDEX calls_by_trace ON calls (trace_id, ended_at) WHERE trace_id IS NOT NULL;
CREATE INDEX calls_by_time ON calls (ended_at);
CREATE INDEX calls_by_agent ON calls (agent, ended_at, action, outcome);
CREATE INDEX calls_by_action ON calls (action, ended_at, agent, outcome);
CREATE INDEX calls_by_outcome ON calls (outcome, ended_at, agent, action) WHERE outcome <> 'ok';
CREATE INDEX calls_by_operators ON calls (ended_at) WHERE kind = 'operator';
CREATE INDEX nonces_by_expiry ON nonces (expires_at);
CREATE INDEX writes_by_end ON writes (ended_at, claimed_at);
CREATE UNIQUE INDEX approvals_unused ON approvals (tenant, agent, fingerprint) WHERE state <> 'used';
CREATE INDEX approvals_waiting ON approvals (asked_at) WHERE state = 'waiting';
CREATE INDEX approvals_by_expiry ON approvals (expires_at);
CREATE INDEX quotas_by_end ON quotas (ends_at);
CREATE INDEX quota_leases_by_recall ON quota_leases (recalled_at) WHERE recalled_at IS NOT NULL;
CREATE INDEX exports_by_expiry ON exports (expires_at);
CREATE INDEX export_pieces_by_expiry ON export_pieces (expires_at);
CREATE INDEX reasoning_by_owner ON reasoning (owner, expires_at);
CREATE INDEX reasoning_by_expiry ON reasoning (expires_at);
CREATE INDEX registrations_by_time ON registrations (connector, happened_at);
CREATE INDEX registrations_by_age ON registrations (happened_at);
CREATE UNIQUE INDEX writes_holding ON writes (fingerprint, tenant, agent, hold) WHERE hold IS NOT NULL;
COMMIT;
