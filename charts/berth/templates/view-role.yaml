# For CI and for auditors: all that `berth plan --live`, `explain`, `audit` and `rollout status` read. The chart binds nobody to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-view
  labels: {{- include "berth.labels" (list . "commands") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods, replicationcontrollers], verbs: [get, list, watch]}
  - apiGroups: [apps]
    resources: [controllerrevisions, daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [get, list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [get, list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    resourceNames: [berth]
    verbs: [get]
  - {apiGroups: [placement.berth.dev], resources: [placementpolicies, rolloutpolicies], verbs: [get, list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinepools, machinesets], verbs: [get, list]}
  # Whether the webhook has a ready replica.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [berth-webhook-settings], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-daemonset-controller], verbs: [get]}
