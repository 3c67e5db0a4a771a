import { cpSync, existsSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { readBundle } from '../../../src/core/folder/ca-store.js'
import { CREDENTIALS, CredentialLog } from '../../../src/core/folder/credentials.js'
import { caKeyStatus } from '../../../src/features/ca/backup/backup.js'
import { readContents } from '../../../src/features/ca/backup/contents.js'
import { createToken, listTokens } from '../../../src/features/enrollment/tokens.js'
import { setProxy, unsetProxy } from '../../../src/features/proxy/settings/set.js'
import { cli, initialised, scratch, snapshot } from '../../support/cli.js'
import { opensslKey } from '../../support/openssl.js'
import { BACKUP_ENV, backupOf, filesIn, quickBackUp, restore } from './backups.js'

const certlet = await initialised()
const at = (path) => join(certlet.dir, path)

writeFileSync(at('state/ledger.jsonl'), 'first\n')
writeFileSync(at('state/later.json'), '{}\n')
writeFileSync(at('pki/other.der'), Buffer.of(0, 0xff, 0x0d, 0x0a))
const files = filesIn(certlet.dir)
const written = (changes) => backupOf(files, changes)

function copy() {
  const dir = scratch()
  cpSync(certlet.dir, dir, { recursive: true })
  return dir
}

test('a backup restores the whole folder but its journal, and is not overwritten unasked', async () => {
  const [file, source, target] = [join(scratch(), 'backup.age'), cli({ dir: copy() }), join(scratch(), 'new')]
  writeFileSync(join(source.dir, 'state/journal.jsonl'), '')
  expect(await source.json(`pki backup ${file}`)).toMatchObject({ exitCode: 2, error: { code: 'passphrase-needed' } })
  expect(await quickBackUp(source.dir, file)).toMatchObject({ hasKey: true, notices: [] })
  expect(await source.json(`pki backup ${file}`, BACKUP_ENV)).toMatchObject({
    exitCode: 2,
    error: { code: 'file-exists' },
  })

  await source.ok(`pki restore ${file} --dir ${target}`, BACKUP_ENV)
  expect(snapshot(target)).toEqual(snapshot(certlet.dir))
  expect(readContents(target)).toEqual(readContents(certlet.dir))
  for (const path of [file, join(target, 'pki/kubelet-ca.key')]) expect(statSync(path).mode & 0o777).toBe(0o600)
})

test.each([[undefined], ['garbage'], [opensslKey()]])('a key that cannot sign is said not to be there: %#', (key) => {
  const contents = new Map(key ? [['pki/kubelet-ca.key', Buffer.from(key)]] : [])
  const notices = [expect.stringContaining('The CA key is not in the backup')]
  expect(caKeyStatus(contents, readBundle(certlet.dir)[0])).toEqual({ hasKey: false, notices })
})

test('a bad backup is refused, and not even the folder is made', async () => {
  const dir = join(scratch(), 'new')
  const refused = (file, code, options) =>
    expect(restore(file, dir, options)).rejects.toMatchObject({ code, exitCode: 2 })
  const file = await written()
  await refused(file, 'wrong-passphrase', { passphrase: async () => 'another' })
  await refused(await written({ version: 2, files: 'otherwise' }), 'newer-format')
  await refused(await written({ files: [] }), 'bad-backup')
  await refused(at('certlet.yaml'), 'bad-backup')
  await refused(at('absent'), 'unreadable-file')
  for (const path of [
    '../x',
    '/x',
    'pki/../../x',
    'pki//x',
    '.git/config',
    'pki/.git/config',
    'pki/other.der/x',
    'pki',
  ])
    await refused(await written({ files: [...files, { path, base64: '' }] }), 'bad-backup')
  const whole = readFileSync(file)
  for (const length of [0, 40, 120, 160, whole.length - 1]) {
    writeFileSync(file, whole.subarray(0, length))
    await refused(file, 'bad-backup')
  }
  writeFileSync(file, whole.with(500, whole[500] ^ 1))
  await refused(file, 'bad-backup')
  await restore(await written(), dir, { dryRun: true })
  expect(existsSync(dir)).toBe(false)
})

test('another CA, or the key of one, is not overwritten even by force', async () => {
  const { dir } = await initialised()
  for (const lost of ['certlet.yaml', 'pki/kubelet-ca.crt']) {
    rmSync(join(dir, lost))
    const before = snapshot(dir)
    await expect(restore(await written(), dir, { force: true })).rejects.toMatchObject({ code: 'different-ca' })
    expect(snapshot(dir)).toEqual(before)
  }
})

test('a clone gets its key back, and keeps its newer records unless forced', async () => {
  const [dir, file] = [copy(), await written()]
  for (const lost of ['pki/kubelet-ca.key', 'state/later.json']) rmSync(join(dir, lost))
  writeFileSync(join(dir, 'pki/kubelet-ca.crt'), certlet.read('pki/kubelet-ca.crt').replaceAll('\n', '\r\n'))
  writeFileSync(join(dir, 'state/ledger.jsonl'), 'first\nsecond\n')
  expect(await restore(file, dir)).toMatchObject({
    restored: ['pki/kubelet-ca.key'],
    kept: ['state/ledger.jsonl', 'state/later.json'],
    notices: [expect.stringContaining('--force')],
  })
  expect(snapshot(dir).state).toEqual({ 'ledger.jsonl': 'first\nsecond\n' })
  await restore(file, dir, { force: true })
  expect(snapshot(dir).state).toEqual(snapshot(certlet.dir).state)
})

test('a token in a backup does not work in a folder that cannot know whether it was used since', async () => {
  const [source, target] = [copy(), scratch()]
  await createToken(source, { name: 'a', ttlMs: 3_600_000, given: {} })
  const { notices } = await restore(await backupOf(filesIn(source)), target)
  expect(notices).toContainEqual(expect.stringContaining('tokens of a'))
  expect(listTokens(target)).toMatchObject([{ node: 'a', status: 'revoked' }])
})

test('not even a forced restore brings back a token that has been used since', async () => {
  const dir = copy()
  const { id } = await createToken(dir, { name: 'a', ttlMs: 3_600_000, given: {} })
  const older = { path: CREDENTIALS, base64: readContents(dir).get(CREDENTIALS).toString('base64') }
  await new CredentialLog(dir).end('used', [{ id, node: 'a' }])
  const { restored } = await restore(await written({ files: [...files, older] }), dir, { force: true })
  expect(restored).toContain(CREDENTIALS)
  expect(listTokens(dir)).toMatchObject([{ id, status: 'used' }])
})

test("the proxy's CA and password come back, but not into a folder that has dropped them", async () => {
  const [source, target] = [copy(), scratch()]
  await setProxy(source, { httpsProxy: 'http://u:p@proxy:3128', caFile: at('pki/kubelet-ca.crt') })
  const file = await backupOf(filesIn(source))
  await restore(file, target)
  const { 'ca.crt': ca, 'credentials.json': logins } = snapshot(join(source, 'proxy'))
  const ignored = expect.stringContaining('credentials.json')
  expect(snapshot(join(target, 'proxy'))).toEqual({ '.gitignore': ignored, 'ca.crt': ca, 'credentials.json': logins })
  expect(statSync(join(target, 'proxy/credentials.json')).mode & 0o777).toBe(0o600)
  await unsetProxy(target, { all: false, dryRun: false })
  expect(await restore(file, target)).toMatchObject({ restored: [] })
})
