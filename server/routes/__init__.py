"""The routes of the HTTP API, with their request bodies and paging."""
