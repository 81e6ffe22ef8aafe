"""Alerts: a durable outbox, and the webhook and MQTT transports that it delivers through."""
