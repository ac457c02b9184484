"""RabbitMQ and Kafka: jobs in, records out."""
