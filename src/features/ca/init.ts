import { existsSync } from 'node:fs'
import { dirname } from 'node:path'
import { sharesKey } from '../../core/authority/signer.js'
import {
  caCertificatePath,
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
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { toSettings } from '../../core/folder/config/schema.js'
import { parseMountAndRole } from '../../core/folder/config/values.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { keepCaKeysOutOfGit } from '../../core/folder/git-guard.js'
import { Ledger } from '../../core/folder/ledger.js'
import { withFolderLock } from '../../core/folder/lock/folder-lock.js'
import { readPemFile } from '../../core/folder/pem-file.js'
import { scaffoldFolder } from '../../core/folder/scaffold.js'
import { makeFolder, writeDurably } from '../../core/folder/storage/durable.js'
import { codeOf, InputError } from '../../lib/errors.js'
import { plural, printable } from '../../lib/text.js'
import { hasClusterCaName, isSelfIssued } from '../../lib/x509/ca-identity.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { CA_NAME, makeCa } from '../../lib/x509/issue.js'
import { generateKey, type KeyType } from '../../lib/x509/keys.js'
import { isSameKey } from '../../lib/x509/public-key.js'
import { isRequestFor, makeCaRequest } from '../../lib/x509/request.js'
import { unusedCaName } from './choose-ca.js'
import {
  askNewPassphrase,
  type CaFileOptions,
  type CaUpdate,
  CLUSTER_CA_WARNING,
  nothingToEncrypt,
  openIfPresent,
  reasonToWithhold,
  snapshotCaFiles,
  updateCaFiles,
} from './update-files.js'

interface InitOptions extends CaFileOptions {
  keyType?: KeyType | undefined
  lifetimeMs?: number | undefined
  /** Make a request for another CA to sign, in place of a certificate. */
  csr?: boolean | undefined
}

export interface InitResult {
  /** Undefined until another CA has signed the request. */
  certificate: Certificate | undefined
  created: boolean
  hasKey: boolean
  encrypted: boolean
  keyOnControlPlanes: boolean
  nodes: number
  notices: string[]
}

const NO_KEY =
  'The CA key is not in this folder, as in any fresh clone. To sign, give it with --ca-key-file, unless Vault signs.'

type Plan = Omit<InitResult, 'keyOnControlPlanes' | 'nodes'> & { update: CaUpdate }

/** Creates what the folder lacks. Never replaces a key or a certificate. Every check and prompt precedes the writes. */
export async function initPki(options: InitOptions): Promise<InitResult> {
  const snapshot = snapshotCaFiles(options.dir)
  const plan = existsSync(caCertificatePath(options.dir)) ? planExistingCa : planNewCa
  const { update, ...ca } = await plan(options)
  try {
    const { folder, notices } = await updateCaFiles(options, snapshot, update)
    const keyOnControlPlanes = sharesKey(folder, ca.encrypted)
    return { ...ca, keyOnControlPlanes, nodes: folder.nodes.length, notices: [...ca.notices, ...notices] }
  } catch (error) {
    // Another run made the CA, or its key, while this one waited for the lock.
    if (codeOf(error) === 'changed-meanwhile') return initPki(options)
    throw error
  }
}

async function planExistingCa(options: InitOptions): Promise<Plan> {
  const { dir, keyFile, keyType, lifetimeMs, csr } = options
  const [certificate] = readBundle(dir)
  const problem = caProblem(dir, certificate)
  if (problem) throw problem
  const [withKey] = certificateFilesWithKey(dir)
  if (withKey) {
    const cause = `${printable(withKey)} holds a private key, and that file goes into git`
    throw new InputError('secret-in-git', cause, 'Move the key to pki/kubelet-ca.key, and run this again.')
  }
  const hasKey = Boolean(keyFile) || existsSync(caKeyPath(dir))
  const wasEncrypted = hasKey && checkCaKey(dir, keyFile, certificate) === 'encrypted'
  // A folder that has a certlet.yaml has already decided who gets the key of such a CA.
  const isAdopted = openIfPresent(dir) === undefined
  const isClusterCa = isAdopted && hasClusterCaName(certificate)
  const isSubordinate = isAdopted && !isSelfIssued(certificate)
  const keyText = options.encrypt ? await encryptStoredKey(options) : undefined
  const withhold = reasonToWithhold({ isClusterCa, isSubordinate, encrypted: keyText !== undefined })

  const notices = isClusterCa ? [CLUSTER_CA_WARNING] : []
  if (!hasKey) notices.push(NO_KEY)
  if (keyType || lifetimeMs || csr) notices.push('--key-type, --lifetime and --csr apply to a new CA only.')
  const encrypted = wasEncrypted || keyText !== undefined
  return { certificate, created: false, hasKey, encrypted, notices, update: { keyText, withhold } }
}

async function planNewCa(options: InitOptions): Promise<Plan> {
  const { dir, keyType, lifetimeMs, csr, encrypt } = options
  const folder = openIfPresent(dir)
  if (folder?.settings.vault) {
    const { mount, role } = folder.settings.vault
    const cause = `Vault signs for this folder, and ${printable(caCertificatePath(dir))} is missing`
    const hint = `Restore it from git, or fetch it again: certlet pki init --vault ${mount}/${role}`
    throw new InputError('no-ca', cause, hint)
  }
  if (!csr) refusePendingCaRequest(dir)
  const known = await existingKey(options)
  keepCaKeysOutOfGit(dir, { readOnly: true })
  const key = known?.key ?? (await generateKey(keyType ?? 'p256'))
  let keyText: string | undefined
  if (!known) keyText = keyFileText(key, encrypt ? await askNewPassphrase(options.prompter) : undefined)
  else if (encrypt) keyText = await encryptStoredKey(options)
  const encrypted = Boolean(encrypt && keyText) || known?.passphrase !== undefined
  const update = { keyText, withhold: reasonToWithhold({ isClusterCa: false, isSubordinate: csr === true, encrypted }) }
  const ca = { certificate: undefined, created: true, hasKey: true, encrypted }
  if (existsSync(caRequestPath(dir))) return { ...ca, created: false, notices: [], update }

  const nodes = folder?.nodes.length ?? 0
  const notices: string[] = []
  if (existsSync(caKeyPath(dir)))
    notices.push('pki/kubelet-ca.key was here without its certificate. The new CA uses that key.')
  else if (known) notices.push('The key is not copied into the folder. To sign, give it with --ca-key-file.')
  if (keyType && known) notices.push('--key-type applies to a new key only.')
  if (nodes > 0) {
    notices.push(
      `This folder has ${plural(nodes, 'node')} but had no CA certificate. Nothing that an earlier CA signed verifies against the new one.`,
      'If you can still restore the earlier pki/kubelet-ca.crt and its key, do that. If not, rotate every node and give clients the new CA.',
    )
  }
  const hadCa = nodes > 0 || new Ledger(dir).issuers().size > 0
  const name = hadCa ? unusedCaName([]) : CA_NAME
  // The chain is deleted, since an earlier CA's must not be sent with this CA's certificates.
  if (csr) return { ...ca, notices, update: { ...update, chain: [], request: makeCaRequest(key, name) } }
  const certificate = makeCa(key, { name, lifetimeMs })
  return { ...ca, certificate, notices, update: { ...update, chain: [], bundle: [certificate] } }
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

/** The new text of the key file, or undefined if the key is encrypted already. */
async function encryptStoredKey({ dir, prompter }: InitOptions): Promise<string | undefined> {
  if (!existsSync(caKeyPath(dir))) throw nothingToEncrypt()
  const { key, encrypted } = inspectCaKey(dir, undefined)
  return key && !encrypted ? keyFileText(key, await askNewPassphrase(prompter)) : undefined
}

/** Makes a role of Vault's PKI engine the folder's issuer. A CA that the folder has is kept, so it must be Vault's. */
export async function initWithVault(dir: string, mountAndRole: string): Promise<InitResult> {
  const vault = parseMountAndRole(mountAndRole)
  const settings = openIfPresent(dir)?.settings ?? toSettings(undefined)
  const { openVault, refuseOtherCa } = await import('../../core/authority/vault/engine.js')
  // Trust only the issuer: with a company's root in the bundle, any server of that company could pass for a kubelet.
  const { certificate } = await openVault(vault, settings, (issuer) => [issuer])
  const path = caCertificatePath(dir)
  makeFolder(dirname(path))
  return withFolderLock(dir, async () => {
    const created = !existsSync(path)
    if (created) refuseLossyRewrite(dir)
    else refuseOtherCa(vault, certificate, readBundle(dir))
    scaffoldFolder(dir)
    // The certificate comes first, so that a plain pki init after a crash makes no CA of its own.
    if (created) writeDurably(path, certificate.pem)
    const folder = ClusterFolder.open(dir)
    await folder.setSetting('vault', vault)
    const notices = [`Vault signs, with the role ${vault.mount}/${vault.role}. Control planes get no CA key.`]
    if (existsSync(caKeyPath(dir))) notices.push(`${printable(caKeyPath(dir))} is no longer used. Move it away.`)
    const noKey = { hasKey: false, encrypted: false, keyOnControlPlanes: false }
    return { certificate, created, ...noKey, notices, nodes: folder.nodes.length }
  })
}
