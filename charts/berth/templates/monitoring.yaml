{{- $components := include "berth.components" . | fromJsonArray }}
{{- $monitor := .Values.monitoring.serviceMonitor }}
{{- if $monitor.enabled }}
{{- range $component := $components }}
{{- $it := list $ $component }}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-{{ $component }}-metrics
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "berth.labels" $it | nindent 4 }}
spec:
  clusterIP: None
  # Scrape replicas that are not ready too, such as a leader that is standing by.
  publishNotReadyAddresses: true
  selector: {{- include "berth.selector" $it | nindent 4 }}
  ports:
    - {name: metrics, port: {{ (get $.Values $component).metricsPort }}, targetPort: metrics}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "berth.labels" (list . "monitoring") | fromYaml) $monitor.labels | toJson }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth}
  endpoints:
    # honorLabels keeps a DaemonSet's namespace from being replaced by Berth's.
    - {port: metrics, interval: {{ $monitor.interval }}, honorLabels: true}
{{- end }}

{{- if and .Values.monitoring.alerts.enabled $components }}
{{- $groups := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- $mode := .Values.controller.mode }}
{{- $wanted := dict "berth-webhook" .Values.webhook.enabled "berth-controller" (ne $mode "disabled") "berth-takeover" (eq $mode "takeover") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "berth.labels" (list . "monitoring") | fromYaml) .Values.monitoring.alerts.labels | toJson }}
spec:
  groups:
    {{- range $groups.groups }}
    {{- if get $wanted .name }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}

{{- $dashboard := .Values.monitoring.dashboard | default dict }}
{{- if $dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "berth.labels" (list . "monitoring") | fromYaml) ($dashboard.labels | default (dict "grafana_dashboard" "1")) | toJson }}
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
