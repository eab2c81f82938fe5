{{- if and (eq .Values.controller.mode "companion") (or (not .Values.webhook.enabled) (ne .Values.webhook.enforcement "enforce")) }}
{{- fail "controller.mode=companion needs webhook.enabled=true and webhook.enforcement=enforce: the webhook makes its edits" }}
{{- end }}
{{- if and .Values.webhook.hostNetwork (eq (int .Values.webhook.port) 10250) }}
{{- fail "on the host network, port 10250 is the kubelet's: set webhook.port to another, such as 9443" }}
{{- end }}
{{- if and (eq .Values.controller.onPolicyChange "evict") (eq .Values.controller.mode "observe") }}
{{- fail "controller.onPolicyChange=evict applies only to controller.mode=takeover and companion" }}
{{- end }}
{{- if eq .Release.Namespace "default" }}
{{- fail "give Berth a namespace of its own (-n berth-system): whoever may create pods in it can act as Berth" }}
{{- end }}
{{- if not .Values.priorityClassName }}
{{- range $name, $preemption := dict "berth" "PreemptLowerPriority" "berth-trial" "Never" }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" (list $ "scheduling") | nindent 4 }}
description: For Berth's own pods.
value: 1000000000
preemptionPolicy: {{ $preemption }}
{{- end }}
{{- end }}
{{- range $component := include "berth.components" . | fromJsonArray }}
{{- $it := list $ $component }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" $it | nindent 2 }}
{{- $budget := (get $.Values $component).podDisruptionBudget | default dict }}
{{- if and (hasKey $budget "minAvailable") (hasKey $budget "maxUnavailable") }}
{{- fail (printf "%s.podDisruptionBudget takes minAvailable or maxUnavailable, but not both" $component) }}
{{- end }}
{{- if dig "enabled" true $budget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.metadata" $it | nindent 2 }}
spec:
  {{- if hasKey $budget "minAvailable" }}
  minAvailable: {{ toJson $budget.minAvailable }}
  {{- else }}
  {{- /* A leader that stands by is not ready, and would use up a smaller budget for ever. */}}
  {{- $isTakeover := and (eq $component "controller") (eq $.Values.controller.mode "takeover") }}
  maxUnavailable: {{ dig "maxUnavailable" (ternary "100%" 1 $isTakeover) $budget | toJson }}
  {{- end }}
  unhealthyPodEvictionPolicy: {{ $budget.unhealthyPodEvictionPolicy | default "AlwaysAllow" }}
  selector:
    matchLabels: {{- include "berth.selector" $it | nindent 6 }}
{{- end }}
{{- end }}
