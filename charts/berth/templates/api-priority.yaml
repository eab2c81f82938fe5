{{- /* Without these, Berth shares the level workload-low with every tenant's service accounts. */}}
{{- $components := include "berth.components" . | fromJsonArray }}
{{- if and $components (dig "enabled" true (.Values.apiPriority | default dict)) }}
{{- $subjects := list }}
{{- range $components }}
{{- $account := dict "namespace" $.Release.Namespace "name" (print "berth-" .) }}
{{- $subjects = append $subjects (dict "kind" "ServiceAccount" "serviceAccount" $account) }}
{{- end }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-leader-election
  labels: {{- include "berth.labels" (list . "api-priority") | nindent 4 }}
spec:
  matchingPrecedence: 150
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: {{ toJson $subjects }}
      resourceRules:
        - {verbs: ["*"], apiGroups: [coordination.k8s.io], resources: [leases], namespaces: ["*"]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth
  labels: {{- include "berth.labels" (list . "api-priority") | nindent 4 }}
spec:
  matchingPrecedence: 850
  priorityLevelConfiguration: {name: workload-high}
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects: {{ toJson $subjects }}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
{{- end }}
