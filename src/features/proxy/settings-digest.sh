# A full disk keeps no digest. Nor does a removal, on a node that has nothing else of certlet's.
record_settings_digest() {
  (make_store && echo "$digest" >"$store/proxy-settings") >/dev/null 2>&1 || rm -f "$store/proxy-settings"
  [ "$digest" != none ] || remove_unused_store proxy-settings
}
