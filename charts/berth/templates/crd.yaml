{{- /* A template, because Helm never upgrades what is in crds/. The files are the output of `berth manifests crds`. */}}
{{- if .Values.crds.install }}
{{- range list "files/crd.yaml" "files/rollout-crd.yaml" }}
{{- $crd := $.Files.Get . | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- with $.Values.commonLabels }}
{{- $_ := set $crd.metadata "labels" . }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
