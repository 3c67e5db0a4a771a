import { readFileSync } from 'node:fs'
import { execa } from 'execa'
import { eventually } from './hosts.js'

const page = readFileSync(new URL('../../docs/kubelet-ca.md', import.meta.url), 'utf8')

/** The commands in docs/kubelet-ca.md that begin so. */
export const documented = (start: string) => page.split(/```.*\n/).find((block) => block.startsWith(start))

/** Vault's own client, with the root token and only these variables. */
export function vaultShell(variables: Record<string, string>) {
  const env = { VAULT_TOKEN: 'root', PATH: `/opt/vault/bin:${process.env.PATH}`, ...variables }
  const sh = async (script: string) => (await execa('sh', ['-ec', script], { env, extendEnv: false })).stdout
  return { env, sh }
}

/** A development server. Returns what stops it. */
export async function startEmptyVault({ env, sh }: ReturnType<typeof vaultShell>, flags: string[]) {
  const all = ['server', '-dev-root-token-id=root', '-dev-no-store-token', ...flags]
  const server = execa('vault', all, { env, extendEnv: false, reject: false })
  await eventually(() => sh('vault kv list secret 2>&1 | grep "No value found"'), 'Vault to start')
  return async () => {
    server.kill('SIGKILL')
    await server
  }
}

/** The same, set up as docs/kubelet-ca.md says. */
export async function startVault(shell: ReturnType<typeof vaultShell>, flags: string[]) {
  const stop = await startEmptyVault(shell, flags)
  await shell.sh(documented('vault secrets enable'))
  return stop
}
