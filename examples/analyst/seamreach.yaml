models:
  analyst: deepseek/deepseek-flash  # reads DEEPSEEK_API_KEY

connectors:
  sales:
    type: sql
    url: postgresql://db.example.com/sales
    identities:
      reader: {basic: {username: env://SALES_USER, password: env://SALES_PASSWORD}}
    tables: {allow: [orders]}
    sensitive: {mask: [email]}
    actions:
      sales.query:
        description: "Query PostgreSQL: orders (id, day, region, email, total)."
        free_query: true
      sales.export:
        query: select id, day, region, total from orders where day = :day order by id
        export: jsonl

  traffic:
    type: sql
    url: clickhouse://clickhouse.example.com:8443/traffic?tls=true
    identities:
      reader: {basic: {username: env://TRAFFIC_USER, password: env://TRAFFIC_PASSWORD}}
    tables: {allow: [visits]}
    sensitive: {refuse: [ip]}
    actions:
      traffic.query:
        description: "Query ClickHouse: visits (day, region, page)."
        free_query: true
      traffic.export:
        query: select day, region, page, count() as visits from visits where day = :day group by all order by all
        export: jsonl

  bi:
    type: http
    base_url: https://bi.example.com/api
    rate: {calls: 10, per: second}
    identities:
      loader: {bearer: env://BI_TOKEN}
    actions:
      # The BI system replaces a row that it already has, so both are safe to repeat.
      bi.rows.push: {method: POST, path: "/datasets/{dataset}/rows", body: {rows: "{rows}"}, effect: idempotent}
      bi.note.put: {method: PUT, path: "/notes/{day}", body: {text: "{text}"}, effect: idempotent}

agents:
  analyst:  # the model: it may look, and no more
    allow: [sales.query, traffic.query]
    identities: {sales: reader, traffic: reader}
    models: [analyst]
    budgets:
      - {actions: "*", calls: 200, per: day}
  publisher:  # the program: it moves rows, which no model sees
    allow: [sales.export, traffic.export, bi.*]
    identities: {sales: reader, traffic: reader, bi: loader}
