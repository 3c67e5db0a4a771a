import { BlockList, isIP, SocketAddress } from 'node:net'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { inRange, isAddress, isCidr, normalizeName, parseName, parseSanList } from '../../../src/lib/x509/names.js'
import { anyName, dnsName, ipv4, ipv6, seeded } from '../../support/arbitraries.js'

const longest = [63, 63, 63, 61].map((length) => 'a'.repeat(length)).join('.')

describe('a name', () => {
  test.each([
    ['Worker-01', 'worker-01'],
    [' A.Example.com. ', 'a.example.com'],
    ['my_host', 'my_host'],
    ['1a.2b', '1a.2b'],
    ['Bücher.example', 'xn--bcher-kva.example'],
    ['192.0.2.1', '192.0.2.1'],
    ['[fd00::5]', 'fd00::5'],
    ['2001:DB8:0::1', '2001:db8::1'],
    ['2001:db8:0:0:1:0:0:1', '2001:db8::1:0:0:1'],
    ['::ffff:192.0.2.1', '192.0.2.1'],
    ['::FFFF:c000:201', '192.0.2.1'],
    ['::192.0.2.1', '::c000:201'],
    [`${longest}.`, longest],
  ])('%j is spelled %s', (typed, name) => expect(parseName(typed, '--target')).toBe(name))

  test.each([
    ['', 'is empty'],
    ['10.0.0.256', 'four numbers from 0 to 255'],
    ['127.1', 'four numbers'],
    ['2130706433', 'four numbers'],
    ['0x7f000001', 'ends in a number'],
    ['010.1.1.1', 'leading zero'],
    ['０１０.1.1.1', 'ends in a number'],
    ['10.0.0.0/24', 'range'],
    ['https://a', 'URL'],
    ['a:443', 'port'],
    ['[fd00::5]:22', 'port'],
    ['root@a', 'user name'],
    ['$(id)', 'character'],
    ['é/x', 'character'],
    ['[a]', 'character'],
    ['a\0.example', 'character'],
    ['a\nb', 'space'],
    ['*.example.com', 'wildcard'],
    ['fe80::1%eth0', 'zone'],
    ['1::2::3', 'IPv6'],
    ['::ffff:010.1.1.1', 'IPv6'],
    ['a..b', 'empty label'],
    ['a..', 'empty label'],
    ['-oProxyCommand', 'hyphen'],
    ['a'.repeat(64), 'longer than 63'],
    [`${longest}a`, 'longer than 253'],
  ])('%j is refused: %s', (typed, reason) => {
    expect(normalizeName(typed)).toBeUndefined()
    expect(() => parseName(typed, '--target')).toThrow(new RegExp(`^--target ".*" .*${reason}`))
  })

  test('has one spelling, which is safe in a shell', () => {
    const text = fc.oneof(anyName, fc.string({ unit: 'grapheme' }), fc.stringMatching(/^[0-9a-fxA.:[\] -]{1,12}$/))
    const property = fc.property(text, (typed) => {
      const name = normalizeName(typed)
      if (name === undefined) return
      expect(normalizeName(name)).toBe(name)
      expect(name).toMatch(/^[a-z0-9_:][a-z0-9_.:-]*$/)
      expect(isAddress(name)).toBe(isIP(name) !== 0)
    })
    fc.assert(property, seeded(2000))
  })

  test('loses its case, padding and final dot', () => {
    fc.assert(
      fc.property(dnsName, (name) => normalizeName(`\t${name.toUpperCase()}. `) === name),
      seeded(),
    )
  })

  test('is shortened as inet_ntop does it, if it is an IPv6 address', () => {
    const property = fc.property(ipv6, (address) => {
      const expected = new SocketAddress({ address, family: 'ipv6' }).address
      fc.pre(!expected.includes('.'))
      expect(normalizeName(address)).toBe(expected)
    })
    fc.assert(property, seeded())
  })
})

describe('a list of SANs', () => {
  test('is trimmed and normalised, with no duplicates', () => {
    const typed = [' A.Example.com., 2001:DB8:0::1,,a.example.com', '*.Nodes.example', '[2001:db8::1]']
    expect(parseSanList(typed, '--extra-sans')).toEqual(['a.example.com', '2001:db8::1', '*.nodes.example'])
  })

  const mistakes = ['10.0.0.256', '10.0.0.0/24', 'https://a', 'a:443', '$(id)', '*', 'a.*.b', '*.*.b', '*.10.0.0.1']
  test.each(mistakes)('is bad input with %s in it', (value) => {
    const refusal = expect.objectContaining({ exitCode: 2, message: expect.stringContaining(`"${value}"`) })
    expect(() => parseSanList([`ok,${value}`], '--extra-sans')).toThrow(refusal)
  })

  test('holds at most 100', () => {
    const names = Array.from({ length: 101 }, (_, index) => `n${index}`)
    expect(parseSanList(names.slice(1), 'x')).toHaveLength(100)
    expect(() => parseSanList(names, 'x')).toThrow('more than 100')
  })
})

describe('a range', () => {
  test.each(['10.0.0.0', '10.0.0.0/33', '10.0/8', '010.0.0.0/8', '::/129', 'a/8', '10.0.0.0/08'])(
    'is not %s',
    (text) => {
      expect(isCidr(text)).toBe(false)
      expect(inRange('10.0.0.0', text)).toBe(false)
    },
  )

  test.each([
    ['10.0.0.1', '::/0', false],
    ['::1', '0.0.0.0/0', false],
    ['a', '0.0.0.0/0', false],
    ['::ffff:10.0.0.1', '10.0.0.0/8', true],
    ['10.0.0.1', '::ffff:10.0.0.0/104', true],
  ])('%s in %s: %s', (address, cidr, expected) => expect(inRange(address, cidr)).toBe(expected))

  test.each([
    ['ipv4', ipv4, 32],
    ['ipv6', ipv6, 128],
  ])('holds the %s addresses that node:net says it does', (family, addresses, width) => {
    const property = fc.property(addresses, addresses, fc.oneof(fc.nat(4), fc.nat(width)), (address, base, prefix) => {
      const list = new BlockList()
      list.addSubnet(base, prefix, family)
      expect(inRange(address, `${base}/${prefix}`)).toBe(list.check(address, family))
    })
    fc.assert(property, seeded())
  })
})
