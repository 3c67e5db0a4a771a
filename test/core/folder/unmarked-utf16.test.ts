import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { scaffoldFolder } from '../../../src/core/folder/scaffold.js'
import { readInventory } from '../../../src/features/nodes/inventory/read.js'
import { readKubeconfigFile } from '../../../src/lib/kube/kubeconfig-file.js'
import { readSshFile } from '../../../src/lib/transport/ssh/files.js'
import { scratch } from './support.js'

test.each([
  ['certlet.yaml', (dir) => ClusterFolder.open(dir)],
  ['.gitignore', (dir) => scaffoldFolder(dir)],
  ['hosts', (dir) => readInventory(join(dir, 'hosts'))],
  ['host_vars/a.yml', (dir) => readInventory(join(dir, 'hosts'))],
  ['kubeconfig', (dir) => readKubeconfigFile(join(dir, 'kubeconfig'))],
  ['known_hosts', (dir) => readSshFile(join(dir, 'known_hosts'))],
])('%s in UTF-16 without a byte-order mark is refused by name, and left as it is', async (name, read) => {
  const [dir, bytes] = [scratch(), Buffer.from('ansible_user: ops\n', 'utf16le')]
  const path = join(dir, name)
  writeFileSync(join(dir, 'hosts'), '[kube_node]\na\n')
  mkdirSync(dirname(path), { recursive: true })
  writeFileSync(path, bytes)
  await expect(async () => read(dir)).rejects.toThrow(
    `${name}: it is binary, or UTF-16 without a byte-order mark; save`,
  )
  expect(readFileSync(path)).toEqual(bytes)
})
