"""Payloads: their JSON text, their offloaded values, manifests and mime types."""
