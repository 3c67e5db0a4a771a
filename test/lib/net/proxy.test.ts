import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { noProxyMatcher } from '../../../src/lib/net/no-proxy.js'
import { parseProxy, proxyText, redacted } from '../../../src/lib/net/proxy.js'
import { routeFromEnvironment } from '../../../src/lib/net/route.js'

const seeded = { seed: 7, numRuns: 300 }
const awkward = fc.string({ unit: fc.constantFrom(...'@:%/\\$"\' #?[]\n41aé😀') })

describe('a proxy URL', () => {
  test.each([
    ['proxy:3128', 'http://proxy:3128'],
    [' HTTP://Proxy.Example:80/\r\n', 'http://proxy.example'],
    ['https://[2001:DB8::1]:8443/ignored', 'https://[2001:db8::1]:8443'],
    ['socks5h://bücher.example:1080', 'socks5h://xn--bcher-kva.example:1080'],
    ['me:p@ss:/#?@proxy:1', 'http://me:p%40ss%3A%2F%23%3F@proxy:1'],
    ['http://CORP\\me:100% $"@proxy', 'http://CORP%5Cme:100%25%20%24%22@proxy'],
    ['http://me:a%40b@proxy', 'http://me:a%40b@proxy'],
    ['http://me@proxy', 'http://me:@proxy'],
  ])('%j is %s', (text, canonical) => expect(proxyText(parseProxy(text, 'it'))).toBe(canonical))

  test.each([
    'http://me:s3cret',
    'me:s3cret@',
    'ftp://me:s3cret@proxy',
    'http://me:s3cret@proxy:65536',
    'http://me:s3cret@proxy:0',
    'http://me:s3cret@two words',
    'http://me:s3cret@proxy/proxy.pac',
    `http://me:${'s3cret'.repeat(2000)}@proxy`,
  ])('is refused without a quote (%#)', (text) => {
    const refusal = { exitCode: 2, message: expect.stringMatching(/^https_proxy (?!.*s3cret)/) }
    expect(() => routeFromEnvironment(new URL('https://a.test'), { https_proxy: text })).toThrow(
      expect.objectContaining(refusal),
    )
  })

  test('keeps any credentials, for certlet and for another reader', () => {
    const part = fc.oneof(awkward, fc.string({ unit: 'binary' }))
    const keeps = (user, password) => {
      const proxy = { url: new URL('http://proxy:3128'), credentials: { user, password } }
      const text = proxyText(proxy)
      expect(parseProxy(text, 'it')).toEqual(proxy)
      expect(decodeURIComponent(new URL(text).password)).toBe(password)
      expect(text).toMatch(/^http:\/\/[\w.~%-]*:[\w.~%-]*@proxy:3128$/)
    }
    fc.assert(fc.property(part, part, keeps), seeded)
  })

  test('is redacted whatever its password holds', () => {
    const hides = (scheme, password) => redacted(`${scheme}me:x${password}@proxy:1`) === `${scheme}***@proxy:1`
    fc.assert(fc.property(fc.constantFrom('', 'http://', 'odd://'), awkward, hides), seeded)
    expect(redacted('http://proxy:1')).toBe('http://proxy:1')
  })
})

test.each([
  ['https', { HTTPS_PROXY: 'upper', https_proxy: 'lower', HTTP_PROXY: 'plain' }, 'upper'],
  ['https', { HTTPS_PROXY: '', https_proxy: 'lower' }, 'lower'],
  ['https', { HTTP_PROXY: 'plain', ALL_PROXY: 'all' }, undefined],
  ['http', { HTTPS_PROXY: 'no good', http_proxy: 'plain' }, 'plain'],
  ['https', { HTTPS_PROXY: 'no good', no_proxy: 'a.test:443' }, undefined],
  ['https', { HTTPS_PROXY: 'upper', NO_PROXY: 'b.test', no_proxy: 'a.test' }, 'upper'],
])('%s with %j goes through %s', (scheme, env, host) => {
  expect(routeFromEnvironment(new URL(`${scheme}://a.test`), env).proxy?.url.host).toBe(host)
})

test.each([
  ['', ['localhost', '127.9.9.9', '[::1]', '::ffff:127.0.0.1'], ['a.localhost', '192.0.2.1']],
  ['b.com, *', ['a.com', '192.0.2.1'], []],
  [' A.com ,,', ['a.com', 'x.y.A.COM'], ['xa.com', 'a.com.evil']],
  ['.a.com', ['x.a.com'], ['a.com']],
  ['*.a.com', ['x.a.com'], ['a.com']],
  ['*a.com,a.*,http://a.com,:443,a.com b.com', [], ['a.com', 'xa.com', 'b.com']],
  ['a.com:443,b.com:80', ['a.com', 'x.a.com'], ['b.com']],
  ['192.0.2.1,192.0.2.2:443,192.0.2.3:80,.4', ['192.0.2.1', '192.0.2.2'], ['192.0.2.3', '192.0.2.4', '192.0.2.10']],
  ['192.0.2.9/24,198.51.100.0/33', ['192.0.2.200', '::ffff:192.0.2.1'], ['192.0.3.1', '198.51.100.0', 'a.com']],
  ['2001:db8:0::1,[2001:db8::2]:443,[2001:db8::3]', ['[2001:DB8::1]', '2001:db8::2'], ['2001:db8::3']],
  ['::/0', ['2001:db8::1'], ['192.0.2.1']],
  ['0.0.0.0/0', ['192.0.2.1'], ['2001:db8::1']],
  ['bücher.example,.münchen.de', ['xn--bcher-kva.example', 'a.münchen.de'], ['münchen.de']],
])('NO_PROXY=%j, on port 443', (list, direct, proxied) => {
  const isDirect = noProxyMatcher(list)
  expect([...direct, ...proxied].filter((host) => isDirect(host, 443))).toEqual(direct)
})
