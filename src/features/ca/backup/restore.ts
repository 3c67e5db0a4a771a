import { createHash } from 'node:crypto'
import { createReadStream, existsSync, readFileSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { CONFIG } from '../../../core/folder/config/config-file.js'
import { CREDENTIALS, CredentialLog } from '../../../core/folder/credentials.js'
import { ClusterFolder } from '../../../core/folder/folder.js'
import { hideFromGit, refuseTracked } from '../../../core/folder/git-guard.js'
import { isLedgerArchive, LEDGER, Ledger } from '../../../core/folder/ledger.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import { scaffoldFolder } from '../../../core/folder/scaffold.js'
import { STATE } from '../../../core/folder/storage/append-log.js'
import { makeFolder, PendingFile, writeDurably } from '../../../core/folder/storage/durable.js'
import { unreadable } from '../../../core/folder/storage/read-errors.js'
import { makeProxyFolder, PROXY_FILES, refersTo, STORED_LOGINS } from '../../../core/proxy/store.js'
import { InputError, tryOr } from '../../../lib/errors.js'
import { parseJson } from '../../../lib/parse-json.js'
import { decodeLeniently, listed, printable } from '../../../lib/text.js'
import { parseCertificates } from '../../../lib/x509/certificate.js'
import { withPlainCertificates } from '../../../lib/x509/pem.js'
import { preserveSecretRecords } from '../../nodes/index.js'
import { type Archive, openArchive } from './archive.js'
import { type BackupOptions, caKeyStatus } from './backup.js'
import type { Sink } from './document.js'
import { readHeader } from './encryption.js'

const BUNDLE = 'pki/kubelet-ca.crt'
const isSecret = (path: string, bytes?: Buffer) => path === STORED_LOGINS || bytes?.includes('PRIVATE KEY')
const isState = (path: string): boolean => path.startsWith(`${STATE}/`)

/** Adds what the folder lacks. Nothing in pki/ is ever replaced, and records only with --force. */
export async function restoreBackup(options: BackupOptions & { dryRun: boolean }) {
  const { dir, file, force } = options
  readHeader(file)
  const archive = await openArchive(file, await options.passphrase())
  const { createdAt, files } = archive
  const [certificate] = parseCertificates(withPlainCertificates(decodeLeniently(files.get(BUNDLE) ?? Buffer.of())))
  if (!certificate) throw new InputError('bad-backup', `${printable(file)} holds no CA`, 'Use another backup.')
  let plan = await planRestore(dir, archive, force)
  const { hasKey, notices } = caKeyStatus(files, certificate)
  const secrets = plan.restored.filter((path) => isSecret(path, files.get(path))).map((path) => join(dir, path))
  refuseTracked(secrets.map((path) => ({ path, what: 'a secret from the backup' })))
  if (!options.dryRun) {
    makeFolder(dir)
    const restore = async (): Promise<void> => {
      const knewTokens = existsSync(join(dir, CREDENTIALS))
      plan = await planRestore(dir, archive, force)
      await unpack(dir, archive, plan.restored)
      if (!knewTokens) notices.push(...(await revokeRestoredTokens(dir)))
    }
    const secretNotices = await withFolderLock(dir, () => preserveSecretRecords(dir, restore))
    notices.push(...secretNotices)
    // The folder's .gitignore matches keys by name, and a backup may hold a key under any name.
    hideFromGit(dir, secrets)
  }
  if (plan.kept.length > 0) {
    const kept = printable(listed(plan.kept))
    notices.push(`Not restored, as the folder's records may be newer: ${kept}. To use the backup's, pass --force.`)
  }
  return { createdAt, certificate, hasKey, notices, ...plan }
}

/** Returns notices. */
async function revokeRestoredTokens(dir: string): Promise<string[]> {
  const nodes = printable(listed((await new CredentialLog(dir).revoke(() => true)).map(({ node }) => node)))
  return nodes === '' ? [] : [`The tokens of ${nodes} were revoked, as they may have been used since the backup.`]
}

/** `kept` are the records that are not restored, since the folder's may be newer. */
async function planRestore(dir: string, { files, digests }: Archive, force: boolean) {
  const missing: string[] = []
  const differing: string[] = []
  for (const [path, digest] of digests) {
    if (!existsSync(join(dir, path))) missing.push(path)
    else if (!(await hasContent(join(dir, path), digest, files.get(path)))) differing.push(path)
  }
  const inPki = differing.filter((path) => path.startsWith('pki/'))
  if (inPki.length > 0) {
    const cause = printable(`the backup differs from this folder in ${listed(inPki)}, and a CA is never overwritten`)
    const hint = 'Restore into an empty folder with --dir. If the file here is damaged, move it aside first.'
    throw new InputError('different-ca', cause, hint)
  }
  if (force) return { restored: [...missing, ...differing], kept: [] }
  // The files of state/ belong together: one that the folder has since deleted must not come back among newer ones.
  // The ledger's archives are history, which is never deleted.
  const stale = differing.some(isState) ? missing.filter((path) => isState(path) && !isLedgerArchive(path)) : []
  if (differing.includes(CONFIG)) stale.push(...missing.filter((path) => isDroppedProxyFile(dir, path)))
  return { restored: missing.filter((path) => !stale.includes(path)), kept: [...differing, ...stale] }
}

/** A password must not come back after `proxy unset`. */
function isDroppedProxyFile(dir: string, path: string): boolean {
  // A damaged certlet.yaml must not prevent a restore.
  return PROXY_FILES.includes(path) && tryOr(false, () => !refersTo(dir, ClusterFolder.open(dir).settings.proxy, path))
}

/** git may have changed the line ends of a text file. */
async function hasContent(path: string, digest: string, bytes: Buffer | undefined): Promise<boolean> {
  try {
    const hash = createHash('sha256')
    for await (const chunk of createReadStream(path)) hash.update(chunk)
    if (hash.digest('hex') === digest) return true
    // Even as UTF-16 with CR LF, the same text is no longer than this.
    if (!bytes || statSync(path).size > 4 * bytes.length + 4) return false
    const text = decodeLeniently(readFileSync(path))
    return !text.includes('\uFFFD') && text === decodeLeniently(bytes)
  } catch (error) {
    throw unreadable(printable(path), error)
  }
}

/** Writes the files at `paths`. The caller holds the folder's lock. */
async function unpack(dir: string, archive: Archive, paths: readonly string[]): Promise<void> {
  const write = (path: string): void => {
    const bytes = archive.files.get(path)
    if (!bytes) return
    const isPublic = (!path.startsWith('pki/') || path.endsWith('.crt')) && !isSecret(path, bytes)
    makeFolder(dirname(join(dir, path)))
    const merged = path === CREDENTIALS ? mergeCredentials(join(dir, path), bytes) : bytes
    writeDurably(join(dir, path), merged, isPublic ? 0o644 : 0o600)
  }
  // The scaffold would put an empty certlet.yaml there, and must make git ignore the key before the key is written.
  if (paths.includes(CONFIG)) write(CONFIG)
  scaffoldFolder(dir)
  if (paths.some((path) => PROXY_FILES.includes(path))) makeProxyFolder(dir)
  if (paths.includes(LEDGER)) await new Ledger(dir).keepCopy()
  for (const path of paths) if (path !== CONFIG) write(path)

  const streamed = paths.filter((path) => !archive.files.has(path))
  if (streamed.length === 0) return
  let draft: PendingFile | undefined
  const openFile = (path: string): Sink | undefined => {
    if (!streamed.includes(path)) return undefined
    makeFolder(dirname(join(dir, path)))
    // Only a log is known to hold no secret.
    draft = new PendingFile(join(dir, path), path.endsWith('.jsonl') ? 0o644 : 0o600)
    return { write: (bytes) => draft?.write(bytes), end: () => draft?.commit() }
  }
  await archive.stream(openFile).finally(() => draft?.discard())
}

/** Not even --force may bring back a token that the folder knows to be used or revoked. */
function mergeCredentials(path: string, bytes: Buffer): Buffer {
  if (!existsSync(path)) return bytes
  // Damaged lines are dropped, since a restore is how a damaged file is repaired.
  const lines = [bytes, readFileSync(path)].flatMap((each) => decodeLeniently(each).split('\n'))
  const records = new Set(lines.filter((line) => parseJson(line) instanceof Object).map((line) => `${line.trim()}\n`))
  return Buffer.from([...records].join(''))
}
