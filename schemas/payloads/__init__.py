"""This package handles payloads: their JSON text, their offloaded values, manifests and mime types."""
