# For the node and certs commands. The last three rules are optional. Add these rights where they apply:
#   a kubelet changes its CA   get on metrics-server's Deployment, and on the ConfigMap or Secret of its CA file
#   a signer runs              list on certificatesigningrequests and leases, to learn why a node has no certificate
#   faster rollouts            get on nodes and nodes/proxy, to learn that a kubelet keeps pods Ready across a restart.
#                              nodes/proxy also allows exec in any pod
#   proxy apply                get on the ConfigMaps kubeadm-config, kubelet-config and cluster-info, and on the Secret
#                              of --credentials-secret
#   --via kubevirt             in the machines' namespace of their own cluster: get on virtualmachineinstances, get and
#                              list on pods, get and create on pods/exec
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: certlet
rules:
  - { apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
  - { apiGroups: [""], resources: [nodes, pods], verbs: [list] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [certlet-nodes], verbs: [get, update] }
  - { apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list] }
  - { apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [get] }
