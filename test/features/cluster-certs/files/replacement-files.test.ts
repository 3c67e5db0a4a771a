import { existsSync, readdirSync, readlinkSync, renameSync, rmSync, statSync, symlinkSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { readPrevious } from '../../../../src/features/cluster-certs/files/previous.js'
import { replaceableCheck } from '../../../../src/features/cluster-certs/files/replacement-files.js'
import { SHELLS } from '../../../support/local-node.js'
import { base64, embedded, failingProof, filesScene, kubeconfig, LOGIN, newPair, PKI, withoutStore } from './scene.js'

const [OLD, NEW, OTHER] = [newPair(), newPair(), newPair()]
const EXPIRED = newPair({ daysLeft: -1 })
const modeOf = (path) => statSync(path).mode & 0o777

describe.for(SHELLS.map((shell) => ({ shell })))('in $shell', ({ shell }) => {
  test('each kind of file gets its pair and keeps its mode, and no key travels or is recorded', async () => {
    const exposed = []
    const scene = await filesScene({
      shell,
      async intercept(script, send) {
        const result = await send(script)
        exposed.push(script, result.stdout, result.stderr)
        return result
      },
    })
    const { path, read } = scene
    const leaves = [
      scene.addPair('apiserver', OLD),
      scene.addKubeconfig('admin.conf', OLD),
      scene.addKubeconfig('kubelet.conf', OLD),
    ]
    scene.write(`${PKI}/apiserver.key`, OLD.key, 0o640)
    const before = withoutStore(scene.files())
    const replacements = () => leaves.map((leaf) => scene.replacement(leaf, NEW))
    expect((await scene.apply(replacements(), failingProof)).state).toBe('undone')
    expect([withoutStore(scene.files()), readdirSync(path(`${PKI}/certlet`))]).toEqual([before, []])

    const prove = async () => {
      exposed.push(read('/var/lib/kubelet/pki/certlet/transaction-cluster-certs'))
      expect(modeOf(path(`${PKI}/.cluster-certs.certlet-old`))).toBe(0o700)
    }
    expect((await scene.apply(replacements(), { prove })).state).toBe('proven')
    const dated = readlinkSync(path(LOGIN))
    expect(dated).toMatch(/^kubelet-client-\d{4}(-\d\d){5}\.pem$/)
    expect(withoutStore(scene.files())).toEqual({
      etc: {
        'admin.conf': kubeconfig(embedded(NEW)),
        'kubelet.conf': kubeconfig(`    client-certificate: ${LOGIN}\n    client-key: ${LOGIN}\n`),
        pki: { 'apiserver.crt': NEW.pem, 'apiserver.key': NEW.key },
      },
      kubelet: {
        ...before.kubelet,
        pki: { ...before.kubelet.pki, [dated]: NEW.pem + NEW.key, 'kubelet-client-current.pem': `-> ${dated}` },
      },
    })
    const files = [`${PKI}/apiserver.crt`, `${PKI}/apiserver.key`, LOGIN, `${PKI}/certlet/previous`]
    expect(files.map((file) => modeOf(path(file)))).toEqual([0o644, 0o640, 0o600, 0o700])
    expect(readdirSync(path(`${PKI}/certlet`))).toEqual(['previous'])

    const previous = await readPrevious(scene.remote, scene.pki)
    expect(previous.map(({ chain, keyMatches, replacedBy }) => [chain[0].pem, keyMatches, replacedBy])).toEqual(
      leaves.map(() => [OLD.pem, true, NEW.certificate.fingerprint]),
    )
    for (const { key } of [OLD, NEW])
      for (const part of [key.split('\n')[2], base64(key).slice(120, 180)]) expect(exposed.join()).not.toContain(part)
  })
})

describe('a kubeconfig', () => {
  const json = ({ pem, key }) =>
    JSON.stringify({ users: [{ user: { 'client-key-data': base64(key), 'client-certificate-data': base64(pem) } }] })
  const FORMS = {
    'with a BOM and CRLF': (pair) => `\ufeff${kubeconfig(embedded(pair)).replaceAll('\n', '\r\n')}`,
    'with quotes and comments': (pair) =>
      kubeconfig(embedded(OLD).replace(/^ /gm, '#') + embedded(pair).replace(/: (.*)/g, ": '$1' # 50% \\n & é")),
    'with values on the next line': (pair) => kubeconfig(embedded(pair).replaceAll(': ', ':\n      ')),
    'as JSON, with no final line feed': json,
    'with several users': (pair) => `${kubeconfig(embedded(OTHER))}- name: next\n  user:\n${embedded(pair)}`,
  }
  test('changes in its two values alone, however it was saved', async () => {
    const scene = await filesScene()
    const forms = Object.values(FORMS)
    const leaves = forms.map((form, index) => scene.addKubeconfig(`form-${index}`, OLD, form(OLD)))
    await scene.apply(leaves.map((leaf) => scene.replacement(leaf, NEW)))
    expect(leaves.map(({ storage }) => scene.read(storage.kubeconfig))).toEqual(forms.map((form) => form(NEW)))
  })

  test('is refused by name if its key is wrapped, its pair is there twice, or it has another pair', async () => {
    const scene = await filesScene()
    const wrapped = embedded(OLD).replace(/(key-data: .{200})/, '$1\n      ')
    for (const login of [wrapped, `${embedded(OLD)}- user:\n${embedded(OLD)}`, embedded(OTHER)]) {
      const leaf = scene.addKubeconfig('admin.conf', OLD, kubeconfig(login))
      await expect(scene.remote.run(replaceableCheck([leaf]))).rejects.toMatchObject({
        code: 'kubeconfig-not-editable',
        message: expect.stringContaining('/etc/kubernetes/admin.conf'),
      })
    }
  })
})

test('a file that is a link stays one, through a revert and a change', async () => {
  const scene = await filesScene()
  const leaf = scene.addPair('apiserver', OLD)
  scene.write('/etc/kubernetes/ssl/other', '')
  renameSync(scene.path(`${PKI}/apiserver.key`), scene.path('/etc/kubernetes/ssl/real.key'))
  symlinkSync('../ssl/real.key', scene.path(`${PKI}/apiserver.key`))
  for (const [change, { pem, key }] of [
    [failingProof, OLD],
    [{}, NEW],
  ]) {
    await scene.apply([scene.replacement(leaf, NEW)], change)
    expect(withoutStore(scene.files()).etc).toEqual({
      pki: { 'apiserver.crt': pem, 'apiserver.key': '-> ../ssl/real.key' },
      ssl: { other: '', 'real.key': key },
    })
  }
})

test("a revert keeps the new pair of each expired leaf, and restores the others and the kubelet's link", async () => {
  const scene = await filesScene()
  const leaves = [scene.addPair('apiserver', EXPIRED), scene.addPair('etcd-peer', OLD), scene.addRotatedLogin(OLD)]
  const expected = withoutStore(scene.files())
  Object.assign(expected.etc.pki, { 'apiserver.crt': NEW.pem, 'apiserver.key': NEW.key })
  const replacements = leaves.map((leaf) => scene.replacement(leaf, NEW))
  const { report } = await scene.apply(replacements, failingProof)
  expect([withoutStore(scene.files()), report.values.get('kept')]).toEqual([expected, 'apiserver'])
})

test("a kubelet's link to nothing is repaired", async () => {
  const scene = await filesScene()
  const leaf = { ...scene.addRotatedLogin(OLD), chain: [] }
  rmSync(readlinkSync(scene.path(LOGIN)))
  await scene.apply([scene.replacement(leaf, NEW)])
  expect(scene.read(LOGIN)).toBe(NEW.pem + NEW.key)
})

test.for([
  ['certificate-changed', ({ write }) => write(`${PKI}/apiserver.crt`, OTHER.pem)],
  ['key-gone', ({ path }) => rmSync(path(`${PKI}/certlet/new-1/apiserver.key`))],
  ['newer-format', ({ write }) => write(`${PKI}/certlet/previous/format`, '2\n')],
  [
    'same-file',
    ({ path }) => {
      rmSync(path(`${PKI}/etcd-peer.key`))
      symlinkSync('apiserver.key', path(`${PKI}/etcd-peer.key`))
    },
  ],
  [
    'among-manifests',
    ({ path, write }) => {
      write('/etc/kubernetes/manifests/key', OLD.key)
      rmSync(path(`${PKI}/etcd-peer.key`))
      symlinkSync('../manifests/key', path(`${PKI}/etcd-peer.key`))
    },
  ],
])('%s is refused before any write', async ([code, disturb]) => {
  const scene = await filesScene()
  const replacements = ['apiserver', 'etcd-peer'].map((name) => scene.replacement(scene.addPair(name, OLD), NEW))
  disturb(scene)
  const before = scene.files().etc
  await expect(scene.apply(replacements)).rejects.toMatchObject({ code })
  expect([scene.files().etc, existsSync(scene.path('/var/lib/kubelet/pki/certlet'))]).toEqual([before, false])
})
