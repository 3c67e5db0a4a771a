// What identifies a machine that is reached without SSH.

/** Prints the machine's ID and name, and then its SSH host keys: those that sshd_config names come first. */
export const IDENTIFY = `etc=\${CERTLET_SANDBOX_ROOT-}/etc
read -r id <"$etc/machine-id"
echo "machine \${id:-unknown} $(uname -n)"
for key in $(sed -n 's/^HostKey[[:blank:]]*\\(\\/[^[:blank:]]*\\).*/\\1.pub/p' "$etc/ssh/sshd_config" 2>/dev/null) \\
  "$etc"/ssh/ssh_host_ed25519_key.pub "$etc"/ssh/ssh_host_*_key.pub; do
  read -r type blob _ <"$key" && echo "$type $blob"
done 2>/dev/null`

const MAX_IDENTITY_LENGTH = 400
const HOST_KEY = /^(ssh-(ed25519|rsa)|ecdsa-sha2-nistp\d+) [A-Za-z0-9+/=]{1,4096}$/

/** Undefined if the script did not run. */
export function readIdentities(output: string): { machine: string; hostKeys: string[] } | undefined {
  const [machine = '', ...lines] = output.split('\n')
  if (!machine.startsWith('machine ')) return undefined
  return { machine: machine.slice(0, MAX_IDENTITY_LENGTH), hostKeys: lines.filter((line) => HOST_KEY.test(line)) }
}
