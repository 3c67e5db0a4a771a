import { expect, test } from 'vitest'
import { nodeObject, startApiServer } from '../../support/api-server.js'
import { cluster } from '../../support/cluster.js'
import { tlsBootstrapKubelet } from '../../support/tls-bootstrap-kubelet.js'

const CSRS = '/apis/certificates.k8s.io/v1/certificatesigningrequests'
const DENIED = [{ type: 'Denied', reason: 'CertletName', message: '10.0.0.9 belongs to n9' }]
/** A shell in which the wait for the certificate has no time, and so the test has no real timeout to sit out. */
const WITHOUT_WAIT = `sed 's/^await_certificate() {/& timeout=-1/; s/^restart_in_earlier_mode() {/& timeout=60;/' | real "$@"`

test.each([
  ['csr-refused', 'belongs to n9', [{ ageSeconds: 10 }, { conditions: DENIED }]],
  ['csr-unanswered', 'pending', [{}, { node: 'node-10', conditions: DENIED }]],
  ['csr-unsigned', 'nothing has signed', [{ conditions: [{ type: 'Approved' }] }]],
  ['no-certificate', 'filed no CSR', [{ conditions: DENIED, ageSeconds: 3600 }]],
])("a move to a signer that gives nothing is explained by the node's CSRs, as %s", async (code, cause, requests) => {
  const { node, certlet } = await cluster(1, { joined: true })
  tlsBootstrapKubelet(node)
  const api = await startApiServer({ nodes: [nodeObject(node.name, { InternalIP: node.address })] })
  for (const [index, { node = 'node-1', conditions = [], ageSeconds = 0 }] of requests.entries()) {
    api.objects[`${CSRS}/csr-${index}`] = {
      metadata: { name: `csr-${index}`, creationTimestamp: new Date(Date.now() - ageSeconds * 1000).toISOString() },
      spec: { signerName: 'kubernetes.io/kubelet-serving', username: `system:node:${node}` },
      status: { conditions },
    }
  }
  node.standIn('sh', WITHOUT_WAIT)
  const { nodes } = await certlet.json(`node edit node-1 --managed-by signer --kubeconfig ${api.kubeconfig()}`)
  expect(nodes).toMatchObject([{ outcome: 'rolled-back', error: { code, message: expect.stringContaining(cause) } }])
})
