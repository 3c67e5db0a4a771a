// Ansible itself judges the INI and YAML readers. No host is reached.
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { readInventory } from '../../../src/features/nodes/inventory/read.js'
import {
  byName,
  LAYERED_INI,
  LAYERED_YAML,
  read,
  VARS_FOLDERS,
  writeFiles,
} from '../../features/nodes/inventory/samples.js'
import { scratch } from '../../support/cli.js'

const FOR_ALL = { ...VARS_FOLDERS, 'group_vars/all.yml': 'ansible_user: over-the-file\n' }

test.each([
  ['hosts.ini', LAYERED_INI, VARS_FOLDERS],
  ['hosts.yml', LAYERED_YAML, VARS_FOLDERS],
  ['hosts', LAYERED_INI, FOR_ALL],
])('%s reads as ansible-inventory reads it', async (name, text, folders) => {
  const dir = writeFiles(scratch(), { ...folders, [name]: text })
  const env = { HOME: dir, LC_ALL: 'C.UTF-8', ANSIBLE_INVENTORY_UNPARSED_FAILED: 'true' }
  const { stdout } = await execa('ansible-inventory', ['-i', name, '--list'], { cwd: dir, env, stdin: 'ignore' })
  const theirs = Object.entries(JSON.parse(stdout)._meta.hostvars).map(([host, variables]) => [
    host,
    { target: variables.ansible_host, user: variables.ansible_user, port: Number(variables.ansible_port) },
  ])
  const ours = byName(await readInventory(join(dir, name)))
  expect(theirs.length).toBeGreaterThan(5)
  expect(ours).toEqual(Object.fromEntries(theirs))
  expect(read(stdout)).toEqual(ours)
})

test('plain variables resolve as Ansible resolves them', async () => {
  const dir = writeFiles(scratch(), {
    hosts: '[g]\na rack=01\nb rack=7 site=line.example\nc rack=x\n[g:vars]\nsite=low.example\n',
    'group_vars/all.yml': 'ansible_host: "{{ inventory_hostname }}{{ gap }}-{{rack}}.{{ site }}"\ngap: ""\nzone: 1.5\n',
    'group_vars/g.yml': 'site: "z{{ zone }}.example"\n',
    'host_vars/c.yml': 'rack: "010"\n',
  })
  // The debug module runs here, and connects to no host.
  const args = ['all', '-i', 'hosts', '-c', 'local', '-o', '-m', 'debug', '-a', 'msg=<{{ ansible_host }}>']
  const { stdout } = await execa('ansible', args, { cwd: dir, env: { HOME: dir, LC_ALL: 'C.UTF-8' }, stdin: 'ignore' })
  const theirs = [...stdout.matchAll(/^(\w+) \|.*<(.*)>/gm)].map(([, host, target]) => [host, { target }])
  expect(theirs).toHaveLength(3)
  expect(byName(await readInventory(join(dir, 'hosts')))).toEqual(Object.fromEntries(theirs))
})
