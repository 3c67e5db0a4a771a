import { existsSync } from 'node:fs'
import type { KubeOptions } from '../../core/context/cluster-api.js'
import { readCaHistory } from '../../core/folder/ca-rotation.js'
import {
  caCertificatePath,
  caKeyPath,
  inspectCaKey,
  keyFileText,
  readBundle,
  readCaKey,
  readChain,
} from '../../core/folder/ca-store.js'
import { hideFromGit, keepCaKeysOutOfGit, refuseTracked } from '../../core/folder/git-guard.js'
import { PASSPHRASE_VARIABLE } from '../../core/folder/passphrase.js'
import { InputError } from '../../lib/errors.js'
import { loadKubeconfig } from '../../lib/kube/kubeconfig.js'
import { listed, printable, quoted } from '../../lib/text.js'
import { hasClusterCaName, isSameCa, isSelfIssued, issuerChainOf } from '../../lib/x509/ca-identity.js'
import { type Certificate, matchesKey, parseCertificates, toPem } from '../../lib/x509/certificate.js'
import { isSameKey } from '../../lib/x509/public-key.js'
import { forbiddenName } from '../../lib/x509/verify.js'
import { chooseCa, singleKey } from './choose-ca.js'
import { type CaSource, readCaFiles } from './import-source.js'
import type { InitResult } from './init.js'
import {
  askNewPassphrase,
  type CaFileOptions,
  CLUSTER_CA_WARNING,
  nothingToEncrypt,
  reasonToWithhold,
  snapshotCaFiles,
  updateCaFiles,
} from './update-files.js'

/** Without `encrypt`, a key that comes encrypted stays encrypted. */
interface ImportCaOptions extends CaFileOptions {
  kube: Omit<KubeOptions, 'timeoutMs'>
}

export interface ImportedCa extends Omit<InitResult, 'created'> {
  certificate: Certificate
  /** The intermediates that kubelets send with their certificates. */
  chain: Certificate[]
  outcome: 'imported' | 'renewed' | 'updated' | 'unchanged'
  clusterCa: boolean
}

/** Never replaces a CA or a key with a different one. Every check and every prompt comes before the first write. */
export async function importCa(source: CaSource, options: ImportCaOptions): Promise<ImportedCa> {
  const { dir, keyFile, encrypt = false, prompter } = options
  if (source.passphrase === undefined) refuseTracked(source.keyFiles.map((path) => ({ path, what: 'the CA key' })))
  const snapshot = snapshotCaFiles(dir)
  const [current, ...alsoTrusted] = existsSync(caCertificatePath(dir)) ? readBundle(dir) : []
  const imported = singleKey(source.keys)
  const given = keyFile ? undefined : imported
  const stored = await storedKey(options, encrypt && !given)
  const external = keyFile ? await readCaKey(dir, keyFile, prompter) : undefined
  if (imported && external && !isSameKey(imported, external.key)) {
    const hint = 'Name the same key, or leave out --ca-key-file to store the imported one in the folder.'
    throw new InputError('ca-key-mismatch', '--ca-key-file names a different key from the one that is imported', hint)
  }
  const certificate = chooseCa(
    source.certificates,
    given ?? external?.key ?? stored?.key ?? current?.publicKey,
    current,
  )
  if (stored && !matchesKey(certificate, stored.key)) {
    const cause = `${printable(caKeyPath(dir))} holds another key, which may be its only copy`
    throw new InputError('different-ca-key', cause, 'Move that file aside, and run this again.')
  }

  const renewed = current !== undefined && current.fingerprint !== certificate.fingerprint
  // A rotation keeps its own copies in step with these files. Importing a lost key is still allowed.
  if ((renewed || encrypt) && readCaHistory(dir).rotation) {
    const hint = 'End it first, with certlet pki rotate --finish or --abort.'
    throw new InputError('rotation-under-way', 'the CA is being replaced', hint)
  }
  const oldChain = current ? readChain(dir) : []
  const issuers = issuerChainOf(certificate, [...source.certificates, ...(source.issuers ?? []), ...oldChain])
  // A root has no chain, so the chain file beside it holds a rotation's cross-certificate, which must stay.
  const keepsChain = current !== undefined && isSelfIssued(current) && isSelfIssued(certificate)
  const chain = keepsChain ? oldChain : issuers.filter((each) => !isSelfIssued(each))
  const clusterCa = hasClusterCaName(certificate) || (await isKubeconfigCa(certificate, options))

  const newKey = stored ? undefined : given
  const toStore = encrypt ? (given ?? stored?.key) : newKey
  if (encrypt && !toStore) throw nothingToEncrypt()
  if (toStore) keepCaKeysOutOfGit(dir, { readOnly: true })
  const passphrase = toStore && (await choosePassphrase(source, options))
  const encrypted = passphrase !== undefined || (stored?.encrypted ?? external?.passphrase !== undefined)

  const notices = [...(clusterCa ? [CLUSTER_CA_WARNING] : []), ...certificateNotices(source, certificate, issuers)]
  if (passphrase !== undefined && !encrypt) {
    const which = passphrase === source.passphrase ? 'the passphrase that it came with' : PASSPHRASE_VARIABLE
    notices.push(`The key is stored under ${which}.`)
  }
  if (given && source.passphrase !== undefined && stored && !encrypted)
    notices.push('The folder has this key already, without a passphrase. To give it one, add --encrypt.')
  if (given && stored?.encrypted && !encrypt) {
    notices.push(
      'The encrypted pki/kubelet-ca.key stays, and the imported key is not stored. To replace it, run this again with --encrypt for a new passphrase, or move that file aside first for none.',
    )
  }
  if (!given && !stored) notices.push('The key is not in this folder. To sign, give it with --ca-key-file.')
  if (renewed) notices.push('Give clients the new pki/kubelet-ca.crt, and run certs rotate so that nodes have it too.')

  const { folder, notices: folderNotices } = await updateCaFiles(options, snapshot, {
    keyText: toStore && keyFileText(toStore, passphrase),
    chain: chain.length > 0 && toPem(chain) === toPem(oldChain) ? undefined : chain,
    bundle: !current || renewed ? [certificate, ...alsoTrusted] : undefined,
    request: null,
    withhold: reasonToWithhold({ isClusterCa: clusterCa, isSubordinate: !isSelfIssued(certificate), encrypted }),
  })
  hideFromGit(dir, source.keyFiles)
  if (folder.settings.vault) notices.push('Vault still signs while certlet.yaml has the vault setting.')
  const ifSameCertificate = snapshotCaFiles(dir) === snapshot ? 'unchanged' : 'updated'
  const ifExisting = renewed ? 'renewed' : ifSameCertificate
  return {
    certificate,
    chain,
    outcome: current ? ifExisting : 'imported',
    hasKey: Boolean(given ?? stored ?? external),
    encrypted,
    clusterCa,
    keyOnControlPlanes: folder.settings.caKeyOnControlPlanes,
    nodes: folder.nodes.length,
    notices: [...notices, ...folderNotices],
  }
}

async function choosePassphrase(source: CaSource, { encrypt, prompter }: ImportCaOptions): Promise<string | undefined> {
  if (encrypt === false || (!encrypt && source.passphrase === undefined)) return undefined
  // If the variable is set, later commands will use it to open the key.
  return encrypt || process.env[PASSPHRASE_VARIABLE] ? askNewPassphrase(prompter) : source.passphrase
}

/** The folder's key. An encrypted one is opened only if the private half is needed, or its file lacks the public half. */
async function storedKey({ dir, prompter }: ImportCaOptions, needPrivate: boolean) {
  if (!existsSync(caKeyPath(dir))) return undefined
  try {
    const { key, encrypted } = inspectCaKey(dir, undefined)
    if (key && !(encrypted && needPrivate)) return { key, encrypted }
  } catch (error) {
    if (!(error instanceof InputError)) throw error
    throw new InputError(error.code, error.message, 'Move that file aside, and run this again.', { cause: error })
  }
  const [key] = (await readCaFiles([caKeyPath(dir)], prompter)).keys
  return key && { key, encrypted: true }
}

/** Connects to nothing. A kubeconfig that cannot be read is an error only if a flag named it. */
async function isKubeconfigCa(certificate: Certificate, { kube }: ImportCaOptions): Promise<boolean> {
  try {
    const { tls } = await loadKubeconfig(kube)
    return parseCertificates(tls.ca ?? '').some((ca) => matchesKey(ca, certificate.publicKey))
  } catch (error) {
    if (kube.kubeconfig ?? kube.context) throw error
    return false
  }
}

function certificateNotices(source: CaSource, ca: Certificate, issuers: readonly Certificate[]): string[] {
  const notices = []
  const unused = source.certificates.filter((each) => !issuers.some((used) => isSameCa(used, each)))
  if (unused.length > 0)
    notices.push(`Left out, as not valid issuers of this CA: ${listed(unused.map(({ subject }) => quoted(subject)))}`)
  if (source.certificates.length > 0 && !source.certificates.some(({ fingerprint }) => fingerprint === ca.fingerprint))
    notices.push('The folder has a later certificate of this CA, which stays.')
  const forbidden = forbiddenName(ca, ['localhost', '127.0.0.1', '::1'])
  if (forbidden) notices.push(`Its name constraints forbid ${forbidden}, which every node's certificate holds.`)
  return notices
}
