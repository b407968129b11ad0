# For the Prometheus Operator, and a Grafana whose sidecar loads dashboards from ConfigMaps. See docs/monitoring.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lockstep-system
resources: [pod-monitor.yaml, prometheus-rule.yaml]
configMapGenerator:
- name: lockstep-dashboard
  files: [lockstep.json=dashboard.json]
  options:
    disableNameSuffixHash: true
    labels: {grafana_dashboard: "1"}
