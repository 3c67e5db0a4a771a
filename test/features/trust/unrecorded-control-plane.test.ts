import { expect, test } from 'vitest'
import { nodeObject, startApiServer } from '../../support/api-server.js'
import { cluster } from '../../support/cluster.js'
import { runApiServer } from '../../support/control-plane.js'
import { CONTROL_PLANE, FLAG } from '../../support/other-ca.js'

test('trust remove is not done while a control plane that joined since is not recorded', async () => {
  const { node, certlet, join } = await cluster()
  await join(node, '--role control-plane')
  const api = await startApiServer({ nodes: [nodeObject(node.name, { InternalIP: node.address }, CONTROL_PLANE)] })
  const plane = runApiServer(node)
  const trust = (line) => certlet.json(`trust ${line} --kubeconfig ${api.kubeconfig()}`)
  expect((await trust('apply')).exitCode).toBe(0)
  api.nodes.push(nodeObject('cp-2', { InternalIP: '127.0.0.9' }, CONTROL_PLANE))

  expect(await trust('remove')).toMatchObject({ exitCode: 1, errors: [{ code: 'control-plane-not-recorded' }] })
  expect(plane.manifest()).not.toContain(FLAG)
  expect(await trust('remove --force')).toMatchObject({ exitCode: 0, errors: [] })
})
