// Control planes that are only a folder of files, and that record all that passes between them and the operator.
import { createPrivateKey } from 'node:crypto'
import { readdirSync, readFileSync } from 'node:fs'
import { connectTo } from '../../../support/local-node.js'
import { CA_EXTENSIONS } from '../../../support/openssl.js'
import { folderNode, makeCa, PKI } from '../../cluster-certs/issue-fixtures.js'

export const KEPT = `${PKI}/certlet/ca`

/** As kubeadm made it before 1.19: serial 0, and no key identifier. */
export const oldKubeadmCa = (options = {}) =>
  makeCa({
    extensions: [...CA_EXTENSIONS, 'subjectKeyIdentifier=none', 'authorityKeyIdentifier=none'],
    options: ['-set_serial', '0'],
    ...options,
  })

/** `meddle(script, send)` stands between the operator and the node. */
export async function controlPlane(
  name,
  ca,
  { caKey = ca.key, isClaim = false, shell = ['sh'], meddle = undefined } = {},
) {
  const { pki, root, write } = await folderNode(name, { ca, caKey })
  const traffic = []
  const intercept = async (script, send) => {
    const result = await (meddle ? meddle(script, send) : send(script))
    traffic.push(script, result.stdout, result.stderr)
    return result
  }
  const env = { PATH: process.env.PATH, CERTLET_SANDBOX_ROOT: root }
  const node = await connectTo({ name, env, kubeletPort: 10250 }, { shell, intercept })
  const read = (path) => readFileSync(root + path, 'utf8')
  return {
    spec: node.spec,
    node,
    pki,
    isClaim,
    root,
    write,
    read,
    traffic,
    kept: () => readdirSync(root + KEPT).sort(),
  }
}

/** A key's private numbers, as they would show in hex and in base64 at each of its three alignments. */
export function tracesOf(pem) {
  const { d, p, q } = createPrivateKey(pem).export({ format: 'jwk' })
  return [d, p, q].filter(Boolean).flatMap((number) => {
    const secret = Buffer.from(number, 'base64url')
    return [secret.toString('hex'), ...[0, 1, 2].map((skip) => secret.subarray(skip, skip + 24).toString('base64'))]
  })
}
