import { describe, expect, test } from 'vitest'
import { parse } from 'yaml'
import { caEditsFor, copyEditsFor } from '../../../../src/features/cluster-certs/files/ca-edits.js'
import { caGroupsOf } from '../../../../src/features/cluster-certs/files/ca-files.js'
import { wrongCsrSigners } from '../../../../src/features/cluster-certs/files/signer-edit.js'
import { SigningManifest } from '../../../../src/features/cluster-certs/files/signing-flags.js'
import { withCaEdits } from '../../../../src/features/cluster-certs/files/with-ca-edits.js'
import { EXTENDED, MANIFEST, manifestText, NEW, OLD, OTHER, STAGES } from './ca-scene.js'
import { PKI } from './scene.js'

const CAS = { OLD, NEW, OTHER, EXTENDED }
const cas = (names) => names.split(' ').map((name) => CAS[name])
const namesOf = (list) => list.map((ca) => Object.keys(CAS).find((name) => CAS[name] === ca)).join(' ')
const copy = (certificates, more) => ({
  name: 'ca',
  path: `${PKI}/ca.crt`,
  storage: 'file',
  certificates,
  readBy: [{ component: 'kube-apiserver', flag: 'client-ca-file' }],
  ...more,
})

const controlPlane = (more) => ({
  pkiFolder: PKI,
  cas: [{ name: 'ca', path: `${PKI}/ca.crt`, certificates: [OLD], key: { path: `${PKI}/ca.key`, matches: true } }],
  caCopies: [copy([OLD])],
  caKeys: [{ path: `${PKI}/ca.key`, publicKey: OLD.publicKey }],
  components: [],
  csrSigning: {
    manifest: { path: MANIFEST, text: manifestText() },
    signers: [{ flagPrefix: 'cluster-signing', certificatePath: `${PKI}/ca.crt`, certificates: [OLD] }],
  },
  ...more,
})

test.for([
  ['OLD', 'extended', 'EXTENDED'],
  ['OLD EXTENDED', 'extended', 'EXTENDED'],
  ['EXTENDED', 'extended', undefined],
  ['OLD', 'publishing', 'OLD NEW'],
  ['OTHER OLD', 'publishing', 'OTHER OLD NEW'],
  ['OLD OTHER NEW', 'reissuing', 'NEW OLD OTHER'],
  ['OLD', 'finished', 'NEW'],
  ['NEW EXTENDED OTHER', 'finished', 'NEW OTHER'],
  ['NEW OLD', 'aborted', 'OLD'],
  ['OTHER', 'publishing', undefined],
])('a copy with %s, when %s, gets %s', ([present, stage, expected]) => {
  const [edit] = copyEditsFor({ caCopies: [copy(cas(present))] }, STAGES[stage])
  expect(edit && namesOf(edit.certificates)).toBe(expected)
})

test('each stage changes its own files, in an order that never gives the controller manager a bundle to sign with', () => {
  let pki = controlPlane()
  const passes = ['publishing', 'reissuing', 'retiring', 'finished'].map((stage) => {
    const edits = caEditsFor(pki, STAGES[stage])
    pki = withCaEdits(pki, edits)
    expect(caEditsFor(pki, STAGES[stage])).toEqual([])
    const [{ members }] = caGroupsOf(edits)
    return [namesOf(pki.cas[0].certificates), ...members.map(({ replace }) => replace)]
  })
  expect(passes).toEqual([
    ['OLD NEW', MANIFEST, `${PKI}/ca.crt`],
    ['NEW OLD', `${PKI}/ca.crt`, `${PKI}/ca.key`],
    ['NEW', `${PKI}/ca.crt`],
    ['NEW', MANIFEST],
  ])
  expect(pki.csrSigning.manifest.text).toBe(manifestText())
})

test('the earlier CA is put back only until it ends', () => {
  const restoreUntil = (stage) => caGroupsOf(caEditsFor(controlPlane(), STAGES[stage]))[0].restoreUntil
  expect([restoreUntil('extended'), restoreUntil('publishing')]).toEqual([OLD.notAfter, undefined])
})

test('a signer with a CA of its own is left alone', () => {
  const pki = controlPlane()
  pki.csrSigning.signers[0].certificates = [OTHER]
  expect(wrongCsrSigners(pki, STAGES.publishing)).toEqual([])
})

test('what cannot be changed is refused, but only when something must change', () => {
  const readBy = [{ component: 'kubelet', flag: 'client-ca-file' }]
  const unreadable = controlPlane({ caCopies: [copy([OLD]), copy([], { readBy, problem: '/x is missing' })] })
  expect(() => caEditsFor(unreadable, STAGES.extended)).toThrow('/x is missing')
  expect(caEditsFor(unreadable, STAGES.aborted)).toEqual([])

  const damaged = (path) =>
    controlPlane({
      caCopies: [copy([OLD]), copy([], { path, readBy: [], problem: `${path} is damaged` })],
      leaves: [{ path: '/admin.conf' }],
    })
  expect(() => caEditsFor(damaged('/admin.conf'), STAGES.extended)).toThrow('/admin.conf is damaged')
  expect(caEditsFor(damaged('/bootstrap-kubelet.conf'), STAGES.extended)).toHaveLength(1)

  const shared = controlPlane()
  shared.cas.push({ ...shared.cas[0], name: 'etcd-ca' })
  expect(() => caEditsFor(shared, STAGES.publishing)).toThrow('one CA serves as both ca and etcd-ca')
  expect(caEditsFor(shared, STAGES.extended)).toHaveLength(1)

  const unit = controlPlane()
  unit.csrSigning.manifest = undefined
  expect(() => caEditsFor(unit, STAGES.publishing)).toThrow('not a static pod')
})

describe("the controller manager's manifest", () => {
  const FLAG = 'cluster-signing-cert-file'
  const LINE = `- --${FLAG}=${PKI}/ca.crt`
  const KEPT = `${PKI}/certlet/ca/ab12.crt`
  const stock = manifestText()
  const ownFile = stock.replace(LINE, `- --${FLAG}=${PKI}/signer.crt`)

  test.for([
    ['as kubeadm writes it', stock],
    ['with CRLF and a BOM', `\uFEFF${ownFile.replaceAll('\n', '\r\n')}`],
    ['with quotes and comments', stock.replace(LINE, `# ${LINE}\n    - "--${FLAG}=${PKI}/signer.crt"  # ours`)],
    ['as JSON', JSON.stringify(parse(stock))],
    ['with the value as an argument of its own', stock.replace(LINE, `- --${FLAG}\n    - ${PKI}/ca.crt`)],
    ['with the flag twice', stock.replace(LINE, `- --${FLAG}=/unused\n    ${LINE}`)],
    ['with args', stock.replace('    - --client-ca', '    args:\n    - --client-ca')],
    ['with another folder in the container', manifestText('/pki', PKI)],
  ])('%s names the kept file, and is then as before', ([, text]) => {
    const during = new SigningManifest(MANIFEST, text).withFile(FLAG, KEPT)
    const { command, args = [] } = parse(during.text).spec.containers[0]
    expect([...command, ...args].join('=')).toMatch(/cert-file=[\w/]+\/certlet\/ca\/ab12\.crt=--cluster-signing-key/)
    expect(during.hostPathOf(during.flagOf(FLAG))).toBe(KEPT)
    expect(during.withFile(FLAG, KEPT.replace('ab12', 'cd34')).withFile(FLAG, undefined).text).toBe(text)
  })

  test.for([
    ['not written one to a line', JSON.stringify(parse(ownFile))],
    ['plain, absolute path', stock.replace(LINE, `- --${FLAG}=$(FOLDER)/ca.crt`)],
    ['mounts no folder that holds', manifestText(PKI, '/elsewhere')],
    [`has no --${FLAG}`, stock.replace(`    ${LINE}\n`, '')],
    ['not one YAML document', `${stock}---\n${stock}`],
  ])('is refused with "%s"', ([why, text]) => {
    expect(() => new SigningManifest(MANIFEST, text).withFile(FLAG, KEPT)).toThrow(why)
  })
})
