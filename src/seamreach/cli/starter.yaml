# yaml-language-server: $schema=.seamreach/schema.json
# Every section is optional. After an edit, run `seamreach check`.
# A secret is env://NAME, file://path or the value itself. Paths start beside this file.
# In a pattern, * matches anything. Put a pattern that starts with * in quotes.

admin:
  key: file://.seamreach/admin.key

# Models. A known vendor needs no entry here: set its usual variable, and name it.
#   export DEEPSEEK_API_KEY=...
#   seamreach ask --model deepseek/deepseek-flash "Hello"
providers:
  # local: {vendor: ollama, base_url: "http://127.0.0.1:11434/v1"}
  # corp: {protocol: anthropic, base_url: "https://llm.example.com", api_key: env://CORP_LLM_KEY}

models:  # your own names for them
  # fast: deepseek/deepseek-flash

router:
  # default: fast  # answers when no model is named

# Systems. Each connector declares the actions that can be taken on one.
connectors:
  notes:  # a working example: seamreach call notes.list
    type: sql
    url: sqlite:///.seamreach/notes.db
    actions:
      notes.list:
        description: List the latest notes, newest first.
        query: select id, text, written from notes order by id desc limit 50
        effect: read  # read, idempotent or write: whether the action is safe to repeat
      notes.add:
        description: Keep a note for later.
        query: insert into notes (text) values (:text)
        effect: write
        params: {type: object, properties: {text: {type: string}}, required: [text]}

  # crm:
  #   type: http
  #   base_url: https://crm.example.com
  #   timeout_ms: 5000
  #   identities:  # the gateway adds the credential, and no agent ever sees it
  #     reader: {bearer: env://CRM_TOKEN}
  #   actions:
  #     crm.contact.read:
  #       description: Look up one contact.
  #       method: GET
  #       path: /contacts/{id}
  #       params: {type: object, properties: {id: {type: string}}, required: [id]}

# Who may do what. Nothing is allowed unless it is listed.
agents:
  assistant:
    key: file://.seamreach/assistant.key
    allow: [notes.*]
    # models: [fast]  # the models that it may use through the gateway
    # identities: {crm: reader}  # needed for each connector that has identities
