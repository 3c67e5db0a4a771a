import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:https'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { execa } from 'execa'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { readResponse, whyRefused } from '../../../src/core/node/https.js'
import { readReply } from '../../../src/core/node/reply.js'
import { composeScript } from '../../../src/core/node/script.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'

const ca = opensslCertificate({ subject: '/CN=ca', extensions: CA_EXTENSIONS })
const serving = opensslCertificate({ subject: '/CN=ca', extensions: ['subjectAltName=IP:127.0.0.1'] })
const [alice, bob] = ['alice', 'bob'].map((name) => opensslCertificate({ subject: `/CN=${name}`, issuer: ca }))
const root = mkdtempSync(join(tmpdir(), 'certlet-https-'))
const tls = { cert: serving.pem, key: serving.key, ca: ca.pem, requestCert: true, rejectUnauthorized: false }
const server = createServer(tls, async (request, response) => {
  const { method, headers, socket } = request
  const user = socket.getPeerCertificate().subject?.CN
  const seen = { user, method, type: headers['content-type'], extra: headers['x-extra'], body: await text(request) }
  response.writeHead(user ? 201 : 401).end(JSON.stringify(user ? seen : { message: 'Unauthorized' }))
})

const userEntry = ({ pem, key }, name) =>
  `- name: ${name}\r\n  user:\r\n    client-certificate-data: "${btoa(pem)}"\r\n    client-key-data: ${btoa(key)} # mine\r\n`

beforeAll(async () => {
  const files = {
    'a.crt': alice.pem,
    'a.key': alice.key,
    'ca.crt': ca.pem,
    'serving.crt': serving.pem,
    one: `users:\r\n${userEntry(alice, 'a')}`,
    two: `users:\r\n${userEntry(alice, 'a')}${userEntry(bob, 'b')}`,
  }
  for (const [name, content] of Object.entries(files)) writeFileSync(join(root, name), content)
  await once(server.listen(0, '127.0.0.1'), 'listening')
})

afterAll(() => {
  server.close()
  rmSync(root, { recursive: true })
})

describe.each(['curl', 'openssl'])('with %s', (client) => {
  async function send(commands, parameters = {}) {
    const withoutCurl = client === 'openssl' ? 'has_command() { [ "$1" != curl ]; }\n' : ''
    const source = `${withoutCurl}main() { ${commands}; emit status "$http_status"; emit response "$response"; }\n`
    const address = `127.0.0.1:${server.address().port}`
    const script = { entry: 'main', uses: ['login'], sources: [source] }
    const input = composeScript(script, { mark: 'mark', address, ...parameters })
    const reply = readReply(await execa('sh', ['-s'], { input, env: { CERTLET_SANDBOX_ROOT: root } }), 'mark')
    const response = readResponse(reply.text('response'))
    expect(reply.text('status')).toBe(String(response?.status ?? ''))
    return response
  }

  test('sends any method, header and body', async () => {
    const body = '{"name":"é %s \\n \'"}\nQ\n'
    const commands = `use_login files /a.crt /a.key; https_header='X-Extra: a b'; https_request PATCH "$address" / "$body" a/b`
    const response = await send(commands, { body })
    expect(JSON.parse(response.body)).toEqual({ user: 'alice', method: 'PATCH', type: 'a/b', extra: 'a b', body })
  })

  test.each([
    ['/one', alice, 'alice'],
    ['/two', bob, 'bob'],
  ])('logs in with the pair that %s embeds', async (path, { pem }, user) => {
    const response = await send(`use_login embedded ${path} "$pem"; https_get "$address" /`, { pem })
    expect(JSON.parse(response.body).user).toBe(user)
  })

  test('verifies the server only if it is given a CA', async () => {
    const asked = (file) => send(`use_login none; https_ca=${file}; https_get "$address" /`).then(whyRefused)
    expect([await asked('/serving.crt'), await asked('/ca.crt')]).toEqual(['Unauthorized', 'no answer'])
  })
})
