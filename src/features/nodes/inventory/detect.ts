import { SECTION } from './ansible/ini.js'
import { findHeader } from './csv-header.js'
import { isKubectlTable } from './kubectl-table.js'
import { statementsOf } from './lines.js'
import type { Format } from './model.js'

/** By content alone: an inventory is often called "hosts", or comes through a pipe. */
export function detectFormat(text: string, file: string): Format {
  if (/^\s*(?:\{(?!\{)|\[\s*[{"\]])/.test(text)) return 'json'
  if (isKubectlTable(text, file)) return 'list'
  if (findHeader(text, file)) return 'csv'
  let first = true
  for (const [statement] of statementsOf(text, file)) {
    if (first && /^(?:---|%YAML|- |\{(?!\{)|[^\s=]+ ?:(?:\s|$))/.test(statement)) return 'yaml'
    if (SECTION.test(statement) || /^[^\s#]+\s+\w+=/.test(statement)) return 'ini'
    first = false
  }
  return 'list'
}
