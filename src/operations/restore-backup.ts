import { existsSync, mkdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { openArchive, readSealed } from '../cluster/backup/archive.js'
import type { Files } from '../cluster/backup/contents.js'
import { CONFIG } from '../cluster/config-file.js'
import { CREDENTIALS } from '../cluster/credentials.js'
import { writeDurably, writeFailure } from '../cluster/durable.js'
import { ClusterFolder } from '../cluster/folder.js'
import { unreadable } from '../cluster/format.js'
import { withFolderLock } from '../cluster/lock.js'
import { STATE } from '../cluster/log.js'
import { parseJson } from '../cluster/log-reader.js'
import { makeProxyFolder, PROXY_FILES, refersTo, STORED_LOGINS } from '../cluster/proxy/store.js'
import { scaffoldFolder } from '../cluster/scaffold.js'
import { InputError } from '../errors.js'
import { decodeText, listed, printable } from '../text.js'
import { parseCertificates } from '../x509/certificate.js'
import { type BackupOptions, type BackupSummary, keyIn } from './backup.js'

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
  const sealed = readSealed(file)
  const { createdAt, files } = await openArchive(file, sealed, await options.passphrase())
  const [certificate] = parseCertificates(decodeText(files.get(BUNDLE) ?? Buffer.of()))
  if (!certificate) throw new InputError('bad-backup', `${printable(file)} holds no CA`, 'Use another backup.')
  let plan = planRestore(dir, files, force)
  if (!options.dryRun) {
    makeFolder(dir)
    plan = await withFolderLock(dir, () => write(dir, files, planRestore(dir, files, force)))
  }
  const { hasKey, notices } = keyIn(files, certificate)
  if (plan.kept.length > 0) {
    const kept = printable(listed(plan.kept))
    notices.push(`Not restored, as the folder's records may be newer: ${kept}. To take the backup's, pass --force.`)
  }
  return { createdAt, certificate, hasKey, notices, ...plan }
}

function planRestore(dir: string, files: Files, force: boolean): Plan {
  const missing = [...files.keys()].filter((path) => !existsSync(join(dir, path)))
  const differing = [...files]
    .filter(([path, bytes]) => !missing.includes(path) && !holds(join(dir, path), bytes))
    .map(([path]) => path)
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
  const stale = differing.some(isState) ? missing.filter(isState) : []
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
function holds(path: string, bytes: Buffer): boolean {
  try {
    const found = readFileSync(path)
    const text = decodeText(found)
    return found.equals(bytes) || (!text.includes('\uFFFD') && text === decodeText(bytes))
  } catch (error) {
    throw unreadable(printable(path), error)
  }
}

function write(dir: string, files: Files, plan: Plan): Plan {
  const put = (path: string): void => {
    const bytes = files.get(path)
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
  for (const path of plan.restored) if (path !== CONFIG) put(path)
  return plan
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
