import { CertletError } from '../../errors.js'
import { shellQuote } from '../../text.js'
import { runChild, spawnDetached } from '../child.js'
import { lastLines } from '../failures.js'
import { type HostRequest, hostKeyPolicy, unlessNone } from '../ssh/config.js'
import { localUser } from '../ssh/files.js'

export type OpenSshSettings = Awaited<ReturnType<typeof resolveWithSsh>>

export function optionArguments(options: Record<string, string | number>): string[] {
  return Object.entries(options).flatMap(([name, value]) => ['-o', `${name}=${value}`])
}

/** The end of an ssh command line, which says where to log in. */
export function hostArguments({ host, user, port, identity }: HostRequest): string[] {
  const flag = (name: string, value: string | number | undefined) => (value === undefined ? [] : [name, String(value)])
  return [...flag('-l', user), ...flag('-p', port), ...flag('-i', identity), '--', host]
}

/** Gives a bastion the node's user, unless it has one of its own. */
export async function withUser(bastion: HostRequest, timeoutMs: number): Promise<HostRequest> {
  const { user: configured } = await resolveWithSsh(hostArguments(bastion), timeoutMs)
  return { ...bastion, user: bastion.user ?? (configured === localUser() ? bastion.fallbackUser : undefined) }
}

/** A ProxyCommand rather than -J, which would not offer the bastion the node's --identity. */
export function bastionArguments(bastion: HostRequest): string[] {
  const words = hostArguments(bastion).map((word) => shellQuote(word).replaceAll('%', '%%'))
  return optionArguments({ ProxyCommand: `ssh -W '[%h]:%p' ${words.join(' ')}` })
}

/** A host's settings, as `ssh -G` resolves them. It dials nothing. */
export async function resolveWithSsh(args: string[], timeoutMs: number) {
  const { exitCode, stdout, stderr } = await runChild(spawnDetached('ssh', ['-G', '-T', ...args]), timeoutMs)
  if (exitCode !== 0) {
    throw new CertletError('bad-ssh-config', `ssh -G failed: ${lastLines(stderr)}`, 'Correct ~/.ssh/config.')
  }
  const lines = stdout.split('\n').map((line) => line.split(' '))
  const values = new Map(lines.map(([keyword = '', ...words]) => [keyword, words]))
  const text = (keyword: string) => values.get(keyword)?.join(' ') ?? ''
  // ssh -G does not quote a path that has a space.
  const paths = (keyword: string) =>
    text(keyword)
      .split(/ (?=[/~])/)
      .filter(unlessNone)
  return {
    ...hostKeyPolicy(values),
    args,
    host: text('hostname'),
    port: Number(text('port')),
    user: text('user'),
    proxyCommand: unlessNone(text('proxycommand')) || undefined,
    proxyJump: unlessNone(text('proxyjump')) || undefined,
    userKnownHosts: paths('userknownhostsfile'),
    globalKnownHosts: paths('globalknownhostsfile'),
    hostKeyAlgorithms: text('hostkeyalgorithms').split(','),
  }
}
