# Required: the image that you built from the Dockerfile and pushed, with its tag or digest.
image: ""
# Names of Secrets in the release's namespace.
imagePullSecrets: []

hub:
  # What marks this hub's copies. It never changes. Empty: the uid of the hub's kube-system.
  id: ""
  # To serve another cluster from this one: a Secret whose key `kubeconfig` reaches that hub.
  kubeconfigSecret: ""
  # With kubeconfigSecret: the HOST:PORT at which that hub's API server reaches the Service `lockstep`.
  external: ""
  # shared or dedicated. Empty: dedicated with kubeconfigSecret, and shared without.
  mode: ""

replicas: 2
# Further flags for `lockstep serve`, such as --member-timeout=5s.
serverFlags: []
# Further variables, in the form of a container's `env`, such as HTTPS_PROXY.
env: []

tls:
  # A Secret with tls.crt, tls.key and ca.crt. Empty: the server makes and rotates its own.
  secret: ""

reviewClient:
  # A ConfigMap whose key ca.crt has signed the client certificate that the hub sends with reviews.
  caConfigMap: ""
  # The common names that the certificate may have. Empty: any.
  names: []

service:
  # Any other type exposes the port https alone.
  type: ClusterIP
  annotations: {}

agents:
  # The HOST:PORT at which private members' agents reach the server. It adds the Service `lockstep-agents`.
  address: ""
  service:
    type: LoadBalancer
    port: 8444
    annotations: {}

networkPolicy:
  enabled: true
  # Who may reach each port, in the form of an ingress rule's `from`. Empty: anyone.
  hubFrom: []
  agentsFrom: []
  metricsFrom:
  - namespaceSelector:
      matchLabels: {lockstep.dev/metrics: "true"}

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 3Gi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
priorityClassName: ""
