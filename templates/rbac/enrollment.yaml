# The rights of "certlet serve enrollment --client-cert", for the user certlet-enrollment.
# Whoever has them can become any Node, so guard that user's kubeconfig like the CA key.
#
# Make the kubeconfig on a control plane. It lasts a year, unless you give --validity-period.
#   kubectl get -n kube-system configmap kubeadm-config -o 'jsonpath={.data.ClusterConfiguration}' |
#     kubeadm kubeconfig user --client-name certlet-enrollment --config /dev/stdin >enrollment.conf
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: certlet-enrollment }
rules:
  - { apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create, get, delete] }
  - { apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update] }
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client-kubelet]
    verbs: [approve]
  - { apiGroups: [""], resources: [nodes], verbs: [get] }
  - { apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: certlet-enrollment, namespace: kube-public }
rules:
  - { apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: certlet-enrollment }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: certlet-enrollment }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: certlet-enrollment }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: certlet-enrollment, namespace: kube-public }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: certlet-enrollment }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: certlet-enrollment }
