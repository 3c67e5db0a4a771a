# Credentials never leave the node, so they are compared here.

# Names the file, and each unit of $processes (UNIT:PID), whose proxies are $desired_proxies.
compare_credentials() {
  require_builtins
  read_env_file
  [ "$env_proxies" != "$desired_proxies" ] || section file
  for entry in $processes; do
    parse_setting "$(proxy_variables_of "${entry#*:}")"
    [ "$proxies" != "$desired_proxies" ] || section "${entry%:*}"
  done
}

compare_user() {
  require_builtins
  read_env_file
  [ "$(echo "$env_proxies" | sed 's/:[^:@/]*@/:@/g')" != "$desired_users" ] || section same
}
