#cloud-config
# Enrolls a new node. Replace the five values in capitals:
# - The executable's URL is where you serve build/certlet, and its digest comes from sha256sum.
# - The server's URL and the CA's pin are in the first line of the service's log.
# - The token comes from "certlet token create NAME". The cloud keeps the user data, but a token works only once.
# The tests run this script against stand-ins, and boot no machine with it.
write_files:
  # In memory, and for root alone.
  - path: /run/certlet/token
    permissions: "0600"
    content: |
      TOKEN
  - path: /run/certlet/enroll
    permissions: "0700"
    content: |
      #!/bin/sh
      set -eu
      executable_url='EXECUTABLE_URL'
      executable_sha256='EXECUTABLE_SHA256'
      server='SERVER_URL'
      ca_pin='CA_PIN'

      draft=/usr/local/bin/.certlet.new
      trap 'rm -f "$draft"' EXIT
      curl --fail --silent --show-error --location --retry 10 --retry-connrefused --output "$draft" "$executable_url"
      echo "$executable_sha256  $draft" | sha256sum -c
      chmod 755 "$draft"
      mv "$draft" /usr/local/bin/certlet

      /usr/local/bin/certlet agent enroll --server "$server" --ca-pin "$ca_pin" --token-file /run/certlet/token
      rm /run/certlet/token
runcmd:
  - [sh, /run/certlet/enroll]
