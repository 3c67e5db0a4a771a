import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { nodeObject, startApiServer } from '../../support/api-server.js'
import { initialised } from '../../support/cli.js'
import { cluster, outcomes, serial, setSettings, statuses } from '../../support/cluster.js'
import { checkoutOf } from '../../support/joined.js'

const serves = async (node, name) => (await node.served()).subjectAltName.includes(name)
const edit = (certlet, from, to) =>
  writeFileSync(join(certlet.dir, 'certlet.yaml'), certlet.read('certlet.yaml').replace(from, to))

test('every difference from what would be issued now is drift, which --if-needed mends once', async () => {
  const { node, certlet, join } = await cluster()
  node.setAddresses([node.address, '192.0.2.77'])
  await join(node, '--extra-sans gone.example.com')
  const changes = [
    ['san-drift', 'still holds gone.example.com', () => edit(certlet, 'gone.example.com', '')],
    ['san-drift', 'still holds 192.0.2.77', () => node.setAddresses([node.address])],
    ['drift', 'was issued for 365d, not 30d', () => setSettings(certlet, '{certificateLifetime: 30d}')],
    ['drift', 'was issued for 30d, not 365d', () => setSettings(certlet, '{}')],
    ['drift', 'has an ECDSA P-256 key, not ECDSA P-384', () => setSettings(certlet, '{keyType: p384}')],
  ]
  for (const [status, detail, change] of changes) {
    change()
    expect(await certlet.json('certs status')).toMatchObject({ exitCode: 1, nodes: [{ status, detail }] })
    expect(outcomes(await certlet.ok('certs rotate --if-needed')), detail).toEqual(['rotated'])
  }
  expect([await serves(node, 'gone.example.com'), await statuses(certlet)]).toEqual([false, ['ok']])
})

describe('an older checkout', () => {
  const expectRefused = async (stale, node, cause) => {
    const served = await serial(node)
    for (const flags of ['', ' --if-needed', ' --dry-run']) {
      const error = { code: 'folder-behind', message: expect.stringContaining(cause) }
      expect(await stale.json(`certs rotate${flags}`), flags).toMatchObject({ exitCode: 1, nodes: [{ error }] })
    }
    expect(await serial(node)).toBe(served)
  }

  test("does not drop a colleague's extra SAN, nor bring one back, nor undo a setting", async () => {
    const { node, certlet, join } = await cluster(1, { joined: true })
    const first = checkoutOf(certlet)
    await join(node, '--extra-sans new.example.com')
    await expectRefused(first, node, 'also holds new.example.com')
    expect((await first.run('certs status')).stdout).toContain('git pull')

    const second = checkoutOf(certlet)
    await certlet.ok(['node', 'bootstrap', node.name, '--extra-sans', ''])
    await expectRefused(second, node, 'no longer holds new.example.com')
    // With nothing to undo, a checkout need not have seen the certificate.
    await first.ok('certs rotate')

    setSettings(certlet, '{certificateLifetime: 30d}')
    await certlet.ok('certs rotate --force')
    await expectRefused(first, node, 'was issued for 30d')
  })

  test("leaves a colleague's entry and settings in the mirror, which a signer goes by", async () => {
    const PATH = '/api/v1/namespaces/kube-system/configmaps/certlet-nodes'
    const { node, certlet } = await cluster(1, { joined: true })
    const api = await startApiServer({ nodes: [nodeObject(node.name, { InternalIP: node.address })] })
    api.objects[PATH] = { metadata: { name: 'certlet-nodes' }, data: {} }
    const mirror = () => JSON.parse(api.objects[PATH].data['nodes.json'])
    const flag = `--kubeconfig ${api.kubeconfig()}`
    await certlet.ok(`node import --from-cluster ${flag}`)
    const stale = checkoutOf(certlet)
    setSettings(certlet, '{sans: {exclude: [192.0.2.0/24]}}')
    await certlet.ok(`node edit node-1 --extra-sans new.example.com ${flag}`)

    const result = await stale.json(`certs rotate --if-needed ${flag}`)
    expect(result).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('changed node-1, the settings') })
    expect(mirror()).toMatchObject({ sans: { exclude: ['192.0.2.0/24'] }, nodes: [{ extraSans: ['new.example.com'] }] })

    edit(certlet, 'new.example.com', '')
    await certlet.ok(`certs rotate --if-needed ${flag}`)
    expect(mirror().nodes[0].extraSans).toBeUndefined()
  })
})

describe('an address that moves to another node', () => {
  const imported = (certlet, rows) => certlet.json('node import -', {}, { input: `name,target,extraSans\n${rows}` })
  const extraSans = ({ dir }) => ClusterFolder.open(dir).nodes.map((node) => node.extraSans)

  test('leaves the first node with the import, unless several nodes share it', async () => {
    const certlet = await initialised()
    await imported(certlet, 'a,a.invalid,"192.0.2.1 192.0.2.9 own.invalid"\nb,b.invalid,192.0.2.9\nc,c.invalid,\n')
    await imported(certlet, 'a,a.invalid,192.0.2.3\nb,b.invalid,192.0.2.1\nc,c.invalid,192.0.2.9\n')
    const moved = [['192.0.2.9', 'own.invalid', '192.0.2.3'], ['192.0.2.9', '192.0.2.1'], ['192.0.2.9']]
    expect(extraSans(certlet)).toEqual(moved)

    const partial = await imported(certlet, 'd,192.0.2.3,\n')
    expect(partial).toMatchObject({ exitCode: 2, error: { message: expect.stringContaining('an extra SAN of a') } })
    expect(extraSans(certlet)).toEqual(moved)
  })

  test('is not taken from what the folder remembers of the first node', async () => {
    const { nodes, certlet } = await cluster(2, { joined: true })
    await ClusterFolder.open(certlet.dir).state.update('node-1', { nodeAddresses: ['192.0.2.5'] })
    await certlet.ok('certs rotate node-1')
    await certlet.ok('node edit node-2 --extra-sans 192.0.2.5')
    await certlet.ok('certs rotate --if-needed')
    expect([await serves(nodes[0], '192.0.2.5'), await serves(nodes[1], '192.0.2.5')]).toEqual([false, true])
  })

  test.each([
    ['as it was', 'a.invalid', 'b.invalid', '192.0.2.1'],
    ['after its target was edited by hand', 'moved.invalid', 'b.invalid', undefined],
    ["once it is another node's target", 'a.invalid', '192.0.2.1', undefined],
  ])('the address at which a node was last reached, %s', async (_, first, second, expected) => {
    const certlet = await initialised()
    await imported(certlet, `a,${first},\nb,${second},\n`)
    const folder = ClusterFolder.open(certlet.dir)
    await folder.state.update('a', { target: 'a.invalid', address: '192.0.2.1' })
    expect(folder.lastAddressOf(folder.find('a'))).toBe(expected)
  })
})
