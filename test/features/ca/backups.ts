// Backups with a low scrypt work factor. At the real one, each write and each read takes most of a second.

import { createHash } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Encrypter } from 'age-encryption'
import { vi } from 'vitest'
import { backUp } from '../../../src/features/ca/backup/backup.js'
import { readContents } from '../../../src/features/ca/backup/contents.js'
import { restoreBackup } from '../../../src/features/ca/backup/restore.js'
import { scratch } from '../../support/cli.js'

export const PASSPHRASE = 'grüne Wiese 42'
export const BACKUP_ENV = { CERTLET_BACKUP_PASSPHRASE: PASSPHRASE }
const passphrase = async () => PASSPHRASE

export const fileEntry = (path, content) => ({ path, base64: Buffer.from(content).toString('base64') })
export const filesIn = (dir) => [...readContents(dir)].map(([path, bytes]) => fileEntry(path, bytes))

/** Written in one piece, as the manual describes the format, and without certlet's writer. */
export async function backupOf(files, changes = {}) {
  const encrypter = new Encrypter()
  encrypter.setScryptWorkFactor(2)
  encrypter.setPassphrase(PASSPHRASE)
  const document = { kind: 'certlet-backup', version: 1, createdAt: '2026-01-01T00:00:00.000Z', files, ...changes }
  const file = join(scratch(), 'backup.age')
  writeFileSync(file, await encrypter.encrypt(JSON.stringify(document)))
  return file
}

/** certlet's own backup. */
export function quickBackUp(dir, file, options = {}) {
  const { encrypt } = Encrypter.prototype
  const spy = vi.spyOn(Encrypter.prototype, 'encrypt').mockImplementation(function (plain) {
    this.setScryptWorkFactor(2)
    return encrypt.call(this, plain)
  })
  return backUp({ dir, file, force: false, passphrase, ...options }).finally(() => spy.mockRestore())
}

export const restore = (file, dir, options = {}) =>
  restoreBackup({ file, dir, force: false, dryRun: false, passphrase, ...options })

export const digest = (dir, path) =>
  createHash('sha256')
    .update(readFileSync(join(dir, path)))
    .digest('hex')
