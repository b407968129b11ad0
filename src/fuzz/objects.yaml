# The first entry is what all the others have too.
- metadata:
    name: web
    namespace: shop
    uid: "1"
    resourceVersion: "5"
    generation: 2
    creationTimestamp: "2029-01-01T00:00:00Z"
    labels: {app: web}
    annotations: {lockstep.dev/requires: "ConfigMap/a, Widget.example.com/b", lockstep.dev/on-delete: Remove}
    managedFields: [{manager: lockstep, operation: Apply, fieldsV1: {"f:spec": {"f:volumeName": {}}}}]
- apiVersion: apps/v1
  kind: Deployment
  spec:
    replicas: 3
    template:
      spec:
        containers: [{name: main, image: "registry:5000/app:1", envFrom: [{configMapRef: {name: settings}}]}]
        volumes: [{name: keys, secret: {secretName: keys, optional: true}}]
  status:
    {observedGeneration: 2, replicas: 3, updatedReplicas: 3, availableReplicas: 3, conditions: [{type: Available, status: "True"}]}
- apiVersion: apps/v1
  kind: StatefulSet
  spec:
    replicas: 3
    updateStrategy: {rollingUpdate: {partition: 1}}
    volumeClaimTemplates: [{spec: {storageClassName: fast}, status: {}}]
  status: {observedGeneration: 2, readyReplicas: 3, updatedReplicas: 2}
- apiVersion: batch/v1
  kind: Job
  metadata:
    deletionTimestamp: "2029-01-02T00:00:00Z"
    annotations: {helm.sh/hook: "pre-install,post-upgrade", helm.sh/hook-weight: "-5"}
  spec: {ttlSecondsAfterFinished: 60, selector: {}, template: {metadata: {labels: {job-name: web}}}}
  status: {succeeded: 1, conditions: [{type: Complete, status: "True", lastTransitionTime: "2029-01-01T00:00:00Z"}]}
- apiVersion: v1
  kind: Service
  spec: {type: LoadBalancer, clusterIP: 10.0.0.1, ports: [{port: 80, protocol: TCP, nodePort: 30080}]}
  status: {loadBalancer: {ingress: [{ip: 10.1.0.1}]}}
- {apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, data: {token: c2VjcmV0, key: dmFsdWU=}}
- {apiVersion: v1, kind: ServiceAccount, secrets: [{name: a}], imagePullSecrets: [{name: b}]}
- {apiVersion: v1, kind: PersistentVolumeClaim, spec: {volumeName: a, storageClassName: fast}, status: {phase: Bound}}
- {apiVersion: v1, kind: Pod, spec: {volumes: [{name: kube-api-access-a}], containers: [{image: "app@sha256:00"}]}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  spec: {group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1}]}
- {apiVersion: example.com/v1, kind: Widget, spec: {size: 2, pod: {spec: {}}, from: [a]}, status: {ready: 1}}
