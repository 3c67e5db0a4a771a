import { isIP } from 'node:net'
import { CertletError } from '../../errors.js'
import { printable } from '../../text.js'
import { connectionLost, hostPort, lastWords, unreachable } from '../failures.js'
import { refuseOtherMachine } from '../pin.js'
import { RootShell } from '../root-shell.js'
import { Backoff, Dropped } from '../ssh/backoff.js'
import { bastionOf } from '../ssh/route.js'
import type { Shared } from '../ssh/shared.js'
import { algorithmsOf, keyTypeOf } from '../ssh/wire.js'
import type { Endpoint, Transport } from '../transport.js'
import {
  bastionArguments,
  hostArguments,
  optionArguments,
  type Resolved,
  resolveWithSsh,
  withUser,
} from './arguments.js'
import { Askpass } from './askpass.js'
import { startThrough, tunnelThrough } from './channels.js'
import { Master } from './master.js'
import { type Hops, hopsTo } from './proxy-line.js'

/** How ssh is to reach a node. With `hops`, the first of them lies behind a proxy. */
interface Way {
  args: string[]
  settings: Resolved
  hops: Hops | undefined
}

/** The system's ssh. */
export class OpenSsh {
  private readonly askpass: Askpass
  private readonly masters = new Set<Master>()

  constructor(private readonly shared: Shared) {
    this.askpass = new Askpass(shared)
  }

  async connect(endpoint: Endpoint, pin: string | undefined): Promise<Transport> {
    const { timeoutMs } = this.shared.options
    const way = await this.wayTo(endpoint)
    const { host, port, user, proxyCommand, proxyJump } = way.settings
    const direct = !way.hops && !proxyCommand && !proxyJump
    const stop = new AbortController()
    const late = () => unreachable(hostPort(host, port), `no answer within ${timeoutMs / 1000}s`)
    const { master, identity } = await this.shared.questions
      .within(this.logIn(way, pin, stop.signal), timeoutMs, late)
      .catch((error: unknown) => {
        stop.abort()
        throw error
      })
    const dialled = [...master.log.matchAll(/^Authenticated to .* \(\[(.+)\]:\d+\)/gm)].at(-1)?.[1]
    const sudo = (endpoint.sudo ?? user !== 'root') ? this.shared.sudo : undefined
    const shell = new RootShell(async (commandLine) => startThrough(master, commandLine), user, sudo)
    return {
      host,
      address: [host, direct ? dialled : undefined].find((address) => address && isIP(address)),
      direct,
      identity,
      privateInput: true,
      run: (script, timeoutMs) => shell.run(script, timeoutMs),
      tunnel: (to, toPort, timeoutMs) => tunnelThrough(master, host, to, toPort, timeoutMs),
      close: async () => this.end(master),
    }
  }

  close(): void {
    for (const master of this.masters) this.end(master)
  }

  private async wayTo(endpoint: Endpoint): Promise<Way> {
    const { options, proxy } = this.shared
    const named = bastionOf(endpoint)
    const bastions = named ? [await withUser({ ...named, identity: endpoint.identity }, options.timeoutMs)] : []
    const login = hostArguments({ ...endpoint, host: endpoint.target })
    const args = [...bastions.flatMap(bastionArguments), ...login]
    const settings = await resolveWithSsh(args, options.timeoutMs)
    const hops = proxy.isChosen ? await hopsTo(endpoint.target, settings, bastions, options.timeoutMs) : undefined
    const proxied = hops && proxy.covers(hops.first.host, hops.first.port)
    return proxied ? { args: login, settings, hops } : { args, settings, hops: undefined }
  }

  private async throughProxy(master: Master, hops: Hops): Promise<string[]> {
    const { options, proxy } = this.shared
    try {
      const line = await proxy.dial(hops.first.host, hops.first.port, options.timeoutMs)
      return line ? await master.borrow(line, hops) : []
    } catch (error) {
      this.end(master)
      throw error
    }
  }

  /** ssh takes only a known host. If it meets another, certlet judges that key and starts ssh again to vouch for it. */
  private async logIn({ args, settings, hops }: Way, pin: string | undefined, signal: AbortSignal) {
    const { hostKeys, questions } = this.shared
    const backoff = new Backoff(hostPort(settings.host, settings.port), signal)
    const keysOnly = questions.prompter ? {} : { PasswordAuthentication: 'no', KbdInteractiveAuthentication: 'no' }
    let vouched = pin
    for (;;) {
      if (signal.aborted) throw connectionLost()
      const master = new Master()
      this.masters.add(master)
      signal.addEventListener('abort', () => this.end(master))
      const options = optionArguments({ ...(keysOnly as Record<string, string>), ...preferring(vouched, settings) })
      const lent = hops ? await this.throughProxy(master, hops) : []
      const connected = await master.start([...options, ...lent, ...args], vouched, this.askpass)
      const shown = master.hostKey()
      if (connected && shown) {
        if (shown.certified) refuseOtherMachine(settings.host, shown.key, pin)
        else hostKeys.check(settings, shown.key, pin)
        return { master, identity: shown.key }
      }
      this.end(master)
      if (shown && /^Host key verification failed/m.test(master.log)) {
        await hostKeys.verify(settings, shown.key, pin, 'openssh')
        if (vouched === shown.key) throw failureOf(master.log, settings)
        vouched = shown.key
      } else {
        if (shown) refuseOtherMachine(settings.host, shown.key, pin)
        const failure = failureOf(master.log, settings)
        if (!(failure instanceof Dropped)) throw failure
        await backoff.wait(failure)
      }
    }
  }

  private end(master: Master): void {
    if (this.masters.delete(master)) master.close()
  }
}

/** Puts the type of a key first among the algorithms that the configuration allows. */
function preferring(key: string | undefined, { hostKeyAlgorithms }: Resolved): Record<string, string> {
  if (!key) return {}
  const wanted = algorithmsOf(keyTypeOf(key))
  const rank = (algorithm: string) => (wanted.includes(algorithm.replace('-cert-v01@openssh.com', '')) ? 0 : 1)
  return { HostKeyAlgorithms: hostKeyAlgorithms.toSorted((a, b) => rank(a) - rank(b)).join(',') }
}

function failureOf(log: string, { host, port, user }: Resolved): Error {
  const line = (pattern: RegExp) => lastWords(log.split('\n').findLast((text) => pattern.test(text)) ?? '')
  if (line(/Bad configuration option: knownhostscommand/i)) {
    return new CertletError(
      'old-openssh',
      "the system's ssh is older than OpenSSH 8.5",
      'Upgrade it, or use --via ssh.',
    )
  }
  const refusal = line(/Permission denied \(|Too many authentication failures/)
  if (refusal) {
    return new CertletError(
      'login-refused',
      `cannot log in as ${printable(`${user}@${host}`)}: ${refusal}`,
      "Check --user and --identity. Without a terminal, a key's passphrase goes in CERTLET_SSH_PASSPHRASE.",
    )
  }
  if (line(/^Host key verification failed/)) {
    return new CertletError(
      'unknown-host-key',
      `ssh does not trust the host key of ${printable(host)} or of a jump host on the way`,
      'Log in once with ssh to see why. If the key is merely new, --accept-new-host-key takes it.',
    )
  }
  const cause = line(/^ssh: |open failed|Unable to negotiate|not found/)
  if (!cause && line(/^kex_exchange_identification|^Connection (closed|reset) by/))
    return new Dropped(lastWords(log, 1))
  return unreachable(hostPort(host, port), cause || lastWords(log))
}
