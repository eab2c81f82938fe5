{{- $controller := .Values.controller }}
{{- if ne $controller.mode "disabled" }}
{{- $it := list . "controller" }}
{{- $takeover := eq $controller.mode "takeover" }}
{{- $nodeSelector := merge (dict "kubernetes.io/os" "linux") $controller.nodeSelector }}
{{- if and $takeover (not $controller.apiServer.host) }}
{{- range $key, $value := $controller.apiServer.nodeSelector }}
{{- $_ := set $nodeSelector $key $value }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" $it | nindent 2 }}
spec:
  replicas: {{ ternary 1 $controller.replicas (eq $controller.mode "observe") }}
  strategy:
    # On the host network there may be no further node on which the port is free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "berth.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "berth.labels" $it | fromYaml) .Values.podLabels | toJson }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "berth.pod" $it | nindent 6 }}
      priorityClassName: {{ .Values.priorityClassName | default (ternary "system-cluster-critical" (include "berth.priorityClass" .) $takeover) | quote }}
      nodeSelector: {{ toJson $nodeSelector }}
      {{- if $takeover }}
      # It creates the pods of the CNI, kube-proxy and whatever else takes a new node's taints off.
      hostNetwork: true
      dnsPolicy: Default
      tolerations:
        {{- range $controller.tolerations }}
        - {{ toJson . }}
        {{- end }}
        # Eviction goes by the first that matches, so the pod still leaves a node that is gone, unless the in-tree
        # PodTolerationRestriction merges these two.
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
        - {operator: Exists}
      {{- else if $controller.tolerations }}
      tolerations: {{ toJson $controller.tolerations }}
      {{- end }}
      containers:
        - {{ include "berth.container" $it | indent 10 | trim }}
          args:
            - controller
            - --mode={{ $controller.mode }}
            - --own-namespace={{ .Release.Namespace }}
            - --metrics-listen=:{{ $controller.metricsPort }}
            - --probe-interval={{ $controller.probeInterval }}
            - --evict-delay={{ $controller.evictDelay }}
            - --kube-api-qps={{ int $controller.kubeApiQps }}
            {{- if and (eq $controller.mode "companion") (eq $controller.onPolicyChange "hold") }}
            - --on-policy-change=hold
            {{- end }}
            {{- if $takeover }}
            - --on-policy-change={{ $controller.onPolicyChange | default "hold" }}
            {{- end }}
            {{- include "berth.lastArgs" $it | nindent 12 }}
          {{- if or $takeover $controller.extraEnv }}
          env:
            {{- if $takeover }}
            - name: KUBERNETES_SERVICE_HOST
              {{- with $controller.apiServer.host }}
              value: {{ quote . }}
              {{- else }}
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
              {{- end }}
            - name: KUBERNETES_SERVICE_PORT
              value: {{ quote $controller.apiServer.port }}
            {{- end }}
            {{- range $controller.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $controller.metricsPort }}}
{{- end }}
