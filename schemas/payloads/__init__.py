"""Payloads: their JSON text, their offloaded values, and manifests."""
