export function encodePem(label: string, der: Buffer): string {
  return `-----BEGIN ${label}-----\n${der.toString('base64').replace(/.{1,64}/g, '$&\n')}-----END ${label}-----\n`
}

/** The contents of every block with this label. Text around blocks is ignored; a damaged block is an error. */
export function decodePem(label: string, text: string): Buffer[] {
  const [, ...blocks] = text.split(`-----BEGIN ${label}-----`)
  return blocks.map((block) => {
    const end = block.indexOf(`-----END ${label}-----`)
    if (end < 0) throw new Error('its PEM block is cut short')
    const base64 = block.slice(0, end).replace(/\s+/g, '')
    if (!/^[A-Za-z0-9+/]+={0,2}$/.test(base64)) throw new Error('its PEM block is not base64')
    return Buffer.from(base64, 'base64')
  })
}
