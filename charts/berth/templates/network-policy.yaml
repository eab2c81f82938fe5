{{- $policy := .Values.networkPolicy | default dict }}
{{- if $policy.enabled }}
{{- range $component := include "berth.components" . | fromJsonArray }}
{{- $it := list $ $component }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" $it | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ (get $.Values $component).metricsPort }}}]
      {{- with $policy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if eq $component "webhook" }}
    - ports: [{port: {{ $.Values.webhook.port }}}]
      {{- with $policy.webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  egress:
    - ports:
        {{- range $policy.apiServerPorts | default (list 443 6443) }}
        - {port: {{ . }}}
        {{- end }}
      {{- with $policy.apiServerTo }}
      to: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
