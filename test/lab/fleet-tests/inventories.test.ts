// Ansible itself judges the INI and YAML readers. No host is reached.
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { readInventory } from '../../../src/cluster/inventory/read.js'
import { byName, LAYERED_INI, LAYERED_YAML, read, VARS_FOLDERS, writeFiles } from '../../cluster/inventory/samples.js'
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
