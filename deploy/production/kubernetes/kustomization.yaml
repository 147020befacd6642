# For your own Kafka, Postgres and bucket. docs/deploying.md lists the secrets that it expects.
resources: [shared.yaml, migrate.yaml, workers.yaml, scaling.yaml]
images:
  - { name: turnlog, newName: registry.example.com/turnlog, newTag: 0.2.0 }
patches:
  - { path: every-worker.yaml, target: { kind: Deployment } }
  # Each of a server's four parsing processes may take 1 GiB.
  - target: { kind: Deployment, name: turnlog-server }
    patch: '[{ "op": "replace", "path": "/spec/template/spec/containers/0/resources/limits/memory", "value": "5Gi" }]'
