# Unlike "namespace:" in a kustomization, this leaves an object that names its own namespace where it is.
apiVersion: builtin
kind: NamespaceTransformer
metadata:
  name: namespace
  namespace: certlet-system
unsetOnly: true
setRoleBindingSubjects: allServiceAccounts
