import type { KeyObject } from 'node:crypto'
import { existsSync } from 'node:fs'
import type { Socket } from 'node:net'
import { promisify } from 'node:util'
import ssh2, { type GetStreamCallback, type ParsedKey, type SigningRequestOptions } from 'ssh2'
import { CertletError, InputError, messageOf } from '../../errors.js'
import { memoize } from '../../memoize.js'
import { withTimeout } from '../../net/dial.js'
import { secretVariable } from '../../secret-variables.js'
import { printable } from '../../text.js'
import type { Prompter } from '../prompt-clock.js'
import type { HostSettings } from './config.js'
import { readSshFile } from './files.js'
import { inspectKey, publicKeyIn, publicKeyOf, readPrivateKey, signWith } from './key-format.js'
import { keyLine } from './wire.js'

const PASSPHRASE_TRIES = 3

/** A key to log in with. Its methods fail with a sentence that says why it cannot be used. */
export interface LoginKey {
  /** "ssh-ed25519 AAAA…", where that can be known without a passphrase. */
  readonly id: string | undefined
  publicKey(): Promise<ParsedKey>
  sign(data: Buffer, options: SigningRequestOptions): Promise<Buffer>
}

/** The operator's keys, each read once per command. */
export class Keyring {
  /** The keys that a host has accepted. */
  readonly accepted = new Set<LoginKey>()
  private readonly file = memoize((path: string) => fileKey(path, this.prompter))
  private readonly agent = memoize((socket: string) =>
    withTimeout(agentKeys(socket), this.timeoutMs / 2).catch(() => {
      throw new Error(`the agent at ${printable(socket)} does not answer`)
    }),
  )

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
}

export function loginRefused(settings: HostSettings, notes: Set<string>): CertletError {
  const candidates = [...settings.certificateFiles, ...pathsOf(settings).map((path) => `${path}-cert.pub`)]
  const certificate = candidates.find((path) => existsSync(path))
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

class Agent extends ssh2.OpenSSHAgent {
  // An agent that never answers must not keep the process alive.
  override getStream(callback: GetStreamCallback): void {
    super.getStream((error, stream) => callback(error, (stream as Socket | undefined)?.unref()))
  }
}

async function agentKeys(socket: string): Promise<LoginKey[]> {
  const agent = new Agent(socket)
  const keys = await promisify(agent.getIdentities).call(agent)
  return ((keys ?? []) as ParsedKey[]).map((key) => ({
    id: keyLine(key.getPublicSSH()),
    publicKey: async () => key,
    sign: (data, options) =>
      new Promise((resolve, reject) =>
        agent.sign(key, data, options, (_error, signature) =>
          signature ? resolve(signature) : reject(new Error('the agent refused to sign')),
        ),
      ),
  }))
}

/** A key file, if there is one. Its passphrase is asked for only when a server would take the key. */
function fileKey(path: string, prompter: Prompter | undefined): LoginKey | undefined {
  const text = readSshFile(path)
  if (text === undefined) return undefined
  const { encrypted, publicKey } = inspectKey(text)
  const unusable = (reason: string) => new Error(`${printable(path)} ${reason}`)
  const plain = encrypted || publicKey ? undefined : readPrivateKey(text, undefined)
  const id = publicKey ?? (plain ? publicKeyOf(plain) : publicKeyIn(readSshFile(`${path}.pub`) ?? ''))

  const privateKey = memoize(async (): Promise<KeyObject> => {
    const given = secretVariable('CERTLET_SSH_PASSPHRASE')
    let key = plain ?? (encrypted && !given ? undefined : readPrivateKey(text, given))
    for (let tries = 0; !key && encrypted && prompter && tries < PASSPHRASE_TRIES; tries++) {
      const question = `${tries > 0 ? 'Wrong passphrase. ' : ''}Passphrase for ${path}`
      const passphrase = await prompter.secret(question, 'lasting')
      if (passphrase === '') break
      key = readPrivateKey(text, passphrase)
    }
    if (key) return key
    if (!encrypted) throw unusable('is not a private key that the built-in SSH client reads')
    if (given || prompter) throw unusable('did not open with that passphrase')
    throw unusable('needs a passphrase: set CERTLET_SSH_PASSPHRASE, or add the key to an agent')
  })

  return {
    id,
    publicKey: memoize(async () => {
      if (id?.startsWith('sk-')) throw unusable('is a FIDO key, which needs --via openssh')
      const parsed = ssh2.utils.parseKey(id ?? publicKeyOf(await privateKey()) ?? '')
      if (parsed instanceof Error || parsed.type === 'ssh-dss') throw unusable('is not an RSA, ECDSA or Ed25519 key')
      return parsed
    }),
    sign: async (data, { hash }) => signWith(await privateKey(), data, hash),
  }
}
