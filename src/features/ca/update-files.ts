// What pki init and pki import share: writing pki/, and deciding who gets the key.
import { chmodSync, existsSync, mkdirSync, rmSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { caCertificatePath, caChainPath, caKeyPath, caRequestPath } from '../../core/folder/ca-store.js'
import { CONFIG } from '../../core/folder/config/config-file.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { keepCaKeysOutOfGit } from '../../core/folder/git-guard.js'
import { withFolderLock } from '../../core/folder/lock/folder-lock.js'
import { askPassphrase, PASSPHRASE_VARIABLE } from '../../core/folder/passphrase.js'
import { scaffoldFolder } from '../../core/folder/scaffold.js'
import { writeDurably } from '../../core/folder/storage/durable.js'
import { CertletError, codeOf, InputError, messageOf } from '../../lib/errors.js'
import { printable } from '../../lib/text.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'
import { type Certificate, toPem } from '../../lib/x509/certificate.js'

export interface CaFileOptions {
  dir: string
  /** A key that is kept elsewhere. It is never copied into the folder. */
  keyFile?: string | undefined
  encrypt?: boolean | undefined
  keyOnControlPlanes?: boolean | undefined
  prompter?: Prompter | undefined
}

/** What to write to pki/. A file that is left out stays as it is. */
export interface CaUpdate {
  keyText?: string | undefined
  /** An empty one deletes the file. */
  chain?: readonly Certificate[] | undefined
  bundle?: readonly Certificate[] | undefined
  /** A request for another CA to sign. Null deletes the file. */
  request?: string | null
  /** Why control planes get the key only on request. */
  withhold: string | undefined
}

const SETTING = 'caKeyOnControlPlanes'

export const CLUSTER_CA_WARNING =
  "This is the cluster's own CA. Whoever has its key can make a cluster administrator's login, which cannot be revoked. A CA for kubelets alone is safer: certlet pki init"

export function reasonToWithhold(ca: { isClusterCa: boolean; isSubordinate: boolean; encrypted: boolean }) {
  if (ca.isClusterCa) return "it is the cluster's own"
  if (ca.isSubordinate) return 'another CA signed this one'
  return ca.encrypted ? 'they would hold it without its passphrase' : undefined
}

export const openIfPresent = (dir: string): ClusterFolder | undefined =>
  existsSync(join(dir, CONFIG)) ? ClusterFolder.open(dir) : undefined

/** Take it before planning an update. */
export function snapshotCaFiles(dir: string): string {
  const paths = [caCertificatePath(dir), caChainPath(dir), caKeyPath(dir), caRequestPath(dir)]
  const stats = paths.map((path) => (existsSync(path) ? statSync(path) : undefined))
  return stats.map((stat) => [stat?.ino, stat?.size, stat?.mtimeMs]).join()
}

/** Creates what the folder lacks, and writes the update under its lock, unless pki/ has changed since `snapshot`. */
export function updateCaFiles({ dir, keyOnControlPlanes }: CaFileOptions, snapshot: string, update: CaUpdate) {
  // A damaged certlet.yaml is refused before anything is created.
  openIfPresent(dir)
  try {
    mkdirSync(dirname(caKeyPath(dir)), { recursive: true })
  } catch (cause) {
    const message = printable(`cannot make the cluster folder: ${messageOf(cause)}`)
    throw new InputError('bad-folder', message, 'Give --dir a folder that you can write to.', { cause })
  }
  return withFolderLock(dir, async () => {
    if (snapshotCaFiles(dir) !== snapshot)
      throw new CertletError('changed-meanwhile', 'another run changed the CA meanwhile', 'Run this again.')
    scaffoldFolder(dir)
    const folder = ClusterFolder.open(dir)
    const notices = await recordKeySharing(folder, update.withhold, keyOnControlPlanes)
    writeFiles(dir, update)
    return { folder, notices: [...notices, ...restrictKeyMode(dir)] }
  })
}

/** The key comes first and the certificate last. Until that is there nothing signs, and the command can be run again. */
function writeFiles(dir: string, { keyText, chain, bundle, request }: CaUpdate): void {
  if (keyText) {
    if (!existsSync(caKeyPath(dir))) keepCaKeysOutOfGit(dir)
    writeDurably(caKeyPath(dir), keyText, 0o600)
  }
  if (chain?.length === 0) rmSync(caChainPath(dir), { force: true })
  else if (chain) writeDurably(caChainPath(dir), toPem(chain))
  if (bundle) writeDurably(caCertificatePath(dir), toPem(bundle))
  if (request) writeDurably(caRequestPath(dir), request)
  else if (request === null) rmSync(caRequestPath(dir), { force: true })
}

export function askNewPassphrase(prompter: Prompter | undefined): Promise<string> {
  return askPassphrase(prompter, {
    variable: PASSPHRASE_VARIABLE,
    question: 'New passphrase for the CA key',
    confirm: true,
  })
}

export function nothingToEncrypt(): InputError {
  const hint = 'Leave out --encrypt. A key that --ca-key-file names may be one that openssl has encrypted.'
  return new InputError('usage', '--encrypt is for a key that is stored in the folder, and this one is not', hint)
}

/**
 * Records whether control planes get the key. Given a `reason` to withhold it, they get it only on request: by the
 * flag, or by a value that is in certlet.yaml already. Returns notices.
 */
async function recordKeySharing(
  folder: ClusterFolder,
  reason: string | undefined,
  requested: boolean | undefined,
): Promise<string[]> {
  const byDefault = requested === undefined && reason !== undefined && !folder.hasExplicitSetting(SETTING)
  if (byDefault || requested !== undefined) await folder.setSetting(SETTING, requested ?? false)
  if (byDefault) {
    const held = folder.nodes.some(({ name }) => folder.state.get(name).holdsCaKey)
    return [
      `Control planes will not get the CA key, as ${reason}: certlet.yaml now has ${SETTING}: false. To send it, pass --key-on-control-planes.`,
      ...(held ? ['The next certs rotate removes it from those that hold it.'] : []),
    ]
  }
  return reason !== undefined && folder.settings.caKeyOnControlPlanes
    ? [`Control planes will get the CA key, unencrypted, as certlet.yaml has ${SETTING}: true.`]
    : []
}

/** A key that was copied or came from git is often readable by everyone. */
function restrictKeyMode(dir: string): string[] {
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
