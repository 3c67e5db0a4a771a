/** The length-prefixed fields at the start of an SSH structure (RFC 4251), or fewer if it is truncated. */
export function readFields(data: Buffer, count: number): Buffer[] {
  const fields: Buffer[] = []
  for (let at = 0; fields.length < count && at + 4 <= data.length; ) {
    const end = at + 4 + data.readUInt32BE(at)
    if (end > data.length) break
    fields.push(data.subarray(at + 4, end))
    at = end
  }
  return fields
}

export function writeFields(fields: readonly (Buffer | string)[]): Buffer {
  return Buffer.concat(
    fields.flatMap((field) => {
      const length = Buffer.alloc(4)
      length.writeUInt32BE(Buffer.byteLength(field))
      return [length, Buffer.from(field)]
    }),
  )
}

/** A public key as known_hosts has it: "ssh-ed25519 AAAA…". A certificate gives the key that it certifies. */
export function keyLine(blob: Buffer): string {
  const [name = '', _nonce, ...fields] = readFields(blob, 4)
  const type = name.toString().replace(/-cert-v01@openssh\.com$/, '')
  if (type === name.toString()) return `${type} ${blob.toString('base64')}`
  return keyLine(writeFields([type, ...fields.slice(0, type === 'ssh-ed25519' ? 1 : 2)]))
}

export function keyTypeOf(key: string): string {
  return key.split(' ', 1)[0] ?? ''
}

/** The signature algorithms of a type of key. RSA with SHA-1 is left out. */
export function algorithmsOf(type: string): string[] {
  return type === 'ssh-rsa' ? ['rsa-sha2-512', 'rsa-sha2-256'] : [type]
}

/** Cheapest first. */
export const HOST_KEY_TYPES = [
  'ssh-ed25519',
  'ecdsa-sha2-nistp256',
  'ecdsa-sha2-nistp384',
  'ecdsa-sha2-nistp521',
  'ssh-rsa',
]
