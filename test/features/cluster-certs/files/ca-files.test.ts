import { expect, test } from 'vitest'
import { keptCertificatePath, keptKeyPath } from '../../../../src/features/cluster-certs/ca/record.js'
import { keyToPem } from '../../../../src/lib/x509/keys.js'
import {
  caScene,
  clusterEntry,
  ETC,
  embeddingCa,
  kubeconfigText,
  MANIFEST,
  manifestText,
  NEW,
  NEW_CA,
  OLD,
  STAGES,
} from './ca-scene.js'
import { newPair, PKI } from './scene.js'

test('one transaction changes the bundle, its key, the manifest, and the CA and the pair of a kubeconfig', async () => {
  let traffic = ''
  const intercept = async (script, send) => {
    const result = await send(script)
    traffic += script + result.stdout + result.stderr
    return result
  }
  const { inspect, edit, read, replacement } = await caScene({ intercept })
  const pki = await inspect()
  const pair = newPair({ ca: NEW_CA })
  await edit(pki, STAGES.reissuing, { replacements: [replacement(pki.leaves[0], pair)] })

  expect(read(`${PKI}/ca.crt`)).toBe(NEW.pem + OLD.pem)
  expect(read(`${PKI}/ca.key`)).toBe(keyToPem(NEW_CA.key))
  expect(read(`${ETC}/admin.conf`)).toBe(kubeconfigText(clusterEntry('main', embeddingCa(NEW, OLD)), pair))
  expect(read(MANIFEST)).toBe(
    manifestText()
      .replace(`cert-file=${PKI}/ca.crt`, `cert-file=${keptCertificatePath(pki, OLD)}`)
      .replace(`${PKI}/ca.key`, keptKeyPath(pki, OLD)),
  )
  for (const secret of ['hunter2', keyToPem(NEW_CA.key).split('\n')[2]]) expect(traffic).not.toContain(secret)
})
