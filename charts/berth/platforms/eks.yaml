# Amazon EKS. Its kube-controller-manager takes no flags of yours, so controller.mode can be observe or companion.
webhook:
  exemptNamespaces:
    - amazon-cloudwatch
    - amazon-guardduty
    - calico-system
    - karpenter
    - tigera-operator
  # On Fargate, 10250 is taken by the kubelet. The nodes' security group must let the control plane reach this port.
  port: 9443
  # With a CNI other than the VPC's, the control plane cannot reach pod addresses: set hostNetwork to true.
