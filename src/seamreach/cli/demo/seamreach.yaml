# The demo's config. It lives in a temporary folder, which goes when the demo ends.
admin:
  key: file://admin.key

providers:
  scripted: $scripted_provider
router:
  default: scripted/support

connectors:
  crm:
    type: http
    base_url: $crm_url
    identities:
      support: {bearer: file://crm.key}  # the gateway adds it, and the agent never sees it
    actions:
      crm.ticket.read:
        description: Read one support ticket.
        method: GET
        path: /tickets/{id}
        params: &by_id {type: object, properties: {id: {type: string}}, required: [id]}
      crm.customer.read:
        description: Look up one customer.
        method: GET
        path: /customers/{id}
        params: *by_id
      crm.customer.delete:
        description: Delete a customer for good.
        method: DELETE
        path: /customers/{id}
        params: *by_id
      crm.refund.create:
        description: Refund one payment in full. Escalate any refund that is refused.
        method: POST
        path: /refunds
        params:
          type: object
          properties: {payment: {type: string}, usd: {type: number, maximum: 200}}
          required: [payment, usd]
      crm.ticket.escalate:
        description: Hand a ticket to the billing team.
        method: POST
        path: /escalations
        params:
          type: object
          properties: {ticket: {type: string}, note: {type: string}}
          required: [ticket, note]
  warehouse:
    type: sql
    url: sqlite:///warehouse.db
    actions:
      data.payments.list:
        description: List a customer's payments.
        query: select id, order_id, usd from payments where customer = :customer order by id
        effect: read
        params: {type: object, properties: {customer: {type: string}}, required: [customer]}

agents:
  ticket-agent:
    key: file://ticket-agent.key
    allow: [crm.ticket.*, crm.customer.read, crm.refund.create, data.payments.list]
    identities: {crm: support}
