# Reads the manifests of a control plane's static pods. static-pods.ts decides which is which. Nothing here writes.

# emit_static_pods FOLDER. The kubelet runs every file there but dotfiles, whatever its name ends in.
emit_static_pods() {
  [ ! -d "$root$1" ] || [ -x "$root$1" ] || fail cannot-read "$1"
  for file in "$root${1%/}"/*; do
    [ -f "$file" ] || continue
    [ -r "$file" ] || fail cannot-read "${file#"$root"}"
    case ${file##*/} in
      kube-apiserver.yaml | kube-controller-manager.yaml | kube-scheduler.yaml | etcd.yaml) ;;
      *) grep -Eq "name\"?: *[\"']?(kube-(apiserver|controller-manager|scheduler)|etcd)" "$file" || continue ;;
    esac
    emit static-pod "${file#"$root"}"
    [ "$(wc -c <"$file")" -le "$max_bytes" ] || continue
    section "static-pod ${file#"$root"}"
    # The values of its environment stay here, because kubeadm copies a proxy's password there.
    sed 's/^\([ -]*value:\) *[^|>& ].*/\1 hidden/' "$file"
  done
}
