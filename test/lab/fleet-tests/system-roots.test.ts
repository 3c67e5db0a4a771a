import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { clusterPki, nodeObject, startApiServer } from '../../support/api-server.js'
import { entry, initialised, scratch } from '../../support/cli.js'

test.each(['/etc/ssl/certs/ca-certificates.crt', '/etc/pki/tls/certs/ca-bundle.crt', '/etc/ssl/certs/company.pem'])(
  'with no variable set, a CA in %s is trusted',
  async (path) => {
    const nodes = [nodeObject('worker', { InternalIP: '192.0.2.1' })]
    const [api, { dir, env }] = await Promise.all([startApiServer({ nodes }), initialised()])
    const ca = join(scratch(), 'ca.pem')
    writeFileSync(ca, clusterPki().ca.pem)
    const kubeconfig = api.kubeconfig({ cluster: { 'certificate-authority-data': undefined } })
    const withOwnEtc = ['--mount', 'sh', '-ec', `mount -t tmpfs etc /etc; install -D ${ca} ${path}; exec "$@"`, 'sh']
    const command = [process.execPath, entry, 'node', 'import', '--from-cluster', '--kubeconfig', kubeconfig]
    const { exitCode, stderr } = await execa('unshare', [...withOwnEtc, ...command], {
      cwd: dir,
      env,
      extendEnv: false,
      reject: false,
    })
    expect(exitCode, stderr).toBe(0)
  },
)
