# Finds and reads the CA's files on a node.

manifest=$root/etc/kubernetes/manifests/kube-apiserver.yaml

# Sets $api_bundle, and $verifying if the API server is started with that file.
find_api_bundle() {
  api_dir=$api_pki_dir verifying=''
  if read_file "$manifest" && [ "$api_dir" = /etc/kubernetes/pki ]; then
    # Kubespray and others keep their certificates elsewhere.
    case $text in *--client-ca-file=/*)
      api_dir=${text#*--client-ca-file=}
      api_dir=${api_dir%%"$newline"*}
      api_dir=${api_dir%/*}
      ;;
    esac
  fi
  case $text in *"--kubelet-certificate-authority=$api_dir/kubelet-ca.crt"* | *"--kubelet-certificate-authority=$pki_dir/kubelet-ca.crt"*)
    verifying=1
    ;;
  esac
  api_bundle=$root$api_dir/kubelet-ca.crt
}

# So that an older checkout does not send the key again. A full disk must not stop its removal.
record_key_taken_back() { { true >"$store/ca-key-taken-back"; } 2>/dev/null || :; }

emit_ca_files() {
  emit_certificates ca-bundle "$pki/kubelet-ca.crt"
  if [ -f "$pki/kubelet-ca.key" ]; then
    section has-ca-key
    emit_public_key ca-public-key "$pki/kubelet-ca.key"
  elif [ -e "$store/ca-key-taken-back" ]; then
    section ca-key-taken-back
  fi
  for file in "$pki"/kubelet-ca.crt.replaced-*; do emit_certificates replaced-ca "$file"; done
  if read_file "$store/ca-history"; then emit ca-history "$text"; fi
  find_api_bundle
  emit_certificates api-bundle "$api_bundle"
  [ -z "$verifying" ] || section api-server-verifies
}
