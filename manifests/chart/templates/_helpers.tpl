{{- define "lockstep.metadata" -}}
name: lockstep
namespace: {{ .Release.Namespace | quote }}
labels: {app.kubernetes.io/name: lockstep}
{{- end }}

{{- /* The objects of a file, marked so that Helm never deletes them. */}}
{{- define "lockstep.kept" }}
{{- range splitList "\n---\n" . }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}

{{- /* What the server's Pods and the hooks' have in common. On a host cluster they get no token. */}}
{{- define "lockstep.pod" -}}
{{- if .Values.hub.kubeconfigSecret -}}
automountServiceAccountToken: false
{{- else -}}
serviceAccountName: lockstep
{{- end }}
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
{{- range . }}
- name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "lockstep.container" -}}
name: lockstep
image: {{ quote .Values.image }}
resources: {{ toJson .Values.resources }}
{{- with .Values.env }}
env: {{ toJson . }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- /* A Job that runs one command. Its label keeps its Pod out of the Service. */}}
{{- define "lockstep.hook" }}
{{- $secret := .root.Values.hub.kubeconfigSecret }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: lockstep-{{ first .args }}
  namespace: {{ .root.Release.Namespace | quote }}
  annotations:
    helm.sh/hook: {{ .on }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {app.kubernetes.io/name: lockstep-{{ first .args }}}
    spec:
      restartPolicy: Never
      {{- include "lockstep.pod" .root | nindent 6 }}
      containers:
      - {{ include "lockstep.container" .root | indent 8 | trim }}
        {{- if $secret }}
        args: {{ append .args "--kubeconfig=/etc/lockstep/hub/kubeconfig" | toJson }}
        volumeMounts:
        - {name: hub, mountPath: /etc/lockstep/hub, readOnly: true}
      volumes:
      - name: hub
        secret: {secretName: {{ quote $secret }}}
        {{- else }}
        args: {{ toJson .args }}
        {{- end }}
{{- end }}
