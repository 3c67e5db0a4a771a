import { createHash } from 'node:crypto'
import { createReadStream, existsSync, mkdirSync, readFileSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { type Archive, openArchive } from '../cluster/backup/archive.js'
import { readHeader } from '../cluster/backup/encryption.js'
import { CONFIG } from '../cluster/config-file.js'
import { CREDENTIALS } from '../cluster/credentials.js'
import { Draft, writeDurably, writeFailure } from '../cluster/durable.js'
import { ClusterFolder } from '../cluster/folder.js'
import { unreadable } from '../cluster/format.js'
import { hideFromGit, refuseTracked } from '../cluster/git-guard.js'
import { isLedgerArchive, LEDGER, Ledger } from '../cluster/ledger.js'
import { withFolderLock } from '../cluster/lock.js'
import { STATE } from '../cluster/log.js'
import { parseJson } from '../cluster/log-reader.js'
import { makeProxyFolder, PROXY_FILES, refersTo, STORED_LOGINS } from '../cluster/proxy/store.js'
import { scaffoldFolder } from '../cluster/scaffold.js'
import { InputError } from '../errors.js'
import { decodeText, listed, printable } from '../text.js'
import { parseCertificates } from '../x509/certificate.js'
import { withPlainCertificates } from '../x509/trusted-pem.js'
import type { BackupOptions, BackupSummary } from './backup.js'
import { keyIn } from './backup-keys.js'
import { keepingSecretsOnRecord } from './secrets/forget.js'

interface Plan {
  restored: string[]
  /** Records that are left as the folder has them, as they may be newer. */
  kept: string[]
}

const BUNDLE = 'pki/kubelet-ca.crt'
const isState = (path: string): boolean => path.startsWith(`${STATE}/`)

/** Adds what the folder lacks. Nothing in pki/ is ever replaced, and records only by force. */
export async function restoreBackup(options: BackupOptions & { dryRun: boolean }): Promise<BackupSummary & Plan> {
  const { dir, file, force } = options
  readHeader(file)
  const archive = await openArchive(file, await options.passphrase())
  const { createdAt, files } = archive
  const [certificate] = parseCertificates(withPlainCertificates(decodeText(files.get(BUNDLE) ?? Buffer.of())))
  if (!certificate) throw new InputError('bad-backup', `${printable(file)} holds no CA`, 'Use another backup.')
  let plan = await planRestore(dir, archive, force)
  const { hasKey, notices } = keyIn(files, certificate)
  const secrets = plan.restored.filter((path) => path === STORED_LOGINS || files.get(path)?.includes('PRIVATE KEY'))
  const secretFiles = secrets.map((path) => ({ path: join(dir, path), what: 'a secret from the backup' }))
  refuseTracked(secretFiles)
  if (!options.dryRun) {
    makeFolder(dir)
    const restore = async () => write(dir, archive, await planRestore(dir, archive, force))
    plan = await withFolderLock(dir, () => keepingSecretsOnRecord(dir, restore, (text) => notices.push(text)))
    // The folder's rules go by name, and a backup may hold a key under any.
    hideFromGit(
      dir,
      secretFiles.map(({ path }) => path),
    )
  }
  if (plan.kept.length > 0) {
    const kept = printable(listed(plan.kept))
    notices.push(`Not restored, as the folder's records may be newer: ${kept}. To take the backup's, pass --force.`)
  }
  return { createdAt, certificate, hasKey, notices, ...plan }
}

async function planRestore(dir: string, { files, digests }: Archive, force: boolean): Promise<Plan> {
  const [missing, differing]: [string[], string[]] = [[], []]
  for (const [path, digest] of digests) {
    if (!existsSync(join(dir, path))) missing.push(path)
    else if (!(await holds(join(dir, path), digest, files.get(path)))) differing.push(path)
  }
  const inPki = differing.filter((path) => path.startsWith('pki/'))
  if (inPki.length > 0) {
    throw new InputError(
      'different-ca',
      printable(`the backup differs from this folder in ${listed(inPki)}, and a CA is never overwritten`),
      'Restore into an empty folder with --dir. If the file here is damaged, move it aside first.',
    )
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
  if (!PROXY_FILES.includes(path)) return false
  try {
    return !refersTo(dir, ClusterFolder.open(dir).settings.proxy, path)
  } catch {
    // A damaged certlet.yaml must not stand in the way of a restore.
    return false
  }
}

/** git may have changed the line ends of a text file. */
async function holds(path: string, digest: string, bytes: Buffer | undefined): Promise<boolean> {
  try {
    const hash = createHash('sha256')
    for await (const chunk of createReadStream(path)) hash.update(chunk)
    if (hash.digest('hex') === digest) return true
    // Even as UTF-16 with CR LF, the same text is no longer than this.
    if (!bytes || statSync(path).size > 4 * bytes.length + 4) return false
    const text = decodeText(readFileSync(path))
    return !text.includes('\uFFFD') && text === decodeText(bytes)
  } catch (error) {
    throw unreadable(printable(path), error)
  }
}

async function write(dir: string, archive: Archive, plan: Plan): Promise<Plan> {
  const put = (path: string, bytes = archive.files.get(path)): void => {
    if (!bytes || !plan.restored.includes(path)) return
    const isPublic = (!path.startsWith('pki/') || path.endsWith('.crt')) && !bytes.includes('PRIVATE KEY')
    makeFolder(dirname(join(dir, path)))
    const merged = path === CREDENTIALS ? withOwnLines(join(dir, path), bytes) : bytes
    writeDurably(join(dir, path), merged, isPublic && path !== STORED_LOGINS ? 0o644 : 0o600)
  }
  // The scaffold would put an empty certlet.yaml there, and must make git ignore the key before the key is written.
  put(CONFIG)
  scaffoldFolder(dir)
  if (plan.restored.some((path) => PROXY_FILES.includes(path))) makeProxyFolder(dir)
  if (plan.restored.includes(LEDGER)) await new Ledger(dir).keepCopy()
  for (const path of plan.restored) if (path !== CONFIG) put(path)
  await writeStreamed(
    dir,
    archive,
    plan.restored.filter((path) => !archive.files.has(path)),
    put,
  )
  return plan
}

async function writeStreamed(
  dir: string,
  archive: Archive,
  paths: string[],
  put: (path: string, bytes: Buffer) => void,
) {
  if (paths.length === 0) return
  let draft: Draft | undefined
  try {
    await archive.stream((path) => {
      if (!paths.includes(path)) return undefined
      const pieces: Buffer[] = []
      // It is merged with the folder's own, which takes all of it.
      if (path === CREDENTIALS)
        return { write: (bytes) => pieces.push(bytes), end: () => put(path, Buffer.concat(pieces)) }
      makeFolder(dirname(join(dir, path)))
      // Only a log is known to hold no secret.
      draft = new Draft(join(dir, path), path.endsWith('.jsonl') ? 0o644 : 0o600)
      return { write: (bytes) => draft?.write(bytes), end: () => draft?.commit() }
    })
  } finally {
    draft?.discard()
  }
}

/** Not even force may bring back a token that the folder knows to be used or revoked. */
function withOwnLines(path: string, bytes: Buffer): Buffer {
  if (!existsSync(path)) return bytes
  // Damaged lines go, since a restore is how a damaged file is mended.
  const lines = [bytes, readFileSync(path)].flatMap((each) => decodeText(each).split('\n'))
  const records = new Set(lines.filter((line) => parseJson(line) instanceof Object).map((line) => `${line.trim()}\n`))
  return Buffer.from([...records].join(''))
}

function makeFolder(path: string): void {
  try {
    mkdirSync(path, { recursive: true })
  } catch (error) {
    throw writeFailure(path, error)
  }
}
