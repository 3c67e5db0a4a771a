import { expect, test } from 'vitest'
import { withoutExamples } from './examples.js'
import { commandsIn } from './markdown.js'

test('a block is split into commands, with their continued lines and here-documents', () => {
  const lines = ['# a comment', 'a 1    # why', 'b \\', '  2', '', "c - <<'END'", 'text', 'END', 'd']
  const page = ['```yaml', 'no: command', '```', '```sh', ...lines, '```', '- Then:', '  ```sh lab', '  e', '  ```']
  expect(commandsIn(page.join('\n')).map(({ text, place }) => [text, place])).toEqual([
    ['a 1    # why', 'sandbox'],
    ['b \\\n  2', 'sandbox'],
    ["c - <<'END'\ntext\nEND", 'sandbox'],
    ['d', 'sandbox'],
    ['e', 'lab'],
  ])
})

test('examples are replaced, the longest first and each once', () => {
  const replacements = { 'cp-1': 'node-1', 'ops@cp-1': 'cp-2', 'cp-2': 'node-2' }
  expect(withoutExamples('x cp-1 ops@cp-1    # or worker-1', replacements)).toBe('x node-1 cp-2')
})

test.each(['cp-2', 'worker-1', '192.0.2.11', 'jump.example.com'])('%s is refused with no replacement', (host) => {
  expect(() => withoutExamples(`ssh ops@${host}`, { '192.0.2.1': '127.0.0.1' })).toThrow(`${host} has no replacement`)
})
