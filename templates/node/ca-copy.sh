# Hands a control plane's copy of the CA back to the operator. It changes nothing.
say_ca_copy() {
  [ ! -d "$pki" ] || [ -x "$pki" ] || fail cannot-read "$pki_dir"
  say_certificates ca-bundle "$pki/kubelet-ca.crt"
  say_certificates chain "$pki/kubelet.crt"
  [ -f "$pki/kubelet-ca.key" ] || return 0
  [ -r "$pki/kubelet-ca.key" ] || fail cannot-read "$pki_dir/kubelet-ca.key"
  load "$pki/kubelet-ca.key"
  say_secret ca-key "$text"
}
