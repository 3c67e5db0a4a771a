import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'

/** The name, version and licence text of every package that one of these files belongs to. */
export function licenceNotices(files) {
  const folders = new Set(files.flatMap((file) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? []))
  const notices = [...folders].sort().map((folder) => {
    const read = (name) => readFileSync(join(folder, name), 'utf8').trim()
    const { name, version, license, licenses } = JSON.parse(read('package.json'))
    const texts = readdirSync(folder).filter((file) => /^(licen[cs]e|copying|notice)/i.test(file))
    const kind = license ?? licenses?.[0]?.type
    if (!kind && texts.length === 0) throw new Error(`${name} states no licence, so it cannot be bundled`)
    return [`${name} ${version}${kind ? ` (${kind})` : ''}`, ...texts.map(read)].join('\n\n')
  })
  return `${['The files in this folder contain these packages.', ...notices].join(`\n\n${'='.repeat(80)}\n`)}\n`
}
