import type { KeyObject } from 'node:crypto'
import type { Socket } from 'node:net'
import { promisify } from 'node:util'
import ssh2, { type GetStreamCallback, type ParsedKey, type SigningRequestOptions } from 'ssh2'
import { secretVariable } from '../../secret-variables.js'
import { printable } from '../../text.js'
import { lazy } from '../lazy.js'
import type { Prompter } from '../prompt-clock.js'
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

class Agent extends ssh2.OpenSSHAgent {
  // An agent that never answers must not keep the process alive.
  override getStream(callback: GetStreamCallback): void {
    super.getStream((error, stream) => callback(error, (stream as Socket | undefined)?.unref()))
  }
}

export async function agentKeys(socket: string): Promise<LoginKey[]> {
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
export function fileKey(path: string, prompter: Prompter | undefined): LoginKey | undefined {
  const text = readSshFile(path)
  if (text === undefined) return undefined
  const { encrypted, publicKey } = inspectKey(text)
  const unusable = (reason: string) => new Error(`${printable(path)} ${reason}`)
  const plain = encrypted || publicKey ? undefined : readPrivateKey(text, undefined)
  const id = publicKey ?? (plain ? publicKeyOf(plain) : publicKeyIn(readSshFile(`${path}.pub`) ?? ''))

  const unlock = async (): Promise<KeyObject> => {
    const given = secretVariable('CERTLET_SSH_PASSPHRASE')
    let key = plain ?? (encrypted && !given ? undefined : readPrivateKey(text, given))
    for (let tries = 0; !key && encrypted && prompter && tries < PASSPHRASE_TRIES; tries++) {
      const passphrase = await prompter.secret(
        `${tries > 0 ? 'Wrong passphrase. ' : ''}Passphrase for ${path}`,
        'lasting',
      )
      if (passphrase === '') break
      key = readPrivateKey(text, passphrase)
    }
    if (key) return key
    if (!encrypted) throw unusable('is not a private key that the built-in SSH client reads')
    if (given || prompter) throw unusable('did not open with that passphrase')
    throw unusable('needs a passphrase: set CERTLET_SSH_PASSPHRASE, or add the key to an agent')
  }
  const privateKey = lazy(unlock)

  return {
    id,
    publicKey: lazy(async () => {
      if (id?.startsWith('sk-')) throw unusable('is a FIDO key, which needs --via openssh')
      const parsed = ssh2.utils.parseKey(id ?? publicKeyOf(await privateKey()) ?? '')
      if (parsed instanceof Error || parsed.type === 'ssh-dss') throw unusable('is not an RSA, ECDSA or Ed25519 key')
      return parsed
    }),
    sign: async (data, { hash }) => signWith(await privateKey(), data, hash),
  }
}
