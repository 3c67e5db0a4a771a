import { expect, test } from 'vitest'
import { Reply } from '../../../src/core/node/reply.js'
import { findBootstrapConfig, withoutBootstrapSetting } from '../../../src/features/kubelet-certs/mode/config-file.js'

const KIND = 'kind: KubeletConfiguration\n'
const ON = 'serverTLSBootstrap: true\n'
const edit = (text) => withoutBootstrapSetting({ path: '/config.yaml', text }).edited

test.each([
  ['as kubeadm writes it', `${KIND}${ON}port: 1\n`, `${KIND}port: 1\n`],
  ['with CRLF', 'kind: K\r\nserverTLSBootstrap: true\r\nport: 1\r\n', 'kind: K\r\nport: 1\r\n'],
  ['with a BOM', `\uFEFF${ON}${KIND}`, `\uFEFF${KIND}`],
  ['with no last line feed', `${KIND}${ON.trim()}`, KIND],
  ['with quotes and comments', `# Grüße\n"serverTLSBootstrap" : yes # why\n${KIND}# ${ON}`, `# Grüße\n${KIND}# ${ON}`],
  ['with the setting twice', `${ON}${KIND}${ON}`, KIND],
])('a configuration %s loses the setting, and no other byte', (_, text, stock) => {
  expect(edit(text)).toBe(stock)
})

test.each([
  ['JSON', '{"kind": "KubeletConfiguration", "serverTLSBootstrap": true}'],
  ['a value on the next line', `${KIND}serverTLSBootstrap:\n  true\n`],
  ['bytes that are not UTF-8', `# Gr\uFFFDe\n${KIND}${ON}`],
])('a configuration with %s is refused by name', (_, text) => {
  expect(() => edit(text)).toThrow('cannot edit /config.yaml')
})

test.each([
  ['the file alone', [KIND + ON], '', true],
  ['the file, beside a flag in a comment', [KIND + ON], '# --rotate-server-certificates', true],
  ['nothing', [KIND], '', false],
  ['a drop-in too', [KIND + ON, KIND + ON], '', false],
  ["the operator's flag too", [KIND + ON], 'KUBELET_EXTRA_ARGS=--rotate-server-certificates', false],
])('serverTLSBootstrap that is set by %s', (_, files, flags, isFound) => {
  const reply = new Reply(files.map((text, index) => `\nM config-path\n/${index}\nM config\n${text}`).join(''), 'M')
  expect(findBootstrapConfig(reply, flags)).toEqual(isFound ? { path: '/0', text: files[0] } : undefined)
})
