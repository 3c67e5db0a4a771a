# For trust apply and trust remove, in addition to certlet.yaml in this folder. If metrics-server has a CA file of its
# own, add get on the ConfigMap or Secret that holds it.
# Whoever can update kubeadm-config controls the next upgrade, so give this role to administrators only.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: certlet-clients
rules:
  - { apiGroups: [""], resources: [configmaps], verbs: [create] }
  - {
      apiGroups: [""],
      resources: [configmaps],
      resourceNames: [kubelet-ca, certlet-nodes],
      verbs: [get, list, update, delete],
    }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [get] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config], verbs: [get, update] }
  - { apiGroups: [""], resources: [services], verbs: [get] }
  - { apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get] }
  - { apiGroups: [apps], resources: [deployments], verbs: [get, list] }
  - { apiGroups: [apps], resources: [deployments], resourceNames: [metrics-server], verbs: [update] }
  - { apiGroups: [metrics.k8s.io], resources: [nodes], verbs: [list] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list] }
