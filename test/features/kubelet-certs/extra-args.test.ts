import { execFileSync } from 'node:child_process'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import {
  addOwnFlag,
  isUnclosed,
  readOwnFlag,
  removeOwnFlag,
} from '../../../src/features/kubelet-certs/mode/extra-args.js'

const ON = '--rotate-server-certificates=true'
const seeded = { seed: 6, numRuns: 300 }

const value = fc.constantFrom(
  '',
  '""',
  "''",
  '--v=2',
  '--a=1\\ --b=2',
  '--a=1\\\n--b=2',
  '--labels=a#b',
  '"--a=1 --b=\\"x\\""',
  '\'--a="1" --b=$x\'',
  '"--a=1 \\\n  --b=2"',
  '"--a=1\n--b=2\n"',
  '"--a=1"\' --b=2\'',
  '"--rotate-server-certificates=false --v=2"',
  `"--v=2 ${ON}"`,
)
const line = fc.oneof(
  fc
    .tuple(fc.constantFrom('', '  ', 'export '), value, fc.constantFrom('', ' ', ' # why'))
    .map(([before, text, after]) => `${before}KUBELET_EXTRA_ARGS=${text}${after}`),
  fc.constantFrom(
    '',
    "# it's a note",
    '#KUBELET_EXTRA_ARGS="--old',
    'OTHER="a\nKUBELET_EXTRA_ARGS=--inside\nb"',
    'X=é',
  ),
)
const file = fc
  .tuple(fc.array(line, { maxLength: 4 }), fc.constantFrom('', '\n'))
  .map(([lines, end]) => lines.join('\n') + end)

test('a shell finds the words that were there, and then the flag', () => {
  const texts = fc.sample(file, seeded)
  const read = (text) => `unset KUBELET_EXTRA_ARGS\n${text}\necho $KUBELET_EXTRA_ARGS\n`
  const words = (all) =>
    execFileSync('sh', { input: all.map(read).join(''), encoding: 'utf8' })
      .split('\n')
      .slice(0, -1)
  expect(words(texts.map((text) => addOwnFlag(text, true)))).toEqual(words(texts).map((own) => `${own} ${ON}`.trim()))
})

test('any file comes back byte for byte, after any number of moves', () => {
  const noise = fc.array(fc.constantFrom('KUBELET_EXTRA_ARGS=', ...'"\'\\\n\r #a\xff\t='), { maxLength: 14 })
  const anyFile = fc.oneof(
    file,
    file.map((text) => text.replaceAll('\n', '\r\n')),
    noise.map((parts) => parts.join('')),
    fc.constant(undefined),
  )
  fc.assert(
    fc.property(anyFile, fc.array(fc.boolean(), { minLength: 1, maxLength: 3 }), (text, moves) => {
      fc.pre(!isUnclosed(text))
      const moved = moves.reduce(addOwnFlag, text)
      expect([readOwnFlag(text), readOwnFlag(moved), removeOwnFlag(moved)]).toEqual([undefined, moves.at(-1), text])
    }),
    { ...seeded, numRuns: 1000 },
  )
})

test.each([
  ['--a=1 --b=2 \r\n', `--a=1 --b=2\\ ${ON} \r\n`],
  ['--a="1" --b=\'2\n', `--a="1" --b='2\\ ${ON}\n`],
  [' "--a=1"\n', ` "--a=1 ${ON}"\n`],
])('%j, which only systemd reads so, gets the flag at its end', (before, after) => {
  expect(addOwnFlag(`KUBELET_EXTRA_ARGS=${before}`, true).replace(/^#.*\n/, '')).toBe(`KUBELET_EXTRA_ARGS=${after}`)
})

test('what people change afterwards stays', () => {
  expect(removeOwnFlag(addOwnFlag('KUBELET_EXTRA_ARGS="--v=2"\n', true).replace('true"', 'true --x"'))).toBe(
    'KUBELET_EXTRA_ARGS="--v=2 --x"\n',
  )
  expect(removeOwnFlag(addOwnFlag(undefined, false).replace('=false', '=false --x'))).toBe('KUBELET_EXTRA_ARGS= --x\n')
  expect(removeOwnFlag(`${addOwnFlag(undefined, false)}A=1\n`)).toBe('A=1\n')
  expect(readOwnFlag(`${addOwnFlag(undefined, true)}KUBELET_EXTRA_ARGS=--v=2\n`)).toBeUndefined()
})

test.each([undefined, 'A=1\n', 'KUBELET_EXTRA_ARGS=\n', 'KUBELET_EXTRA_ARGS="--v=2"\n'])(
  'the flag in %j is still known once an editor has saved the file with CRLF',
  (text) => {
    const crlf = (lines) => lines?.replaceAll('\n', '\r\n')
    const saved = crlf(addOwnFlag(text, true))
    expect([readOwnFlag(saved), removeOwnFlag(addOwnFlag(saved, false))]).toEqual([true, crlf(text)])
  },
)

test.each(['"--v=2\n', "'--v=2", '--v=2\\'])('%j has no end', (text) => {
  expect(isUnclosed(`KUBELET_EXTRA_ARGS=${text}`)).toBe(true)
})
