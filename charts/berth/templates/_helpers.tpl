{{/*
Names are fixed, because a cluster has one Berth, and a runbook should not depend on a release's name.
A helper that takes a list wants the root context first, and then the component: webhook or controller.
`helm upgrade --reuse-values` leaves out values that the installed chart did not have, so newer ones may be absent.
*/}}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "berth.labels" -}}
{{- $ := first . -}}
{{ include "berth.selector" . }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- $own := list "name" "component" "instance" "version" "managed-by" }}
{{- range $key, $value := $.Values.commonLabels }}
{{- if not (and (hasPrefix "app.kubernetes.io/" $key) (has (base $key) $own)) }}
{{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The metadata of a component's namespaced objects. */}}
{{- define "berth.metadata" -}}
name: berth-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{- define "berth.user" -}}
system:serviceaccount:{{ (first .).Release.Namespace }}:berth-{{ index . 1 }}
{{- end }}

{{/* The components that run, as a JSON list. */}}
{{- define "berth.components" -}}
{{- $webhook := ternary "webhook" "" .Values.webhook.enabled }}
{{- $controller := ternary "" "controller" (eq .Values.controller.mode "disabled") }}
{{- list $webhook $controller | compact | toJson }}
{{- end }}

{{- define "berth.failurePolicy" -}}
{{ .Values.webhook.failurePolicy | default (ternary "Fail" "Ignore" (eq .Values.webhook.enforcement "enforce")) }}
{{- end }}

{{/* A Berth that only warns is not worth evicting anything for. */}}
{{- define "berth.priorityClass" -}}
{{ ternary "berth" "berth-trial" (and .Values.webhook.enabled (eq .Values.webhook.enforcement "enforce")) }}
{{- end }}

{{- define "berth.exemptNamespaces" -}}
{{ concat (list "kube-system" .Release.Namespace) .Values.webhook.exemptNamespaces | uniq | sortAlpha | toJson }}
{{- end }}

{{/* Binds the ClusterRole or Role (the third argument) named after a component to its service account. */}}
{{- define "berth.binding" -}}
{{- $ := first . }}
{{- $kind := index . 2 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: berth-{{ index . 1 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: berth-{{ index . 1 }}}
subjects:
  - {kind: ServiceAccount, name: berth-{{ index . 1 }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}

{{/* A policy (named by the third argument) under which a component can create pods only as dry runs.
It matches nothing unless the fourth argument is true. */}}
{{- define "berth.dryRunsOnly" -}}
{{- $name := index . 2 -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: from-the-{{ index . 1 }}
      expression: {{ ternary (printf "request.userInfo.username == %q" (include "berth.user" .)) "false" (index . 3) | quote }}
  validations:
    - expression: request.?dryRun.orValue(false)
      message: Berth's {{ index . 1 }} may create pods only as dry runs
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}

{{/* What the two pod specs share. */}}
{{- define "berth.pod" -}}
{{- $ := first . }}
{{- $selector := include "berth.selector" . -}}
serviceAccountName: berth-{{ index . 1 }}
enableServiceLinks: false
securityContext: {{ toJson $.Values.podSecurityContext }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with (get $.Values (index . 1)).affinity }}
affinity: {{ toJson . }}
{{- end }}
topologySpreadConstraints:
  {{- range $key := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ $key }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels: {{- $selector | nindent 8 }}
  {{- end }}
{{- end }}

{{/* What the two containers share. */}}
{{- define "berth.container" -}}
{{- $ := first . }}
{{- $image := $.Values.image }}
{{- $repository := required "set image.repository to where you pushed the image: see docs/install.md" $image.repository }}
{{- if and (contains "/" $repository) (contains ":" (base $repository)) }}
{{- fail "image.repository ends in a tag or a digest: put the tag in image.tag, or the digest in image.digest" }}
{{- end }}
{{- $version := ternary (print ":" ($image.tag | default $.Chart.AppVersion)) (print "@" $image.digest) (empty $image.digest) -}}
name: {{ index . 1 }}
image: {{ print $repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ toJson (get $.Values (index . 1)).resources }}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /livez, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* The arguments that end both command lines. */}}
{{- define "berth.lastArgs" -}}
{{- $ := first . -}}
- --log-level={{ $.Values.logLevel }}
{{- if eq ($.Values.logFormat | default "text") "json" }}
- --log-format=json
{{- end }}
{{- range (get $.Values (index . 1)).extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* The webhook's AdmissionConfiguration. */}}
{{- define "berth.admissionConfiguration" -}}
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: PodNodeSelector
    configuration:
      podNodeSelectorPluginConfig: {{ toJson .Values.webhook.podNodeSelector }}
  - name: PodTolerationRestriction
    configuration:
      apiVersion: podtolerationrestriction.admission.k8s.io/v1alpha1
      kind: Configuration
      default: {{ toJson .Values.webhook.podTolerationRestriction.default }}
      whitelist: {{ toJson .Values.webhook.podTolerationRestriction.whitelist }}
{{- end }}
