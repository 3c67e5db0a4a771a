import { existsSync, rmSync } from 'node:fs'
import { expect, test } from 'vitest'
import { failure, nodeObject, startApiServer } from '../../support/api-server.js'
import { snapshot } from '../../support/cli.js'
import { cluster } from '../../support/cluster.js'
import { MANIFEST, manifestText, runApiServer } from '../../support/control-plane.js'
import { CONTROL_PLANE, FLAG } from '../../support/other-ca.js'

const BACKUP = 'etc/kubernetes/.kube-apiserver.certlet-old'

/** A trust apply whose new API server fails, on a disk that then refuses to move the backup back. */
async function afterFailedRevert(answer) {
  const { node, certlet, join } = await cluster()
  await join(node, '--role control-plane')
  const api = await startApiServer({ nodes: [nodeObject(node.name, { InternalIP: node.address }, CONTROL_PLANE)] })
  const plane = runApiServer(node)
  const before = snapshot(plane.path('etc'))
  const trust = (line) => certlet.json(`trust ${line} --api-server-timeout 3s --kubeconfig ${api.kubeconfig()}`)
  plane.write('run/broken-disk', '')
  node.standIn(
    'mv',
    `case $2 in *.certlet-old) [ ! -e "$CERTLET_SANDBOX_ROOT/run/broken-disk" ] || exit 1 ;; esac\nreal "$@"`,
  )
  plane.answer = (text) => (text.includes(FLAG) ? answer : 'ok')
  const { error } = await trust('apply')
  expect([plane.read(BACKUP), plane.manifest().includes(FLAG)]).toEqual([manifestText(), true])
  expect(error.message).toContain(`kept as /${BACKUP}`)
  return { api, plane, trust, before, repair: () => rmSync(plane.path('run/broken-disk')) }
}

test('a failed revert keeps the backup, and trust apply uses it to bring the only API server back', async () => {
  const { api, plane, trust, repair } = await afterFailedRevert('unready')
  api.intercept = () => (plane.read('run/readyz').includes(' 200') ? undefined : failure(500, 'down'))
  expect((await trust('apply')).error.code).toBe('api-server-stuck')
  expect(plane.read(BACKUP)).toBe(manifestText())

  repair()
  const started = []
  plane.answer = (text) => started.push(text.includes(FLAG)) && 'ok'
  expect((await trust('apply')).exitCode).toBe(0)
  expect([started, existsSync(plane.path(BACKUP))]).toEqual([[false, true], false])
})

test('the backup outlasts a failed proof whose undoing fails, and the next run finishes the undoing', async () => {
  const { plane, trust, before, repair } = await afterFailedRevert('rejecting')
  repair()
  expect((await trust('apply')).error.message).toContain('the earlier API server is back')
  expect(snapshot(plane.path('etc'))).toEqual(before)
})

test('a backup from before an upgrade of the manifest is not put back', async () => {
  const { plane, trust, repair } = await afterFailedRevert('unready')
  repair()
  plane.write(MANIFEST, plane.manifest().replace('owner: platform', 'owner: upgraded'))
  await trust('remove')
  expect(plane.manifest()).toBe(manifestText().replace('owner: platform', 'owner: upgraded'))
})
