# Each replica counts for itself, so Pods are scraped one by one.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: lockstep
  labels: {app.kubernetes.io/name: lockstep}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: lockstep}
  podMetricsEndpoints:
  - {port: metrics, interval: 30s}
