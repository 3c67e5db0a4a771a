import { existsSync, rmSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { failure } from '../../support/api-server.js'
import { snapshot } from '../../support/cli.js'
import { BUNDLE, MANIFEST, manifestText } from '../../support/control-plane.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'
import { FLAG } from '../../support/other-ca.js'
import { controlPlanes, failWhenVerifying, outcomes, verifying } from './scene.js'

const BACKUP = 'etc/kubernetes/.kube-apiserver.certlet-old'
const BUNDLE_BACKUP = 'etc/kubernetes/pki/.kubelet-ca.crt.old'
const RECORD = 'var/lib/kubelet/pki/certlet/transaction-api-server'
const REPLACED_FLAG = 'var/lib/kubelet/pki/certlet/api-server-flag'

/** Makes the API follow the control plane's API server down, as in a cluster that has only one. */
function tieApiTo({ api, plane }) {
  api.intercept = () => (plane.read('run/readyz').includes(' 200') ? undefined : failure(500, 'down'))
}

/** From now on API servers start well. Returns a list that says of each whether it verifies. */
function recordStarts(plane) {
  const started = []
  plane.answer = (text) => started.push(verifying(text)) && 'ok'
  return started
}

describe('after a revert that the disk refused', () => {
  async function afterFailedRevert(answer) {
    const scene = await controlPlanes()
    const { node, plane, trust } = scene
    const before = snapshot(plane.path('etc'))
    plane.write('run/broken-disk', '')
    node.standIn(
      'mv',
      `case $2 in *.certlet-old) [ ! -e "$CERTLET_SANDBOX_ROOT/run/broken-disk" ] || exit 1 ;; esac\nreal "$@"`,
    )
    failWhenVerifying(plane, answer)
    const { error } = await trust('apply')
    expect([plane.read(BACKUP), verifying(plane.manifest())]).toEqual([manifestText(), true])
    expect(error).toMatchObject({ code: 'api-server-stuck', message: expect.stringContaining(`kept as /${BACKUP}`) })
    return { ...scene, before, repair: () => rmSync(plane.path('run/broken-disk')) }
  }

  test('the backup stays, and trust apply uses it to bring the only API server back', async () => {
    const { api, plane, trust, repair } = await afterFailedRevert('crashing')
    tieApiTo({ api, plane })
    expect((await trust('apply')).error.code).toBe('api-server-stuck')
    expect(plane.read(BACKUP)).toBe(manifestText())

    repair()
    const started = recordStarts(plane)
    expect((await trust('apply')).exitCode).toBe(0)
    expect([started, existsSync(plane.path(BACKUP))]).toEqual([[false, true], false])
  })

  test('the next run finishes the revert of a failed proof', async () => {
    const { plane, trust, before, repair } = await afterFailedRevert('rejecting')
    repair()
    expect((await trust('remove --dry-run')).notices[0]).toContain('would first be')
    expect(verifying(plane.manifest())).toBe(true)
    expect((await trust('remove')).notices).toEqual([expect.stringContaining('the earlier manifest was put back')])
    expect([snapshot(plane.path('etc')), plane.starts]).toEqual([before, 3])
  })

  test('a backup from before an upgrade of the manifest is not put back', async () => {
    const { plane, trust, repair } = await afterFailedRevert('crashing')
    repair()
    plane.write(MANIFEST, plane.manifest().replace('owner: platform', 'owner: upgraded'))
    await trust('remove')
    expect(plane.manifest()).toBe(manifestText().replace('owner: platform', 'owner: upgraded'))
  })
})

test('a revert does not overwrite a manifest that was edited after the change', async () => {
  const { plane, trust } = await controlPlanes()
  plane.answer = (text) => {
    if (!verifying(text)) return 'ok'
    plane.write(MANIFEST, text.replace('owner: platform', 'owner: upgraded'))
    return 'rejecting'
  }
  expect((await trust('apply')).error.message).toContain("something else changed the API server's manifest")
  expect([plane.manifest(), plane.read(BACKUP)]).toEqual([expect.stringContaining('owner: upgraded'), manifestText()])
})

test('a change whose backups the first release has deleted is not half reverted', async () => {
  const { plane, trust } = await controlPlanes()
  rmSync(plane.path(BUNDLE))
  await trust('apply')
  plane.write(RECORD, plane.read(RECORD).replace('1 confirmed ', '1 applied   '))
  plane.behave('rejecting')
  await trust('apply')
  expect([verifying(plane.manifest()), existsSync(plane.path(BUNDLE))]).toEqual([true, true])
})

describe('a change that the first release left unfinished, with backups and no record,', () => {
  /** The files of a finished `trust apply`, with the backups put back beside them. */
  async function leftUnfinished(answer) {
    const scene = await controlPlanes()
    const { plane, trust, certlet } = scene
    const extra = opensslCertificate({ subject: '/CN=extra', extensions: CA_EXTENSIONS }).pem
    plane.write(BUNDLE, extra)
    const before = snapshot(plane.path('etc'))
    await trust('apply')
    expect(plane.read(BUNDLE)).toBe(certlet.read('pki/kubelet-ca.crt') + extra)
    rmSync(plane.path(RECORD), { force: true })
    plane.write(BACKUP, manifestText())
    plane.write(BUNDLE_BACKUP, extra)
    plane.behave(answer)
    return { ...scene, before }
  }
  const backups = (plane) => [BACKUP, BUNDLE_BACKUP].filter((file) => existsSync(plane.path(file)))

  test('is confirmed with no restart if it passes the proof', async () => {
    const { plane, trust } = await leftUnfinished('ok')
    expect([outcomes(await trust('apply')), plane.starts, backups(plane)]).toEqual([['skipped'], 2, []])
  })

  test('is reverted if it fails the proof', async () => {
    const { plane, trust, before } = await leftUnfinished('rejecting')
    expect((await trust('apply')).error.message).toMatch(/x509.*the earlier API server is back/)
    expect([snapshot(plane.path('etc')), plane.starts]).toEqual([before, 3])
  })

  test('is reverted and made again if it left the only API server down', async () => {
    const { api, plane, trust } = await leftUnfinished('unready')
    tieApiTo({ api, plane })
    const started = recordStarts(plane)
    expect([outcomes(await trust('apply')), started, backups(plane)]).toEqual([['changed'], [false, true], []])
  })

  test('loses its backups unused if the manifest has been upgraded since', async () => {
    const { plane, trust } = await leftUnfinished('ok')
    plane.write(BACKUP, manifestText('--from-before-the-upgrade'))
    expect([outcomes(await trust('apply')), plane.starts, backups(plane)]).toEqual([['skipped'], 2, []])
  })

  test('still knows the replaced flag once a trust remove is reverted', async () => {
    const ownFile = manifestText(`${FLAG}=/etc/kubernetes/pki/ca.crt`)
    const { plane, trust } = await controlPlanes(1, ownFile)
    plane.write(BACKUP, manifestText(`${FLAG}=/${BUNDLE}`))
    plane.behave('unready')
    const started = recordStarts(plane)
    expect((await trust('remove --force')).exitCode).toBe(0)
    expect([started, plane.manifest(), existsSync(plane.path(REPLACED_FLAG))]).toEqual([[true, false], ownFile, false])
  })
})
