import { isIP } from 'node:net'
import { CertletError } from '../../errors.js'
import { hostPort } from '../../net/dial.js'
import { printable } from '../../text.js'
import { connectionLost, lastLines, unreachable } from '../failures.js'
import { refuseOtherMachine } from '../pin.js'
import { LoginBackoff, LoginDropped } from '../ssh/backoff.js'
import { bastionOf } from '../ssh/route.js'
import { logInWithin, rootShell, type SshServices } from '../ssh/services.js'
import { algorithmsOf, keyTypeOf } from '../ssh/wire.js'
import type { Endpoint, Transport } from '../transport.js'
import {
  bastionArguments,
  hostArguments,
  type OpenSshSettings,
  optionArguments,
  resolveWithSsh,
  withUser,
} from './arguments.js'
import { Askpass } from './askpass.js'
import { startThrough, tunnelThrough } from './channels.js'
import { Master } from './master.js'
import { type Hops, hopsTo } from './proxy-socket.js'

/** How ssh is to reach a node. With `hops`, the first of them lies behind a proxy. */
interface LoginPlan {
  args: string[]
  settings: OpenSshSettings
  hops: Hops | undefined
}

/** The system's ssh. */
export class OpenSsh {
  private readonly askpass: Askpass
  private readonly masters = new Set<Master>()

  constructor(private readonly services: SshServices) {
    this.askpass = new Askpass(services)
  }

  async connect(endpoint: Endpoint, pin: string | undefined): Promise<Transport> {
    const plan = await this.planLogin(endpoint)
    const { host, user, proxyCommand, proxyJump } = plan.settings
    const direct = !plan.hops && !proxyCommand && !proxyJump
    const { master, identity } = await logInWithin(this.services, plan.settings, (signal) =>
      this.logIn(plan, pin, signal),
    )
    const dialled = [...master.log.matchAll(/^Authenticated to .* \(\[(.+)\]:\d+\)/gm)].at(-1)?.[1]
    const shell = rootShell(this.services, endpoint, user, async (commandLine) => startThrough(master, commandLine))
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

  private async planLogin(endpoint: Endpoint): Promise<LoginPlan> {
    const { options, proxy } = this.services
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
    const { options, proxy } = this.services
    try {
      const socket = await proxy.dial(hops.first.host, hops.first.port, options.timeoutMs)
      return socket ? await master.useProxySocket(socket, hops) : []
    } catch (error) {
      this.end(master)
      throw error
    }
  }

  /** ssh accepts only known host keys. For another key, certlet verifies it and starts ssh again with that key trusted. */
  private async logIn({ args, settings, hops }: LoginPlan, pin: string | undefined, signal: AbortSignal) {
    const { hostKeys, clock } = this.services
    const backoff = new LoginBackoff(hostPort(settings.host, settings.port), signal)
    const keysOnly = clock.prompter ? {} : { PasswordAuthentication: 'no', KbdInteractiveAuthentication: 'no' }
    let trustedKey = pin
    for (;;) {
      if (signal.aborted) throw connectionLost()
      const master = new Master()
      this.masters.add(master)
      signal.addEventListener('abort', () => this.end(master))
      const options = optionArguments({ ...(keysOnly as Record<string, string>), ...preferring(trustedKey, settings) })
      const proxyOptions = hops ? await this.throughProxy(master, hops) : []
      const connected = await master.start([...options, ...proxyOptions, ...args], trustedKey, this.askpass)
      const shown = master.hostKey()
      if (connected && shown) {
        if (shown.certified) refuseOtherMachine(settings.host, shown.key, pin)
        else hostKeys.check(settings, shown.key, pin)
        return { master, identity: shown.key }
      }
      this.end(master)
      if (shown && /^Host key verification failed/m.test(master.log)) {
        await hostKeys.verify(settings, shown.key, pin, 'openssh')
        if (trustedKey === shown.key) throw failureOf(master.log, settings)
        trustedKey = shown.key
      } else {
        if (shown) refuseOtherMachine(settings.host, shown.key, pin)
        const failure = failureOf(master.log, settings)
        if (!(failure instanceof LoginDropped)) throw failure
        await backoff.wait(failure)
      }
    }
  }

  private end(master: Master): void {
    if (this.masters.delete(master)) master.close()
  }
}

/** Puts the type of a key first among the algorithms that the configuration allows. */
function preferring(key: string | undefined, { hostKeyAlgorithms }: OpenSshSettings): Record<string, string> {
  if (!key) return {}
  const wanted = algorithmsOf(keyTypeOf(key))
  const rank = (algorithm: string) => (wanted.includes(algorithm.replace('-cert-v01@openssh.com', '')) ? 0 : 1)
  return { HostKeyAlgorithms: hostKeyAlgorithms.toSorted((a, b) => rank(a) - rank(b)).join(',') }
}

function failureOf(log: string, { host, port, user }: OpenSshSettings): Error {
  const logged = (pattern: RegExp) => lastLines(log.split('\n').findLast((text) => pattern.test(text)) ?? '')
  if (logged(/Bad configuration option: knownhostscommand/i)) {
    return new CertletError(
      'old-openssh',
      "the system's ssh is older than OpenSSH 8.5",
      'Upgrade it, or use --via ssh.',
    )
  }
  const refusal = logged(/Permission denied \(|Too many authentication failures/)
  if (refusal) {
    return new CertletError(
      'login-refused',
      `cannot log in as ${printable(`${user}@${host}`)}: ${refusal}`,
      "Check --user and --identity. Without a terminal, a key's passphrase goes in CERTLET_SSH_PASSPHRASE.",
    )
  }
  if (logged(/^Host key verification failed/)) {
    return new CertletError(
      'unknown-host-key',
      `ssh does not trust the host key of ${printable(host)} or of one of its jump hosts`,
      'Log in once with ssh to see why. If the key is just new, run again with --accept-new-host-key.',
    )
  }
  const cause = logged(/^ssh: |open failed|Unable to negotiate|not found/)
  if (!cause && logged(/^kex_exchange_identification|^Connection (closed|reset) by/))
    return new LoginDropped(lastLines(log, 1))
  return unreachable(hostPort(host, port), cause || lastLines(log))
}
