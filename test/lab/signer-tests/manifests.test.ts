import { expect, test } from 'vitest'
import { parseAllDocuments } from 'yaml'
import { makeManifests, toStream, writeManifests } from '../../../src/features/manifests/manifests.js'
import { scratch } from '../../support/cli.js'
import { eventually } from '../hosts.js'
import { apply, kubectl } from '../kubernetes.js'
import { feed } from './deployments.js'

const made = (flags) => makeManifests({ overlay: 'default', service: 'signer', ...flags })

function byName(yaml) {
  const objects = parseAllDocuments(yaml, { version: '1.1' }).map((document) => document.toJS())
  return Object.fromEntries(objects.map((object) => [`${object.kind}/${object.metadata.name}`, object]))
}

test.each([
  {
    'allow-cidr': ['fd00::/8'],
    'allow-dns-suffix': ['a.example'],
    san: ['*.a.example'],
    image: 'r.example:5000/b:1.0',
  },
  { namespace: '123', 'approve-only': true },
  { overlay: 'isolated' },
  { overlay: 'isolated', namespace: '456', 'approve-only': true },
  { overlay: 'isolated', 'tenant-rbac': true, 'approve-only': true },
  { service: 'enrollment', namespace: 'platform', image: `certlet@sha256:${'0'.repeat(64)}` },
  { service: 'enrollment', overlay: 'isolated', namespace: '1e3', san: ['192.0.2.1'] },
])('kustomize builds what is printed from what is written: %j', async (flags) => {
  const [folder, { files, objects }] = [scratch(), made(flags)]
  writeManifests(folder, files, false)
  expect(byName(await kubectl('kustomize', folder))).toEqual(byName(toStream(objects)))
})

test('the API server admits each pod at the restricted level, and not one that is a little looser', async () => {
  const namespace = 'restricted'
  const labels = { 'pod-security.kubernetes.io/enforce': 'restricted' }
  const accounts = ['default', 'certlet-signer'].map((name) => ({ name, namespace }))
  await apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace, labels } })
  await eventually(
    () =>
      apply(...accounts.map((metadata) => ({ apiVersion: 'v1', kind: 'ServiceAccount', metadata }))).then(() => true),
    'the service accounts',
  )
  const admit = (spec) => {
    const pod = { apiVersion: 'v1', kind: 'Pod', metadata: { name: 'trial', namespace }, spec }
    return feed(JSON.stringify(pod), 'create', '--dry-run=server', '--filename=-')
  }
  for (const service of ['signer', 'enrollment']) {
    for (const overlay of ['default', 'isolated']) {
      const { objects } = made({ service, overlay })
      const { spec } = objects.find(({ kind }) => kind === 'Deployment').spec.template
      await admit(spec)
      delete spec.securityContext.seccompProfile
      await expect(admit(spec)).rejects.toThrow('violates PodSecurity "restricted:latest"')
    }
  }
})
