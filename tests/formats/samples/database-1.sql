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
INSERT INTO "access_keys" VALUES('sample','d7d6fd5600f90911224711c81807a8e6572af1ecf4170361e82de1828462aae7','agent','clerk','default',1.79894532817450332638e+09,'admin',NULL,NULL,NULL);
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
INSERT INTO "activity" VALUES(60,1798945320,'default','clerk','action','notes','notes.list','ok','',6,2,15.329,0,0,0.0,0,0,1,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(60,1798945320,'default','clerk','model','scripted','scripted/m','ok','',6,5,42.689,847,21,0.0,5,1,2,2,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(3600,1798945200,'default','clerk','action','notes','notes.list','ok','',6,2,15.329,0,0,0.0,0,0,1,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(3600,1798945200,'default','clerk','model','scripted','scripted/m','ok','',6,5,42.689,847,21,0.0,5,1,2,2,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(86400,1798934400,'default','clerk','action','notes','notes.list','ok','',6,2,15.329,0,0,0.0,0,0,1,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(86400,1798934400,'default','clerk','model','scripted','scripted/m','ok','',6,5,42.689,847,21,0.0,5,1,2,2,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(60,1798945320,'default','clerk','action','notes','notes.add','ok','',6,1,19.782,0,0,0.0,0,0,0,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(3600,1798945200,'default','clerk','action','notes','notes.add','ok','',6,1,19.782,0,0,0.0,0,0,0,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(86400,1798934400,'default','clerk','action','notes','notes.add','ok','',6,1,19.782,0,0,0.0,0,0,0,1,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(60,1798945320,'default','clerk','action','notes','notes.add','upstream_rejected','',6,1,9.413,0,0,0.0,0,0,1,0,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(60,1798945320,'default','clerk','action','notes','notes.clear','approval_required','',6,1,7.464,0,0,0.0,0,0,1,0,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(3600,1798945200,'default','clerk','action','notes','notes.add','upstream_rejected','',6,1,9.413,0,0,0.0,0,0,1,0,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(3600,1798945200,'default','clerk','action','notes','notes.clear','approval_required','',6,1,7.464,0,0,0.0,0,0,1,0,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(86400,1798934400,'default','clerk','action','notes','notes.add','upstream_rejected','',6,1,9.413,0,0,0.0,0,0,1,0,0,0,0,0,0,0,0);
INSERT INTO "activity" VALUES(86400,1798934400,'default','clerk','action','notes','notes.clear','approval_required','',6,1,7.464,0,0,0.0,0,0,1,0,0,0,0,0,0,0,0);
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
INSERT INTO "approvals" VALUES('ap_2e660b6bef93','default','clerk','f50a8953217208101458c259f1157bc31ae4e2b87d0b91469b029760771039cc','waiting','{"request_id":"clear-1","trace_id":"t-1","tenant":"default","agent":"clerk","user_stamp":null,"action":"notes.clear","params":{}}',1.79894532847983860965e+09,1.79903172847983860971e+09,NULL,NULL);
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
INSERT INTO "call_batches" VALUES('2cddcff19218f9c2',4,1.79894532855771851543e+09);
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
INSERT INTO "calls" VALUES(1.79894532817718791955e+09,'ar_1a2d97f4c311c64535771de5211',NULL,'operator',NULL,NULL,'create key','ok','{"request_id":"ar_1a2d97f4c311c64535771de5211","trace_id":null,"parent_span":null,"kind":"operator","via":"http","started_at":"2027-01-03T03:02:08.177188Z","duration_ms":0.0,"agent":null,"tenant":null,"operator":"admin","user_stamp":null,"action":"create key","system":null,"price_usd":null,"params":{"name":"sample","kind":"agent","holder":"clerk"},"identity":null,"decisions":[],"attempts":[],"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1798945328.28381,'ar_1a2d97f4c34b7be63b9156ef7ee','t-1','model','default','clerk','scripted/m','ok','{"request_id":"ar_1a2d97f4c34b7be63b9156ef7ee","trace_id":"t-1","parent_span":null,"kind":"model","via":"seam","started_at":"2027-01-03T03:02:08.275419Z","duration_ms":8.391,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"scripted/m","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[],"attempts":[{"target":"scripted/m","at_ms":0.52,"duration_ms":7.817,"outcome":"ok"}],"model":{"answered_by":"scripted/m","finish":"stop","task":null,"session":null,"first_output_ms":8.385,"input_tokens":37,"output_tokens":1,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null,"estimated":false,"notices":[]},"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894532832764697072e+09,'ar_1a2d97f4cbc64e67eb2b30c6109','run-10a89f7236cd1ef1','model','default','clerk','scripted/m','ok','{"request_id":"ar_1a2d97f4cbc64e67eb2b30c6109","trace_id":"run-10a89f7236cd1ef1","parent_span":null,"kind":"model","via":"seam","started_at":"2027-01-03T03:02:08.316799Z","duration_ms":10.848,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"scripted/m","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[],"attempts":[{"target":"scripted/m","at_ms":0.057,"duration_ms":10.739,"outcome":"ok"}],"model":{"answered_by":"scripted/m","finish":"tool_calls","task":null,"session":"s-1","first_output_ms":1.285,"input_tokens":152,"output_tokens":4,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null,"estimated":false,"notices":[]},"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894532834267497061e+09,'run-10a89f7236cd1ef1-1-1','run-10a89f7236cd1ef1','action','default','clerk','notes.list','ok','{"request_id":"run-10a89f7236cd1ef1-1-1","trace_id":"run-10a89f7236cd1ef1","parent_span":null,"kind":"action","via":"http","started_at":"2027-01-03T03:02:08.331928Z","duration_ms":10.747,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"notes.list","system":"notes","price_usd":null,"params":{},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":0.226},{"stage":"params","verdict":"valid","at_ms":0.29},{"stage":"deadline","verdict":"set","at_ms":0.294,"detail":"10000 ms"},{"stage":"budget","verdict":"reserved","at_ms":6.434}],"attempts":[{"target":"notes","at_ms":6.461,"duration_ms":4.16,"outcome":"ok"}],"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894532837233901028e+09,'ar_1a2d97f4ce42a73a3bf3962b4bf','run-10a89f7236cd1ef1','model','default','clerk','scripted/m','ok','{"request_id":"ar_1a2d97f4ce42a73a3bf3962b4bf","trace_id":"run-10a89f7236cd1ef1","parent_span":null,"kind":"model","via":"seam","started_at":"2027-01-03T03:02:08.356355Z","duration_ms":15.984,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"scripted/m","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[],"attempts":[{"target":"scripted/m","at_ms":0.058,"duration_ms":15.883,"outcome":"ok"}],"model":{"answered_by":"scripted/m","finish":"stop","task":null,"session":"s-1","first_output_ms":1.54,"input_tokens":253,"output_tokens":6,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null,"estimated":false,"notices":[]},"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1798945328.40147,'ar_1a2d97f4d0f8732fb40f57e8b11','run-e01b4e7075a86e10','model','default','clerk','scripted/m','ok','{"request_id":"ar_1a2d97f4d0f8732fb40f57e8b11","trace_id":"run-e01b4e7075a86e10","parent_span":null,"kind":"model","via":"seam","started_at":"2027-01-03T03:02:08.399772Z","duration_ms":1.698,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"scripted/m","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[],"attempts":[{"target":"scripted/m","at_ms":0.046,"duration_ms":1.62,"outcome":"ok"}],"model":{"answered_by":"scripted/m","finish":"tool_calls","task":null,"session":"s-1","first_output_ms":1.051,"input_tokens":152,"output_tokens":4,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null,"estimated":false,"notices":[]},"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894532841525697708e+09,'run-e01b4e7075a86e10-1-1','run-e01b4e7075a86e10','action','default','clerk','notes.list','ok','{"request_id":"run-e01b4e7075a86e10-1-1","trace_id":"run-e01b4e7075a86e10","parent_span":null,"kind":"action","via":"http","started_at":"2027-01-03T03:02:08.410675Z","duration_ms":4.582,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"notes.list","system":"notes","price_usd":null,"params":{},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":0.022},{"stage":"params","verdict":"valid","at_ms":0.041},{"stage":"deadline","verdict":"set","at_ms":0.047,"detail":"10000 ms"},{"stage":"budget","verdict":"reserved","at_ms":3.777}],"attempts":[{"target":"notes","at_ms":3.802,"duration_ms":0.734,"outcome":"ok"}],"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894532842331314088e+09,'ar_1a2d97f4d21117eec7327243375','run-e01b4e7075a86e10','model','default','clerk','scripted/m','ok','{"request_id":"ar_1a2d97f4d21117eec7327243375","trace_id":"run-e01b4e7075a86e10","parent_span":null,"kind":"model","via":"seam","started_at":"2027-01-03T03:02:08.417545Z","duration_ms":5.768,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"scripted/m","system":null,"price_usd":null,"params":null,"identity":null,"decisions":[],"attempts":[{"target":"scripted/m","at_ms":0.047,"duration_ms":5.695,"outcome":"ok"}],"model":{"answered_by":"scripted/m","finish":"stop","task":null,"session":"s-1","first_output_ms":5.001,"input_tokens":253,"output_tokens":6,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null,"estimated":false,"notices":[]},"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894532846237301831e+09,'add-1','t-1','action','default','clerk','notes.add','ok','{"request_id":"add-1","trace_id":"t-1","parent_span":null,"kind":"action","via":"http","started_at":"2027-01-03T03:02:08.442591Z","duration_ms":19.782,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"notes.add","system":"notes","price_usd":null,"params":{"text":"Order bolts"},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":0.181},{"stage":"params","verdict":"valid","at_ms":0.202},{"stage":"deadline","verdict":"set","at_ms":0.206,"detail":"10000 ms"},{"stage":"duplicate","verdict":"new","at_ms":3.713},{"stage":"budget","verdict":"reserved","at_ms":3.729},{"stage":"claim","verdict":"taken","at_ms":9.435,"detail":"wr_d2f5b19ee9c9"}],"attempts":[{"target":"notes","at_ms":9.446,"duration_ms":6.327,"outcome":"ok"}],"upstream_status":null,"outcome":"ok","message":null}');
INSERT INTO "calls" VALUES(1.79894532847278594968e+09,'add-2','t-1','action','default','clerk','notes.add','upstream_rejected','{"request_id":"add-2","trace_id":"t-1","parent_span":null,"kind":"action","via":"http","started_at":"2027-01-03T03:02:08.463373Z","duration_ms":9.413,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"notes.add","system":"notes","price_usd":null,"params":{"text":"Order bolts"},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":0.016},{"stage":"params","verdict":"valid","at_ms":0.027},{"stage":"deadline","verdict":"set","at_ms":0.031,"detail":"10000 ms"},{"stage":"duplicate","verdict":"new","at_ms":0.217},{"stage":"budget","verdict":"reserved","at_ms":2.985},{"stage":"claim","verdict":"taken","at_ms":4.577,"detail":"wr_a238d7925253"},{"stage":"claim","verdict":"returned","at_ms":9.317}],"attempts":[{"target":"notes","at_ms":4.587,"duration_ms":2.588,"outcome":"upstream_rejected"}],"upstream_status":null,"outcome":"upstream_rejected","message":"notes refused the statement: UNIQUE constraint failed: notes.text."}');
INSERT INTO "calls" VALUES(1.79894532848088192942e+09,'clear-1','t-1','action','default','clerk','notes.clear','approval_required','{"request_id":"clear-1","trace_id":"t-1","parent_span":null,"kind":"action","via":"http","started_at":"2027-01-03T03:02:08.473418Z","duration_ms":7.464,"agent":"clerk","tenant":"default","operator":null,"user_stamp":null,"action":"notes.clear","system":"notes","price_usd":null,"params":{},"identity":null,"decisions":[{"stage":"grant","verdict":"allowed","at_ms":5.754},{"stage":"params","verdict":"valid","at_ms":5.763},{"stage":"deadline","verdict":"set","at_ms":5.768,"detail":"10000 ms"},{"stage":"duplicate","verdict":"new","at_ms":5.972},{"stage":"policy","verdict":"allowed","at_ms":5.975},{"stage":"approval","verdict":"required","at_ms":7.416,"detail":"ap_2e660b6bef93"}],"attempts":[],"upstream_status":null,"outcome":"approval_required","message":"notes.clear needs a person''s approval, which has been asked for as ap_2e660b6bef93. Nothing was sent. Call again later with exactly the same parameters."}');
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
INSERT INTO "quotas" VALUES('d5633fecd3f122e25637ab0184224b34',1799020800.0,3,0.0,1.79894532867804622646e+09,0);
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
INSERT INTO "session_entries" VALUES('s-1',0,'{"type":"session","version":1,"name":"s-1"}',1.7989453283962321281e+09);
INSERT INTO "session_entries" VALUES('s-1',1,'{"type":"run","id":"run-e01b4e7075a86e10","messages":[{"role":"user","content":[{"type":"text","text":"List my notes."}]}],"trace_id":"run-e01b4e7075a86e10"}',1.79894532839637804029e+09);
INSERT INTO "session_entries" VALUES('s-1',2,'{"type":"turn","reason":"tool_calls","message":{"role":"assistant","content":[{"type":"thinking","text":"I should look."},{"type":"tool_call","id":"call_4_1","name":"notes_list","arguments":"{}"}],"replay_state":{"issuer":"scripted/m@db714edd","blocks":[{"signature":"scripted-signature-4"},null]}},"model":"scripted/m","usage":{"type":"usage","input_tokens":152,"output_tokens":4,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null},"context_tokens":156}',1.79894532840687870981e+09);
INSERT INTO "session_entries" VALUES('s-1',3,'{"type":"call","call":0}',1.79894532840795278545e+09);
INSERT INTO "session_entries" VALUES('s-1',4,'{"type":"result","call":0,"outcome":{"type":"tool_result","call_id":"call_4_1","name":"notes_list","content":[{"type":"text","text":"{\"columns\":[\"id\",\"text\",\"phone\"],\"rows\":[[1,\"Call Northwind\",\"555-0100\"]],\"truncated\":false}"}],"is_error":false,"code":null,"request_id":"run-e01b4e7075a86e10-1-1"}}',1.79894532841565799713e+09);
INSERT INTO "session_entries" VALUES('s-1',5,'{"type":"turn","reason":"stop","message":{"role":"assistant","content":[{"type":"text","text":"One note: 给 Northwind 打电话."}]},"model":"scripted/m","usage":{"type":"usage","input_tokens":253,"output_tokens":6,"cache_read_tokens":null,"cache_write_tokens":null,"reasoning_tokens":null,"cost_usd":null},"context_tokens":259}',1.7989453284303877354e+09);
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
INSERT INTO "writes" VALUES('default','clerk','add-1','wr_d2f5b19ee9c9','4b6c0ec7b81c8865e817b00c6a38779ad6469ae686a47175db6755b79c5a7487',NULL,'ok','notes.add',NULL,'{"columns":[],"rows":[],"truncated":false,"rows_affected":1}',1.79894532844745135306e+09,1.79894533045850110058e+09,1.79894532845850110055e+09,NULL);
CREATE INDEX calls_by_request ON calls (request_id, ended_at);
CREATE INDEX calls_by_trace ON calls (trace_id, ended_at) WHERE trace_id IS NOT NULL;
CREATE INDEX calls_by_time ON calls (ended_at);
CREATE INDEX calls_by_operators ON calls (ended_at) WHERE kind = 'operator';
CREATE INDEX calls_by_agent ON calls (agent, ended_at, action, outcome);
CREATE INDEX calls_by_action ON calls (action, ended_at, agent, outcome);
CREATE INDEX calls_by_outcome ON calls (outcome, ended_at, agent, action) WHERE outcome <> 'ok';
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
