models:
  reader: deepseek/deepseek-flash  # reads DEEPSEEK_API_KEY

connectors:
  web: {type: web}  # web.feed.read and web.page.read, on public addresses only

  news:
    type: sql
    url: mysql://db.example.com/news
    identities:
      writer: {basic: {username: env://NEWS_DB_USER, password: env://NEWS_DB_PASSWORD}}
    actions:
      news.story.find:
        query: select id from stories where link_hash = sha2(:link, 256)
        effect: read
      news.story.save:
        query: >-
          insert into stories (link_hash, link, title, summary, relevant)
          values (sha2(:link, 256), :link, :title, :summary, :relevant)
          on duplicate key update id = id
        effect: idempotent

  queue:
    type: rabbitmq
    url: amqps://mq.example.com/news
    identities:
      publisher: {basic: {username: env://MQ_USER, password: env://MQ_PASSWORD}}
    actions:
      queue.story.announce: {routing_key: stories}

agents:
  news-monitor:
    allow: [web.*, news.*, queue.*]
    identities: {news: writer, queue: publisher}
    models: [reader]
    budgets:
      - {actions: web.page.read, calls: 2000, per: day}
      - {models: "*", calls: 2000, per: day}
