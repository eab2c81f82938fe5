# Azure Kubernetes Service. Its kube-controller-manager takes no flags of yours, so controller.mode can be observe or companion.
webhook:
  exemptNamespaces:
    - aks-command
    - aks-istio-system
    - app-routing-system
    - calico-system
    - gatekeeper-system
    - tigera-operator
  # The system node pool, where it has this taint, stays up when the others scale to zero.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
