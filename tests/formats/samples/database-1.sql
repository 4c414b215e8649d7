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
INSERT INTO "access_keys" VALUES('sample','7490b35b3d586a0b2831fb5d2e3bc2b6beb50a5613428c94dcb2cc49d59ba8bc','agent','clerk','default',1.79894640843095684045e+09,'admin',NULL,NULL,NULL);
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
INSERT INTO "activity" VALUES(60,1798946400,'default','clerk','action','notes','notes.list','ok','',0,2,20.311,0,0,0.0,0,0,1,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(60,1798946400,'default','clerk','model','scripted','scripted/m','ok','',0,5,11.415,847,21,0.0,5,3,2,0,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(3600,1798945200,'default','clerk','action','notes','notes.list','ok','',0,2,20.311,0,0,0.0,0,0,1,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(3600,1798945200,'default','clerk','model','scripted','scripted/m','ok','',0,5,11.415,847,21,0.0,5,3,2,0,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(86400,1798934400,'default','clerk','action','notes','notes.list','ok','',0,2,20.311,0,0,0.0,0,0,1,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(86400,1798934400,'default','clerk','model','scripted','scripted/m','ok','',0,5,11.415,847,21,0.0,5,3,2,0,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(60,1798946400,'default','clerk','action','notes','notes.add','ok','',0,1,32.868,0,0,0.0,0,0,0,0,1,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(60,1798946400,'default','clerk','action','notes','notes.add','upstream_rejected','',0,1,25.928,0,0,0.0,0,0,0,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(3600,1798945200,'default','clerk','action','notes','notes.add','ok','',0,1,32.868,0,0,0.0,0,0,0,0,1,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(3600,1798945200,'default','clerk','action','notes','notes.add','upstream_rejected','',0,1,25.928,0,0,0.0,0,0,0,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(86400,1798934400,'default','clerk','action','notes','notes.add','ok','',0,1,32.868,0,0,0.0,0,0,0,0,1,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(86400,1798934400,'default','clerk','action','notes','notes.add','upstream_rejected','',0,1,25.928,0,0,0.0,0,0,0,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(60,1798946400,'default','clerk','action','notes','notes.clear','approval_required','',0,1,22.947,0,0,0.0,0,0,0,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(3600,1798945200,'default','clerk','action','notes','notes.clear','approval_required','',0,1,22.947,0,0,0.0,0,0,0,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(86400,1798934400,'default','clerk','action','notes','notes.clear','approval_required','',0,1,22.947,0,0,0.0,0,0,0,1,0,0,0,0,0,0,0);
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
INSERT INTO "approvals" VALUES('ap_51e6b0c2a8f0','default','clerk','f50a8953217208101458c259f1157bc31ae4e2b87d0b91469b029760771039cc','waiting','{"request_id":"clear-1","trace_id":"t-1","tenant":"default","agent":"clerk","user_stamp":null,"action":"notes.clear","params":{}}',1.7989464087378735542e+09,1.79903280873787355421e+09,NULL,NULL);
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
INSERT INTO "call_batches" VALUES('0f9485d30d79dc95',4,1.79894640883137416835e+09);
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
INSERT INTO "calls" VALUES(1.79894640844080710411e+09,'ar_1a2d98fc7f89196293d203294f8',NULL,'operator',NULL,NULL,'create key','ok','{"request_id":"ar_1a2d98fc7f89196293d203294f8","trace_id":null,"parent_span":null,"kind":"operator","via":"http","started_at":"2027-01-03T03:20:08.440807Z","duration_ms":0.0,"agent":null,"tenant":null,"operator":"admin","user_stamp":null,"action":"create key","system":null,"price_usd":null,"params":{"name":"sample","kind":"agent","holder":"clerk"},"identity":null,"decisions":[],"attempts":[],"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894640853113889694e+09,'ar_1a2d98fc7fc6b85a2635e6b3059','t-1','model','default','clerk','scripted/m','ok','{"request_id":"ar_1a2d98fc7fc6b85a2635e6b3059","trace_id":"t-1","parent_span":null,"kind":"model","via":"seam","started_at":"2027-01-03T03:20:08.527896Z","duration_ms":3.243,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"scripted/m","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[],"attempts":[{"target":"scripted/m","at_ms":0.478,"duration_ms":2.71,"outcome":"ok"}],"model":{"answered_by":"scripted/m","finish":"stop","task":null,"session":null,"first_output_ms":3.237,"input_tokens":37,"output_tokens":1,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null,"estimated":false,"notices":[]},"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894640854410386085e+09,'ar_1a2d98fc85e845f7d8722f3ec14','run-4c2ff6fee1ce6642','model','default','clerk','scripted/m','ok','{"request_id":"ar_1a2d98fc85e845f7d8722f3ec14","trace_id":"run-4c2ff6fee1ce6642","parent_span":null,"kind":"model","via":"seam","started_at":"2027-01-03T03:20:08.542151Z","duration_ms":1.953,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"scripted/m","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[],"attempts":[{"target":"scripted/m","at_ms":0.057,"duration_ms":1.86,"outcome":"ok"}],"model":{"answered_by":"scripted/m","finish":"tool_calls","task":null,"session":"s-1","first_output_ms":1.203,"input_tokens":152,"output_tokens":4,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null,"estimated":false,"notices":[]},"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894640856750202178e+09,'run-4c2ff6fee1ce6642-1-1','run-4c2ff6fee1ce6642','action','default','clerk','notes.list','ok','{"request_id":"run-4c2ff6fee1ce6642-1-1","trace_id":"run-4c2ff6fee1ce6642","parent_span":null,"kind":"action","via":"http","started_at":"2027-01-03T03:20:08.555238Z","duration_ms":12.264,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"notes.list","system":"notes","price_usd":null,"params":{},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":0.226},{"stage":"params","verdict":"valid","at_ms":0.315},{"stage":"deadline","verdict":"set","at_ms":0.32,"detail":"10000 ms"},{"stage":"budget","verdict":"reserved","at_ms":7.124}],"attempts":[{"target":"notes","at_ms":7.15,"duration_ms":5.035,"outcome":"ok"}],"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894640857810306547e+09,'ar_1a2d98fc87f9eca9c3d6a50b89c','run-4c2ff6fee1ce6642','model','default','clerk','scripted/m','ok','{"request_id":"ar_1a2d98fc87f9eca9c3d6a50b89c","trace_id":"run-4c2ff6fee1ce6642","parent_span":null,"kind":"model","via":"seam","started_at":"2027-01-03T03:20:08.575767Z","duration_ms":2.336,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"scripted/m","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[],"attempts":[{"target":"scripted/m","at_ms":0.078,"duration_ms":2.221,"outcome":"ok"}],"model":{"answered_by":"scripted/m","finish":"stop","task":null,"session":"s-1","first_output_ms":1.509,"input_tokens":253,"output_tokens":6,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null,"estimated":false,"notices":[]},"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894640860572314258e+09,'ar_1a2d98fc89be1701590abde3fd8','run-5f5c5753cd095cce','model','default','clerk','scripted/m','ok','{"request_id":"ar_1a2d98fc89be1701590abde3fd8","trace_id":"run-5f5c5753cd095cce","parent_span":null,"kind":"model","via":"seam","started_at":"2027-01-03T03:20:08.603821Z","duration_ms":1.902,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"scripted/m","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[],"attempts":[{"target":"scripted/m","at_ms":0.059,"duration_ms":1.806,"outcome":"ok"}],"model":{"answered_by":"scripted/m","finish":"tool_calls","task":null,"session":"s-1","first_output_ms":1.158,"input_tokens":152,"output_tokens":4,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null,"estimated":false,"notices":[]},"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894640864705705643e+09,'run-5f5c5753cd095cce-1-1','run-5f5c5753cd095cce','action','default','clerk','notes.list','ok','{"request_id":"run-5f5c5753cd095cce-1-1","trace_id":"run-5f5c5753cd095cce","parent_span":null,"kind":"action","via":"http","started_at":"2027-01-03T03:20:08.639010Z","duration_ms":8.047,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"notes.list","system":"notes","price_usd":null,"params":{},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":0.04},{"stage":"params","verdict":"valid","at_ms":0.066},{"stage":"deadline","verdict":"set","at_ms":0.071,"detail":"10000 ms"},{"stage":"budget","verdict":"reserved","at_ms":2.097}],"attempts":[{"target":"notes","at_ms":2.126,"duration_ms":5.845,"outcome":"ok"}],"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.7989464086537470817e+09,'ar_1a2d98fc8cb674857539c7db23a','run-5f5c5753cd095cce','model','default','clerk','scripted/m','ok','{"request_id":"ar_1a2d98fc8cb674857539c7db23a","trace_id":"run-5f5c5753cd095cce","parent_span":null,"kind":"model","via":"seam","started_at":"2027-01-03T03:20:08.651766Z","duration_ms":1.981,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"scripted/m","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[],"attempts":[{"target":"scripted/m","at_ms":0.067,"duration_ms":1.878,"outcome":"ok"}],"model":{"answered_by":"scripted/m","finish":"stop","task":null,"session":"s-1","first_output_ms":1.237,"input_tokens":253,"output_tokens":6,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null,"estimated":false,"notices":[]},"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1798946408.69958,'add-1','t-1','action','default','clerk','notes.add','ok','{"request_id":"add-1","trace_id":"t-1","parent_span":null,"kind":"action","via":"http","started_at":"2027-01-03T03:20:08.666712Z","duration_ms":32.868,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"notes.add","system":"notes","price_usd":null,"params":{"text":"Order bolts"},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":0.207},{"stage":"params","verdict":"valid","at_ms":0.237},{"stage":"deadline","verdict":"set","at_ms":0.241,"detail":"10000 ms"},{"stage":"duplicate","verdict":"new","at_ms":3.893},{"stage":"budget","verdict":"reserved","at_ms":3.913},{"stage":"claim","verdict":"taken","at_ms":11.651,"detail":"wr_615d248d1ca6"}],"attempts":[{"target":"notes","at_ms":11.667,"duration_ms":20.126,"outcome":"ok"}],"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1798946408.72643,'add-2','t-1','action','default','clerk','notes.add','upstream_rejected','{"request_id":"add-2","trace_id":"t-1","parent_span":null,"kind":"action","via":"http","started_at":"2027-01-03T03:20:08.700502Z","duration_ms":25.928,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"notes.add","system":"notes","price_usd":null,"params":{"text":"Order bolts"},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":0.026},{"stage":"params","verdict":"valid","at_ms":0.047},{"stage":"deadline","verdict":"set","at_ms":0.052,"detail":"10000 ms"},{"stage":"duplicate","verdict":"new","at_ms":6.021},{"stage":"budget","verdict":"reserved","at_ms":13.848},{"stage":"claim","verdict":"taken","at_ms":17.821,"detail":"wr_02c587f894da"},{"stage":"claim","verdict":"returned","at_ms":25.841}],"attempts":[{"target":"notes","at_ms":17.837,"duration_ms":2.677,"outcome":"upstream_rejected"}],"upstream_status":null,"outcome":"upstream_rejected","message":"notes refused the statement: UNIQUE constraint failed: notes.text."}');
INSERT INTO "calls" VALUES(1.79894640875035405165e+09,'clear-1','t-1','action','default','clerk','notes.clear','approval_required','{"request_id":"clear-1","trace_id":"t-1","parent_span":null,"kind":"action","via":"http","started_at":"2027-01-03T03:20:08.727407Z","duration_ms":22.947,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"notes.clear","system":"notes","price_usd":null,"params":{},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":1.842},{"stage":"params","verdict":"valid","at_ms":1.856},{"stage":"deadline","verdict":"set","at_ms":1.86,"detail":"10000 ms"},{"stage":"duplicate","verdict":"new","at_ms":2.153},{"stage":"policy","verdict":"allowed","at_ms":2.157},{"stage":"approval","verdict":"required","at_ms":22.854,"detail":"ap_51e6b0c2a8f0"}],"attempts":[],"upstream_status":null,"outcome":"approval_required","message":"notes.clear needs a person''s approval, which has been asked for as ap_51e6b0c2a8f0. Nothing was sent. Call again later with exactly the same parameters."}');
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
INSERT INTO "quotas" VALUES('d5633fecd3f122e25637ab0184224b34',1799020800.0,3,0.0,1.79894640893687844272e+09,0);
CREATE TABLE reasoning (
    digest TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    sealed TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);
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
CREATE TABLE session_entries (
    session TEXT NOT NULL,
    position BIGINT NOT NULL,
    entry TEXT NOT NULL,
    written_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (session, position)
);
INSERT INTO "session_entries" VALUES('s-1',0,'{"type":"session","version":1,"name":"s-1"}',1.79894640860013842577e+09);
INSERT INTO "session_entries" VALUES('s-1',1,'{"type":"run","id":"run-5f5c5753cd095cce","messages":[{"role":"user","content":[{"type":"text","text":"List my notes."}]}],"trace_id":"run-5f5c5753cd095cce"}',1.79894640860028433805e+09);
INSERT INTO "session_entries" VALUES('s-1',2,'{"type":"turn","reason":"tool_calls","message":{"role":"assistant","content":[{"type":"thinking","text":"I should look."},{"type":"tool_call","id":"call_4_1","name":"notes_list","arguments":"{}"}],"replay_state":{"issuer":"scripted/m@d5c49784","blocks":[{"signature":"scripted-signature-4"},null]}},"model":"scripted/m","usage":{"type":"usage","input_tokens":152,"output_tokens":4,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null},"context_tokens":156}',1.7989464086143820286e+09);
INSERT INTO "session_entries" VALUES('s-1',3,'{"type":"call","call":0}',1.79894640863342404361e+09);
INSERT INTO "session_entries" VALUES('s-1',4,'{"type":"result","call":0,"outcome":{"type":"tool_result","call_id":"call_4_1","name":"notes_list","content":[{"type":"text","text":"{\"columns\":[\"id\",\"text\",\"phone\"],\"rows\":[[1,\"Call Northwind\",\"555-0100\"]],\"truncated\":false}"}],"is_error":false,"code":null,"request_id":"run-5f5c5753cd095cce-1-1"}}',1798946408.64768);
INSERT INTO "session_entries" VALUES('s-1',5,'{"type":"turn","reason":"stop","message":{"role":"assistant","content":[{"type":"text","text":"One note: 给 Northwind 打电话."}]},"model":"scripted/m","usage":{"type":"usage","input_tokens":253,"output_tokens":6,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null},"context_tokens":259}',1.79894640865424871442e+09);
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
INSERT INTO "writes" VALUES('default','clerk','add-1','wr_615d248d1ca6','4b6c0ec7b81c8865e817b00c6a38779ad6469ae686a47175db6755b79c5a7487',NULL,'ok','notes.add',NULL,'{"columns":[],"rows":[],"truncated":false,"rows_affected":1}',1.79894640867209315302e+09,1.79894641069884681696e+09,1.79894640869884681706e+09,NULL);
CREATE INDEX calls_by_request ON calls (request_id, ended_at);
CREATE INDEX calls_by_trace ON calls (trace_id, ended_at) WHERE trace_id IS NOT NULL;
CREATE INDEX calls_by_time ON calls (ended_at);
CREATE INDEX calls_by_agent ON calls (agent, ended_at, action, outcome);
CREATE INDEX calls_by_action ON calls (action, ended_at, agent, outcome);
CREATE INDEX calls_by_outcome ON calls (outcome, ended_at, agent, action) WHERE outcome <> 'ok';
CREATE INDEX calls_by_operators ON calls (ended_at) WHERE kind = 'operator';
CREATE INDEX nonces_by_expiry ON nonces (expires_at);
CREATE UNIQUE INDEX writes_holding ON writes (tenant, agent, fingerprint, hold) WHERE hold IS NOT NULL;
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
COMMIT;
