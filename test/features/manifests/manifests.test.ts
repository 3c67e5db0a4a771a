import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { parseAllDocuments } from 'yaml'
import { makeManifests, toStream, writeManifests } from '../../../src/features/manifests/manifests.js'
import { infraPermissions, tenantPermissions } from '../../../src/features/signer/startup-checks.js'
import { listTemplates } from '../../../src/lib/templates.js'
import { cli, scratch, snapshot } from '../../support/cli.js'

const made = (flags = {}) => makeManifests({ overlay: 'default', service: 'signer', ...flags })
const objectsIn = (yaml) => parseAllDocuments(yaml, { version: '1.1' }).map((document) => document.toJS())
const printed = (flags = {}) => objectsIn(toStream(made(flags).objects))
const podOf = (objects) => objects.find(({ kind }) => kind === 'Deployment').spec.template.spec
const rulesOf = (objects) => objects.flatMap(({ rules = [] }) => rules)
const TENANT = { overlay: 'isolated', 'tenant-rbac': true }

test.each(['signer', 'enrollment'])('the isolated %s has only namespaced objects, none in kube-system', (service) => {
  const flags = { overlay: 'isolated', service, namespace: 'tenant-a' }
  const kinds = /^(ServiceAccount|Role|RoleBinding|Service|Deployment|PodDisruptionBudget|PersistentVolumeClaim)$/
  for (const object of printed(flags)) {
    expect(object).toMatchObject({ kind: expect.stringMatching(kinds), metadata: { namespace: 'tenant-a' } })
  }
  expect([...made(flags).files.values()].join()).not.toMatch(/kube-system|--in-cluster/)
})

test("deleting one set of manifests takes no namespace along, and no object of another's", () => {
  const objects = [{}, { service: 'enrollment' }, TENANT].flatMap((flags) => printed(flags))
  expect(objects.map(({ kind }) => kind)).not.toContain('Namespace')
  const ids = objects.map(({ kind, metadata }) => `${kind} ${metadata.namespace} ${metadata.name}`)
  expect(ids).toEqual([...new Set(ids)])
  const tenant = printed(TENANT)
  for (const { roleRef } of tenant.filter(({ roleRef }) => roleRef)) {
    expect(tenant.map(({ kind, metadata }) => [kind, metadata.name])).toContainEqual([roleRef.kind, roleRef.name])
  }
})

test("in another namespace, the inventory's Role stays in kube-system", () => {
  const objects = printed({ namespace: 'platform' })
  expect(objects.find(({ kind, metadata }) => kind === 'RoleBinding' && /inventory/.test(metadata.name))).toMatchObject(
    {
      metadata: { namespace: 'kube-system' },
      subjects: [{ namespace: 'platform' }],
    },
  )
})

test.each([{}, { overlay: 'isolated' }, TENANT])('--approve-only takes away signing and nothing else: %o', (flags) => {
  const signs = (rule) => /"sign"|\/status|secrets/.test(JSON.stringify(rule))
  const [full, less] = [printed(flags), printed({ ...flags, 'approve-only': true })]
  expect(rulesOf(full).some(signs)).toBe(true)
  expect(rulesOf(less)).toEqual(rulesOf(full).filter((rule) => !signs(rule)))
  expect(JSON.stringify(less)).not.toContain('--ca-secret')
})

test('the roles grant what the signer demands at its start, and three optional reads', () => {
  const granted = rulesOf(printed()).flatMap(({ resources = [], verbs }) =>
    resources.flatMap((resource) => verbs.map((verb) => `${verb} ${resource}`)),
  )
  const demanded = [
    ...tenantPermissions({ signs: true, inventoryConfigMap: true, reviews: true, pin: true }),
    ...infraPermissions('certlet-system', 'certlet-ca'),
  ].map(({ verb, resource, subresource }) => `${verb} ${resource}${subresource ? `/${subresource}` : ''}`)
  expect(granted.sort()).toEqual([...demanded, 'list servicecidrs', 'get services', 'get configmaps'].sort())
  expect(granted).not.toContain('get nodes')
})

test('Secrets and ConfigMaps are granted by name', () => {
  const rules = rulesOf(printed()).filter(({ resources }) => /secrets|configmaps/.test(resources))
  expect(rules.map(({ resourceNames }) => resourceNames).sort()).toEqual([
    ['certlet-ca'],
    ['certlet-nodes'],
    ['cluster-info'],
  ])
})

test.each(['no', '123', '1e3', 'null', '0x10', '0o17', '2024-01-01'])('the namespace %s stays text', (namespace) => {
  for (const version of ['1.1', '1.2'] as const) {
    const [first] = parseAllDocuments(toStream(made({ overlay: 'isolated', namespace }).objects), { version })
    expect(first.getIn(['metadata', 'namespace'])).toBe(namespace)
  }
})

test.each([
  [{ namespace: 'A\nkind: Secret' }, 'Kubernetes would refuse --namespace'],
  [{ overlay: 'isolated', namespace: 'kube-system' }, 'puts nothing in kube-system'],
  [{ image: 'certlet # latest' }, 'not the name of an image'],
  [{ 'allow-cidr': ['10.0.0.1'] }, 'not a range'],
  [{ 'allow-dns-suffix': ['$(HOME)'] }, '--allow-dns-suffix'],
  [{ san: ['https://a.example'] }, 'is a URL'],
  [{ service: 'enrollment', 'approve-only': true }, 'without --service signer'],
  [{ 'tenant-rbac': true }, 'without --overlay isolated'],
])('refuses %j', (flags, message) => expect(() => made(flags)).toThrow(message))

test('every template is part of some overlay', () => {
  const choices = [{ 'approve-only': true }, { overlay: 'isolated' }, TENANT].concat(
    ['default', 'isolated'].map((overlay) => ({ overlay, service: 'enrollment' })),
  )
  const used = choices.flatMap((flags) => [...made(flags).files.keys()].map((path) => `kubernetes/${path}`))
  expect(listTemplates('kubernetes').filter((path) => !used.includes(path))).toEqual([])
})

test('a changed file is replaced only by force, and a refusal writes nothing', () => {
  const folder = join(scratch(), 'deploy')
  const path = join(folder, 'signer/base/service.yaml')
  writeManifests(folder, made().files, false)
  const original = readFileSync(path, 'utf8')
  writeFileSync(path, original.replaceAll('\n', '\r\n'))
  expect(writeManifests(folder, made().files, false)).toEqual([])

  writeFileSync(path, 'mine')
  const [before, { files }] = [snapshot(folder), made({ san: ['a.example'] })]
  expect(() => writeManifests(folder, files, false)).toThrow('service.yaml')
  expect(snapshot(folder)).toEqual(before)
  expect(writeManifests(folder, files, true)).toContain('signer/default/flags.yaml')
  expect(readFileSync(path, 'utf8')).toBe(original)
})

test('a file where a folder belongs, or the reverse, is refused even by force', () => {
  const folder = scratch()
  writeFileSync(join(folder, 'signer'), '')
  expect(() => writeManifests(folder, made().files, true)).toThrow('is not a folder')
  mkdirSync(join(folder, 'kustomization.yaml'))
  expect(() => writeManifests(folder, made().files, true)).toThrow('is not a plain file')
})

test('the command needs no cluster folder, and keeps its notices off stdout', async () => {
  const certlet = cli()
  const { stdout, stderr, exitCode } = await certlet.run('manifests --allow-cidr 10.0.0.0/8,fd00::/8 --san a.example')
  expect([exitCode, stderr, snapshot(certlet.dir)]).toEqual([0, expect.stringContaining('--image'), {}])
  expect(podOf(objectsIn(stdout)).containers[0].args.slice(-3)).toEqual([
    '--allow-cidr=10.0.0.0/8',
    '--allow-cidr=fd00::/8',
    '--san=a.example',
  ])
})
