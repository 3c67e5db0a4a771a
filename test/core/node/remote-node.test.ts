import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { readMembership } from '../../../src/core/context/cluster-view.js'
import { KubeletProbe } from '../../../src/core/node/probe.js'
import { dial } from '../../../src/lib/net/dial.js'
import { seeded } from '../../support/arbitraries.js'
import { snapshot } from '../../support/cli.js'
import { kubeconfigOf, put } from '../../support/kubelet-files.js'
import { connectionLost, connectTo, sandboxNode } from '../../support/local-node.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'

const script = (body) => ({ entry: 'main', sources: [`main() { ${body}; }\n`] })

test('any text reaches a script as one unchanged value', async () => {
  const remote = await connectTo(await sandboxNode())
  const nasty = fc.constantFrom(...'\'"`$\\\n\r\t ;&|<>()*?[]{}!#~-é\x1b', '$(id)', "'\\''", 'a')
  const property = fc.asyncProperty(fc.array(fc.string({ unit: nasty }), { minLength: 1 }), async (texts) => {
    const parameters = Object.fromEntries(texts.map((text, index) => [`text_${index}`, text]))
    const body = Object.keys(parameters).map((name) => `emit text "$${name}"`)
    expect((await remote.run(script(body.join('; ')), parameters)).all('text')).toEqual(texts)
  })
  await fc.assert(property, seeded(40))
})

test('a script that arrives in part runs none of itself', async () => {
  const node = await sandboxNode()
  const remote = await connectTo(node, { intercept: (text, send) => send(text.slice(0, text.lastIndexOf('}'))) })
  await expect(remote.run(script(': >"$root/ran"'))).rejects.toThrow('ended early')
  expect(existsSync(join(node.root, 'ran'))).toBe(false)
})

test("neither a login's banner nor a file's content can pass for part of a reply", async () => {
  const banner = "echo; echo 'Welcome error'; echo busy\n"
  const remote = await connectTo(await sandboxNode(), { intercept: (text, send) => send(banner + text) })
  const reply = await remote.run(script('emit file "$content"'), { content: '\nOTHER error\nbusy\nOTHER end\n' })
  expect([reply.has('error'), reply.text('file')]).toEqual([false, 'OTHER error\nbusy\nOTHER end'])
})

test('a write that fails reads the same on every node, whatever file it was', async () => {
  const remote = await connectTo(await sandboxNode())
  const failing = script(`echo "mkdir: cannot create 'gen-$mark': Read-only file system" >&2; fail cannot-write /pki`)
  await expect(remote.run(failing)).rejects.toThrow('cannot write in /pki (Read-only file system)')
})

test('a reply with an unknown error, or with a path for a generation, is refused', async () => {
  const remote = await connectTo(await sandboxNode())
  await expect(remote.run(script('fail constructor'))).rejects.toThrow('unknown error')
  const reply = await remote.run(script('emit current ../../etc'))
  expect(() => reply.generation('current')).toThrow('is not a generation')
})

test('a proof through the SSH tunnel, on a node without openssl, reconnects too', async () => {
  const node = await sandboxNode()
  const remote = await connectTo(node)
  const facts = { ...(await remote.inspect()), hasOpenssl: false }
  const working = { ...remote.transport, tunnel: (_host, port) => dial('127.0.0.1', port, 30_000) }
  remote.transport = { ...working, tunnel: () => Promise.reject(connectionLost()) }
  remote.options.connect = async () => working
  const { route, chain } = await new KubeletProbe(remote, facts).handshake()
  expect([route, chain[0].der]).toEqual(['tunnel', (await node.served()).raw])
})

test("another CA's key is still set aside when the script that replaces it is sent twice", async () => {
  const node = await sandboxNode()
  for (const type of ['crt', 'key']) put(node, `var/lib/kubelet/pki/kubelet-ca.${type}`, `their ${type}\n`)
  let drops = 1
  const intercept = (text, send) =>
    send(text).then((result) => (drops-- > 0 ? Promise.reject(connectionLost()) : result))
  const remote = await connectTo(node, { intercept })
  const parameters = { aside: 'replaced-1', bundle: 'our crt\n', ca_key: 'our key\n' }
  await remote.run({ entry: 'sync_ca_files', uses: ['ca-files'] }, parameters)
  expect(snapshot(node.pkiDir)).toMatchObject({
    'kubelet-ca.crt.replaced-1': 'their crt\n',
    'kubelet-ca.key.replaced-1': 'their key\n',
    'kubelet-ca.key': 'our key\n',
  })
})

test("a node's cluster CA is read from the kubeconfig that its kubelet runs with, in JSON too", async () => {
  const node = await sandboxNode()
  const [own, other] = ['own', 'other'].map((name) =>
    opensslCertificate({ subject: `/CN=${name}`, extensions: CA_EXTENSIONS }),
  )
  const withCa = (field, value) => {
    const kubeconfig = kubeconfigOf({})
    kubeconfig.clusters[0].cluster[field] = value
    return JSON.stringify(kubeconfig)
  }
  const remote = await connectTo(node)
  const subjects = async () => (await readMembership(remote)).clusterCas.map(({ subject }) => subject)
  expect(await subjects()).toEqual([])
  put(node, 'var/lib/kubelet/kubeconfig', withCa('certificate-authority-data', btoa(other.pem)))
  expect(await subjects()).toEqual(['CN=other'])
  put(node, 'srv/ca.crt', own.pem + readFileSync(join(node.pkiDir, 'kubelet.key'), 'utf8'))
  put(node, 'srv/kubeconfig', withCa('certificate-authority', 'ca.crt'))
  await node.setArguments(['--kubeconfig=/srv/kubeconfig'])
  expect(await subjects()).toEqual(['CN=own'])
})
