import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { setProxy } from '../../src/features/proxy/settings/set.js'
import { scratch } from './cli.js'
import { cluster } from './cluster.js'
import { CA_EXTENSIONS, opensslCertificate } from './openssl.js'
import { startProxy } from './proxy.js'

export const PASSWORD = 'hunter2 @:%$"\\\'#'

/** Nodes with a containerd, and a proxy that forwards nowhere. `set` records it in the folder. */
export async function behindProxy(count, { imported = true, runtime = true, ...rules } = {}) {
  const scene = await cluster(count)
  const { certlet, nodes } = scene
  const credentials = { user: 'ops', password: PASSWORD }
  const proxy = await startProxy({ credentials, ...rules })
  onTestFinished(() => proxy.close())
  if (runtime) for (const node of nodes) node.addRuntime('containerd')
  const entries = nodes.map(({ name, kubeletPort }) => `  - { name: ${name}, kubeletPort: ${kubeletPort} }\n`)
  const edit = (change) => writeFileSync(join(certlet.dir, 'certlet.yaml'), change(certlet.read('certlet.yaml')))
  if (imported) edit((text) => text.replace(/^nodes:.*\n/m, `nodes:\n${entries.join('')}`))
  const set = () => storePassword(certlet, PASSWORD, { httpsProxy: proxy.url })
  return { ...scene, proxy, credentials, edit, set }
}

/** As `proxy set --password-stdin`, which would need a process of its own. */
export const storePassword = ({ dir }, password, settings = {}) =>
  setProxy(dir, { username: 'ops', ...settings, prompter: { secret: async () => password } })

export const passwordOf = (node, unit) => decodeURIComponent(new URL(node.environment(unit).HTTPS_PROXY).password)

/** The kubelet's restart fails at once, and prints the environment file, while that file holds `text`. */
export function failKubeletRestart(node, text) {
  const file = join(node.root, 'etc/certlet/proxy.env')
  node.standIn('systemctl', `if [ "$*" = 'restart kubelet' ] && grep -sF '${text}' ${file}; then exit 1; fi\nreal "$@"`)
}

export function proxyCaFile() {
  const path = join(scratch(), 'proxy-ca.pem')
  writeFileSync(path, opensslCertificate({ subject: '/CN=Proxy CA', extensions: CA_EXTENSIONS }).pem)
  return path
}
