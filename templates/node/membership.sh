# What ties this machine to a cluster. Nothing here writes, and no credential is read out.

inspect_membership() {
  for file in /etc/kubernetes/kubelet.conf /var/lib/kubelet/kubeconfig; do
    [ -f "$root$file" ] || continue
    while read -r key value; do
      [ "$key" != - ] || { key=${value%% *} && value=${value#* }; }
      value=${value#[\"\']}
      value=${value%[\"\']}
      case $key$value in
        certificate-authority-data:*) emit ca-data "$value" ;;
        certificate-authority:/*) emit_certificates ca "$root$value" ;;
        certificate-authority:*) emit_certificates ca "$root${file%/*}/$value" ;;
      esac
    done <"$root$file"
    break
  done
  if read_first_word "$root/proc/sys/kernel/random/boot_id"; then emit boot-id "$word"; fi
}
