import { mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { parse, stringify } from 'yaml'
import { inspectPki } from '../../../../src/features/cluster-certs/inventory/inspect.js'
import { findOldAdminCopies } from '../../../../src/features/cluster-certs/status/old-admin-copies.js'
import { withLogin } from '../../../../src/lib/kube/kubeconfig-logins.js'
import { base64, clusterPki } from '../../../support/api-server.js'
import { scratch } from '../../../support/cli.js'
import { kubeadmCluster } from '../../../support/kubeadm.js'
import { connectTo } from '../../../support/local-node.js'

const ADMIN_CONF = '/etc/kubernetes/admin.conf'

/** admin.conf under other names, beside the current context of another cluster. */
function merged(text) {
  const { clusters, users } = parse(text)
  const other = { 'client-certificate-data': base64(clusterPki().client.pem), 'client-key-data': 'a2V5' }
  const config = {
    'current-context': 'lab',
    clusters: [
      { ...clusters[0], name: 'prod' },
      { name: 'lab', cluster: { server: 'https://lab.example' } },
    ],
    contexts: ['prod', 'lab'].map((name) => ({ name, context: { cluster: name, user: `${name}-admin` } })),
    users: [
      { name: 'lab-admin', user: other },
      { name: 'prod-admin', user: users[0].user },
    ],
  }
  return `# Mine.\n${stringify(config, { indentSeq: false, lineWidth: 0 })}`
}

test('the old copies of admin.conf are named, and the command replaces only that login', async () => {
  const { cp, certlet, named } = await kubeadmCluster()
  const old = readFileSync(cp.path(ADMIN_CONF), 'utf8')
  await cp.reissue('admin.conf', { daysLeft: 364 })
  const homes = {
    root: old,
    'home/a b': merged(old),
    'home/new': readFileSync(cp.path(ADMIN_CONF), 'utf8'),
    'home/other-key': old.replace(/(client-key-data: ).*/, `$1${base64(clusterPki().client.key)}`),
  }
  for (const [home, text] of Object.entries(homes)) {
    mkdirSync(cp.path(`/${home}/.kube`), { recursive: true })
    cp.write(`/${home}/.kube/config`, text)
  }
  cp.write(
    '/etc/passwd',
    Object.keys(homes)
      .map((home) => `user:x:1:1::/${home}:/bin/sh\n`)
      .join(''),
  )
  const own = join(scratch(), 'config')
  writeFileSync(own, merged(old))

  const node = await connectTo(cp)
  const members = [{ spec: node.spec, node, pki: await inspectPki(node, 'control-plane') }]
  const context = { kube: { kubeconfig: own }, folder: { exists: false }, accessFlags: ` ${named}` }
  const commands = async () => (await findOldAdminCopies(context, members)).filter((line) => line.startsWith('  '))
  const [update, ...onNode] = await commands()
  expect([update, ...onNode]).toEqual([
    `  certlet cluster kubeconfig --update ${own} ${named}`,
    expect.stringMatching(/set-credentials .* '\/home\/a b\/.kube\/config' prod-admin$/),
    `  sudo cp ${ADMIN_CONF} /root/.kube/config`,
  ])

  expect(await certlet.ok(update.replace('  certlet ', ''))).not.toHaveProperty('kubeconfig')
  const withoutLogin = (text) => text.replace(/(prod-admin\n {2}user:\n)( {4}.*\n)+/, '$1')
  expect(withoutLogin(readFileSync(own, 'utf8'))).toBe(withoutLogin(merged(old)))
  expect([await commands(), statSync(own).mode & 0o777]).toEqual([onNode, 0o600])
})

const PAIR = { certificate: 'C', key: 'K' }
const EMBEDDED = { 'client-certificate-data': 'Qw==', 'client-key-data': 'Sw==' }

test('a login that named files is embedded, and JSON stays JSON', () => {
  const text = JSON.stringify({
    users: [{ name: 'a', user: { 'client-certificate': 'c', 'client-key': 'k', as: 'b' } }],
  })
  const { users } = JSON.parse(withLogin({ path: 'config', text }, ['a'], PAIR))
  expect(users).toEqual([{ name: 'a', user: { as: 'b', ...EMBEDDED } }])
})

test('a login that other users share by an anchor is refused', () => {
  const text = 'users:\n- name: a\n  user: &shared { client-key: k }\n- name: b\n  user: *shared\n'
  for (const name of ['a', 'b']) expect(() => withLogin({ path: 'config', text }, [name], PAIR)).toThrow('anchor')
})
