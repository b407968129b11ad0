{{- /* Values that cannot work together. The schema checks each on its own. */}}
{{- if not .Values.image }}
{{- fail "set image: no image of Lockstep is published, so build one from its Dockerfile and push it" }}
{{- end }}
{{- if .Values.hub.kubeconfigSecret }}
{{- if not .Values.hub.external }}
{{- fail "set hub.external to the HOST:PORT at which the hub's API server reaches the Service lockstep" }}
{{- end }}
{{- else if eq .Values.hub.mode "dedicated" }}
{{- fail "a dedicated hub cannot run Pods: install the chart on a host cluster, with hub.kubeconfigSecret and hub.external" }}
{{- else if .Values.hub.external }}
{{- fail "hub.external is for a hub in another cluster: set hub.kubeconfigSecret too" }}
{{- else if ne .Release.Namespace "lockstep-system" }}
{{- fail "on its hub, Lockstep runs in lockstep-system: pass --namespace lockstep-system --create-namespace" }}
{{- end }}
{{- if and .Values.reviewClient.names (not .Values.reviewClient.caConfigMap) }}
{{- fail "reviewClient.names needs reviewClient.caConfigMap" }}
{{- end }}
