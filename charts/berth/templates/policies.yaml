{{- /* Takes a path, a value and its part of a CRD's schema. The API server may drop a misspelled field in silence. */}}
{{- define "berth.checkFields" }}
{{- $path := first . }}
{{- $value := index . 1 }}
{{- $schema := last . }}
{{- if and $schema.properties (kindIs "map" $value) }}
{{- range $key, $member := $value }}
{{- if not (hasKey $schema.properties $key) }}
{{- fail (printf "%s has no field %s: it takes %s" $path $key (keys $schema.properties | sortAlpha | join ", ")) }}
{{- end }}
{{- include "berth.checkFields" (list (print $path "." $key) $member (get $schema.properties $key)) }}
{{- end }}
{{- else if and $schema.items (kindIs "slice" $value) }}
{{- range $index, $item := $value }}
{{- include "berth.checkFields" (list (printf "%s[%d]" $path $index) $item $schema.items) }}
{{- end }}
{{- else if and $schema.enum $value (not (has $value $schema.enum)) }}
{{- fail (printf "%s must be one of %s" $path (compact $schema.enum | join ", ")) }}
{{- end }}
{{- end }}

{{- /*
Helm cannot create an object in the same pass as its CRD, so until the kind is served a policy is a hook.
It is marked as the release's, and so the next upgrade adopts it.
*/}}
{{- $version := "placement.berth.dev/v1alpha1" }}
{{- range $field, $file := dict "placementPolicies" "files/crd.yaml" "rolloutPolicies" "files/rollout-crd.yaml" }}
{{- $crd := ($.Files.Get $file | fromYaml).spec }}
{{- $kind := $crd.names.kind }}
{{- $policies := get $.Values $field | default dict }}
{{- $isServed := $.Capabilities.APIVersions.Has (print $version "/" $kind) }}
{{- range $name, $spec := $policies }}
{{- include "berth.checkFields" (list (print $field "." $name) $spec (first $crd.versions).schema.openAPIV3Schema.properties.spec) }}
---
apiVersion: {{ $version }}
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  labels: {{- include "berth.labels" (list $ "policy") | nindent 4 }}
  {{- if and $.Values.crds.install (not $isServed) }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: hook-failed
    meta.helm.sh/release-name: {{ quote $.Release.Name }}
    meta.helm.sh/release-namespace: {{ quote $.Release.Namespace }}
  {{- end }}
spec: {{ toJson $spec }}
{{- end }}

{{- /* One that has left the values before it was adopted can be deleted only as a hook. */}}
{{- if and $isServed $.Release.IsUpgrade }}
{{- range (lookup $version $kind "" "").items | default list }}
{{- $annotations := .metadata.annotations | default dict }}
{{- $isOwnHook := and (hasKey $annotations "helm.sh/hook") (eq (get $annotations "meta.helm.sh/release-name") $.Release.Name) }}
{{- if and $isOwnHook (not (hasKey $policies .metadata.name)) }}
---
apiVersion: {{ $version }}
kind: {{ $kind }}
metadata:
  name: {{ quote .metadata.name }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec: {{ toJson .spec }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
