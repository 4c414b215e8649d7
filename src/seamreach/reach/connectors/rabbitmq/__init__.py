"""RabbitMQ, with publisher confirms."""

from seamreach.reach.connectors.rabbitmq.connector import RabbitConnector

__all__ = ["RabbitConnector"]
