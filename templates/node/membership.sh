# Reads what ties this machine to a cluster. Nothing here writes.
# Uses: kubeconfig

inspect_membership() {
  find_kubelet_arguments
  find_kubeconfig
  # Where EKS and kops keep it, for a kubelet that is not running.
  [ -f "$root$resolved" ] || resolved=/var/lib/kubelet/kubeconfig
  emit_kubeconfig kubeconfig "$resolved"
  if read_first_word "$root/proc/sys/kernel/random/boot_id"; then emit boot-id "$word"; fi
}
