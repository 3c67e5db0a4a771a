import { execFileSync } from 'node:child_process'
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  openSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { startApiServer } from '../../support/api-server.js'
import { cli, scratch, snapshot } from '../../support/cli.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'
import { BACKUP_ENV, quickBackUp } from '../ca/backups.js'
import { importOk } from './scenes.js'

const KEY = 'pki/kubelet-ca.key'
const REFUSED = { exitCode: 2, error: { code: 'secret-in-git', hint: expect.stringContaining('rm --cached') } }
const ca = opensslCertificate({ subject: '/CN=ours', extensions: CA_EXTENSIONS })

/** A cluster folder inside a larger repository. */
function repository({ later = false } = {}) {
  const top = scratch()
  const dir = join(top, 'clusters/prod')
  mkdirSync(dir, { recursive: true })
  const env = { PATH: process.env.PATH, HOME: top, GIT_CONFIG_NOSYSTEM: '1' }
  const git = (...words) => execFileSync('git', words, { cwd: dir, env, encoding: 'utf8', stdio: 'pipe' })
  if (!later) git('init', top)
  const put = (path, text) => {
    mkdirSync(dirname(join(dir, path)), { recursive: true })
    writeFileSync(join(dir, path), text)
  }
  /** All that a commit would hold after "git add -A". */
  const staged = () => {
    git('init', top)
    git('add', '-A')
    return git('diff', '--cached', '--text')
  }
  return { certlet: cli({ dir }), dir, git, put, staged }
}

test('pki rotate writes no key to a path that git tracks', async () => {
  const { certlet, dir, git, put, staged } = repository()
  await certlet.ok('pki init')
  put('../next.pem', '')
  git('add', '-f', KEY, '../next.pem')
  rmSync(join(dir, '../next.pem'))
  const before = snapshot(dir)
  for (const flags of ['', ' --dry-run'])
    expect(await certlet.json(`pki rotate --compromised${flags}`)).toMatchObject(REFUSED)
  git('rm', '--cached', KEY)
  expect(await certlet.json('pki rotate --compromised --new-key-file ../next.pem')).toMatchObject(REFUSED)
  expect(snapshot(dir)).toEqual(before)

  await certlet.ok('pki rotate --compromised --new-key-file ../other.pem')
  expect(certlet.read('../other.pem')).toContain('PRIVATE KEY')
  expect(staged()).not.toContain('PRIVATE KEY')
})

test('pki init and pki import store no key where git tracks one, even if git is not installed', async () => {
  const { certlet, dir, git, put } = repository()
  put(KEY, '')
  git('add', KEY)
  rmSync(join(dir, KEY))
  expect(await certlet.json('pki init')).toMatchObject(REFUSED)
  expect(await certlet.json('pki init', { PATH: scratch() })).toMatchObject(REFUSED)
  expect(await certlet.json('pki import -', {}, { input: ca.pem + ca.key })).toMatchObject(REFUSED)
  expect(snapshot(dir)).toEqual({ pki: {} })
})

test.each([
  ['in a repository', false],
  ['before there is a repository', true],
])('the files that certlet is pointed to are ignored, %s', async (_, later) => {
  const { certlet, put, staged } = repository({ later })
  put('from pki/[ca] *.pem', ca.pem + ca.key)
  put('login.txt', 'ann:hunter2\n')
  put('ssh/deploy', 'a PRIVATE KEY\n')
  put('notes.txt', 'for everyone\n')
  await certlet.ok(['pki', 'import', 'from pki/[ca] *.pem'])
  await certlet.ok('proxy set --https-proxy http://proxy.example:3128 --credentials-file login.txt')
  await certlet.ok('node import -', {}, { input: '[workers]\nw-1 ansible_ssh_private_key_file=ssh/deploy\n' })
  expect(staged()).toMatch(/for everyone/)
  expect(staged()).not.toMatch(/PRIVATE KEY|hunter2/)
})

test('a key beside the folder, behind a link, is ignored without a change to shared files', async () => {
  const { certlet, dir, git, put, staged } = repository()
  put('../../keys/ca.pem', ca.key)
  const link = join(scratch(), 'link')
  symlinkSync(join(dir, '../../keys/ca.pem'), link)
  await certlet.ok(`pki init --ca-key-file ${link}`)
  expect(staged()).not.toMatch(/PRIVATE KEY|ca\.pem/)
  git('add', '-f', '../../keys/ca.pem')
  expect(await certlet.json(`pki show --ca-key-file ${link}`)).toMatchObject(REFUSED)
})

test('a .gitignore that is gone, or that lets keys through, is repaired by the next command that writes', async () => {
  const { certlet, dir, staged } = repository()
  await certlet.ok('pki init')
  renameSync(join(dir, '.gitignore'), join(scratch(), 'gone'))
  await importOk(certlet, 'w-1\n', '--dry-run')
  expect(existsSync(join(dir, '.gitignore'))).toBe(false)
  await importOk(certlet, 'w-1\n')
  expect(staged()).not.toContain('PRIVATE KEY')

  appendFileSync(join(dir, '.gitignore'), '!pki/**\n')
  await certlet.ok('node edit w-1 --user ops')
  expect(staged()).not.toContain('PRIVATE KEY')
})

test('pki init adopts no certificate file that has the key in it', async () => {
  const { certlet, put } = repository()
  put('pki/kubelet-ca.crt', ca.pem + ca.key)
  expect(await certlet.json('pki init')).toMatchObject({ exitCode: 2, error: { code: 'secret-in-git' } })
})

test('a backup in the folder is ignored, and a restore puts no key where git tracks one', async () => {
  const { certlet, dir, git, staged } = repository()
  await certlet.ok('pki init')
  await quickBackUp(dir, join(dir, 'prod.age'))
  expect(staged()).not.toContain('age-encryption')
  git('add', '-f', KEY)
  rmSync(join(dir, KEY))
  expect(await certlet.json('pki restore prod.age', BACKUP_ENV)).toMatchObject(REFUSED)
})

test('doctor reports a key that is in git already', async () => {
  const { certlet, git } = repository()
  await certlet.ok('pki init')
  git('add', '-f', KEY)
  const { findings } = await certlet.json(`doctor --kubeconfig ${(await startApiServer()).kubeconfig()}`)
  expect(findings.find(({ code }) => code === 'secret-in-git').subjects).toEqual([{ name: KEY, detail: 'tracked' }])
})

test('a token that is sent to a file in the folder is ignored', async () => {
  const { certlet, dir, staged } = repository()
  await certlet.ok('pki init')
  await certlet.run('token create w-1', {}, { stdout: openSync(join(dir, 'w-1.txt'), 'w') })
  expect(certlet.read('w-1.txt')).toMatch(/^\S{20,}\n$/)
  expect(staged()).not.toContain(certlet.read('w-1.txt'))
})
