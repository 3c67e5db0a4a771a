import { existsSync } from 'node:fs'
import { CertletError, InputError, messageOf } from '../../errors.js'
import { withTimeout } from '../../net/dial.js'
import { printable } from '../../text.js'
import type { Prompter } from '../prompt-clock.js'
import type { HostSettings } from './config.js'
import { agentKeys, fileKey, type LoginKey } from './login-key.js'

/** The operator's keys, each read once per command. */
export class Keyring {
  private readonly files = new Map<string, LoginKey | undefined>()
  private readonly agents = new Map<string, Promise<LoginKey[]>>()
  private readonly accepted = new Set<LoginKey>()

  constructor(
    private readonly prompter: Prompter | undefined,
    private readonly timeoutMs: number,
  ) {}

  /** The keys to offer a host, in order. The reasons why other keys cannot be used are added to `notes`. */
  async keysFor(settings: HostSettings, notes: Set<string>): Promise<LoginKey[]> {
    const { identity, identityFiles, identitiesOnly, agent } = settings
    if (identity && !this.file(identity)) {
      throw new InputError('no-identity', `there is no key file ${printable(identity)}`, 'Correct --identity.')
    }
    const noted = (error: unknown) => {
      notes.add(messageOf(error))
      return []
    }
    const inAgent = agent ? await this.agent(agent).catch(noted) : []
    // The agent's copy of a key needs no passphrase.
    const named = pathsOf(settings).flatMap((path) => {
      try {
        const key = this.file(path)
        return key ? [inAgent.find(({ id }) => id === key.id) ?? key] : []
      } catch (error) {
        return noted(error)
      }
    })
    const first = named.filter((key, index) => inAgent.includes(key) || (identity && index === 0))
    const keys = new Set([...first, ...(identitiesOnly ? [] : inAgent), ...named])
    if (keys.size === 0) notes.add(`there is no key in ${identityFiles.length > 0 ? '~/.ssh or in ' : ''}an agent`)
    // A key that one node accepted goes first, because servers allow only a few tries.
    return [...keys].sort((a, b) => Number(this.accepted.has(b)) - Number(this.accepted.has(a)))
  }

  markAccepted(key: LoginKey): void {
    this.accepted.add(key)
  }

  private file(path: string): LoginKey | undefined {
    if (!this.files.has(path)) this.files.set(path, fileKey(path, this.prompter))
    return this.files.get(path)
  }

  private agent(socket: string): Promise<LoginKey[]> {
    const keys =
      this.agents.get(socket) ??
      withTimeout(agentKeys(socket), this.timeoutMs / 2).catch(() => {
        throw new Error(`the agent at ${printable(socket)} does not answer`)
      })
    this.agents.set(socket, keys)
    return keys
  }
}

export function loginRefused(settings: HostSettings, notes: Set<string>): CertletError {
  const certificate = [...settings.certificateFiles, ...pathsOf(settings).map((path) => `${path}-cert.pub`)].find(
    (path) => existsSync(path),
  )
  if (certificate) notes.add(`${printable(certificate)} is an SSH certificate, which needs --via openssh`)
  return new CertletError(
    'login-refused',
    [`cannot log in as ${printable(`${settings.user}@${settings.host}`)}: no key was accepted`, ...notes].join('; '),
    'Check --user and --identity. Passwords, SSH certificates and FIDO keys need --via openssh.',
  )
}

function pathsOf({ identity, identityFiles }: HostSettings): string[] {
  return identity ? [identity, ...identityFiles] : identityFiles
}
