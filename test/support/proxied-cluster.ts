import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { cluster } from './cluster.js'
import { startProxy } from './proxy.js'

export const PASSWORD = 'hunter2 @:%$"\\\'#'

/** Nodes with a containerd, and a proxy that forwards nowhere. `set` records it in the folder. */
export async function behindProxy(count, { imported = true, ...rules } = {}) {
  const scene = await cluster(count)
  const { certlet, nodes } = scene
  const credentials = { user: 'ops', password: PASSWORD }
  const proxy = await startProxy({ credentials, ...rules })
  onTestFinished(() => proxy.close())
  for (const node of nodes) node.addRuntime('containerd')
  const entries = nodes.map(({ name, kubeletPort }) => `  - { name: ${name}, kubeletPort: ${kubeletPort} }\n`)
  const edit = (change) => writeFileSync(join(certlet.dir, 'certlet.yaml'), change(certlet.read('certlet.yaml')))
  if (imported) edit((text) => text.replace(/^nodes:.*\n/m, `nodes:\n${entries.join('')}`))
  const set = () =>
    certlet.ok(`proxy set --https-proxy ${proxy.url} --username ops --password-stdin`, {}, { input: PASSWORD })
  return { ...scene, proxy, credentials, edit, set }
}

export const passwordOf = (node, unit) => decodeURIComponent(new URL(node.environment(unit).HTTPS_PROXY).password)
