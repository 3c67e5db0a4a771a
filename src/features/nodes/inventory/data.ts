// Plain data from YAML or JSON, with the lines on which it stood.

export type Mapping = Record<string, unknown>
export type Entry = [key: string, value: unknown, line: number | undefined, unquoted?: boolean]

/** Stands for a value that Ansible Vault encrypted. */
export const ENCRYPTED = Symbol('encrypted')

const written = new WeakMap<object, Entry[]>()

export function isMapping(value: unknown): value is Mapping {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

export function mappingOf(entries: Entry[]): Mapping {
  const mapping = Object.fromEntries(entries)
  written.set(mapping, entries)
  return mapping
}

/** In the order of the file, where that is known; a key that it repeats comes twice. */
export function entriesOf(mapping: Mapping): Entry[] {
  return written.get(mapping) ?? Object.entries(mapping).map(([key, value]) => [key, value, undefined])
}
