import fc from 'fast-check'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { editManifest, withoutBundleVolume } from '../../../src/features/trust/api-server/edit-manifest.js'
import { Manifest } from '../../../src/features/trust/api-server/manifest.js'
import { seeded } from '../../support/arbitraries.js'
import { manifestText } from '../../support/control-plane.js'

const FLAG = '--kubelet-certificate-authority'
const plain = manifestText()
const edit = (text, file, digest) => editManifest(new Manifest(text), file, digest).text

test.each([
  ['as kubeadm writes it', plain, ''],
  ['with CRLF', plain.replaceAll('\n', '\r\n'), ''],
  ['with a BOM and a comment', `\uFEFF# Managed by hand.\n---\n${plain}`, ''],
  ['with no annotations', plain.replace(/ {2}annotations:\n.*\n/, ''), ''],
  ['with its flags in args', plain.replace('- kube-apiserver\n', '- /bin/kube-apiserver\n    args:\n'), ''],
  ['with another CA file', manifestText(`${FLAG}=/etc/kubernetes/pki/ca.crt  # why`), '/etc/kubernetes/pki/ca.crt'],
  ['with that in quotes', manifestText(`'${FLAG}=/a.crt'`), '/a.crt'],
])('a manifest %s takes the flag, and is the same bytes without it', (_, text, earlier) => {
  const edited = edit(edit(text, '/b.crt', '1'), '/b.crt', '2')
  const { metadata, spec } = parse(edited)
  const { command, args = [] } = spec.containers[0]
  expect([...command, ...args].filter((word) => word.startsWith(FLAG))).toEqual([`${FLAG}=/b.crt`])
  expect(metadata.annotations['certlet/kubelet-ca-sha256']).toBe('2')
  expect(edit(edited, earlier, '')).toBe(text)
})

const MOUNT =
  '    - mountPath: /etc/kubernetes/pki/kubelet-ca.crt\n      name: certlet-kubelet-ca\n      readOnly: true\n'
const VOLUME =
  '  - hostPath:\n      path: /etc/kubernetes/pki/kubelet-ca.crt\n      type: FileOrCreate\n    name: certlet-kubelet-ca\n'
const mountedFirst = plain.replace('volumeMounts:\n', `$&${MOUNT}`).replace('volumes:\n', `$&${VOLUME}`)

test.each([
  ['first', mountedFirst, plain],
  ['last', plain.replace('  hostNetwork', `${MOUNT}$&`) + VOLUME, plain],
  ['with CRLF', mountedFirst.replaceAll('\n', '\r\n'), plain.replaceAll('\n', '\r\n')],
  ['nowhere', plain, plain],
])("the bundle's volume, which kubeadm wrote %s, is taken out to the byte", (_, text, stock) => {
  expect(withoutBundleVolume(new Manifest(text)).text).toBe(stock)
})

test('any path stays one word of the command', () => {
  const path = fc.string({ minLength: 1, unit: fc.constantFrom(...'/a "\':#\n\\-é') })
  const property = fc.property(path, (file) => {
    expect(parse(edit(plain, file, 'x')).spec.containers[0].command).toContain(`${FLAG}=${file}`)
  })
  fc.assert(property, seeded(60))
})

test.each([
  ['JSON', JSON.stringify(parse(plain), null, 2), 'one to a line'],
  ['two documents', `${plain}---\n${plain}`, 'not one YAML document'],
  ['an alias', plain.replace('name: certs}', 'name: &n certs}').replace(/certs\n$/, '*n\n'), 'aliases'],
  ['a wrapper', plain.replace('- kube-apiserver', '- sh'), 'no container'],
  ['the flag twice', manifestText(`${FLAG}=/a`, `${FLAG}=/b`), 'more than once'],
  ['the flag in two words', manifestText(FLAG, '/a'), 'not joined'],
  ['nothing', '', 'no container'],
])('a manifest of %s is refused', (_, text, why) => {
  expect(() => edit(text, '/b.crt', '1')).toThrow(why)
})

test('a path leads to the host through the deepest mount, and only a whole folder name matches', () => {
  const manifest = new Manifest(plain.replace('      path: /etc/kubernetes/pki', '      path: /srv/pki/'))
  expect(manifest.hostPathOf('/etc/kubernetes/pki/ca.crt')).toBe('/srv/pki/ca.crt')
  expect(manifest.hostPathOf('/etc/kubernetes/pki2/ca.crt')).toBeUndefined()
})
