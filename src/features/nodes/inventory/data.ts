// Plain data from YAML or JSON, with the line of each key.

type Mapping = Record<string, unknown> & { [ENTRIES]?: Entry[] }
export type Entry = [key: string, value: unknown, line: number | undefined, unquoted?: boolean]

/** Stands for a value that Ansible Vault encrypted. */
export const ENCRYPTED = Symbol('encrypted')

const ENTRIES = Symbol('entries')

export function isMapping(value: unknown): value is Mapping {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

export function mappingOf(entries: Entry[]): Mapping {
  return Object.assign(Object.fromEntries(entries), { [ENTRIES]: entries })
}

/** In the file's order, if that is known. A key that the file repeats comes twice. */
export function entriesOf(mapping: Mapping): Entry[] {
  return mapping[ENTRIES] ?? Object.entries(mapping).map(([key, value]) => [key, value, undefined])
}
