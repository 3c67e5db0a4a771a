import { expect, test } from 'vitest'
import { explainSilence } from '../../../src/features/kubelet-certs/mode/csr.js'
import { CertletError } from '../../../src/lib/errors.js'

const RESTARTED = Date.parse('2030-01-01T12:00:00Z')
const csr = (node, conditions = [], creationTimestamp = '2030-01-01T12:00:02Z') => ({
  metadata: { name: 'csr-x', creationTimestamp },
  spec: { signerName: 'kubernetes.io/kubelet-serving', username: `system:node:${node}` },
  status: { conditions },
})
const DENIED = [{ type: 'Denied', reason: 'CertletName', message: '10.0.0.9 belongs to n9' }]

test.each([
  ['csr-refused', 'belongs to n9', [csr('n1', [], '2030-01-01T11:59:50Z'), csr('n1', DENIED)]],
  ['csr-unanswered', 'pending', [csr('n1'), csr('n10', DENIED)]],
  ['csr-unsigned', 'nothing has signed', [csr('n1', [{ type: 'Approved' }])]],
  ['no-certificate', 'filed no CSR', [csr('n1', DENIED, '2030-01-01T11:00:00Z')]],
])('a kubelet that got nothing is explained as %s', async (code, said, items) => {
  const run = { cluster: { client: { list: async (_path, keep) => items.flatMap((item) => keep(item) ?? []) } } }
  const error = await explainSilence(run, 'n1', RESTARTED, new CertletError('no-certificate', 'none came', ''))
  expect([error.code, error.message]).toEqual([code, expect.stringContaining(said)])
})
