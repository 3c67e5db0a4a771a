import { isIP } from 'node:net'
import { CertletError } from '../../errors.js'
import { hostPort } from '../../net/dial.js'
import { printable } from '../../text.js'
import { closeOnAbort, lastLines, refuseOtherMachine, unreachable } from '../failures.js'
import { rootShell } from '../root-shell.js'
import { backOff, dialByProxy, LoginDropped, loginWithin, type SshServices, sudoFor } from '../ssh/services.js'
import { algorithmsOf, keyTypeOf } from '../ssh/wire.js'
import type { Endpoint, OpenTransport } from '../transport.js'
import { type LoginPlan, type OpenSshSettings, optionArguments, planLogin, serveProxySocket } from './arguments.js'
import { Askpass } from './askpass.js'
import { Master } from './master.js'

/** The system's ssh. */
export class OpenSsh {
  private readonly askpass: Askpass

  constructor(private readonly services: SshServices) {
    this.askpass = new Askpass(services)
  }

  async connect(endpoint: Endpoint, pin: string | undefined, signal: AbortSignal): Promise<OpenTransport> {
    const plan = await planLogin(endpoint, this.services.options)
    const { host, user, proxyCommand, proxyJump } = plan.settings
    const direct = !plan.proxied && !proxyCommand && !proxyJump
    const { master, identity } = await loginWithin(this.services, plan.settings, this.logIn(plan, pin, signal))
    const dialled = [...master.log.matchAll(/^Authenticated to .* \(\[(.+)\]:\d+\)/gm)].at(-1)?.[1]
    return {
      host,
      address: [host, direct ? dialled : undefined].find((address) => address && isIP(address)),
      direct,
      identity,
      privateInput: true,
      run: rootShell(async (line) => master.run(line), user, sudoFor(this.services, endpoint, user)),
      tunnel: (to, toPort, timeoutMs) => master.tunnel(host, to, toPort, timeoutMs),
    }
  }

  /** ssh accepts only known host keys. For another key, certlet verifies it and starts ssh again with that key trusted. */
  private async logIn({ settings, proxied }: LoginPlan, pin: string | undefined, signal: AbortSignal) {
    const { hostKeys, clock } = this.services
    const keysOnly = clock.prompter ? {} : { PasswordAuthentication: 'no', KbdInteractiveAuthentication: 'no' }
    for (let trustedKey = pin, retries = 0; ; ) {
      signal.throwIfAborted()
      const proxySocket = proxied && (await dialByProxy(this.services, proxied.first))
      const master = new Master()
      const close = () => {
        master.close()
        proxySocket?.destroy()
      }
      closeOnAbort(signal, close)
      const options = optionArguments({ ...(keysOnly as Record<string, string>), ...preferring(trustedKey, settings) })
      if (proxySocket) options.push(...(await serveProxySocket(proxySocket, proxied.route, master.folder)))
      const connected = await master.start([...options, ...settings.args], trustedKey, this.askpass)
      const shown = master.hostKey()
      if (connected && shown) {
        if (shown.certified) refuseOtherMachine(settings.host, shown.key, pin)
        else hostKeys.check(settings, shown.key, pin)
        return { master, identity: shown.key }
      }
      close()
      if (shown && /^Host key verification failed/m.test(master.log)) {
        await hostKeys.verify(settings, shown.key, pin, 'openssh')
        if (trustedKey === shown.key) throw failureOf(master.log, settings)
        trustedKey = shown.key
      } else {
        if (shown) refuseOtherMachine(settings.host, shown.key, pin)
        const failure = failureOf(master.log, settings)
        if (!(failure instanceof LoginDropped)) throw failure
        await backOff(failure, retries++, settings, signal)
      }
    }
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
    const hint = 'Upgrade it, or use --via ssh.'
    return new CertletError('old-openssh', "the system's ssh is older than OpenSSH 8.5", hint)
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
