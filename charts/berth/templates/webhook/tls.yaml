{{- if .Values.webhook.enabled }}
{{- $it := list . "webhook" }}
{{- $tls := .Values.webhook.tls }}
{{- if not $tls.certManager.enabled }}
# The webhook fills this. The chart renders no key and no caBundle, so applying it again disturbs neither.
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" $it | nindent 2 }}
type: Opaque
{{- else }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "berth.metadata" $it | nindent 2 }}
spec:
  secretName: berth-webhook-cert-manager
  dnsNames: [berth-webhook.{{ .Release.Namespace }}.svc]
  duration: {{ $tls.lifetime }}
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ $tls.certManager.issuerRef | default (dict "name" "berth-ca") | toJson }}
{{- if not $tls.certManager.issuerRef }}
{{- range $name, $spec := dict "berth-self-signed" "{selfSigned: {}}" "berth-ca" "{ca: {secretName: berth-ca}}" }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "berth.labels" $it | nindent 4 }}
spec: {{ $spec }}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" $it | nindent 4 }}
spec:
  isCA: true
  commonName: berth-ca
  secretName: berth-ca
  duration: 87600h
  # With the same key, a renewed authority still validates the certificate in use.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: berth-self-signed}
{{- end }}
{{- end }}
{{- end }}
