import { mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { askClusterUid } from '../../../src/core/cli/default-dir.js'
import { homeFolderOf } from '../../../src/core/folder/home-folder.js'
import { defaultFolder } from '../../../src/features/setup/choose-folder.js'
import { startApiServer } from '../../support/api-server.js'
import { cli, scratch } from '../../support/cli.js'

function put(dir, file) {
  mkdirSync(dirname(join(dir, file)), { recursive: true })
  writeFileSync(join(dir, file), '')
}

const choose = (cwd, home, uid = 'a') => defaultFolder(async () => uid, { cwd, home })

test.each([
  [[], 'here'],
  [['certlet.yaml', 'notes.txt'], 'here'],
  [['pki/kubelet-ca.crt', 'admin.conf'], 'here'],
  [['notes.txt'], 'home'],
  [['.git/HEAD'], 'home'],
])('in a directory with %j the folder is %s', async (files, where) => {
  const [cwd, home] = [scratch(), scratch()]
  for (const file of files) put(cwd, file)
  const dir = await choose(cwd, home)
  if (where === 'here') expect(dir).toBe(cwd)
  else expect(dirname(dir)).toBe(join(home, '.certlet'))
})

test('even an empty home gets a folder of its own, one for each cluster, which an empty directory then yields to', async () => {
  const home = scratch()
  const dir = await choose(home, home)
  expect(dirname(dir)).toBe(join(home, '.certlet'))
  expect(await choose(home, home, 'b')).not.toBe(dir)
  put(dir, 'certlet.yaml')
  expect(await choose(scratch(), home)).toBe(dir)
})

test("later commands take the folder of the kubeconfig's cluster, and no other", async () => {
  const api = await startApiServer()
  const kube = { KUBECONFIG: api.kubeconfig() }
  const certlet = cli()
  const uid = await askClusterUid({ kubeconfig: kube.KUBECONFIG, timeoutMs: 30_000 })
  const folderOf = (cluster) => homeFolderOf(certlet.env.HOME, cluster)
  const shown = async (flags = '', env = kube) => {
    const { error, stderr } = await certlet.json(`pki show${flags}`, env)
    return { result: error?.code ?? 'found', stderr }
  }
  await certlet.ok(`pki init --dir ${folderOf('another')}`)
  expect((await shown()).result).toBe('no-ca')

  await certlet.ok(`pki init --dir ${folderOf(uid)}`)
  expect(await shown()).toMatchObject({ result: 'found', stderr: expect.stringContaining(folderOf(uid)) })
  expect((await shown(' --dir .')).result).toBe('no-ca')
  expect(await shown('', {})).toMatchObject({ result: 'no-ca', stderr: expect.stringContaining('~/.certlet') })
  expect((await certlet.json('certs revoke', {})).stderr).toBe('')
  expect((await certlet.json('manifests', {})).stderr).toBe('')

  await certlet.ok('pki init', kube)
  expect(await shown()).toMatchObject({ result: 'found', stderr: '' })
})
