{{- $publish := .Values.publish | default (dict "enabled" true "readers" (list "system:authenticated")) }}
{{- if $publish.enabled }}
{{- $objects := dict }}
{{- if .Values.webhook.enabled }}
{{- $_ := set $objects "webhook" (dict "apiVersion" "v1" "group" "" "kind" "ConfigMap" "name" "berth-webhook-settings") }}
{{- end }}
{{- if eq .Values.controller.mode "takeover" }}
{{- $_ := set $objects "controller" (dict "apiVersion" "coordination.k8s.io/v1" "group" "coordination.k8s.io" "kind" "Lease" "name" "berth-daemonset-controller") }}
{{- end }}
{{- range $component, $object := $objects }}
{{- $labels := include "berth.labels" (list $ $component) }}
---
# The {{ $component }} fills this. The chart makes it so that uninstalling removes it.
apiVersion: {{ $object.apiVersion }}
kind: {{ $object.kind }}
metadata:
  name: {{ $object.name }}
  namespace: kube-public
  labels: {{- $labels | nindent 4 }}
{{- $readers := list }}
{{- range $publish.readers }}
{{- $readers = append $readers (dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" .) }}
{{- end }}
{{- $writer := dict "kind" "ServiceAccount" "name" (print "berth-" $component) "namespace" $.Release.Namespace }}
{{- range $role, $grant := dict "reader" (list (list "get") $readers) "writer" (list (list "get" "patch") (list $writer)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $object.name }}-{{ $role }}
  namespace: kube-public
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [{{ quote $object.group }}]
    resources: [{{ lower $object.kind }}s]
    resourceNames: [{{ $object.name }}]
    verbs: {{ first $grant | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $object.name }}-{{ $role }}
  namespace: kube-public
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $object.name }}-{{ $role }}}
subjects: {{ last $grant | toJson }}
{{- end }}
{{- end }}
{{- end }}
