import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { certificatesChange } from '../../../../src/features/cluster-certs/change/change.js'
import { caEditsFor } from '../../../../src/features/cluster-certs/files/ca-edits.js'
import { caCertificatesOf } from '../../../../src/features/cluster-certs/lookup.js'
import { CertletError } from '../../../../src/lib/errors.js'
import { kubeadmCluster } from '../../../support/kubeadm.js'
import { NEW } from './cas.js'
import { apply, inspected, startsOf } from './scene.js'

const bundleOf = (box) => readFileSync(box.path('/etc/kubernetes/pki/etcd/ca.crt'), 'utf8')

async function trustNewCa(box, options) {
  const { node, pki } = await inspected(box)
  const [signer] = caCertificatesOf(pki, 'etcd-ca')
  const caEdits = caEditsFor(pki, [{ name: 'etcd-ca', signer, alsoTrusted: [NEW], dropped: [], servedChain: [] }])
  const change = certificatesChange(node, pki, [], { caEdits, ...options })
  change.transaction.parameters.quorum_seconds = 0
  return change
}

test.each([1, 2, 3])('one of %i healthy members restarts for a new CA, and so does its API server', async (size) => {
  const { cp } = await kubeadmCluster({ controlPlanes: size })
  const { proof } = await apply(trustNewCa(cp))
  expect(proof).toEqual({ restarted: ['kube-apiserver', 'etcd'], unproven: [], error: undefined })
  expect(startsOf(cp)).toEqual([2, 2, 1, 1])
})

test.each([
  ['a member of three is down', 3, undefined],
  ['nobody watches two members', 2, { unattended: { hasOtherApiServer: true } }],
])('nothing is written if %s', async (_, size, options) => {
  const { cp, controlPlanes } = await kubeadmCluster({ controlPlanes: size })
  await controlPlanes[2]?.etcd.stop()
  const bundle = bundleOf(cp)
  await expect(apply(trustNewCa(cp, options))).rejects.toMatchObject({ code: 'quorum-at-risk' })
  expect([bundleOf(cp), startsOf(cp)]).toEqual([bundle, [1, 1, 1, 1]])
})

test('a revert restarts etcd and the API server with their earlier CA', async () => {
  const { cp } = await kubeadmCluster()
  const bundle = bundleOf(cp)
  const failure = new CertletError('not-proven', 'not proven', '')
  const { state, error } = await apply({ ...(await trustNewCa(cp)), prove: () => Promise.reject(failure) })
  expect([state, error.message]).toEqual(['undone', 'not proven'])
  expect([bundleOf(cp), startsOf(cp)]).toEqual([bundle, [3, 3, 1, 1]])
})
