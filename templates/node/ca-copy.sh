# Uses: seal

# Hands a control plane's copy of the CA back to the operator. It changes nothing.
read_ca_key() {
  [ ! -d "$pki" ] || [ -x "$pki" ] || fail cannot-read "$pki_dir"
  emit_certificates ca-bundle "$pki/kubelet-ca.crt"
  emit_certificates chain "$pki/kubelet.crt"
  [ -f "$pki/$key_file" ] || return 0
  [ -r "$pki/$key_file" ] || fail cannot-read "$pki_dir/$key_file"
  read_file "$pki/$key_file"
  emit_secret ca-key "$text"
}
