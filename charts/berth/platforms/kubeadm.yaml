# kubeadm, and what builds on it, such as kubespray.
webhook:
  exemptNamespaces:
    - calico-system
    - kube-flannel
    - tigera-operator
  # So that it can run while there is no worker.
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
