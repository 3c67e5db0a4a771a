import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Decrypter } from 'age-encryption'
import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { Ledger } from '../../../src/core/folder/ledger.js'
import { backUp } from '../../../src/features/ca/backup/backup.js'
import { encryptKey } from '../../../src/lib/x509/encrypted-key.js'
import { parsePrivateKey } from '../../../src/lib/x509/keys.js'
import { initialised, scratch } from '../../support/cli.js'
import { entry, fillLedger } from '../../support/ledger.js'
import { opensslKey } from '../../support/openssl.js'
import { BACKUP_ENV, backupOf, digest, fileEntry, PASSPHRASE, quickBackUp, restore } from './backups.js'

const MIB = 2 ** 20
const [KEY, LEDGER] = ['pki/kubelet-ca.key', 'state/ledger.jsonl']
const backupOfPaths = (dir, paths) => backupOf(paths.map((path) => fileEntry(path, readFileSync(join(dir, path)))))

test('a backup that was written in one piece opens whole, or not at all', async () => {
  const [{ dir }, target] = [await initialised(), join(scratch(), 'new')]
  const odd = 'state/ü "path":"x","base64":"'
  writeFileSync(join(dir, odd), '')
  fillLedger(dir, 2 * MIB)
  const paths = ['certlet.yaml', 'pki/kubelet-ca.crt', KEY, odd, LEDGER]
  const file = await backupOfPaths(dir, paths)
  const cut = join(scratch(), 'cut.age')
  writeFileSync(cut, readFileSync(file).subarray(0, -100_000))
  await expect(restore(cut, target)).rejects.toMatchObject({ code: 'bad-backup' })
  expect(existsSync(target)).toBe(false)

  expect((await restore(file, target)).restored).toEqual(paths)
  for (const path of paths) expect(digest(target, path)).toBe(digest(dir, path))
  expect(await restore(file, target)).toMatchObject({ restored: [], kept: [] })
})

test("a restore gives archives back to a newer folder, and by force loses none of that folder's entries", async () => {
  const { dir } = await initialised()
  const archive = 'state/ledger-20260101T000000Z-000000.jsonl'
  writeFileSync(join(dir, archive), `${JSON.stringify({ version: 1, ...entry('a') })}\n`)
  await new Ledger(dir).record(entry('b'))
  const file = await backupOfPaths(dir, ['pki/kubelet-ca.crt', archive, LEDGER])
  rmSync(join(dir, archive))
  await new Ledger(dir).record(entry('c'))
  expect(await restore(file, dir)).toMatchObject({ restored: [archive], kept: [LEDGER] })
  expect(await restore(file, dir, { force: true })).toMatchObject({ restored: [LEDGER] })
  expect(Array.from(new Ledger(dir).entries(), ({ serial }) => serial).sort()).toEqual(['a', 'b', 'c'])
})

test('without the key nothing is written, unless that is asked for; the file is then one JSON document', async () => {
  const [certlet, out] = [await initialised(), scratch()]
  const file = join(out, 'backup.age')
  rmSync(join(certlet.dir, KEY))
  fillLedger(certlet.dir, 2 * MIB)
  const error = { code: 'no-ca-key', hint: expect.stringContaining('--without-key') }
  expect(await certlet.json(`pki backup ${file}`, BACKUP_ENV)).toMatchObject({ exitCode: 2, error })
  expect((await certlet.json(`pki backup ${file} --without-key`)).error.code).toBe('passphrase-needed')
  expect(readdirSync(out)).toEqual([])

  expect(await quickBackUp(certlet.dir, file, { withoutKey: true })).toMatchObject({ hasKey: false })
  const decrypter = new Decrypter()
  decrypter.addPassphrase(PASSPHRASE)
  const { files, ...heading } = JSON.parse(await decrypter.decrypt(readFileSync(file), 'text'))
  expect(heading).toMatchObject({ kind: 'certlet-backup', version: 1 })
  expect(files.map(({ path }) => path)).toContain(LEDGER)
  for (const { path, base64 } of files) expect(base64 === readFileSync(join(certlet.dir, path), 'base64')).toBe(true)
})

const notAsked = () => Promise.reject(new Error('it came as far as the passphrase'))
const attempt = (dir) => backUp({ dir, file: join(scratch(), 'backup.age'), force: false, passphrase: notAsked })

test.each([
  ['damaged', 'garbage'],
  ["another CA's", opensslKey()],
  ["another CA's, encrypted", encryptKey(parsePrivateKey(opensslKey()), 'x')],
])('a key that is %s is no key', async (_, key) => {
  const { dir } = await initialised()
  writeFileSync(join(dir, KEY), key)
  await expect(attempt(dir)).rejects.toMatchObject({ code: 'no-ca-key' })
})

test('a checkout that lacks the key of the coming CA is refused', async () => {
  const [{ dir }, next] = await Promise.all([initialised(), initialised()])
  const known = (from) => ({ certificate: readFileSync(join(from, 'pki/kubelet-ca.crt'), 'utf8'), key: 'folder' })
  const rotation = { stage: 'waiting', path: 'bundle-first', began: '2026-01-01T00:00:00Z', fromChain: '', toChain: '' }
  const record = {
    version: 1,
    earlier: [],
    rotation: { ...rotation, others: '', from: known(dir), to: known(next.dir) },
  }
  mkdirSync(join(dir, 'state'), { recursive: true })
  writeFileSync(join(dir, 'state/ca-rotation.json'), JSON.stringify(record))
  await expect(attempt(dir)).rejects.toMatchObject({ code: 'no-ca-key' })
  writeFileSync(join(dir, `${KEY}.next`), next.read(KEY))
  await expect(attempt(dir)).rejects.toThrow('as far as the passphrase')
})

test('a folder whose CA is in Vault needs no key', async () => {
  const { dir } = await initialised()
  rmSync(join(dir, KEY))
  await ClusterFolder.open(dir).setSetting('vault', { mount: 'pki', role: 'kubelet' })
  await expect(attempt(dir)).rejects.toThrow('as far as the passphrase')
})
