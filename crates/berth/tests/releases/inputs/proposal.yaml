apiVersion: v1
kind: Namespace
metadata: {name: logging, annotations: {scheduler.alpha.kubernetes.io/node-selector: pool=workers}}
