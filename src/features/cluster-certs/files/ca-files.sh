# Edits the files that hold a CA, and the manifest that names one. Every byte that is not part of the edit stays.
# JOINED stands for certificates as PEM, without line ends.

carriage_return=$(printf '\r')

# holds_exactly JOINED, for PEM on standard input.
holds_exactly() { only_certificates | { join_lines && [ "$joined" = "$1" ]; }; }

# edit_draft AWK_ARGUMENT…
edit_draft() {
  awk_to "$draft.edited" "$@" <"$draft" && [ -s "$draft.edited" ] && cat "$draft.edited" >"$draft" && rm "$draft.edited"
}

keep_date() { touch -r "$root$file_path" "$draft"; }

# --- Bundles

# edit_bundle PLACE… sets $bundle to standard input, with each certificate replaced by its PLACE, unless that is "same".
edit_bundle() {
  bundle='' bundle_block=''
  while IFS= read -r line || [ -n "$line" ]; do
    case $line in *'-----BEGIN CERTIFICATE-----'*) bundle=$bundle$bundle_block bundle_block=$line$newline && continue ;; esac
    if [ -z "$bundle_block" ]; then bundle=$bundle$line$newline; else bundle_block=$bundle_block$line$newline; fi
    case ${bundle_block:+$line} in *'-----END CERTIFICATE-----'*) ;; *) continue ;; esac
    [ $# -gt 0 ] || return 1
    if [ "$1" = same ]; then bundle=$bundle$bundle_block; else append_pem "$1"; fi
    bundle_block=
    shift
  done
  bundle=$bundle$bundle_block
}

# With the line ends of the certificate that it replaces.
append_pem() {
  case $bundle_block in *"$carriage_return$newline"*) line_end=$carriage_return$newline ;; *) line_end=$newline ;; esac
  while [ -n "$1" ]; do
    bundle=$bundle${1%%"$newline"*}$line_end
    set -- "${1#*"$newline"}"
  done
}

# expect_bundle PATH JOINED_BEFORE JOINED_AFTER PLACE…
expect_bundle() {
  bundle_path=$1 bundle_after=$3
  { holds_exactly "$2" <"$root$1"; } 2>/dev/null || fail certificate-changed "$1"
  ! read_key <"$root$1" || fail bundle-holds-key "$1"
  shift 3
  edit_bundle "$@" <"$root$bundle_path" && printf '%s' "$bundle" | holds_exactly "$bundle_after" ||
    fail bundle-not-editable "$bundle_path"
}

draft_bundle() { edit_bundle "$@" <"$root$file_path" && write_verified "$draft" 077 "$bundle"; }

# --- Kubeconfigs

# shellcheck disable=SC2016
embedded_ca_edit='{
  for (rest = $0; next_value(); out = out before field "-data" separator value)
    if (index(places " ", " " number " ")) value = certificates
  printf "%s", out before rest
}'

# find_embedded_ca FILE JOINED sets $ca_places to the numbers of the values that hold these certificates, and $ca_count.
find_embedded_ca() {
  ca_places='' ca_count=0 ca_wanted=$2
  has_command awk && ca_values=$(awk -v fields=certificate-authority "$embedded_scan$embedded_list" <"$1") &&
    with_listed "$ca_values" match_embedded_ca
}

match_embedded_ca() {
  for embedded_value in "$@"; do
    from_base64 "${embedded_value##* }" 2>/dev/null | holds_exactly "$ca_wanted" || continue
    ca_places="$ca_places ${embedded_value%% *}" ca_count=$((ca_count + 1))
  done
}

# expect_embedded_ca KUBECONFIG JOINED CLUSTERS
expect_embedded_ca() { find_embedded_ca "$root$1" "$2" && [ "$ca_count" = "$3" ] || fail kubeconfig-ca-not-editable "$1"; }

# draft_embedded_ca JOINED DATA. The places are found in the file itself, because an earlier edit may have changed the draft.
draft_embedded_ca() {
  find_embedded_ca "$root$file_path" "$1" &&
    edit_draft -v fields=certificate-authority -v "places=$ca_places" -v "certificates=$2" "$embedded_scan$embedded_ca_edit"
}

# --- The manifest. It is edited here, because the operator has it with the values of its environment hidden.

# shellcheck disable=SC2016
line_edit='BEGIN { RS = "\001" }
{
  count = split($0, lines, "\n")
  lines[number] = ENVIRON["new_line"]
  for (at = 1; at <= count; at++) printf "%s%s", lines[at], (at < count ? "\n" : "")
}'

# expect_line PATH NUMBER TEXT
expect_line() { [ "$(sed -n "$2p" "$root$1" 2>/dev/null)" = "$3" ] || fail certificate-changed "$1"; }

# draft_line NUMBER TEXT
draft_line() (
  export new_line="$2"
  edit_draft -v "number=$1" "$line_edit"
)

# --- What a rotation keeps on a control plane

# expect_kept_key PATH PUBLIC_KEY
expect_kept_key() {
  [ "$(openssl pkey -in "$root$1" -passin pass: -pubout 2>/dev/null)$newline" = "$2" ] || fail kept-file-gone "$1"
}

# expect_kept_certificate PATH PUBLIC_KEY
expect_kept_certificate() {
  [ "$(openssl x509 -in "$root$1" -noout -pubkey 2>/dev/null)$newline" = "$2" ] || fail kept-file-gone "$1"
}
