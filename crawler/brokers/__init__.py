"""RabbitMQ and Kafka: seeds in, records out, and room for the jobs that Redis cannot hold."""
