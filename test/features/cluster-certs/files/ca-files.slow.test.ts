import { linkSync, lstatSync, renameSync, rmSync, statSync, symlinkSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { parse } from 'yaml'
import { keptKeyPath } from '../../../../src/features/cluster-certs/ca/record.js'
import { caEditsFor } from '../../../../src/features/cluster-certs/files/ca-edits.js'
import { keyToPem } from '../../../../src/lib/x509/keys.js'
import { SHELLS } from '../../../support/local-node.js'
import {
  caData,
  caScene,
  clusterEntry,
  ETC,
  EXTENDED,
  embeddingCa,
  kubeconfigText,
  MANIFEST,
  manifestText,
  NEW,
  NEW_CA,
  OLD,
  OTHER,
  STAGES,
} from './ca-scene.js'
import { CA, failingProof, PKI, withoutStore } from './scene.js'

const ADMIN = `${ETC}/admin.conf`
const KUBELET_CONFIG = '/var/lib/kubelet/config.yaml'
const crlf = (text) => text.replaceAll('\n', '\r\n')
const clientCaIn = (path) => `authentication:\n  x509:\n    clientCAFile: ${path}\n`

describe.for(SHELLS.map((shell) => ({ shell })))('in $shell', ({ shell }) => {
  test('files as people save them change in their CA alone, and are as before after a way back', async () => {
    const { write, read, path, files, bringTo } = await caScene({ shell })
    const saved = (...cas) => ({
      '/etc/ssl/clients.pem': crlf(`# Société\n${OTHER.pem}\n# cluster\n${cas.map(({ pem }) => pem).join('')}# end\n`),
      [ADMIN]: `\uFEFF# ${embeddingCa(OLD)}\r\n${crlf(
        kubeconfigText(
          clusterEntry('other', embeddingCa(OTHER)) +
            clusterEntry('direct', `certificate-authority-data: "${caData(...cas)}" # the same`) +
            clusterEntry('wider', embeddingCa(OTHER, ...cas)) +
            clusterEntry('main', embeddingCa(...cas)),
        ),
      )}`,
      [`${ETC}/scheduler.conf`]: JSON.stringify(parse(kubeconfigText(clusterEntry('main', embeddingCa(...cas))))),
      [`${ETC}/kubelet.conf`]: kubeconfigText(clusterEntry('main', 'certificate-authority: pki/ca.crt')),
      [`${ETC}/bootstrap-kubelet.conf`]: kubeconfigText(clusterEntry('main', embeddingCa(...cas))),
    })
    for (const [file, text] of Object.entries(saved(OLD))) write(file, text)
    write(KUBELET_CONFIG, clientCaIn('/etc/ssl/clients.pem'))
    write(MANIFEST, crlf(manifestText()))
    const [before, date] = [withoutStore(files()).etc, statSync(path(ADMIN)).mtimeMs]

    await bringTo(STAGES.reissuing)
    for (const [file, text] of Object.entries(saved(NEW, OLD))) expect(read(file), file).toBe(text)
    expect(statSync(path(ADMIN)).mtimeMs).toBe(date)
    await bringTo(STAGES.aborted)
    expect(withoutStore(files()).etc).toEqual(before)
  })
})

test("Kubespray's folder with two names is edited once, and a link stays one", async () => {
  const SSL = `${ETC}/ssl`
  const { write, read, path, inspect, bringTo } = await caScene({ folder: SSL })
  symlinkSync('ssl', path(PKI))
  write(`${ETC}/manifests/kube-apiserver.yaml`, manifestText(SSL).replaceAll('controller-manager', 'apiserver'))
  renameSync(path(`${SSL}/ca.crt`), path(`${SSL}/root.crt`))
  symlinkSync('root.crt', path(`${SSL}/ca.crt`))
  write(KUBELET_CONFIG, clientCaIn(`${PKI}/root.crt`))
  write(`${ETC}/kubelet.conf`, kubeconfigText(clusterEntry('main', 'certificate-authority: pki/ca.crt')))

  await bringTo(STAGES.reissuing)
  expect(read(`${SSL}/root.crt`)).toBe(NEW.pem + OLD.pem)
  expect(lstatSync(path(`${SSL}/ca.crt`)).isSymbolicLink()).toBe(true)
  const pki = await inspect()
  expect(caEditsFor(pki, STAGES.reissuing)).toEqual([])
  expect(pki.caCopies[0].readBy).toContainEqual({ component: 'kubelet', flag: 'client-ca-file' })
})

test('signing files of another name follow the CA, also when kubeadm rewrites the manifest meanwhile', async () => {
  const { write, read, bringTo } = await caScene()
  const manifest = manifestText()
    .replace(/(signing-\w+-file=.*)\/ca\./g, '$1/signer.')
    .trimEnd()
  write(`${PKI}/signer.crt`, OLD.pem)
  write(`${PKI}/signer.key`, keyToPem(CA.key))
  write(MANIFEST, manifest)
  await bringTo(STAGES.publishing)
  const during = read(MANIFEST)
  write(MANIFEST, manifest)
  await bringTo(STAGES.publishing)
  expect(read(MANIFEST)).toBe(during)
  await bringTo(STAGES.finished)
  expect([MANIFEST, `${PKI}/signer.crt`, `${PKI}/signer.key`].map(read)).toEqual([
    manifest,
    NEW.pem,
    keyToPem(NEW_CA.key),
  ])
})

test("a worker's copies are its kubeconfig, the CA that it joined with, and a hard link to that", async () => {
  const { write, read, path, bringTo } = await caScene()
  linkSync(path(`${PKI}/ca.crt`), path(`${ETC}/hard.crt`))
  write(KUBELET_CONFIG, clientCaIn(`${ETC}/hard.crt`))
  write(`${ETC}/kubelet.conf`, kubeconfigText())
  await bringTo(STAGES.extended, 'worker')
  expect([`${PKI}/ca.crt`, `${ETC}/hard.crt`].map(read)).toEqual([EXTENDED.pem, EXTENDED.pem])
  expect(read(`${ETC}/kubelet.conf`)).toBe(kubeconfigText(clusterEntry('main', embeddingCa(EXTENDED))))
})

test('a failed proof puts every file back', async () => {
  const { files, inspect, edit } = await caScene()
  const before = withoutStore(files()).etc
  expect((await edit(await inspect(), STAGES.reissuing, { change: failingProof })).state).toBe('undone')
  expect(withoutStore(files()).etc).toEqual(before)
})

test('a file that cannot be edited is refused by name, and nothing changes', async () => {
  const { write, read, path, files, inspect, edit } = await caScene()
  const refused = async (pki, message) => {
    const before = withoutStore(files()).etc
    await expect(edit(pki, STAGES.reissuing)).rejects.toThrow(message)
    expect(withoutStore(files()).etc).toEqual(before)
  }
  const wrapped = `certificate-authority-data: |\n      ${caData(OLD).replace(/.{64}/g, '$&\n      ')}`
  const pki = await inspect()
  const cases = [
    [ADMIN, kubeconfigText(clusterEntry('main', wrapped)), 'on one line for each cluster'],
    [`${PKI}/ca.crt`, OLD.pem + keyToPem(CA.key), 'holds a private key'],
    [`${PKI}/ca.crt`, OTHER.pem.replace('\n', '\n?') + OLD.pem, 'holds a certificate that is damaged'],
    [`${PKI}/ca.crt`, OLD.pem + OTHER.pem, 'has changed since it was read'],
    [MANIFEST, `# edited\n${manifestText()}`, 'has changed since it was read'],
    [keptKeyPath(pki, NEW), keyToPem(CA.key), 'is missing or damaged'],
  ]
  for (const [file, text, why] of cases) {
    const earlier = read(file)
    write(file, text)
    await refused(pki, new RegExp(`^${file}.* ${why}`))
    write(file, earlier)
  }
  rmSync(path(keptKeyPath(pki, OLD)))
  await refused(pki, keptKeyPath(pki, OLD))
})
