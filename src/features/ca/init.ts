import type { KeyObject } from 'node:crypto'
import { existsSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { sharesKey } from '../../core/authority/signer.js'
import {
  caCertificatePath,
  caChainPath,
  caKeyPath,
  caProblem,
  caRequestPath,
  certificateFilesWithKey,
  checkCaKey,
  inspectCaKey,
  keyFileText,
  readBundle,
  readCaKey,
  refusePendingCaRequest,
  type SigningKey,
} from '../../core/folder/ca-store.js'
import { CONFIG } from '../../core/folder/config/config-file.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { keepCaKeysOutOfGit } from '../../core/folder/git-guard.js'
import { readPemFile } from '../../core/folder/pem-file.js'
import { writeDurably } from '../../core/folder/storage/durable.js'
import { SECOND } from '../../lib/duration.js'
import { InputError } from '../../lib/errors.js'
import { plural, printable } from '../../lib/text.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'
import { hasClusterCaName } from '../../lib/x509/ca-identity.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { CA_NAME, makeCa } from '../../lib/x509/issue.js'
import { generateKey, type KeyType } from '../../lib/x509/keys.js'
import { isSameKey } from '../../lib/x509/public-key.js'
import { isRequestFor, makeCaRequest } from '../../lib/x509/request.js'
import {
  askNewPassphrase,
  CLUSTER_CA_WARNING,
  inFolder,
  nothingToEncrypt,
  protectKey,
  REASONS,
  reasonToWithhold,
  settleSharing,
  storeKey,
} from './key-storage.js'

export interface InitOptions {
  dir: string
  keyType?: KeyType | undefined
  lifetimeMs?: number | undefined
  /** A key that is kept elsewhere. It is never copied into the folder. */
  keyFile?: string | undefined
  /** Make a request for another CA to sign, in place of a certificate. */
  csr?: boolean | undefined
  encrypt?: boolean | undefined
  keyOnControlPlanes?: boolean | undefined
  prompter?: Prompter | undefined
}

interface Ca {
  /** Undefined while another CA's signature is awaited. */
  certificate: Certificate | undefined
  created: boolean
  hasKey: boolean
  encrypted: boolean
  notices: string[]
}

export interface Initialised extends Ca {
  keyOnControlPlanes: boolean
  nodes: number
}

/** Makes what the folder lacks, and replaces no key or certificate by another. */
export async function initPki(options: InitOptions): Promise<Initialised> {
  const { dir, csr } = options
  const hasCa = (): boolean => existsSync(caCertificatePath(dir))
  // All that can be refused is read, and all is asked, before anything is written.
  const isNew = !existsSync(join(dir, CONFIG))
  const found = hasCa() ? keepCa(options) : undefined
  if (!found && !isNew) refuseVaultFolder(dir)
  if (!found && !csr) refusePendingCaRequest(dir)
  const adopted = isNew ? found?.certificate : undefined
  const clusterCa = adopted !== undefined && hasClusterCaName(adopted)
  const early = hasCa() ? undefined : await keyForNewCa(options)
  if (!hasCa()) keepCaKeysOutOfGit(dir, { readOnly: true })
  const passphrase = await newPassphrase(options)
  return inFolder(dir, async (folder) => {
    // Another run may have made the CA, or its key, while this one waited for the lock.
    if (!hasCa() && !csr) refusePendingCaRequest(dir)
    const signing = hasCa() ? undefined : (early ?? (await keyForNewCa(options)))
    const willEncrypt = passphrase !== undefined || signing?.passphrase !== undefined
    const ownReason = csr && !hasCa() ? REASONS.company : willEncrypt ? REASONS.encrypted : undefined
    const reason = adopted ? reasonToWithhold(adopted, clusterCa, willEncrypt) : ownReason
    const sharing = await settleSharing(folder, reason, options.keyOnControlPlanes)
    if (passphrase !== undefined && existsSync(caKeyPath(dir))) encryptInPlace(dir, passphrase)
    const ca = hasCa() ? keepCa(options) : await createCa(options, folder, signing?.key, passphrase)
    return {
      ...ca,
      encrypted: ca.encrypted || willEncrypt,
      keyOnControlPlanes: sharesKey(folder, ca.encrypted || willEncrypt),
      notices: [...(clusterCa ? [CLUSTER_CA_WARNING] : []), ...ca.notices, ...sharing, ...protectKey(dir)],
      nodes: folder.nodes.length,
    }
  })
}

function refuseVaultFolder(dir: string): void {
  const { vault } = ClusterFolder.open(dir).settings
  if (!vault) return
  const cause = `Vault signs for this folder, and ${printable(caCertificatePath(dir))} is missing`
  const hint = `Restore it from git, or fetch it again: certlet pki init --vault ${vault.mount}/${vault.role}`
  throw new InputError('no-ca', cause, hint)
}

async function keyForNewCa({ dir, keyFile, prompter }: InitOptions): Promise<SigningKey | undefined> {
  // A key with no certificate is what a killed run leaves, or else somebody's only copy.
  const left = existsSync(caKeyPath(dir)) ? await readCaKey(dir, undefined, prompter) : undefined
  const given = keyFile ? await readCaKey(dir, keyFile, prompter) : undefined
  if (left && given && !isSameKey(left.key, given.key)) {
    const cause = printable(`${caKeyPath(dir)} holds a different key from ${keyFile}`)
    throw new InputError('ca-key-mismatch', cause, 'Move that file aside, or leave out --ca-key-file.')
  }
  const signing = given ?? left
  if (existsSync(caRequestPath(dir)) && !(signing && isRequestFor(readPemFile(caRequestPath(dir)), signing.key))) {
    const cause = `${printable(caRequestPath(dir))} was made with a key that is not at hand`
    throw new InputError('no-ca-key', cause, 'Give that key with --ca-key-file, or delete the request to start afresh.')
  }
  return signing
}

/** Undefined unless there is, or will be, a plain key to encrypt. */
async function newPassphrase({ dir, encrypt, keyFile, prompter }: InitOptions): Promise<string | undefined> {
  if (!encrypt) return undefined
  if (existsSync(caKeyPath(dir))) return inspectCaKey(dir, undefined).encrypted ? undefined : askNewPassphrase(prompter)
  if (keyFile || existsSync(caCertificatePath(dir))) throw nothingToEncrypt()
  return askNewPassphrase(prompter)
}

function encryptInPlace(dir: string, passphrase: string): void {
  const { key, encrypted } = inspectCaKey(dir, undefined)
  if (key && !encrypted) writeDurably(caKeyPath(dir), keyFileText(key, passphrase), 0o600)
}

function keepCa({ dir, keyFile, keyType, lifetimeMs, csr }: InitOptions): Ca {
  const [certificate] = readBundle(dir)
  const problem = caProblem(dir, certificate)
  if (problem) throw problem
  const [exposing] = certificateFilesWithKey(dir)
  if (exposing) {
    const cause = `${printable(exposing)} holds a private key, and that file goes into git`
    throw new InputError('secret-in-git', cause, 'Move the key to pki/kubelet-ca.key, and run this again.')
  }
  const hasKey = Boolean(keyFile) || existsSync(caKeyPath(dir))
  const encrypted = hasKey && checkCaKey(dir, keyFile, certificate) === 'encrypted'
  const notices = []
  if (!hasKey)
    notices.push(
      'The CA key is not in this folder, as in any fresh clone. To sign, give it with --ca-key-file, unless Vault signs.',
    )
  if (keyType || lifetimeMs || csr) notices.push('--key-type, --lifetime and --csr apply to a new CA only.')
  return { certificate, created: false, hasKey, encrypted, notices }
}

async function createCa(
  { dir, keyType, lifetimeMs, csr }: InitOptions,
  folder: ClusterFolder,
  known: KeyObject | undefined,
  passphrase: string | undefined,
): Promise<Ca> {
  const ca = { certificate: undefined, created: true, hasKey: true, encrypted: false }
  if (existsSync(caRequestPath(dir))) return { ...ca, created: false, notices: [] }
  const left = existsSync(caKeyPath(dir))
  const key = known ?? (await generateKey(keyType ?? 'p256'))
  const nodes = folder.nodes.length
  // OpenSSL confuses two CAs of one name if the older has no key identifier.
  const hadCa = nodes > 0 || folder.ledger.issuers().size > 0
  const name = hadCa ? `${CA_NAME}@${Math.floor(Date.now() / SECOND)}` : CA_NAME
  const certificate = csr ? undefined : makeCa(key, { name, lifetimeMs })
  // The key first: from it alone, the next run can finish.
  if (!known) storeKey(dir, keyFileText(key, passphrase))
  // An earlier CA's chain must not follow this one's leaves.
  rmSync(caChainPath(dir), { force: true })
  if (certificate) writeDurably(caCertificatePath(dir), certificate.pem)
  else writeDurably(caRequestPath(dir), makeCaRequest(key, name))

  const notices = []
  if (left) notices.push('pki/kubelet-ca.key was here without its certificate. The new CA uses that key.')
  else if (known) notices.push('The key is not copied into the folder. To sign, give it with --ca-key-file.')
  if (keyType && known) notices.push('--key-type applies to a new key only.')
  if (nodes > 0) {
    notices.push(
      `This folder has ${plural(nodes, 'node')} but had no CA certificate. Nothing that an earlier CA signed verifies against the new one.`,
      'If you can still restore the earlier pki/kubelet-ca.crt and its key, do that. If not, rotate every node and give clients the new CA.',
    )
  }
  return { ...ca, certificate, notices }
}
