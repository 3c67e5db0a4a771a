import { chmodSync, rmSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { stringify } from 'yaml'
import { DEFAULT_CONFIG } from '../../../src/features/demo/machine.js'
import {
  clientPair,
  embedding,
  inspect,
  KUBEADM_FLAGS,
  KUBECONFIG,
  kubeconfigOf,
  naming,
  put,
} from '../../support/kubelet-files.js'
import { startSandbox } from '../../support/sandbox.js'

const [valid, expired] = [clientPair(30), clientPair(-1)]
const CONFIG = '/var/lib/kubelet/config.yaml'
const RENEWED = '/var/lib/kubelet/pki/kubelet-client-current.pem'
const BOOTSTRAP = '/etc/kubernetes/bootstrap-kubelet.conf'
const NO_BOOTSTRAP = KUBEADM_FLAGS.slice(1)
const yamlOf = (user, others) => stringify(kubeconfigOf(user, others), { lineWidth: 0 })
const config = (yaml) => ({ [CONFIG]: `${DEFAULT_CONFIG}${yaml}\n` })
const RENEWING = { ...config('rotateCertificates: true'), [RENEWED]: valid.pem + valid.key }

/** A kubeadm node whose files are then replaced: by text, by `{ linkTo }`, or by nothing. */
async function nodeWith(files, flags = KUBEADM_FLAGS) {
  const box = await startSandbox()
  onTestFinished(() => box.close())
  const [node] = box.nodes
  await node.setArguments(flags)
  put(node, KUBECONFIG, yamlOf(embedding(valid)))
  for (const [path, content] of Object.entries(files)) {
    put(node, path, typeof content === 'string' ? content : '')
    if (typeof content !== 'string') rmSync(join(node.root, path))
    if (content?.linkTo) symlinkSync(content.linkTo, join(node.root, path))
  }
  return node
}

const FORMS = {
  YAML: yamlOf,
  'folded YAML': (user) =>
    yamlOf(user).replace(
      /(-data:) (\S+)/g,
      (_, key, data) => `${key} |\n        ${data.match(/.{1,76}/g).join('\n        ')}`,
    ),
  'quoted YAML': (user) => stringify(kubeconfigOf(user), { defaultStringType: 'QUOTE_SINGLE', lineWidth: 0 }),
  'YAML from Windows': (user) => `\ufeff---\n${yamlOf(user)}`.replaceAll('\n', '\r\n'),
  'YAML with comments': (user) => `# it's "new\n${yamlOf(user).replace(/(\w)$/gm, '$1 # a: [b')}`,
  JSON: (user) => JSON.stringify(kubeconfigOf(user), null, 2),
  'JSON on one line': (user) => JSON.stringify(kubeconfigOf(user)),
}

test.each(Object.keys(FORMS))('a kubeconfig in %s is judged, and no secret leaves the node', async (form) => {
  const node = await nodeWith({ '/etc/kubernetes/my pki/old.pem': expired.key + expired.pem })
  const secrets = { token: 'abcdef.0123456789abcdef', password: 'hunter2 #"tiger"\\', username: 'a' }
  const both = embedding({ pem: valid.pem + valid.key, key: valid.key })
  for (const [user, cause] of [
    [both, undefined],
    [embedding(expired), `${KUBECONFIG} embeds a client certificate that expired on`],
    [naming('my pki/old.pem'), '/etc/kubernetes/my pki/old.pem, that expired on'],
  ]) {
    put(node, KUBECONFIG, FORMS[form]({ ...secrets, ...user }))
    const { kubelet, apiEndpoint, said } = inspect(node)
    expect(apiEndpoint).toBe('192.0.2.1')
    expect(kubelet.startProblem?.cause).toEqual(cause && expect.stringContaining(cause))
    const keys = [valid, expired].flatMap((pair) => [
      pair.key.split('\n')[2],
      embedding(pair)['client-key-data'].slice(100, 130),
    ])
    for (const secret of [...keys, '0123456789abcdef', 'hunter2', 'tiger', 'PRIVATE'])
      expect(said).not.toContain(secret)
  }
})

const EXPIRED = { [KUBECONFIG]: yamlOf(embedding(expired)) }
const CLIENT_CA = config('authentication:\n  x509:\n    clientCAFile: "ca.crt"')
const IN_FILES = { [KUBECONFIG]: yamlOf(naming('/a.crt', '/a.key')), '/a.crt': valid.pem }
const withCluster = (cluster) => ({
  [KUBECONFIG]: stringify({ ...kubeconfigOf(embedding(valid)), clusters: [{ name: 'kubernetes', cluster }] }),
})
const server = 'https://[2001:db8::1]:6443'
const DROP_INS = [...KUBEADM_FLAGS, '--config-dir=/etc/k.d']
const SWAP = { '/proc/swaps': 'Filename Type Size Used Priority\n/swap.img file 1024 0 -2\n' }

test.each([
  ['an expired login beside a renewed one', { ...EXPIRED, ...RENEWING }, 'embeds a client certificate that expired'],
  ['an expired login that nothing renews', EXPIRED, 'expired', NO_BOOTSTRAP],
  ['an expired login elsewhere', { '/srv/k': EXPIRED[KUBECONFIG] }, '/srv/k embeds', ['--kubeconfig', '/srv/k']],
  ['an expired issuer', { [KUBECONFIG]: yamlOf(embedding({ ...valid, pem: valid.pem + expired.pem })) }, 'expired'],
  ['no kubeconfig', { [KUBECONFIG]: null }, `${KUBECONFIG} is missing`],
  ['a damaged kubeconfig', { [KUBECONFIG]: 'users: [\nx: "' }, `${KUBECONFIG} is not valid YAML`],
  ['no server', withCluster({}), `${KUBECONFIG} names no server`],
  ['a damaged CA', withCluster({ server, 'certificate-authority-data': 'bm9wZQ==' }), 'in certificate-authority-data'],
  ['a damaged CA file', { ...withCluster({ server, 'certificate-authority': '/ca' }), '/ca': 'text' }, '/ca holds no'],
  ['a token that would need the bootstrap file', { [KUBECONFIG]: yamlOf({ token: 'a' }) }, `${BOOTSTRAP} is missing`],
  [
    'a dangling login',
    { [KUBECONFIG]: yamlOf(naming(RENEWED)), [RENEWED]: { linkTo: 'gone' } },
    `${RENEWED} is a link to nothing`,
  ],
  ['a lost key', IN_FILES, '/a.key is missing'],
  ['another key', { [KUBECONFIG]: yamlOf(embedding({ ...valid, key: expired.key })) }, "is not its certificate's"],
  ['another key in a file', { ...IN_FILES, '/a.key': expired.key }, "is not its certificate's"],
  ['an emptied renewed login', { ...RENEWING, [RENEWED]: '' }, `${RENEWED} is empty`],
  ['no configuration', { [CONFIG]: null }, `${CONFIG} is missing`],
  ['a damaged configuration', config('a: b\n c: d'), `${CONFIG} is not valid YAML (line 3)`],
  ['no client CA', CLIENT_CA, '/var/lib/kubelet/ca.crt is missing'],
  [
    'a client CA that is none',
    { '/ca': 'text' },
    '/ca holds no certificate',
    [...KUBEADM_FLAGS, '--client-ca-file=/ca'],
  ],
  ['no folder of drop-ins', {}, '/etc/k.d is missing', DROP_INS],
  [
    'a dangling drop-in',
    { '/etc/k.d/a/b.conf': { linkTo: 'gone' } },
    '/etc/k.d/a/b.conf is a link to nothing',
    DROP_INS,
  ],
  ['swap', SWAP, 'swap is on'],
  ['a stopped runtime', config('containerRuntimeEndpoint: unix:///run/c.sock'), 'socket /run/c.sock is missing'],
])('a kubelet would not start again with %s', async (_, files, cause, flags = KUBEADM_FLAGS) => {
  expect(inspect(await nodeWith(files, flags)).kubelet.startProblem?.cause).toContain(cause)
})

test('nor with a new binary that cannot be run', async () => {
  const node = await nodeWith({})
  chmodSync(join(node.root, 'usr/bin/kubelet'), 0o644)
  expect(inspect(node).kubelet.startProblem?.cause).toBe('/usr/bin/kubelet is not executable')
})

const commentedOut = `    # client-certificate-data: ${embedding(expired)['client-certificate-data']}\n`

test.each([
  ["kubeadm's files", { ...RENEWING, [KUBECONFIG]: yamlOf(naming(RENEWED)) }],
  ['an embedded CA', withCluster({ server, 'certificate-authority-data': btoa(valid.pem) })],
  ['a CA file', { ...withCluster({ server, 'certificate-authority': '/ca' }), '/ca': valid.pem }],
  ['an expired login that is commented out', { [KUBECONFIG]: yamlOf(embedding(valid)) + commentedOut }],
  [
    'an expired user that is not current',
    { [KUBECONFIG]: yamlOf(embedding(valid), [{ name: 'old', user: embedding(expired) }]) },
  ],
  ['an expired kubeconfig that is not its own', { ...EXPIRED, '/k': yamlOf(embedding(valid)) }, ['--kubeconfig=/k']],
  ['an expired login, a renewed one and no bootstrap flag', { ...EXPIRED, ...RENEWING }, NO_BOOTSTRAP],
  ['an expired login and a bootstrap kubeconfig', { ...EXPIRED, ...RENEWING, [BOOTSTRAP]: yamlOf({ token: 'a' }) }],
  ['a plugin for a login', { [KUBECONFIG]: yamlOf({ exec: { command: '/bin/a', args: ['-i', 'b'] } }) }, NO_BOOTSTRAP],
  ['a pair in files', { ...IN_FILES, '/a.key': valid.key }],
  ['a client CA', { ...CLIENT_CA, '/var/lib/kubelet/ca.crt': valid.pem }],
  [
    'a lost client CA that a flag overrides',
    { ...CLIENT_CA, '/ca': valid.pem },
    [...KUBEADM_FLAGS, '--client-ca-file=/ca'],
  ],
  ['a list that only Go reads', config('clusterDNS: [\n10.96.0.10, # one\n10.96.0.11\n]\n---\nx')],
  ['swap that it allows', { ...SWAP, ...config('failSwapOn: false') }],
])('a kubelet would start again with %s', async (_, files, flags = KUBEADM_FLAGS) => {
  expect(inspect(await nodeWith(files, flags)).kubelet.startProblem).toBeUndefined()
})

test.each([
  ['by name', naming('/var/lib/kubelet/pki/kubelet.crt', '/var/lib/kubelet/pki/kubelet.key')],
  ['by a relative path', naming('../../var/lib/kubelet/pki/kubelet.crt', '/own.key')],
  ['through a link', naming('/link')],
  ['for its key alone', naming('/own.crt', '/var/lib/kubelet/pki/kubelet.key')],
])('a login with the serving pair is found %s', async (_, user) => {
  const node = await nodeWith({ [KUBECONFIG]: yamlOf(user), '/link': { linkTo: 'var/lib/kubelet/pki/kubelet.crt' } })
  expect(inspect(node).kubelet.sharedLogin?.kubeconfig).toBe(KUBECONFIG)
})

test('drop-ins count in subfolders, in the order in which the kubelet walks them', async () => {
  const node = await nodeWith({}, DROP_INS)
  const portAfter = (path, port) => {
    put(node, `/etc/k.d/${path}`, `${DEFAULT_CONFIG}port: ${port}\n`)
    return inspect(node).kubelet.port
  }
  const files = ['.hidden/a.conf', 'a/b/z.conf', 'a.conf', 'a/z.conf', 'b/c.conf', 'c/d.yaml']
  expect(files.map((path, index) => portAfter(path, index + 1))).toEqual([1, 2, 3, 3, 5, 5])
})
