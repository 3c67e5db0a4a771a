import { printable } from './text.js'

/** RFC 4180 quoting, one line a row. A spreadsheet takes no cell for a formula. */
export const toCsv = (rows: readonly (readonly string[])[]): string =>
  rows.map((row) => row.map(cell).join(',')).join('\n')

function cell(value: string): string {
  // Where the list separator is a semicolon, a spreadsheet begins a cell after one, even inside quotes.
  const text = printable(value).replace(/(^|;)(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'")
  return /[",;]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text
}
