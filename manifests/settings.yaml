# Its uid is the hub's epoch, so it is never made anew. Unless an `id` is given, the server adds the uid of kube-system.
apiVersion: v1
kind: ConfigMap
metadata:
  name: lockstep-hub
  namespace: lockstep-system
  labels: {app.kubernetes.io/name: lockstep}
data:
  mode: shared
  external: ""
  agentAddress: ""
