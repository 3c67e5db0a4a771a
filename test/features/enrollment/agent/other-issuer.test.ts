import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { snapshot } from '../../../support/cli.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../../support/openssl.js'
import { scene } from './scene.js'

test("a kubelet that another CA signed is enrolled only on the operator's word, and its token is not spent before", async () => {
  const { node, enroll } = await scene()
  const issuer = opensslCertificate({ subject: '/CN=corp', extensions: CA_EXTENSIONS })
  const { pem, key } = opensslCertificate({ subject: '/CN=node-1', issuer })
  writeFileSync(join(node.pkiDir, 'kubelet.crt'), pem)
  writeFileSync(join(node.pkiDir, 'kubelet.key'), key)
  await node.restart()
  const before = snapshot(node.pkiDir)
  expect([(await enroll()).error?.code, snapshot(node.pkiDir)]).toEqual(['clients-unknown', before])
  expect((await enroll('--replace-ca')).outcome).toBe('rotated')
})
