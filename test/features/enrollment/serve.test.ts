import { createHash, X509Certificate } from 'node:crypto'
import { readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, test, vi } from 'vitest'
import { initialised, scratch } from '../../support/cli.js'
import { ask, verifiedCertificate } from '../../support/https.js'
import { startEnrollment } from '../../support/service.js'

const eventually = (check) => vi.waitFor(check, { timeout: 60_000 })

test('the service runs through a CA rotation and a broken folder, and stops cleanly', async () => {
  const certlet = await initialised()
  const [ca, tokenFile, bearer] = [certlet.read('pki/kubelet-ca.crt'), join(scratch(), 'token'), 'f'.repeat(32)]
  writeFileSync(tokenFile, bearer)
  const { url, logs, stop } = await startEnrollment(certlet, ['--metrics-token-file', tokenFile])
  const spki = new X509Certificate(ca).publicKey.export({ type: 'spki', format: 'der' })
  const pin = `sha256:${createHash('sha256').update(spki).digest('hex')}`
  expect(logs[0]).toMatchObject({ event: 'listening', url: expect.stringMatching(/^https:.*1:\d+$/), pins: [pin] })
  const config = await ask(`${url}/configz`, { ca, bearer })
  expect(config.json.names).toEqual(['127.0.0.1'])
  expect(config.text).not.toMatch(/f{32}|PRIVATE KEY/)

  const settings = certlet.read('certlet.yaml')
  writeFileSync(join(certlet.dir, 'certlet.yaml'), 'nodes: [')
  const unready = await ask(`${url}/readyz`, { ca })
  expect([unready.status, unready.text.includes(certlet.dir)]).toEqual([503, false])
  expect((await ask(`${url}/healthz`, { ca })).status).toBe(200)
  writeFileSync(join(certlet.dir, 'certlet.yaml'), settings)
  expect((await ask(`${url}/readyz`, { ca })).status).toBe(200)

  await certlet.ok('pki rotate')
  const bundle = certlet.read('pki/kubelet-ca.crt')
  const successor = new X509Certificate(bundle)
  await eventually(async () => expect((await verifiedCertificate(url, ca)).verify(successor.publicKey)).toBe(true))
  expect((await ask(`${url}/v1/challenge`, { ca, body: {} })).json.bundle).toBe(bundle)
  await certlet.ok('pki rotate --finish')
  await eventually(() => expect(verifiedCertificate(url, ca)).rejects.toThrow(/certificate/))
  await verifiedCertificate(url, String(successor))

  expect(await stop()).toMatchObject({ exitCode: 0, stderr: '' })
  expect(logs.slice(-2)).toMatchObject([{ event: 'stopping', signal: 'SIGTERM' }, { event: 'stopped' }])
})

test('a folder has one replica, whose lock git ignores and whose death frees it', async () => {
  const certlet = await initialised()
  const git = (...words) => execa('git', words, { cwd: certlet.dir, env: certlet.env, extendEnv: false })
  const locks = () => readdirSync(certlet.dir).filter((name) => name.includes('enrollment'))
  await git('init')
  const first = await startEnrollment(certlet)
  const { error, exitCode } = await certlet.json('serve enrollment --listen 127.0.0.1:0')
  expect([exitCode, error.code]).toEqual([1, 'already-serving'])
  expect(error.message).toContain(`process ${first.pid} `)
  expect((await git('check-ignore', ...locks())).stdout).toBe(locks()[0])

  await first.stop('SIGKILL')
  const second = await startEnrollment(certlet)
  expect([(await second.stop('SIGINT')).exitCode, locks()]).toEqual([0, []])
})
