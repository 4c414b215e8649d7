"""RabbitMQ, with publisher confirms."""

from seamreach.core.errors import import_extra

import_extra("aio_pika", extra="rabbitmq")
