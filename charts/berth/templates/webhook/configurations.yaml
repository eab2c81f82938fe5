{{- /* A test keeps the hooks that have rules equal to the output of `berth manifests webhooks`. */}}

{{- /* Takes the root context, the hook's name and its path, and optionally its own failure policy and time-out. */}}
{{- define "berth.hook" -}}
{{- $ := first . }}
{{- $policy := slice . 3 | first | default (include "berth.failurePolicy" $) }}
{{- /* A return to warning can widen the hooks at once, so they pass over the replicas that still enforce. */}}
{{- $port := ternary 8443 443 (and (eq $.Values.webhook.enforcement "warn") (eq $policy "Ignore")) -}}
- name: {{ index . 1 }}.berth.dev
  clientConfig:
    service: {namespace: {{ $.Release.Namespace | quote }}, name: berth-webhook, port: {{ $port }}, path: {{ index . 2 }}}
  admissionReviewVersions: [v1]
  failurePolicy: {{ $policy }}
  sideEffects: None
  {{- /* A trial must not hold every pod up for long where the API server cannot reach the webhook. */}}
  timeoutSeconds: {{ if gt (len .) 4 }}{{ index . 4 }}{{ else }}{{ $.Values.webhook.timeoutSeconds | default (ternary 2 10 (eq $.Values.webhook.enforcement "warn")) }}{{ end }}
{{- end }}

{{- define "berth.covered" -}}
{{- $name := "kubernetes.io/metadata.name" }}
{{- $terms := list (dict "key" $name "operator" "NotIn" "values" (include "berth.exemptNamespaces" . | fromJsonArray)) }}
{{- with .Values.webhook.namespaces }}
{{- $terms = append $terms (dict "key" $name "operator" "In" "values" .) }}
{{- end }}
{{- $selector := deepCopy .Values.webhook.namespaceSelector }}
{{- set $selector "matchExpressions" (concat $terms ($selector.matchExpressions | default list)) | toJson }}
{{- end }}

{{- define "berth.configurationMetadata" -}}
name: berth
labels: {{- include "berth.labels" (list . "webhook") | nindent 2 }}
{{- /* AKS would otherwise exempt every namespace that has a certain label, which a tenant can set. */}}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- if .Values.webhook.tls.certManager.enabled }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (print .Release.Namespace "/berth-webhook") }}
{{- end }}
annotations: {{ mergeOverwrite $annotations (.Values.webhook.annotations | default dict) | toJson }}
{{- end }}

{{- if .Values.webhook.enabled }}
{{- $covered := include "berth.covered" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "berth.configurationMetadata" . | nindent 2 }}
webhooks:
  {{- include "berth.hook" (list . "mutate-pods" "/mutate") | nindent 2 }}
    reinvocationPolicy: IfNeeded
    namespaceSelector: {{ $covered }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    {{- with .Values.webhook.matchConditions }}
    matchConditions: {{ toJson . }}
    {{- end }}
  {{- if eq .Values.controller.mode "companion" }}
  {{- $manager := "request.?options.?fieldManager.orValue('')" }}
  {{- $concernsUs := printf "!has(object.metadata.ownerReferences) && %s != 'berth-release'" $manager }}
  {{- $changesEdited := "oldObject.spec.template.?metadata.?annotations[?'berth.dev/companion-record'].hasValue() && object.spec.template != oldObject.spec.template" }}
  {{- $guarded := printf "oldObject != null && (%s.startsWith('berth-companion/') || %s)" $manager $changesEdited }}
  {{- include "berth.hook" (list . "mutate-daemonsets" "/mutate-daemonsets" "Ignore" 10) | nindent 2 }}
    namespaceSelector: {matchLabels: {berth.dev/companion: enabled}}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets]}
    matchConditions:
      - name: unguarded
        expression: {{ printf "%s && !(%s)" $concernsUs $guarded | quote }}
  {{- include "berth.hook" (list . "guard-daemonsets" "/mutate-daemonsets" "" 10) | nindent 2 }}
    namespaceSelector: {matchLabels: {berth.dev/companion: enabled}}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [daemonsets]}
    matchConditions:
      - name: guarded
        expression: {{ printf "%s && %s" $concernsUs $guarded | quote }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "berth.configurationMetadata" . | nindent 2 }}
webhooks:
  {{- include "berth.hook" (list . "validate-pods" "/validate") | nindent 2 }}
    namespaceSelector: {{ $covered }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    {{- with .Values.webhook.matchConditions }}
    matchConditions: {{ toJson . }}
    {{- end }}
  {{- include "berth.hook" (list . "validate-pod-updates" "/validate") | nindent 2 }}
    namespaceSelector: {{ $covered }}
    rules:
      {{- /* A binding trusts a pod's record of its requester, and a write to the status could forge that. */}}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods{{ if .Values.webhook.bindings }}, pods/status{{ end }}]}
    matchConditions:
      {{- range .Values.webhook.matchConditions }}
      - {{ toJson . }}
      {{- end }}
      - name: placement-changes
        expression: >-
          !has(oldObject.metadata.deletionTimestamp) &&
          (object.spec.?tolerations != oldObject.spec.?tolerations ||
          object.spec.?nodeSelector != oldObject.spec.?nodeSelector ||
          object.spec.?affinity != oldObject.spec.?affinity ||
          object.metadata.?annotations[?'berth.dev/excepted-requester'] !=
          oldObject.metadata.?annotations[?'berth.dev/excepted-requester'])
  {{- include "berth.hook" (list . "validate-namespaces" "/validate") | nindent 2 }}
    namespaceSelector: {{ $covered }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [namespaces, namespaces/status, namespaces/finalize]
    matchConditions:
      - name: labels-or-placement-annotations-change
        expression: >-
          (oldObject == null
          ? !authorizer.group('placement.berth.dev').resource('placementpolicies').check('update').allowed()
          : object.metadata.?labels != oldObject.metadata.?labels) ||
          ['scheduler.alpha.kubernetes.io/node-selector',
          'scheduler.kubernetes.io/node-selector',
          'openshift.io/node-selector',
          'scheduler.alpha.kubernetes.io/defaultTolerations',
          'scheduler.kubernetes.io/default-tolerations',
          'scheduler.alpha.kubernetes.io/default-tolerations',
          'scheduler.alpha.kubernetes.io/tolerationsWhitelist',
          'scheduler.kubernetes.io/tolerations-whitelist'].exists(key,
          oldObject == null ? object.metadata.?annotations[?key].hasValue()
          : object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])
  {{- /* With no rule it is never called, but already has its caBundle when an upgrade turns it on. */}}
  {{- include "berth.hook" (list . "validate-bindings" "/validate") | nindent 2 }}
    namespaceSelector: {{ $covered }}
  {{- if .Values.webhook.bindings }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [bindings, pods/binding]}
  {{- end }}
  {{- include "berth.hook" (list . "warn-workloads" "/validate" "Ignore" 2) | nindent 2 }}
    namespaceSelector: {{ $covered }}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets, deployments, statefulsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs, jobs]}
    matchConditions:
      - name: spec-changes
        expression: oldObject == null || object.spec != oldObject.spec
{{- end }}
