import { execFileSync } from 'node:child_process'
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

/**
 * Has a sandbox kubelet read /etc/default/kubelet, and treat serverTLSBootstrap as a real one does. Its requests are
 * answered at once by openssl, with the CA in the folder `signer.dir`; with no folder, it fails every handshake.
 */
export function tlsBootstrapKubelet(node, { readsFlags = true, onStart = () => {} } = {}) {
  const flagFile = join(node.root, 'etc/default/kubelet')
  const current = join(node.pkiDir, 'kubelet-server-current.pem')
  const signer = { dir: undefined, sans: `DNS:${node.name}`, requests: 0, flagFile, current }
  mkdirSync(join(node.root, 'etc/default'), { recursive: true })
  node.atStart((onDisk, kubelet) => {
    const script = '[ ! -e "$0" ] || . "$0"; echo $KUBELET_EXTRA_ARGS'
    const flags = readsFlags ? execFileSync('sh', ['-c', script, flagFile], { encoding: 'utf8' }).trim() : ''
    kubelet.args = [kubelet.args[0], ...flags.split(' ').filter(Boolean)]
    const config = readFileSync(join(node.root, 'var/lib/kubelet/config.yaml'), 'utf8')
    const settings = `${config} ${flags}`.match(/(?<=serverTLSBootstrap: |--rotate-server-certificates=)\w+/g)
    onStart(settings?.at(-1) === 'true')
    if (settings?.at(-1) !== 'true') return onDisk
    if (!existsSync(current)) {
      signer.requests++
      if (!signer.dir) return { cert: '', key: 'none' }
      writeFileSync(current, issue(signer))
    }
    const pem = readFileSync(current, 'utf8')
    return { cert: pem, key: pem }
  })
  return signer
}

function issue({ dir, sans }) {
  const line = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=asked -days 30
    -CA pki/kubelet-ca.crt -CAkey pki/kubelet-ca.key -addext basicConstraints=CA:FALSE
    -addext extendedKeyUsage=serverAuth -addext subjectAltName=${sans}`
  return execFileSync('openssl', line.split(/\s+/), { cwd: dir, stdio: ['ignore', 'pipe', 'ignore'] })
}
