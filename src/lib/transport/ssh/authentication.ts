import ssh2, { type AnyAuthMethod, type AuthenticationType, type ParsedKey, type SignCallback } from 'ssh2'
import type { HostSettings } from './config.js'
import { type LoginKey, loginRefused } from './keyring.js'

/** Offers keys to one host in turn, over as many connections as its MaxAuthTries makes necessary. */
export class Authentication {
  private next = 0
  private firstOfConnection = 0
  private offering = false

  /** `notes` collects the reasons why keys cannot be used. */
  constructor(
    readonly settings: HostSettings,
    private readonly keys: readonly LoginKey[],
    readonly notes: Set<string>,
  ) {}

  /** The key that the server was offered last. */
  get current(): LoginKey | undefined {
    return this.keys[this.next]
  }

  /** The next method to try. `allowed` is null until the server has listed its methods. */
  offer(allowed: AuthenticationType[] | null): AnyAuthMethod | false {
    if (this.offering) this.next++
    this.offering = true
    if (allowed && !allowed.includes('publickey')) this.next = Math.max(this.next, this.keys.length)
    const username = this.settings.user
    if (this.current) return { type: 'agent', username, agent: new OneKeyAgent(this.current) }
    // Some servers need no key. "none" goes last, because it costs all the others a round trip.
    return this.next === this.keys.length ? { type: 'none', username } : false
  }

  /** Prepares for a new connection. True if the old one ruled out a key, so that trying again is progress. */
  resume(tooManyFailures: boolean): boolean {
    if (this.offering && tooManyFailures) this.next++
    if (this.next > this.keys.length) throw loginRefused(this.settings, this.notes)
    const progressed = this.next > this.firstOfConnection
    this.firstOfConnection = this.next
    this.offering = false
    return progressed
  }
}

/** ssh2 lets only an agent offer a public key first and sign asynchronously, so each key acts as one. */
class OneKeyAgent extends ssh2.BaseAgent<ParsedKey> {
  constructor(private readonly key: LoginKey) {
    super()
  }

  getIdentities(callback: ssh2.IdentityCallback<ParsedKey>): void {
    settle(this.key.publicKey(), (error, key) => callback(error, key && [key]))
  }

  sign(
    _key: ParsedKey,
    data: Buffer,
    options: ssh2.SigningRequestOptions | SignCallback,
    callback?: SignCallback,
  ): void {
    if (typeof options === 'function') settle(this.key.sign(data, {}), options)
    else if (callback) settle(this.key.sign(data, options), callback)
  }
}

function settle<T>(work: Promise<T>, callback: (error: Error | undefined, result?: T) => void): void {
  work
    .then((result) => callback(undefined, result), callback)
    // ssh2 throws if the connection has ended meanwhile, which it has reported already.
    .catch(() => {})
}
