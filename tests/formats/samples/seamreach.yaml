# The config under which the samples were made. They must outlast any retention.
admin: {key: the-samples-admin-key}
retention: {records_days: 36500, writes_days: 36500}
connectors:
  notes:
    type: sql
    url: sqlite:///notes.db
    record: {mask: [phone]}
    actions:
      notes.list: {query: "select id, text, phone from notes", effect: read}
      notes.add: {query: "insert into notes (text) values (:text)"}
      notes.clear: {query: "delete from notes"}
agents:
  clerk:
    allow: [notes.*]
    models: ["*"]
    budgets: [{actions: "*", calls: 1000, per: day}]
    policies: [{actions: notes.clear, approval: true}]
