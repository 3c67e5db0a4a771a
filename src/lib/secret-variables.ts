const SECRET_VARIABLES = [
  'CERTLET_PASSPHRASE',
  'CERTLET_BACKUP_PASSPHRASE',
  'CERTLET_IMPORT_PASSPHRASE',
  'CERTLET_SSH_PASSPHRASE',
  'CERTLET_SUDO_PASSWORD',
  'CERTLET_PROXY_CREDENTIALS',
  'CERTLET_SSH_PROXY',
  'CERTLET_KUBELET_PROXY',
] as const

/** Spread into execa's `env`, it keeps certlet's own secrets from the program. */
export const WITHOUT_SECRETS = Object.fromEntries(SECRET_VARIABLES.map((name) => [name, undefined]))

/** Undefined if it is empty. A secret that came from a file often ends with a line break, which is dropped. */
export function secretVariable(name: (typeof SECRET_VARIABLES)[number]): string | undefined {
  return process.env[name]?.replace(/\r?\n$/, '') || undefined
}
