import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { composeScript } from '../../../../src/core/node/script.js'
import { READ_CERTIFICATES } from '../../../../src/features/cluster-certs/status/other-files.js'
import { base64, clusterPki } from '../../../support/api-server.js'
import { scratch } from '../../../support/cli.js'

test('no key leaves a control plane, however it shares a file with a certificate', async () => {
  const { pem: good, key } = clusterPki().client
  const root = scratch()
  const files = {
    'both.pem': key + good + key,
    'glued.pem': good.trimEnd() + key,
    'windows.pem': `\ufeff${(good + key).replaceAll('\n', '\r\n')}`,
    'cut.pem': good.slice(0, 93) + key,
    'one-line.json': JSON.stringify({ good, key }),
    'admin.conf': `client-certificate-data: "${base64(good + key)}"\nclient-key-data: ${base64(key)}\n`,
    'json.conf': JSON.stringify({ 'certificate-authority-data': base64(good), 'client-key-data': base64(key) }),
  }
  mkdirSync(join(root, 'etc/kubernetes'), { recursive: true })
  for (const [name, text] of Object.entries(files)) writeFileSync(join(root, 'etc/kubernetes', name), text)
  const input = composeScript(READ_CERTIFICATES, { mark: 'MARK', pki_dir: '/none' })
  const { stdout } = await execa('sh', { input, env: { CERTLET_SANDBOX_ROOT: root } })
  const parts = stdout.split(good)
  expect(parts).toHaveLength(6)
  expect(parts.join('').replace(/^(MARK \w+|\/etc\/kubernetes\/[\w.-]+)$|\n/gm, '')).toBe('')
})
