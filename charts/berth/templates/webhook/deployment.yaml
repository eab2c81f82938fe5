{{- if .Values.webhook.enabled }}
{{- $it := list . "webhook" }}
{{- $webhook := .Values.webhook }}
{{- $configuration := include "berth.admissionConfiguration" . }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" $it | nindent 2 }}
data:
  admission.yaml: | {{- $configuration | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "berth.selector" $it | nindent 4 }}
  ports:
    # https reaches every replica, and https-warn only those that warn.
    - {name: https, port: 443, targetPort: {{ $webhook.port }}}
    - {name: https-warn, port: 8443, targetPort: https-warn}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $webhook.replicas }}
  strategy:
    {{- if and $webhook.hostNetwork (gt (int $webhook.replicas) 1) }}
    # There may be no further node on which the port is free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "berth.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "berth.labels" $it | fromYaml) .Values.podLabels | toJson }}
      {{- /* The webhook would reload the file, but only a rollout makes `helm upgrade --wait` fail on a bad one. */}}
      annotations: {{ merge (dict "checksum/configuration" (sha256sum $configuration)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "berth.pod" $it | nindent 6 }}
      priorityClassName: {{ .Values.priorityClassName | default (include "berth.priorityClass" .) | quote }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $webhook.nodeSelector | toJson }}
      {{- with $webhook.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- if $webhook.hostNetwork }}
      hostNetwork: true
      {{- end }}
      containers:
        - {{ include "berth.container" $it | indent 10 | trim }}
          args:
            - webhook
            - --listen=:{{ $webhook.port }}
            - --metrics-listen=:{{ $webhook.metricsPort }}
            - --shutdown-delay=5s
            - --enforcement={{ $webhook.enforcement }}
            - --admission-control-config-file=/etc/berth/admission.yaml
            - --enable-admission-plugins={{ join "," $webhook.plugins }}
            - --implied-toleration-seconds={{ int $webhook.impliedTolerationSeconds }}
            {{- /* In every mode, so that a change of mode finds the running replicas prepared. */}}
            - --daemonset-controller-user={{ include "berth.user" (list . "controller") }}
            {{- if $webhook.strictCompat }}
            - --strict-compat
            {{- end }}
            {{- with $webhook.extraAnnotations }}
            - --extra-annotations={{ join "," . }}
            {{- end }}
            {{- if eq .Values.controller.mode "companion" }}
            - --companion
            {{- end }}
            {{- if $webhook.tls.certManager.enabled }}
            - --tls-cert-file=/etc/berth-tls/tls.crt
            - --tls-private-key-file=/etc/berth-tls/tls.key
            {{- else }}
            - --tls-secret={{ .Release.Namespace }}/berth-webhook
            - --tls-host=berth-webhook.{{ .Release.Namespace }}.svc
            - --tls-lifetime={{ $webhook.tls.lifetime }}
            {{- end }}
            {{- include "berth.lastArgs" $it | nindent 12 }}
          {{- with $webhook.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: {{ ternary "https-warn" "https" (eq $webhook.enforcement "warn") }}, containerPort: {{ $webhook.port }}}
            - {name: metrics, containerPort: {{ $webhook.metricsPort }}}
          volumeMounts:
            - {name: configuration, mountPath: /etc/berth, readOnly: true}
            {{- if $webhook.tls.certManager.enabled }}
            - {name: tls, mountPath: /etc/berth-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: configuration, configMap: {name: berth-webhook}}
        {{- if $webhook.tls.certManager.enabled }}
        - {name: tls, secret: {secretName: berth-webhook-cert-manager}}
        {{- end }}
{{- end }}
