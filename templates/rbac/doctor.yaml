# The rights of "certlet doctor". It runs with the first rule alone, but the audit is then incomplete.
# With "get" on nodes/proxy it also tests which CA an API server has loaded. That right is strong, so it is left out.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: certlet-doctor }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [list] }
  - { apiGroups: [""], resources: [pods], verbs: [list] }
  - { apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
  - {
      apiGroups: [""],
      resources: [configmaps],
      resourceNames: [kubelet-ca, kubeadm-config, kubelet-config, kube-root-ca.crt],
      verbs: [get],
    }
  - { apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get] }
  - { apiGroups: [""], resources: [services], verbs: [get] }
  - { apiGroups: [apps], resources: [deployments], verbs: [list] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list] }
  - { apiGroups: [batch], resources: [cronjobs], verbs: [list] }
  - { apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list] }
