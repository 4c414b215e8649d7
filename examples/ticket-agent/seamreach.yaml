models:
  support: deepseek/deepseek-flash  # reads DEEPSEEK_API_KEY

connectors:
  crm:
    type: http
    base_url: https://crm.example.com/api
    identities:
      support: {bearer: env://CRM_TOKEN}
    actions:
      crm.ticket.read:
        description: Read a ticket, with the customer who wrote it.
        path: /tickets/{id}
      crm.ticket.update:
        description: Set a ticket's status, and note what was done.
        method: PATCH
        path: /tickets/{id}
        params:
          properties:
            id: {type: string}
            status: {enum: [open, answered, escalated, closed]}
            note: {type: string}
          required: [id, status, note]

  orders:
    type: grpc
    url: grpcs://orders.example.com:443
    identities:
      support: {bearer: env://ORDERS_TOKEN}
    actions:
      orders.read: {method: shop.v1.Orders/Get, effect: read, description: Look up an order.}

  wiki:
    type: mcp
    url: https://wiki.example.com/mcp
    identities:
      reader: {bearer: env://WIKI_TOKEN}
    tools: []  # none but the one below, whatever the server adds later
    actions:
      wiki.search: {tool: search, effect: read}

  mail:  # mail.send
    type: mail
    host: smtp.example.com
    from: Support <support@example.com>
    allowed_domains: [example.com, "*.example.com"]
    identities:
      support: {basic: {username: env://SMTP_USER, password: env://SMTP_PASSWORD}}

  team: {type: wecom, webhook: env://WECOM_WEBHOOK}  # team.chat.send

agents:
  ticket-agent:
    key: env://TICKET_AGENT_KEY
    allow: [crm.*, orders.*, wiki.*, mail.*, team.*]
    identities: {crm: support, orders: support, wiki: reader, mail: support}
    models: [support]
    policies:
      - {actions: crm.ticket.update, values: {status: [answered, escalated]}}  # only a person closes a ticket
      - {actions: mail.send, approval: true}
      - sensitive: {mask: [phone, card]}
    budgets:
      - {actions: mail.send, calls: 200, per: day}
