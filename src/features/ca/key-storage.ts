// What pki init and pki import share: making the folder, storing the key, and deciding who gets it.
import { chmodSync, existsSync, mkdirSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { caKeyPath } from '../../core/folder/ca-store.js'
import { CONFIG } from '../../core/folder/config/config-file.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { keepCaKeysOutOfGit } from '../../core/folder/git-guard.js'
import { withFolderLock } from '../../core/folder/lock/folder-lock.js'
import { askPassphrase, PASSPHRASE_VARIABLE } from '../../core/folder/passphrase.js'
import { scaffoldFolder } from '../../core/folder/scaffold.js'
import { writeDurably } from '../../core/folder/storage/durable.js'
import { codeOf, InputError, messageOf } from '../../lib/errors.js'
import { printable } from '../../lib/text.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'
import { isSelfIssued } from '../../lib/x509/ca-identity.js'
import type { Certificate } from '../../lib/x509/certificate.js'

const SETTING = 'caKeyOnControlPlanes'

export const WITHHOLD_REASONS = {
  cluster: "it is the cluster's own",
  company: 'another CA signed this one',
  encrypted: 'they would hold it without its passphrase',
}

export const CLUSTER_CA_WARNING =
  "This is the cluster's own CA. Whoever has its key can make a cluster administrator's login, which cannot be revoked. A CA for kubelets alone is safer: certlet pki init"

/** Why control planes should get this CA's key only on request. */
export function reasonToWithhold(ca: Certificate, clusterCa: boolean, encrypted: boolean): string | undefined {
  if (clusterCa) return WITHHOLD_REASONS.cluster
  if (!isSelfIssued(ca)) return WITHHOLD_REASONS.company
  return encrypted ? WITHHOLD_REASONS.encrypted : undefined
}

export const openIfPresent = (dir: string): ClusterFolder | undefined =>
  existsSync(join(dir, CONFIG)) ? ClusterFolder.open(dir) : undefined

/**
 * Creates what the folder lacks, and runs `work` under its lock. Prompt for passphrases before calling this.
 * Afterwards it restricts the key's mode, and counts the nodes.
 */
export function withScaffoldedFolder<T extends { notices: string[] }>(
  dir: string,
  work: (folder: ClusterFolder) => Promise<T>,
): Promise<T & { nodes: number }> {
  // A damaged certlet.yaml is refused before anything is created.
  openIfPresent(dir)
  try {
    mkdirSync(dirname(caKeyPath(dir)), { recursive: true })
  } catch (cause) {
    const message = printable(`cannot make the cluster folder: ${messageOf(cause)}`)
    throw new InputError('bad-folder', message, 'Give --dir a folder that you can write to.', { cause })
  }
  return withFolderLock(dir, async () => {
    scaffoldFolder(dir)
    const folder = ClusterFolder.open(dir)
    const result = await work(folder)
    return { ...result, notices: [...result.notices, ...restrictKeyMode(dir)], nodes: folder.nodes.length }
  })
}

export function storeKey(dir: string, text: string): void {
  keepCaKeysOutOfGit(dir)
  writeDurably(caKeyPath(dir), text, 0o600)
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
export async function recordKeySharing(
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
