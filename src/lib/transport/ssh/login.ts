import type { Algorithms, AuthHandlerMiddleware, ServerHostKeyAlgorithm } from 'ssh2'
import { CertletError, codeOf } from '../../errors.js'
import { hostPort } from '../../net/dial.js'
import { lastLines } from '../failures.js'
import { Authentication } from './authentication.js'
import { LoginBackoff, LoginDropped } from './backoff.js'
import type { HostSettings } from './config.js'
import type { Connection } from './connection.js'
import type { HostKeys } from './host-keys.js'
import { type Keyring, loginRefused } from './keyring.js'
import { algorithmsOf, keyLine } from './wire.js'

const KEEPALIVE_MS = 15_000

// Strong ones only. The large Diffie-Hellman groups are slow and go last; the rest cost about the same.
const ALGORITHMS: Algorithms = {
  kex: [
    'curve25519-sha256',
    'curve25519-sha256@libssh.org',
    'ecdh-sha2-nistp256',
    'ecdh-sha2-nistp384',
    'ecdh-sha2-nistp521',
    'diffie-hellman-group14-sha256',
    'diffie-hellman-group16-sha512',
    'diffie-hellman-group-exchange-sha256',
  ],
  cipher: [
    'aes128-gcm@openssh.com',
    'aes256-gcm@openssh.com',
    'aes128-ctr',
    'aes256-ctr',
    'chacha20-poly1305@openssh.com',
  ],
  hmac: ['hmac-sha2-256-etm@openssh.com', 'hmac-sha2-512-etm@openssh.com', 'hmac-sha2-256', 'hmac-sha2-512'],
  compress: ['none'],
}

export interface LoginOptions {
  settings: HostSettings
  pin: string | undefined
  hostKeys: HostKeys
  keyring: Keyring
  /** Keepalives that may go unanswered before the connection counts as dead. */
  maxMissedKeepalives: number
  /** Opens a new connection, before any SSH handshake. */
  open(): Promise<Connection>
  signal: AbortSignal
}

/** Connects, again if necessary, until the host has accepted a key or refused them all. */
export async function logIn(login: LoginOptions): Promise<Connection> {
  const { settings, pin, hostKeys, keyring } = login
  const notes = new Set<string>()
  const authentication = new Authentication(settings.user, await keyring.keysFor(settings, notes))
  const backoff = new LoginBackoff(hostPort(settings.host, settings.port), login.signal)
  for (;;) {
    const types = hostKeys.preferredTypes(settings, pin)
    try {
      const connection = await login.open()
      await handshake(connection, login, types, authentication, notes)
      if (authentication.current) keyring.markAccepted(authentication.current)
      return connection
    } catch (error) {
      // The search for a key that did not match may turn up a hashed line with another type of key.
      if (codeOf(error) === 'host-key-changed' && hostKeys.preferredTypes(settings, pin)[0] !== types[0]) continue
      if (!(error instanceof LoginDropped)) throw error
      const progressed = authentication.resume(/too many auth/i.test(error.message))
      if (authentication.exhausted) throw loginRefused(settings, notes)
      if (!progressed) await backoff.wait(error)
    }
  }
}

function handshake(
  connection: Connection,
  { settings, pin, hostKeys, maxMissedKeepalives }: LoginOptions,
  types: string[],
  authentication: Authentication,
  notes: Set<string>,
): Promise<void> {
  return new Promise((resolve, reject) => {
    const fail = (error: unknown) => {
      reject(error)
      connection.close()
    }
    connection.client.once('ready', resolve)
    connection.client.once('close', () => fail(new LoginDropped('the connection closed')))
    connection.client.on('error', (error) => {
      if (codeOf(error) === 'cancelled') fail(error)
      else if (error.level === 'agent') notes.add(error.message)
      else if (error.level === 'handshake') fail(handshakeFailed(settings, error))
      else fail(new LoginDropped(lastLines(error.message)))
    })
    const authHandler: AuthHandlerMiddleware = (allowed, _partial, next) => {
      const method = connection.alive && authentication.offer(allowed)
      if (method) next(method)
      else fail(loginRefused(settings, notes))
    }
    connection.begin({
      username: settings.user,
      algorithms: { ...ALGORITHMS, serverHostKey: types.flatMap(algorithmsOf) as ServerHostKeyAlgorithm[] },
      readyTimeout: 0,
      keepaliveInterval: KEEPALIVE_MS,
      keepaliveCountMax: maxMissedKeepalives,
      authHandler,
      hostVerifier: (blob: Buffer, answer: (trusted: boolean) => void) => {
        const key = keyLine(blob)
        if (connection.identity) return answer(key === connection.identity)
        hostKeys
          .verify(settings, key, pin, 'ssh')
          .then(() => {
            connection.identity = key
            if (connection.alive) answer(true)
          })
          .catch(fail)
      },
    })
  })
}

function handshakeFailed({ host, port }: HostSettings, error: Error): CertletError {
  return new CertletError(
    'ssh-handshake',
    `no SSH session with ${lastLines(hostPort(host, port))}: ${lastLines(error.message)}`,
    "The system's ssh knows more algorithms: try --via openssh.",
  )
}
