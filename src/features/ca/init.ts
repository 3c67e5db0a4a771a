import type { KeyObject } from 'node:crypto'
import { existsSync, rmSync } from 'node:fs'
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
import type { ClusterFolder } from '../../core/folder/folder.js'
import { keepCaKeysOutOfGit } from '../../core/folder/git-guard.js'
import { readPemFile } from '../../core/folder/pem-file.js'
import { writeDurably } from '../../core/folder/storage/durable.js'
import { InputError } from '../../lib/errors.js'
import { plural, printable } from '../../lib/text.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'
import { hasClusterCaName } from '../../lib/x509/ca-identity.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { CA_NAME, makeCa } from '../../lib/x509/issue.js'
import { generateKey, type KeyType } from '../../lib/x509/keys.js'
import { isSameKey } from '../../lib/x509/public-key.js'
import { isRequestFor, makeCaRequest } from '../../lib/x509/request.js'
import { unusedCaName } from './choose-ca.js'
import {
  askNewPassphrase,
  CLUSTER_CA_WARNING,
  nothingToEncrypt,
  openIfPresent,
  reasonToWithhold,
  recordKeySharing,
  storeKey,
  WITHHOLD_REASONS,
  withScaffoldedFolder,
} from './key-storage.js'

interface InitOptions {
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
  /** Undefined until another CA has signed the request. */
  certificate: Certificate | undefined
  created: boolean
  hasKey: boolean
  encrypted: boolean
  notices: string[]
}

export interface InitResult extends Ca {
  keyOnControlPlanes: boolean
  nodes: number
}

/** Creates what the folder lacks. Never replaces a key or a certificate. */
export async function initPki(options: InitOptions): Promise<InitResult> {
  const { dir, csr } = options
  const hasCa = (): boolean => existsSync(caCertificatePath(dir))
  // Every check and every prompt comes before the first write.
  const found = hasCa() ? checkExistingCa(options) : undefined
  const existing = openIfPresent(dir)
  if (!found && existing) refuseVaultFolder(dir, existing)
  if (!found && !csr) refusePendingCaRequest(dir)
  const adopted = existing ? undefined : found?.certificate
  const clusterCa = adopted !== undefined && hasClusterCaName(adopted)
  const knownKey = hasCa() ? undefined : await existingKey(options)
  if (!hasCa()) keepCaKeysOutOfGit(dir, { readOnly: true })
  const passphrase = await newPassphrase(options)
  return withScaffoldedFolder(dir, async (folder) => {
    // Another run may have made the CA, or its key, while this one waited for the lock.
    if (!hasCa() && !csr) refusePendingCaRequest(dir)
    const signing = hasCa() ? undefined : (knownKey ?? (await existingKey(options)))
    const willEncrypt = passphrase !== undefined || signing?.passphrase !== undefined
    const ownReason = csr && !hasCa() ? WITHHOLD_REASONS.company : willEncrypt ? WITHHOLD_REASONS.encrypted : undefined
    const reason = adopted ? reasonToWithhold(adopted, clusterCa, willEncrypt) : ownReason
    const sharing = await recordKeySharing(folder, reason, options.keyOnControlPlanes)
    if (passphrase !== undefined && existsSync(caKeyPath(dir))) encryptInPlace(dir, passphrase)
    const ca = hasCa() ? checkExistingCa(options) : await createCa(options, folder, signing?.key, passphrase)
    return {
      ...ca,
      encrypted: ca.encrypted || willEncrypt,
      keyOnControlPlanes: sharesKey(folder, ca.encrypted || willEncrypt),
      notices: [...(clusterCa ? [CLUSTER_CA_WARNING] : []), ...ca.notices, ...sharing],
    }
  })
}

function refuseVaultFolder(dir: string, { settings: { vault } }: ClusterFolder): void {
  if (!vault) return
  const cause = `Vault signs for this folder, and ${printable(caCertificatePath(dir))} is missing`
  const hint = `Restore it from git, or fetch it again: certlet pki init --vault ${vault.mount}/${vault.role}`
  throw new InputError('no-ca', cause, hint)
}

async function existingKey({ dir, keyFile, prompter }: InitOptions): Promise<SigningKey | undefined> {
  // A key with no certificate was left by a killed run, or is somebody's only copy.
  const stored = existsSync(caKeyPath(dir)) ? await readCaKey(dir, undefined, prompter) : undefined
  const given = keyFile ? await readCaKey(dir, keyFile, prompter) : undefined
  if (stored && given && !isSameKey(stored.key, given.key)) {
    const cause = printable(`${caKeyPath(dir)} holds a different key from ${keyFile}`)
    throw new InputError('ca-key-mismatch', cause, 'Move that file aside, or leave out --ca-key-file.')
  }
  const signing = given ?? stored
  if (existsSync(caRequestPath(dir)) && !(signing && isRequestFor(readPemFile(caRequestPath(dir)), signing.key))) {
    const cause = `${printable(caRequestPath(dir))} was made with a key that is missing`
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

function checkExistingCa({ dir, keyFile, keyType, lifetimeMs, csr }: InitOptions): Ca {
  const [certificate] = readBundle(dir)
  const problem = caProblem(dir, certificate)
  if (problem) throw problem
  const [withKey] = certificateFilesWithKey(dir)
  if (withKey) {
    const cause = `${printable(withKey)} holds a private key, and that file goes into git`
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
  const stored = existsSync(caKeyPath(dir))
  const key = known ?? (await generateKey(keyType ?? 'p256'))
  const nodes = folder.nodes.length
  const hadCa = nodes > 0 || folder.ledger.issuers().size > 0
  const name = hadCa ? unusedCaName([]) : CA_NAME
  const certificate = csr ? undefined : makeCa(key, { name, lifetimeMs })
  // The key comes first, since the next run can finish from it alone.
  if (!known) storeKey(dir, keyFileText(key, passphrase))
  // An earlier CA's chain must not be sent with this CA's certificates.
  rmSync(caChainPath(dir), { force: true })
  if (certificate) writeDurably(caCertificatePath(dir), certificate.pem)
  else writeDurably(caRequestPath(dir), makeCaRequest(key, name))

  const notices = []
  if (stored) notices.push('pki/kubelet-ca.key was here without its certificate. The new CA uses that key.')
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
