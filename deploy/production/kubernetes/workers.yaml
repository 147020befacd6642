apiVersion: apps/v1
kind: Deployment
metadata: { name: turnlog-stamper }
spec:
  selector: { matchLabels: { app: turnlog, role: stamper } }
  template:
    metadata: { labels: { app: turnlog, role: stamper } }
    spec:
      containers:
        - name: turnlog
          image: turnlog
          args: [run, stamper]
          envFrom: [{ configMapRef: { name: turnlog } }, { secretRef: { name: turnlog-stamper } }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: turnlog-sink }
spec:
  selector: { matchLabels: { app: turnlog, role: sink } }
  template:
    metadata: { labels: { app: turnlog, role: sink } }
    spec:
      containers:
        - name: turnlog
          image: turnlog
          args: [run, sink]
          envFrom: [{ configMapRef: { name: turnlog } }, { secretRef: { name: turnlog-sink } }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: turnlog-projector }
spec:
  selector: { matchLabels: { app: turnlog, role: projector } }
  template:
    metadata: { labels: { app: turnlog, role: projector } }
    spec:
      containers:
        - name: turnlog
          image: turnlog
          args: [run, projector]
          envFrom: [{ configMapRef: { name: turnlog } }, { secretRef: { name: turnlog-projector } }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: turnlog-checkpointer }
spec:
  selector: { matchLabels: { app: turnlog, role: checkpointer } }
  template:
    metadata: { labels: { app: turnlog, role: checkpointer } }
    spec:
      containers:
        - name: turnlog
          image: turnlog
          args: [run, checkpointer]
          envFrom: [{ configMapRef: { name: turnlog } }, { secretRef: { name: turnlog-checkpointer } }]
          env: [{ name: TURNLOG_SIGNING_KEY, value: /signing/signing-key.pem }]
          volumeMounts: [{ name: signing, mountPath: /signing, readOnly: true }]
      volumes: [{ name: signing, secret: { secretName: turnlog-signing-key, defaultMode: 288 } }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: turnlog-indexer }
spec:
  selector: { matchLabels: { app: turnlog, role: indexer } }
  template:
    metadata: { labels: { app: turnlog, role: indexer } }
    spec:
      containers:
        - name: turnlog
          image: turnlog
          args: [run, indexer]
          envFrom: [{ configMapRef: { name: turnlog } }, { secretRef: { name: turnlog-indexer } }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: turnlog-lake }
spec:
  selector: { matchLabels: { app: turnlog, role: lake } }
  template:
    metadata: { labels: { app: turnlog, role: lake } }
    spec:
      containers:
        - name: turnlog
          image: turnlog
          args: [run, lake]
          envFrom: [{ configMapRef: { name: turnlog } }, { secretRef: { name: turnlog-lake } }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: turnlog-server }
spec:
  replicas: 2
  selector: { matchLabels: { app: turnlog, role: server } }
  template:
    metadata: { labels: { app: turnlog, role: server } }
    spec:
      containers:
        - name: turnlog
          image: turnlog
          args: [run, server]
          envFrom: [{ configMapRef: { name: turnlog } }, { secretRef: { name: turnlog-server } }]
