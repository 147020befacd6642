apiVersion: v1
kind: ConfigMap
metadata: { name: turnlog }
data:
  TURNLOG_BOOTSTRAP_SERVERS: kafka:9093
  TURNLOG_ARTIFACT_URL: s3://turnlog
  TURNLOG_LAKE_URL: s3://turnlog-lake
  TURNLOG_PUBLIC_KEYS: /trusted/public-keys.pem
---
apiVersion: v1
kind: Service
metadata: { name: turnlog }
spec:
  selector: { app: turnlog, role: server }
  ports: [{ name: http, port: 80, targetPort: 8080 }]
