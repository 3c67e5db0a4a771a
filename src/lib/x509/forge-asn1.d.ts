// The ASN.1 codec alone: the rest of node-forge is slow to load and is not used.
declare module 'node-forge/lib/asn1.js' {
  import type { asn1 as whole } from 'node-forge'

  const asn1: Omit<typeof whole, 'fromDer'> & {
    fromDer(bytes: string, options: { strict: boolean; parseAllBytes: boolean; decodeBitStrings: boolean }): whole.Asn1
  }
  export default asn1
}
