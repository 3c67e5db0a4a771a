// Only the ASN.1 codec: the rest of node-forge is slow to load, and only PKCS#12 needs it.
declare module 'node-forge/lib/asn1.js' {
  import type { asn1 as whole } from 'node-forge'

  const asn1: Omit<typeof whole, 'fromDer'> & {
    fromDer(bytes: string, options: { strict: boolean; parseAllBytes: boolean; decodeBitStrings: boolean }): whole.Asn1
  }
  export default asn1
}
