# The config under which the database beside it was written, in the first 11 seconds of 2030.
admin: {key: the-samples-admin-key}
providers:
  # Replay state names its endpoint, so this address must never change. The scripted provider is its proxy.
  vendor:
    protocol: anthropic
    base_url: http://vendor.invalid
    api_key: the-samples-provider-key
    models:
      m: {price: {input: 1, output: 1}}
connectors:
  bank:
    type: http
    base_url: http://127.0.0.1:0
    actions:
      bank.rate: {path: /rate, price_usd: 0.5}
      bank.pay: {method: POST, path: /pay, timeout_ms: 1000}
      bank.refund: {method: POST, path: /refund}
roles:
  staff:
    allow: [bank.*]
    budgets: [{actions: bank.rate, calls: 1, per: day}]
agents:
  clerk:
    key: key-of-the-agent-clerk
    tenant: acme
    allow: [bank.*]
    models: ["*"]
    policies: [{actions: bank.refund, approval: true}]
  by-minute:
    key: key-of-the-agent-by-minute
    allow: [bank.*]
    budgets: [{actions: "*", calls: 2, per: minute}]
  by-hour:
    key: key-of-the-agent-by-hour
    tenant: acme
    allow: [bank.*]
    budgets: [{actions: [bank.rate, bank.pay], usd: 1, per: hour}]
  by-day:
    key: key-of-the-agent-by-day
    allow: [bank.*]
    budgets: [{actions: bank.*, calls: 2, per: day, each: user, timezone: Asia/Shanghai}]
  by-week:
    key: key-of-the-agent-by-week
    models: ["*"]
    budgets: [{models: vendor/*, calls: 2, per: week}]
  by-month:
    key: key-of-the-agent-by-month
    models: ["*"]
    budgets: [{models: "*", usd: 1, per: month, each: user, timezone: America/New_York}]
  by-burst:
    key: key-of-the-agent-by-burst
    allow: [bank.*]
    budgets: [{actions: "*", calls: 100000, per: month, burst: 2}]
  by-both:
    key: key-of-the-agent-by-both
    allow: [bank.*]
    models: ["*"]
    budgets: [{actions: "*", models: "*", calls: 100, usd: 1, per: day}]
