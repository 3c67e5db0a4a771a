import { appendFileSync, existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { exportBundle } from '../../../src/features/ca/export.js'
import { initialised, snapshot } from '../../support/cli.js'
import { CA_EXTENSIONS, openssl, opensslCertificate } from '../../support/openssl.js'

const certlet = await initialised()
const at = (path) => join(certlet.dir, path)
const exported = (options) => exportBundle({ dir: certlet.dir, format: 'pem', force: false, ...options })

const second = opensslCertificate({ subject: '/CN=second', extensions: CA_EXTENSIONS })
const bundle = certlet.read('pki/kubelet-ca.crt') + second.pem
appendFileSync(at('pki/kubelet-ca.crt'), second.key + second.pem)

test('PEM is the whole bundle, without a key that was pasted into its file', async () => {
  expect((await certlet.run('pki export', {}, { stripFinalNewline: false })).stdout).toBe(bundle)
})

test('openssl reads the trust store, in which each CA has an alias and the mark that Java needs', async () => {
  const { stdout: store } = await certlet.run(
    'pki export --format pkcs12',
    {},
    { encoding: 'buffer', stripFinalNewline: false },
  )
  const text = openssl('pkcs12 -in store -nomacver -passin pass:', { store })
  expect(text.match(/-----BEGIN[^-]+-----[^-]+-----END[^-]+-----\n/g).join('')).toBe(bundle)
  expect(new Set(text.match(/friendlyName: kubelet-ca-\w+/g)).size).toBe(2)
  expect(text.match(/2\.16\.840\.1\.113894\.746875\.1\.1|Trusted key usage/g)).toHaveLength(2)
  await certlet.ok('pki export -o ca.p12')
  expect(readFileSync(at('ca.p12'))).toEqual(Buffer.from(store))
})

test('a ConfigMap has the default place or the given one, in words that YAML 1.1 keeps as text', () => {
  const configMap = (place) => parse(exported({ format: 'configmap', ...place }).bytes.toString(), { version: '1.1' })
  expect(configMap({})).toEqual({
    apiVersion: 'v1',
    kind: 'ConfigMap',
    metadata: { name: 'kubelet-ca', namespace: 'kube-system' },
    data: { 'kubelet-ca.crt': bundle },
  })
  expect(configMap({ name: 'no', namespace: '123', key: 'ca.crt' })).toMatchObject({
    metadata: { name: 'no', namespace: '123' },
    data: { 'ca.crt': bundle },
  })
  expect(() => configMap({ name: 'a\nb: c' })).toThrow('Kubernetes would refuse --name')
  expect(() => exported({ name: 'a' })).toThrow('applies to a ConfigMap only')
})

test('a file is replaced only by force, and never a key or a file of the folder', () => {
  writeFileSync(at('notes'), 'mine')
  writeFileSync(at('copy'), certlet.read('pki/kubelet-ca.key'))
  symlinkSync(at('certlet.yaml'), at('link'))
  const before = snapshot(certlet.dir)
  expect(() => exported({ output: at('notes') })).toThrow('exists already')
  for (const path of ['pki/kubelet-ca.key', 'pki/kubelet-ca.crt', 'copy', 'link', 'pki', 'absent/file']) {
    expect(() => exported({ output: at(path), force: true })).toThrow(expect.objectContaining({ code: 'bad-output' }))
  }
  expect(snapshot(certlet.dir)).toEqual(before)
  exported({ output: at('notes'), force: true })
  exported({ output: at('notes') })
  expect([certlet.read('notes'), existsSync(at('absent'))]).toEqual([bundle, false])
})
