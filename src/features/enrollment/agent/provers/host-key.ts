import { type KeyObject, sign } from 'node:crypto'
import { readdir } from 'node:fs/promises'
import { join } from 'node:path'
import { readPemFile } from '../../../../core/folder/pem-file.js'
import { codeOf, InputError, messageOf } from '../../../../lib/errors.js'
import { printable } from '../../../../lib/text.js'
import { inspectKey, publicKeyOf, readPrivateKey } from '../../../../lib/transport/ssh/key-format.js'
import { HOST_KEY_TYPES, keyTypeOf } from '../../../../lib/transport/ssh/wire.js'
import type { Prover } from '../../attestors/attestor.js'
import { hashForHostKey } from '../../protocol.js'

const SSH_DIR = '/etc/ssh'
const HINT = 'Run as root, and give --host-key a private host key such as /etc/ssh/ssh_host_ed25519_key.'

/**
 * The node cannot know which of its keys is pinned, so each one signs: the evidence maps "TYPE BASE64" to a signature.
 * With no `paths`, the keys are the ssh_host_*_key files of `sshDir`.
 */
export async function hostKeyProver(paths: string[], sshDir = SSH_DIR): Promise<Prover> {
  const keys = paths.length > 0 ? paths.map(readHostKey) : await keysIn(sshDir)
  return {
    attestor: 'host-key',
    prove: async (statement) =>
      Object.fromEntries(
        keys.map(({ line, key }) => [line, sign(hashForHostKey(key), statement, key).toString('base64')]),
      ),
  }
}

/** A key that cannot be used, such as an old DSA key, is skipped unless it is the only one. */
async function keysIn(dir: string) {
  const files = (await readdir(dir).catch(() => [])).filter((file) => /^ssh_host_.+_key$/.test(file)).sort()
  let failure: unknown = new InputError('no-host-key', `there is no SSH host key in ${printable(dir)}`, HINT)
  const keys = []
  for (const file of files) {
    try {
      keys.push(readHostKey(join(dir, file)))
    } catch (error) {
      failure = error
    }
  }
  if (keys.length === 0) throw failure
  return keys
}

function readHostKey(path: string): { line: string; key: KeyObject } {
  const unusable = (reason: string) => new InputError('bad-host-key', `the host key ${printable(path)} ${reason}`, HINT)
  let text: string
  try {
    text = readPemFile(path)
  } catch (error) {
    throw unusable(`cannot be read: ${codeOf(error) ?? messageOf(error)}`)
  }
  const key = readPrivateKey(text, undefined)
  if (!key) throw unusable(inspectKey(text).encrypted ? 'needs a passphrase' : 'is not a private key')
  const line = publicKeyOf(key)
  if (!line || !HOST_KEY_TYPES.includes(keyTypeOf(line))) throw unusable('is not an Ed25519, ECDSA or RSA key')
  return { line, key }
}
