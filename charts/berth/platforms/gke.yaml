# Google Kubernetes Engine. Its kube-controller-manager takes no flags of yours, so controller.mode can be observe or companion.
webhook:
  exemptNamespaces:
    - gke-gmp-system
    - gke-managed-cim
    - gke-managed-dpv2-observability
    - gke-managed-system
    - gmp-system
  # A private cluster's firewall lets the control plane reach only 443 and this.
  port: 10250
