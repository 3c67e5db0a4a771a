import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { nodeObject, startApiServer } from './api-server.js'
import { dial } from './ca-rotation.js'
import { cluster } from './cluster.js'
import { manifestText, runApiServer } from './control-plane.js'
import { CA_EXTENSIONS, opensslCertificate } from './openssl.js'

export const FLAG = '--kubelet-certificate-authority'
export const CONTROL_PLANE = { 'node-role.kubernetes.io/control-plane': '' }
export const OTHER_FILE = 'etc/kubernetes/pki/corp.crt'

/** A recorded control plane and worker whose kubelets another CA signed. The API server has these flags. */
export async function underOtherCa(flags = [`${FLAG}=/${OTHER_FILE}`]) {
  const scene = await cluster(2)
  const { nodes, certlet } = scene
  const ca = opensslCertificate({ subject: '/CN=corp', extensions: CA_EXTENSIONS })
  for (const node of nodes) {
    const extensions = [`subjectAltName=IP:${node.address},IP:127.0.0.1`]
    const { pem, key } = opensslCertificate({ subject: `/CN=${node.name}`, issuer: ca, extensions })
    writeFileSync(join(node.pkiDir, 'kubelet.crt'), pem)
    writeFileSync(join(node.pkiDir, 'kubelet.key'), key)
    await node.restart()
  }
  const record = (chosen) => {
    const entries = chosen.map((node) => ({
      name: node.name,
      kubeletPort: node.kubeletPort,
      role: node === nodes[0] ? 'control-plane' : 'worker',
    }))
    const text = certlet.read('certlet.yaml').replace(/^nodes:.*$/m, `nodes: ${JSON.stringify(entries)}`)
    writeFileSync(join(certlet.dir, 'certlet.yaml'), text)
  }
  record(nodes)
  const labels = [CONTROL_PLANE, {}]
  const objects = nodes.map(({ name, address }, index) => nodeObject(name, { InternalIP: address }, labels[index]))
  const api = await startApiServer({ nodes: objects })
  const plane = runApiServer(nodes[0], manifestText(...flags))
  plane.write(OTHER_FILE, ca.pem)
  // It reads its CA file at start, and only then.
  let loaded = ca.pem
  plane.answer = (text) => {
    const [, file] = new RegExp(`${FLAG}=/(.*)`).exec(text) ?? []
    if (file) loaded = plane.read(file)
    return 'ok'
  }
  const verdicts = () => Promise.all(nodes.map((node) => dial(node, loaded)))
  return { ...scene, ca, api, plane, record, verdicts, loaded: () => loaded, kube: `--kubeconfig ${api.kubeconfig()}` }
}
