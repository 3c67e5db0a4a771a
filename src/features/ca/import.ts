import type { KeyObject } from 'node:crypto'
import { existsSync, readFileSync, rmSync } from 'node:fs'
import { readCaHistory } from '../../core/folder/ca-rotation.js'
import {
  caCertificatePath,
  caChainPath,
  caKeyPath,
  caRequestPath,
  inspectCaKey,
  keyFileText,
  readBundle,
  readCaKey,
  readChain,
} from '../../core/folder/ca-store.js'
import { hideFromGit, keepCaKeysOutOfGit, refuseTracked } from '../../core/folder/git-guard.js'
import { PASSPHRASE_VARIABLE } from '../../core/folder/passphrase.js'
import { writeDurably } from '../../core/folder/storage/durable.js'
import { CertletError, InputError } from '../../lib/errors.js'
import { loadKubeconfig } from '../../lib/kube/kubeconfig.js'
import { listed, printable, quoted } from '../../lib/text.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'
import { hasClusterCaName, isSameCa, isSelfIssued, issuerChainOf } from '../../lib/x509/ca-identity.js'
import { type Certificate, matchesKey, parseCertificates, toPem } from '../../lib/x509/certificate.js'
import { forbiddenName } from '../../lib/x509/constraints.js'
import { isSameKey } from '../../lib/x509/public-key.js'
import { chooseCa, soleKey } from './choose-ca.js'
import { type CaSource, readCaFiles } from './import-source.js'
import {
  askNewPassphrase,
  CLUSTER_CA_WARNING,
  inFolder,
  nothingToEncrypt,
  protectKey,
  reasonToWithhold,
  settleSharing,
  storeKey,
} from './key-storage.js'

export interface ImportCaOptions {
  dir: string
  /** A key that is kept elsewhere. It is never copied into the folder. */
  keyFile: string | undefined
  /** Left out: a key that comes under a passphrase keeps one. */
  encrypt?: boolean | undefined
  keyOnControlPlanes: boolean | undefined
  kube: { kubeconfig?: string | undefined; context?: string | undefined }
  prompter: Prompter | undefined
}

export interface ImportedCa {
  certificate: Certificate
  /** What is sent after each leaf. */
  chain: Certificate[]
  outcome: 'imported' | 'renewed' | 'updated' | 'unchanged'
  hasKey: boolean
  encrypted: boolean
  clusterCa: boolean
  keyOnControlPlanes: boolean
  nodes: number
  notices: string[]
}

/** Never replaces a CA by another, or a key by another. All is checked and asked before anything is written. */
export async function importCa(offer: CaSource, options: ImportCaOptions): Promise<ImportedCa> {
  const { dir, keyFile, encrypt = false, prompter } = options
  if (offer.passphrase === undefined) refuseTracked(offer.keyFiles.map((path) => ({ path, what: 'the CA key' })))
  const before = filesOf(dir)
  const [present, ...alsoTrusted] = existsSync(caCertificatePath(dir)) ? readBundle(dir) : []
  const offered = soleKey(offer.keys)
  const given = keyFile ? undefined : offered
  const stored = await storedKey(options, encrypt && !given)
  const outside = keyFile ? await readCaKey(dir, keyFile, prompter) : undefined
  if (offered && outside && !isSameKey(offered, outside.key)) {
    const hint = 'Name the same key, or leave out --ca-key-file to store the imported one in the folder.'
    throw new InputError('ca-key-mismatch', '--ca-key-file names a different key from the one that is imported', hint)
  }
  const certificate = chooseCa(offer.certificates, given ?? outside?.key ?? stored?.key ?? present?.publicKey, present)
  if (stored && !matchesKey(certificate, stored.key)) {
    const cause = `${printable(caKeyPath(dir))} holds another key, which may be its only copy`
    throw new InputError('different-ca-key', cause, 'Move that file aside, and run this again.')
  }

  const renewed = present !== undefined && present.fingerprint !== certificate.fingerprint
  // A rotation keeps keys and certificates of its own in step with these files. A lost key may still come back.
  if ((renewed || encrypt) && readCaHistory(dir).rotation) {
    const hint = 'End it first, with certlet pki rotate --finish or --abort.'
    throw new InputError('rotation-under-way', 'the CA is being replaced', hint)
  }
  const sent = present ? readChain(dir) : []
  const lineage = issuerChainOf(certificate, [...offer.certificates, ...(offer.issuers ?? []), ...sent])
  // A root that stays has no chain of its own: what the file then holds is a rotation's cross-certificate.
  const keepsChain = present !== undefined && isSelfIssued(present) && isSelfIssued(certificate)
  const chain = keepsChain ? sent : lineage.filter((each) => !isSelfIssued(each))
  const clusterCa = hasClusterCaName(certificate) || (await isKubeconfigCa(certificate, options))

  const toStore = encrypt ? (given ?? stored?.key) : stored ? undefined : given
  if (encrypt && !toStore) throw nothingToEncrypt()
  if (toStore) keepCaKeysOutOfGit(dir, { readOnly: true })
  const passphrase = toStore && (await passphraseToStoreUnder(offer, options))
  const keyText = toStore && keyFileText(toStore, passphrase)
  const encrypted = passphrase !== undefined || (stored?.encrypted ?? outside?.passphrase !== undefined)
  const reason = reasonToWithhold(certificate, clusterCa, encrypted)

  const notices = [...(clusterCa ? [CLUSTER_CA_WARNING] : []), ...remarksOn(offer, certificate, lineage)]
  if (passphrase !== undefined && !encrypt) {
    const which = passphrase === offer.passphrase ? 'the passphrase that it came with' : PASSPHRASE_VARIABLE
    notices.push(`The key is stored under ${which}.`)
  }
  if (given && offer.passphrase !== undefined && stored && !encrypted)
    notices.push('The folder has this key already, without a passphrase. To give it one, add --encrypt.')
  if (given && stored?.encrypted && !encrypt) {
    notices.push(
      'The encrypted pki/kubelet-ca.key stays, and the imported key is not stored. To replace it, run this again with --encrypt for a new passphrase, or move that file aside first for none.',
    )
  }
  if (!given && !stored) notices.push('The key is not in this folder. To sign, give it with --ca-key-file.')
  if (renewed) notices.push('Give clients the new pki/kubelet-ca.crt, and run certs rotate so that nodes have it too.')

  return inFolder(dir, async (folder) => {
    if (filesOf(dir) !== before)
      throw new CertletError('changed-meanwhile', 'another run changed the CA meanwhile', 'Run this again.')
    hideFromGit(dir, offer.keyFiles)
    notices.push(...(await settleSharing(folder, reason, options.keyOnControlPlanes)))
    if (folder.settings.vault) notices.push('Vault goes on signing for as long as certlet.yaml has the vault setting.')
    // The certificate last: until it is there, no command signs, and this one can be run again.
    if (keyText) storeKey(dir, keyText)
    if (chain.length === 0) rmSync(caChainPath(dir), { force: true })
    else if (toPem(chain) !== toPem(sent)) writeDurably(caChainPath(dir), toPem(chain))
    if (!present || renewed) writeDurably(caCertificatePath(dir), toPem([certificate, ...alsoTrusted]))
    rmSync(caRequestPath(dir), { force: true })
    return {
      certificate,
      chain,
      outcome: !present ? 'imported' : renewed ? 'renewed' : filesOf(dir) === before ? 'unchanged' : 'updated',
      hasKey: Boolean(given ?? stored ?? outside),
      encrypted,
      clusterCa,
      keyOnControlPlanes: folder.settings.caKeyOnControlPlanes,
      nodes: folder.nodes.length,
      notices: [...notices, ...protectKey(dir)],
    }
  })
}

async function passphraseToStoreUnder(
  offer: CaSource,
  { encrypt, prompter }: ImportCaOptions,
): Promise<string | undefined> {
  if (encrypt === false || (!encrypt && offer.passphrase === undefined)) return undefined
  // Later commands take it from the variable, where that is set.
  return encrypt || process.env[PASSPHRASE_VARIABLE] ? askNewPassphrase(prompter) : offer.passphrase
}

function filesOf(dir: string): string {
  const paths = [caCertificatePath(dir), caChainPath(dir), caKeyPath(dir)]
  return paths.map((path) => (existsSync(path) ? readFileSync(path, 'hex') : '')).join()
}

/** The folder's key. An encrypted one is opened only if its public half will not do, or is not stated. */
async function storedKey(
  { dir, prompter }: ImportCaOptions,
  needPrivate: boolean,
): Promise<{ key: KeyObject; encrypted: boolean } | undefined> {
  if (!existsSync(caKeyPath(dir))) return undefined
  let peeked: ReturnType<typeof inspectCaKey>
  try {
    peeked = inspectCaKey(dir, undefined)
  } catch (error) {
    if (!(error instanceof InputError)) throw error
    throw new InputError(error.code, error.message, 'Move that file aside, and run this again.', { cause: error })
  }
  const { encrypted } = peeked
  const key =
    encrypted && (needPrivate || !peeked.key) ? (await readCaFiles([caKeyPath(dir)], prompter)).keys[0] : peeked.key
  return key && { key, encrypted }
}

/** Reads the kubeconfig, and dials nothing. One that is merely lying about need not be in order. */
async function isKubeconfigCa(certificate: Certificate, { kube }: ImportCaOptions): Promise<boolean> {
  try {
    const { tls } = await loadKubeconfig(kube)
    return parseCertificates(tls.ca ?? '').some((ca) => matchesKey(ca, certificate.publicKey))
  } catch (error) {
    if (kube.kubeconfig ?? kube.context) throw error
    return false
  }
}

function remarksOn(offer: CaSource, ca: Certificate, lineage: readonly Certificate[]): string[] {
  const remarks = []
  const strays = offer.certificates.filter((each) => !lineage.some((used) => isSameCa(used, each)))
  if (strays.length > 0)
    remarks.push(`Left out, as not valid issuers of this CA: ${listed(strays.map(({ subject }) => quoted(subject)))}`)
  if (offer.certificates.length > 0 && !offer.certificates.some(({ fingerprint }) => fingerprint === ca.fingerprint))
    remarks.push('The folder has a later certificate of this CA, which stays.')
  const forbidden = forbiddenName(ca, ['localhost', '127.0.0.1', '::1'])
  if (forbidden) remarks.push(`Its name constraints forbid ${forbidden}, which every node's certificate holds.`)
  return remarks
}
