{{- /*
Helm cannot create an object in the same pass as its CRD, so until the kind is served a policy is a hook.
It is marked as the release's, and so the next upgrade adopts it.
*/}}
{{- $version := "placement.berth.dev/v1alpha1" }}
{{- range $kind, $policies := dict "PlacementPolicy" .Values.placementPolicies "RolloutPolicy" .Values.rolloutPolicies }}
{{- $isServed := $.Capabilities.APIVersions.Has (print $version "/" $kind) }}
{{- range $name, $spec := $policies }}
---
apiVersion: {{ $version }}
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  labels: {{- include "berth.labels" (list $ "policy") | nindent 4 }}
  {{- if and $.Values.crds.install (not $isServed) }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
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
{{- if and $isOwnHook (not (hasKey ($policies | default dict) .metadata.name)) }}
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
