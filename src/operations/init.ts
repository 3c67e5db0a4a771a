import type { KeyObject } from 'node:crypto'
import { chmodSync, existsSync, mkdirSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { caCertificatePath, caKeyPath, caProblem, checkCaKey, readBundle, readCaKey } from '../cluster/ca-store.js'
import { CONFIG } from '../cluster/config-file.js'
import { writeDurably } from '../cluster/durable.js'
import { ClusterFolder } from '../cluster/folder.js'
import { withFolderLock } from '../cluster/lock.js'
import { scaffoldFolder } from '../cluster/scaffold.js'
import { SECOND } from '../duration.js'
import { codeOf, InputError, messageOf } from '../errors.js'
import { plural, printable } from '../text.js'
import type { Certificate } from '../x509/certificate.js'
import { CA_NAME, makeCa } from '../x509/issue.js'
import { generateKey, type KeyType, keyToPem } from '../x509/keys.js'
import { isSameKey } from '../x509/public-key.js'

export interface InitOptions {
  dir: string
  keyType?: KeyType | undefined
  lifetimeMs?: number | undefined
  /** A key that is kept elsewhere. It is never copied into the folder. */
  keyFile?: string | undefined
}

interface Ca {
  certificate: Certificate
  created: boolean
  hasKey: boolean
  notices: string[]
}

export interface Initialised extends Ca {
  nodes: number
}

/** Makes what the folder lacks, and overwrites nothing. */
export async function initPki(options: InitOptions): Promise<Initialised> {
  const { dir } = options
  // All that can be refused is read before anything is written, and only once: the key may come through a pipe.
  const found = existsSync(caCertificatePath(dir)) ? keepCa(options) : undefined
  const key = found ? undefined : await keyForNewCa(options)
  if (existsSync(join(dir, CONFIG))) ClusterFolder.open(dir)
  makeFolder(dir)
  return withFolderLock(dir, async () => {
    scaffoldFolder(dir)
    const folder = ClusterFolder.open(dir)
    // Another run may have made the CA while this one waited for the lock.
    const ca = found ?? (existsSync(caCertificatePath(dir)) ? keepCa(options) : await createCa(options, folder, key))
    return { ...ca, notices: [...ca.notices, ...protectKey(dir)], nodes: folder.nodes.length }
  })
}

async function keyForNewCa({ dir, keyFile }: InitOptions): Promise<KeyObject | undefined> {
  const left = await keyInFolder(dir)
  if (!keyFile) return left
  const { key: given } = await readCaKey(dir, keyFile)
  if (!left || isSameKey(left, given)) return given
  const cause = printable(`${caKeyPath(dir)} holds a different key from ${keyFile}`)
  throw new InputError('ca-key-mismatch', cause, 'Move that file aside, or leave out --ca-key-file.')
}

/** A key with no certificate is what a killed run leaves, or else somebody's only copy. */
async function keyInFolder(dir: string): Promise<KeyObject | undefined> {
  return existsSync(caKeyPath(dir)) ? (await readCaKey(dir, undefined)).key : undefined
}

function makeFolder(dir: string): void {
  try {
    mkdirSync(dirname(caKeyPath(dir)), { recursive: true })
  } catch (cause) {
    const hint = 'Give --dir a folder that you can write to.'
    throw new InputError('bad-folder', printable(`cannot make the cluster folder: ${messageOf(cause)}`), hint, {
      cause,
    })
  }
}

function keepCa({ dir, keyFile, keyType, lifetimeMs }: InitOptions): Ca {
  const [certificate] = readBundle(dir)
  const problem = caProblem(dir, certificate)
  if (problem) throw problem
  const hasKey = Boolean(keyFile) || existsSync(caKeyPath(dir))
  if (hasKey) checkCaKey(dir, keyFile, certificate)
  const notices = []
  if (!hasKey)
    notices.push('The CA key is not in this folder, as in any fresh clone. To sign, give it with --ca-key-file.')
  if (keyType || lifetimeMs) notices.push('--key-type and --lifetime apply to a new CA only.')
  return { certificate, created: false, hasKey, notices }
}

async function createCa(options: InitOptions, folder: ClusterFolder, given: KeyObject | undefined): Promise<Ca> {
  const { dir, keyType, lifetimeMs } = options
  const left = await keyInFolder(dir)
  const key = given ?? left ?? (await generateKey(keyType ?? 'p256'))
  const nodes = folder.nodes.length
  // OpenSSL confuses two CAs of one name if the older has no key identifier.
  const hadCa = nodes > 0 || folder.ledger.issuers().size > 0
  const name = hadCa ? `${CA_NAME}@${Math.floor(Date.now() / SECOND)}` : CA_NAME
  const certificate = makeCa(key, { name, lifetimeMs })
  // The key first: from it alone, the next run can finish.
  if (!given && !left) writeDurably(caKeyPath(dir), keyToPem(key), 0o600)
  writeDurably(caCertificatePath(dir), certificate.pem, 0o644)

  const notices = []
  if (left) notices.push('pki/kubelet-ca.key was here without its certificate. The new CA uses that key.')
  else if (given) notices.push('The key is not copied into the folder. To sign, give it with --ca-key-file.')
  if (keyType && (given || left)) notices.push('--key-type applies to a new key only.')
  if (nodes > 0) {
    notices.push(
      `This folder has ${plural(nodes, 'node')} but had no CA certificate. Nothing that an earlier CA signed verifies against the new one.`,
      'If you can still restore the earlier pki/kubelet-ca.crt and its key, do that. If not, rotate every node and give clients the new CA.',
    )
  }
  return { certificate, created: true, hasKey: true, notices }
}

/** A key that came by copy or from git is often readable by everyone. */
function protectKey(dir: string): string[] {
  try {
    if ((statSync(caKeyPath(dir)).mode & 0o077) === 0) return []
    chmodSync(caKeyPath(dir), 0o600)
    return ['Other users could read pki/kubelet-ca.key. Its mode is now 0600.']
  } catch (error) {
    return codeOf(error) === 'ENOENT'
      ? []
      : ['Other users can read pki/kubelet-ca.key, and its mode cannot be changed.']
  }
}
