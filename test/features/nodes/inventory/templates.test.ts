import { join } from 'node:path'
import { expect, test } from 'vitest'
import { scratch } from '../../../support/cli.js'
import { read, writeFiles } from './samples.js'

const HOST = '{{ inventory_hostname }}.{{ site }}'

test.each([
  `[g]\na\n[g:vars]\nansible_host="${HOST}"\nsite=lab.example`,
  `a ansible_host="${HOST}" site=lab.example\n[all:vars]\nsite=other.example`,
  `all:\n  hosts:\n    a: {zone: lab}\n  vars:\n    ansible_host: "${HOST}"\n    site: "{{zone}}{{ gap }}.example"\n    gap: ""`,
  JSON.stringify({ _meta: { hostvars: { a: { ansible_host: HOST, site: 'lab.example' } } }, g: { hosts: ['a'] } }),
])('a template may name any plain variable: %j', (text) => {
  expect(read(text)).toEqual({ a: { target: 'a.lab.example' } })
})

test("such variables have Ansible's precedence, through group_vars and host_vars", () => {
  const dir = writeFiles(scratch(), {
    'group_vars/all.yml': `ansible_host: "${HOST}"\nansible_private_key_file: "{{ inventory_dir }}/key"\n`,
    'group_vars/g/site.yml': 'site: group.example\n',
    'group_vars/g/other.yml': 'not: [read\n',
    'host_vars/c.yml': 'site: file.example\n',
  })
  const identity = join(dir, 'key')
  expect(read('[g]\na\nb site=line.example\nc site=line.example\n[g:vars]\nsite=low.example', { dir })).toEqual({
    a: { target: 'a.group.example', identity },
    b: { target: 'b.line.example', identity },
    c: { target: 'c.file.example', identity },
  })
})

test.each([
  ['other: x', /names a variable that is not set/],
  ['site: "{{ site }}{{ site }}"', /refers to itself/],
  ['site: "{{ x | lower }}"\n    x: y', /more than plain variables/],
  ['site: [x]', /more than plain variables/],
  ['site: !vault x', /is encrypted/],
  ['site: 010', /a number that Ansible would write differently/],
  ['site: 10.10', /a number that Ansible would write differently/],
  ['site: "{{ ansible_password }}"\n    ansible_password: hunter2', /may hold a secret/],
])('what only Ansible can work out is refused: %j', (variable, cause) => {
  const text = `all:\n  hosts: {a: }\n  vars:\n    ansible_host: "${HOST}.example"\n    ${variable}\n`
  expect(() => read(text)).toThrow(cause)
  expect(() => read(text)).toThrow('line 4: ansible_host of "a"')
})

test('a number in quotes is text', () => {
  expect(read('all:\n  hosts:\n    a: {net: "10.10", ansible_host: "{{ net }}.0.1"}').a.target).toBe('10.10.0.1')
})

test.each([
  ["a ansible_ssh_common_args='-J one.example,two.example'", /line 1: the proxy .* more than one plain jump host/],
  ['a\n[bastion]\nj1\nj2', /line 1: "a" may lie behind any of the bastions j1, j2/],
])('a host behind a way that cannot be recorded is not dialled directly: %j', (text, cause) => {
  expect(() => read(text)).toThrow(cause)
  for (const defaults of [{ via: 'openssh' }, { bastion: 'j1' }]) expect(read(text, { defaults })).toEqual({ a: {} })
})

test('a path with a letter that was not UTF-8 is refused', () => {
  expect(() => read('a ansible_private_key_file=/home/j\uFFFDrg/key')).toThrow(/line 1: .* is not UTF-8/)
})

test.each([
  'ansible_ssh_common_args={{ way }}\nway=-J ops@jump',
  'ansible_ssh_common_args=-o ProxyCommand="ssh -o StrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -W %h:%p ops@jump"',
])('the jump host is found in %j', (variables) => {
  expect(read(`[kube_node]\na\n[all:vars]\n${variables}`)).toEqual({ a: { bastion: 'ops@jump' } })
})
