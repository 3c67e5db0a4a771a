import { expect, test, vi } from 'vitest'
import { Manifest } from '../../../src/features/trust/api-server/manifest.js'
import { applyTrust } from '../../../src/features/trust/apply.js'
import { snapshot } from '../../support/cli.js'
import { manifestText } from '../../support/control-plane.js'
import { inContext } from '../../support/signed-nodes.js'
import { controlPlanes, failWhenVerifying, outcomes, verifying } from './scene.js'

test('a failed proof is undone, and the next control plane is left alone', async () => {
  const { trust, planes, recorded } = await controlPlanes(2)
  for (const plane of planes) failWhenVerifying(plane, 'rejecting')
  const { error } = await trust('apply')
  expect(error.message).toMatch(/cannot reach the kubelet of node-.: x509.*the earlier API server is back/)
  expect(planes.map((plane) => plane.manifest())).toEqual([manifestText(), manifestText()])
  expect([planes.map(({ starts }) => starts).sort(), recorded()]).toEqual([[1, 3], false])
})

test('an API server that keeps exiting, or never appears, is put back with the reason', async () => {
  const { trust, plane } = await controlPlanes()
  const before = snapshot(plane.path('etc'))
  failWhenVerifying(plane, 'crashing')
  expect((await trust('apply')).error).toMatchObject({
    code: 'api-server-failed',
    message: 'node-1: the new API server keeps exiting: bad flag; the earlier API server is back',
  })
  failWhenVerifying(plane, 'later')
  expect((await trust('apply --api-server-timeout 1s')).error.code).toBe('api-server-not-replaced')
  expect([plane.starts, snapshot(plane.path('etc'))]).toEqual([3, before])
})

test('the node puts back an API server that is never ready, with the operator gone', async () => {
  const { certlet, kubeconfig, plane } = await controlPlanes()
  const before = snapshot(plane.path('etc'))
  const running = certlet.start(`trust apply --api-server-timeout 1s --kubeconfig ${kubeconfig}`)
  plane.answer = (text) => (verifying(text) && running.kill('SIGKILL') ? 'unready' : 'ok')
  await running
  await vi.waitFor(() => expect([plane.starts, snapshot(plane.path('etc'))]).toEqual([3, before]), 60_000)
})

test('an API server that does not keep its process while it settles is put back', async () => {
  const { trust, plane, node } = await controlPlanes()
  // The new process ends as it answers the proof.
  node.standIn(
    'curl',
    `for url; do :; done\ncase $url in */proxy/*) rm -rf "$CERTLET_SANDBOX_ROOT/proc/900002" ;; esac\nprintf 'HTTP/1.1 200 OK'`,
  )
  expect([(await trust('apply --settle 1s')).error.code, plane.manifest()]).toEqual(['did-not-settle', manifestText()])
})

test('a kubelet that does not replace the pod is restarted once', async () => {
  const { certlet, api, box, plane, node } = await controlPlanes()
  vi.stubEnv('HOME', box.home)
  // Cancels out the 20 seconds that the kubelet is given after the grace period.
  vi.spyOn(Manifest.prototype, 'graceSeconds', 'get').mockReturnValue(-20)
  const { restarts } = node
  plane.answer = () => (node.restarts > restarts ? 'ok' : 'later')
  const report = await inContext(certlet, api, applyTrust).finally(() => vi.restoreAllMocks())
  expect([outcomes(report), node.restarts]).toEqual([['changed'], restarts + 1])
})

test('trust remove keeps its change if the API server was down before and still is', async () => {
  const { trust, plane } = await controlPlanes()
  await trust('apply')
  plane.write('run/readyz', '')
  plane.answer = () => 'crashing'
  expect(await trust('remove')).toMatchObject({ exitCode: 0, stderr: expect.stringContaining('and still is') })
  expect(plane.manifest()).toBe(manifestText())
})
