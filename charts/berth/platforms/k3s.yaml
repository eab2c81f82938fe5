# k3s and RKE2.
webhook:
  exemptNamespaces:
    - calico-system
    - cattle-system
    - system-upgrade
    - tigera-operator
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
controller:
  apiServer:
    nodeSelector:
      node-role.kubernetes.io/control-plane: "true"
