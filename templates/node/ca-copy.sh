# Hands a control plane's copy of the CA back to the operator. It changes nothing.
say_ca_copy() {
  [ ! -d "$pki" ] || [ -x "$pki" ] || fail cannot-read "$pki_dir"
  say_certificates ca-bundle "$pki/kubelet-ca.crt"
  say_certificates chain "$pki/kubelet.crt"
  [ -f "$pki/$key_file" ] || return 0
  [ -r "$pki/$key_file" ] || fail cannot-read "$pki_dir/$key_file"
  load "$pki/$key_file"
  say_secret ca-key "$text"
}
