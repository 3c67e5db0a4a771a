import { printable } from '../../lib/text.js'
import { stdoutColour } from './colour.js'

export type Cell = string | { text: string; paint: (text: string) => string }

const textOf = (cell: Cell): string => printable(typeof cell === 'string' ? cell : cell.text)

/** Aligned columns, as kubectl prints them. Every cell is made printable. */
export function table(header: readonly string[], rows: readonly (readonly Cell[])[]): string {
  return columns([header.map((text) => ({ text, paint: stdoutColour.bold })), ...rows])
}

/** Labels and their values, one a line. */
export function fields(pairs: readonly (readonly [label: string, value: Cell])[]): string {
  return columns(pairs.map(([label, value]) => [{ text: label, paint: stdoutColour.bold }, value]))
}

function columns(rows: readonly (readonly Cell[])[]): string {
  const widths: number[] = []
  for (const row of rows) {
    for (const [index, cell] of row.entries()) widths[index] = Math.max(widths[index] ?? 0, textOf(cell).length)
  }
  const pad = (cell: Cell, index: number): string => {
    const text = textOf(cell)
    return (typeof cell === 'string' ? text : cell.paint(text)) + ' '.repeat((widths[index] ?? 0) - text.length)
  }
  return rows.map((row) => row.map(pad).join('   ').trimEnd()).join('\n')
}
