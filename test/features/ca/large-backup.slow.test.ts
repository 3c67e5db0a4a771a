import { statSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { readStart } from '../../../src/features/ca/output-file.js'
import { initialised, scratch } from '../../support/cli.js'
import { fillLedger } from '../../support/ledger.js'
import { BACKUP_ENV, digest, PASSPHRASE } from './backups.js'

const MIB = 2 ** 20
const [KEY, LEDGER] = ['pki/kubelet-ca.key', 'state/ledger.jsonl']
test('the commands back up and restore a ledger past 128 MiB within a small heap, at the full work factor', async () => {
  const [certlet, file, target] = [await initialised(), join(scratch(), 'backup.age'), scratch()]
  const small = { NODE_OPTIONS: '--max-old-space-size=100' }
  const both = { ...BACKUP_ENV, CERTLET_PASSPHRASE: 'of the key' }
  fillLedger(certlet.dir, 129 * MIB)
  expect((await certlet.ok(`pki backup ${file}`, { ...small, ...both })).files).toContain(LEDGER)
  expect(readStart(file, 80).toString()).toMatch(/^age-encryption.org\/v1\n-> scrypt \S+ 18\n/)
  await certlet.ok(`pki restore ${file} --dir ${target}`, { ...small, CERTLET_PASSPHRASE: PASSPHRASE })
  for (const path of [KEY, LEDGER]) expect(digest(target, path)).toBe(digest(certlet.dir, path))
  expect(statSync(join(target, LEDGER)).mode & 0o777).toBe(0o644)
})
