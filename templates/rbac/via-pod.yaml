# For --via pod, in addition to certlet.yaml in this folder. These rights amount to root on every node.
#
# Scripts and replies travel in Secrets of kube-system. Whoever can read those sees paths, certificates and settings;
# keys and passwords in them are sealed. Whoever can write them is root on a node while certlet is connected to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: certlet-via-pod
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get, list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: certlet-via-pod
  namespace: kube-system
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, list, watch, delete] }
  - { apiGroups: [""], resources: [secrets], verbs: [create, list, watch, patch, delete] }
  - { apiGroups: [""], resources: [serviceaccounts], verbs: [create, list, delete] }
  - { apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, delete] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config], verbs: [get] }
---
# Optional: tells a slow kubelet from a dead one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: certlet-via-pod
  namespace: kube-node-lease
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get] }
