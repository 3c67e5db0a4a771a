import { CertletError, codeOf } from '../../errors.js'
import { memoize } from '../../memoize.js'
import { printable, shellQuote } from '../../text.js'
import { describeIdentity, refuseOtherMachine } from '../failures.js'
import type { Prompter } from '../prompt-clock.js'
import type { ConnectorOptions } from '../transport.js'
import type { HostSettings, hostKeyPolicy } from './config.js'
import { KnownHosts, type KnownHostsEntry } from './known-hosts.js'
import { HOST_KEY_TYPES, keyTypeOf } from './wire.js'

type HostKeySettings = Pick<HostSettings, 'host' | 'port' | 'userKnownHosts' | 'globalKnownHosts'> &
  ReturnType<typeof hostKeyPolicy>

/** Decides whether a host's key is trusted, from known_hosts, the pin, and the operator. */
export class HostKeys {
  private readonly file = memoize((path: string) => new KnownHosts(path))
  private readonly acceptOnce = memoize((_nameAndKey: string, accept: () => Promise<void>) => accept())

  constructor(
    private readonly options: Pick<ConnectorOptions, 'acceptNewHostKey' | 'readOnly'>,
    private readonly prompter: Prompter | undefined,
  ) {}

  /** The types of key to ask a host for, best first: it may have several, of which only one is known. */
  preferredTypes(settings: HostKeySettings, pin: string | undefined): string[] {
    const entries = this.filesOf(settings).flatMap((file) => file.indexedEntries(nameOf(settings)))
    const known = entries.filter(({ marker }) => !marker).map(({ key }) => keyTypeOf(key))
    const rank = (type: string): number => {
      if (pin && type === keyTypeOf(pin)) return 0
      return known.includes(type) ? 1 : 2
    }
    return HOST_KEY_TYPES.toSorted((a, b) => rank(a) - rank(b))
  }

  /** Whether known_hosts has a key for the host. */
  isListed(settings: HostKeySettings): boolean {
    return this.filesOf(settings).some((file) => file.allEntries(nameOf(settings)).some(({ marker }) => !marker))
  }

  /** Throws unless the key is trusted. `client` says whether a host certificate would have been understood. */
  async verify(settings: HostKeySettings, key: string, pin: string | undefined, client: 'ssh' | 'openssh') {
    if (this.check(settings, key, pin)) return
    const name = nameOf(settings)
    const entries = this.filesOf(settings).flatMap((file) => file.allEntries(name))
    const authority = entries.find(({ marker }) => marker === '@cert-authority')
    if (authority && client === 'ssh' && !this.options.acceptNewHostKey) {
      throw new CertletError(
        'needs-openssh',
        `${printable(name)} is known by a certificate authority (${locationOf(authority)}), ` +
          'and the built-in SSH client cannot check host certificates',
        "Use the system's ssh, with --via openssh.",
      )
    }
    await this.acceptOnce(`${name} ${key}`, () => this.acceptNewKey(settings, key))
  }

  /** Whether the key is trusted already. Throws if it is revoked, or not the one on record. */
  check(settings: HostKeySettings, key: string, pin: string | undefined): boolean {
    const name = nameOf(settings)
    const files = this.filesOf(settings)
    // Like ssh, accept a key that is listed without the port.
    const names = new Set([name, nameOf({ ...settings, port: 22 })])
    const listed = [...names].map((each) => files.flatMap((file) => file.withKey(each, key)))
    const revoked = listed.flat().find(({ marker }) => marker === '@revoked')
    if (revoked) {
      throw new CertletError(
        'host-key-revoked',
        `the host key of ${printable(name)} is revoked by ${locationOf(revoked)}`,
        'Do not trust this machine until it has a new host key.',
      )
    }
    refuseOtherMachine(name, key, pin)
    const [withPort, withoutPort = false] = listed.map((entries) => entries.some(({ marker }) => !marker))
    if (withPort) return true
    // A pin picks the type of key, so known_hosts may rightly hold only another type.
    const others = files.flatMap((file) => file.allEntries(name)).filter(({ marker }) => !marker)
    const changed = others.find((entry) => keyTypeOf(entry.key) === keyTypeOf(key)) ?? (pin ? undefined : others[0])
    if (changed) throw changedKey(name, key, changed)
    return withoutPort || pin !== undefined
  }

  private async acceptNewKey(settings: HostKeySettings, key: string): Promise<void> {
    const name = nameOf(settings)
    const shown = describeIdentity(key)
    const question = `${name} is not in known_hosts. Its host key is ${shown}.\nTrust it?`
    const acceptsAny = this.options.acceptNewHostKey || settings.acceptsNewKeys
    if (!acceptsAny && !(await this.prompter?.confirm(question, 'lasting'))) {
      throw new CertletError(
        'unknown-host-key',
        `the host key of ${printable(name)} is not in known_hosts: ${shown}`,
        'Compare it with the key on the machine, then run again with --accept-new-host-key.',
      )
    }
    const [path] = settings.userKnownHosts
    // A name that known_hosts would read as a list or a pattern must not get into it.
    if (path === undefined || /[\s,*?!#|@]/.test(name)) return
    this.file(path).remember(name, key)
    try {
      if (!this.options.readOnly) this.file(path).append(name, key, settings.hashesNames)
    } catch (error) {
      // CI often mounts ~/.ssh read-only. From now on the pin identifies the host.
      if (!['EACCES', 'EROFS', 'EPERM', 'ENOENT', 'ENOTDIR'].includes(codeOf(error) ?? '')) throw error
    }
  }

  private filesOf({ userKnownHosts, globalKnownHosts }: HostKeySettings): KnownHosts[] {
    return [...userKnownHosts, ...globalKnownHosts].map((path) => this.file(path))
  }
}

function nameOf({ host, port, hostKeyAlias }: HostKeySettings): string {
  return (hostKeyAlias ?? (port === 22 ? host : `[${host}]:${port}`)).toLowerCase()
}

function locationOf({ line, path }: KnownHostsEntry): string {
  return `line ${line} of ${printable(path)}`
}

function changedKey(name: string, key: string, entry: KnownHostsEntry): CertletError {
  const word = (text: string) => printable(/^[\w./:-]+$/.test(text) ? text : shellQuote(text))
  return new CertletError(
    'host-key-changed',
    `the host key of ${printable(name)} (${describeIdentity(key)}) differs from ${locationOf(entry)}`,
    `If the machine was reinstalled, run: ssh-keygen -R ${word(name)} -f ${word(entry.path)}`,
  )
}
